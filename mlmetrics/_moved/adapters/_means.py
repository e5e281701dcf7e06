from mlmetrics._moved.adapters._recorder import Part

Batches = Sums = _Spares = Part
