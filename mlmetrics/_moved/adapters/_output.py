from mlmetrics._moved.adapters import Part

Guard = Output = Part
