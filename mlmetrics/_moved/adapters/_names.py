from mlmetrics._moved.adapters import Part

Names = Part
