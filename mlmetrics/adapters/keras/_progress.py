"""How far a model has trained in a run, for a further `fit` or an `evaluate` to go on from."""

from __future__ import annotations

import math
import weakref
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras

from mlmetrics import Run
from mlmetrics.adapters._common.tracker import EpochTracker
from mlmetrics.adapters.keras._model import Optimizers

_MAX_READ = 1_000_000  # numbers in one variable


@dataclass
class Progress:
    """A model's latest `fit` with one prefix. The callback's `Fit` may be gone."""

    run: Run
    prefix: str
    fit: Callable[[], Any]
    skipped: int  # steps that the optimizer does not know of
    updates: int = 0
    epochs: int = 0

    def open_fit(self) -> Any:
        fit = self.fit()
        return fit if fit and fit.tracker.binding.bound else None


progress_of: weakref.WeakKeyDictionary[Any, list[Progress]] = weakref.WeakKeyDictionary()
# The run's step for the checksum of the weights at each epoch's end.
_steps: weakref.WeakKeyDictionary[Run, dict[int | None, int]] = weakref.WeakKeyDictionary()


def remember_weights(tracker: EpochTracker, model: Any) -> None:
    if (checksum := _checksum(model)) is not None:
        binding = tracker.binding
        _steps.setdefault(binding.run, {})[checksum] = binding.step + binding.offset


def start_evaluation(tracker: EpochTracker, model: Any) -> None:
    """Start at the step of the model's weights, which may be those of an earlier epoch.

    The optimizer's count does not show that: restoring the best weights leaves it as it is.
    """
    binding = tracker.binding
    run = binding.run_of(model)
    known = [progress for progress in progress_of.get(model, ()) if progress.run is run]
    if fit := next(filter(None, (progress.open_fit() for progress in known)), None):
        step = fit.tracker.step + fit.tracker.binding.offset
    else:
        step = _steps.get(run, {}).get(_checksum(model))
    if step is None:
        updates = 0 if known else Optimizers(model, binding.warn).updates
        tracker.start(updates or None, training=False, reduced=True, model=model)
        binding.is_guess = True
    else:
        tracker.start(step, training=False, reduced=True)
        binding.offset = 0  # the step is the run's own


def _checksum(model: Any) -> int | None:
    """Of the two smallest among the last trainable variables, which every update changes."""
    sizes = [(math.prod(each.shape), each) for each in model.trainable_weights[-6:]]
    small = [each for size, each in sorted(sizes, key=lambda pair: pair[0]) if size <= _MAX_READ]
    read = keras.ops.convert_to_numpy if hasattr(keras, "ops") else keras.backend.get_value
    try:
        return zlib.crc32(b"".join(read(each).tobytes() for each in small[:2])) or None
    except (RuntimeError, TypeError, ValueError):  # sharded over hosts, or lost in a failed step
        return None
