from mlmetrics._moved.adapters import Part

Batches = Sums = _Spares = Part
