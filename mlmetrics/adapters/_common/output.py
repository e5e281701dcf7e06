"""Writes a tracker's values to its run, under their recorded names and at the run's steps."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from mlmetrics import Run
from mlmetrics._model.scalars import Unusable, not_as_text, to_value
from mlmetrics._util.log import WarnOnce, guard
from mlmetrics.adapters._common import core
from mlmetrics.adapters._common.adapter_options import AdapterOptions
from mlmetrics.adapters._common.names import Names
from mlmetrics.adapters._common.timeline import Training
from mlmetrics.adapters._common.trainings import Trainings


class Output:
    """Applies `rename`, `prefix` and `skip_after_step`. It outlasts the tracker's trainings."""

    def __init__(self, options: AdapterOptions) -> None:
        self._rename, self._prefix = options["rename"] or {}, options["prefix"] or ""
        self._last_step = options["skip_after_step"]
        self._warnings = WarnOnce()
        self.guard = guard("recording an adapter's metrics")
        self.names = Names(self._rename, self._prefix, self.warn)
        self.run: Run | None = None
        self.training = Training(closed=True, is_evaluation=True)
        # For an evaluation whose step is a guess: the values that it has recorded.
        self.guessed: dict[str, Any] | None = None

    def open(self, run: Run, training: Training) -> None:
        self.run, self.training, self.guessed = run, training, None
        self.names = Names(self._rename, self._prefix, self.warn)
        self._warnings = Trainings.of(run).warnings

    def is_skipped(self, step: int) -> bool:
        return self._last_step is not None and step > self._last_step

    def named(self, values: Mapping[str, Any], scope: str) -> dict[str, Any]:
        return dict(zip(self.names.resolve(scope, values), values.values(), strict=True))

    def write(
        self, values: Mapping[str, Any], *, step: int | None = None, may_replace: bool = False
    ) -> None:
        """Log values as one measurement, at the framework's `step` or else its current one."""
        training = self.training
        step = training.run_step() if step is None else step + training.offset
        if not values or self.run is None or self.is_skipped(step - training.offset):
            return
        training.names.update(values)
        if self.guessed is not None and not may_replace:
            self.guessed.update(values)
            values = _without_replacing(self.run, values, step)
        try:
            self.run.log_many(values, step)
        except Exception as error:
            self.guard.intended = error
            raise

    def reject(self, scope: str, metric: str, value: Any) -> None:
        """Have the run warn, or raise, about a value or a name that cannot be used."""
        usable = isinstance(metric, str) and metric
        self.write(
            {self._prefix + scope + metric if usable else metric: not_as_text(value)},
            may_replace=True,
        )

    def warn(self, message: str, key: str | None = None) -> None:
        if not (self.run and self.run.rank):  # Rank 0 says the same.
            self._warnings.warn(key or message, message)


def _without_replacing(run: Run, values: Mapping[str, Any], step: int) -> dict[str, Any]:
    """`values`, each under another name if its own has a different value at `step`.

    One that an earlier step has already is left out, or it would become the last value.
    """
    known = core.summaries(run)
    later = [name for name in values if name in known and known[name].step != step]
    there = {name: summary.last for name, summary in known.items() if summary.step == step}
    for name, history in core.histories(run, later).items():
        there.update((name, point.value) for point in history if point.step == step)
    kept = {}
    for name, value in values.items():
        if name in there and _differs(value, there[name]):
            scope, slash, metric = name.rpartition("/")
            kept[f"{scope}{slash}evaluated/{metric}"] = value
        elif not (name in there and name in later):
            kept[name] = value
    return kept


def _differs(value: Any, other: float) -> bool:
    try:
        return not math.isclose(to_value(value), other, rel_tol=1e-5)
    except Unusable:
        return True  # so that the run says what is wrong with it
