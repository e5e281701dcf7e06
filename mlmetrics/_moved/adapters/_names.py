from mlmetrics._moved.adapters._recorder import Part

Names = Part
