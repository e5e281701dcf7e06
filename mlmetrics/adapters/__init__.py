"""Adapters for training frameworks, one module each. This package imports no framework.

An adapter translates its framework's events into calls to an `EpochTracker`.
"""

from mlmetrics.adapters._common.adapter_options import AdapterOptions
from mlmetrics.adapters._common.tracker import EpochTracker
from mlmetrics.adapters._common.trials import Trial

__all__ = ["AdapterOptions", "EpochTracker", "Trial"]
