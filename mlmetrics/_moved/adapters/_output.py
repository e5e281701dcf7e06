from mlmetrics._moved.adapters._recorder import Part

Guard = Output = Part
