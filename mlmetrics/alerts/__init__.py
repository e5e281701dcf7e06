"""The detectors that `init(alerts=...)` takes. They record and log, and never stop a training."""

from mlmetrics._model.alerts import Alert
from mlmetrics.alerts._detectors import Detector, Slowdown, Spike, Stall, Straggler

__all__ = ["Alert", "Detector", "Slowdown", "Spike", "Stall", "Straggler"]
