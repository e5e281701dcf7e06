from mlmetrics._moved.adapters import Part

Open = Part
