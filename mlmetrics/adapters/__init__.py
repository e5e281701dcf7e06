"""Adapters for training frameworks, one module each. This package imports no framework.

An adapter translates its framework's events into calls to an `EpochTracker`.
"""

from mlmetrics._util import lazy
from mlmetrics.adapters._common.options import AdapterOptions
from mlmetrics.adapters._common.tracker import EpochTracker
from mlmetrics.adapters._common.trials import Trial

__path__.append(lazy.moved_modules(__name__))

__all__ = ["AdapterOptions", "EpochTracker", "Trial"]
