from mlmetrics._moved.adapters import Part

Options = Part
