from mlmetrics._moved.adapters import Part

Recorder = Part
