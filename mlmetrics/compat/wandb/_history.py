"""wandb's rules for steps: values gather in a row, which is recorded when it is committed."""

from __future__ import annotations

import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from mlmetrics._model import Objective
from mlmetrics._model.measures import mode_from_name, objective_candidates
from mlmetrics._model.scalars import Unusable, to_step, to_value
from mlmetrics._util.log import WarnOnce
from mlmetrics.compat.wandb._unsupported import Error, Placeholder

_AGGREGATES = ("min", "max", "mean", "first", "last", "best", "copy", "none")
_DEEPEST = 20


@dataclass(frozen=True)
class Metric:
    """What `define_metric` has said of a name, or of the names that a trailing `*` matches."""

    name: str
    step_metric: str | None = None
    summary: tuple[str, ...] = ()
    goal: str | None = None
    step_sync: bool | None = None


@dataclass
class _Totals:
    first: float
    last: float = math.nan
    min: float = math.inf
    max: float = -math.inf
    sum: float = 0.0
    count: int = 0

    def add(self, value: float) -> None:
        self.last, self.sum, self.count = value, self.sum + value, self.count + 1
        self.min, self.max = min(self.min, value), max(self.max, value)

    def get(self, aggregate: str, goal: str | None) -> float:
        if aggregate == "best":
            aggregate = "max" if goal and goal.startswith("max") else "min"
        return self.sum / self.count if aggregate == "mean" else getattr(self, aggregate)


class Rows:
    """The row under way and the summary. `record(values, step)` gets each committed row."""

    def __init__(
        self,
        record: Callable[[Mapping[str, float], int], None],
        set_objective: Callable[[Objective], None],
    ) -> None:
        self.step, self._start = 0, time.time()
        self.summary: dict[str, Any] = {}
        self._record, self._set_objective = record, set_objective
        # The metrics that could be the objective, with their modes.
        self._goals: dict[str, str] = {}
        self._summarised: dict[str, str] = {}
        self._row: dict[str, Any] = {}
        self._metrics: dict[str, Metric] = {}
        self._totals: dict[str, _Totals] = {}
        self._lock, self._once = threading.RLock(), WarnOnce()

    def log(self, data: Mapping[str, Any], step: Any, commit: bool | None) -> None:
        if not isinstance(data, Mapping) or not all(isinstance(key, str) for key in data):
            raise TypeError("wandb.log() takes a dictionary whose keys are strings")
        # Now, since a tensor may change before its row is committed.
        values = {key: self._convert(key, value) for key, value in data.items()}
        with self._lock:
            if step is not None and not self._move_to(step):
                return
            _merge(self._row, values)
            if commit or (commit is None and step is None):
                self.flush()
                self.step += 1

    def flush(self) -> None:
        """Record the row under way."""
        with self._lock:
            row, self._row = self._row, {}
            values = dict(_numbers(row))
            values.update(self._synced_steps(values))
            self._choose_objective([name for name in values if name not in self._totals])
            by_step: dict[int, dict[str, float]] = defaultdict(dict)
            for name, value in values.items():
                self._count(name, value)
            for name, value in values.items():
                by_step[self._step_of(name)][name] = value
            _merge(self.summary, row)
            if row:
                now = time.time()
                self.summary.update(_step=self.step, _timestamp=now, _runtime=now - self._start)
            self._aggregate(values)
            for step, part in by_step.items():
                self._record(part, step)

    def restore(self, histories: Mapping[str, Any]) -> None:
        """Go on from a resumed run's points."""
        for name, history in histories.items():
            for point in history:
                self._count(name, point.value)
                self.step = max(self.step, point.step + 1)
                self.summary[name.removeprefix("summary/")] = point.value

    def define(self, metric: Metric, *, overwrite: bool) -> Metric:
        if not metric.name or "*" in metric.name[:-1]:
            raise Error(f"define_metric() takes a name, with any `*` at its end: {metric.name!r}")
        if unknown := set(metric.summary) - set(_AGGREGATES):
            raise Error(f"summary must be among {', '.join(_AGGREGATES)}, not {min(unknown)!r}")
        with self._lock:
            if not overwrite and (old := self._metrics.get(metric.name)):
                summary = tuple(dict.fromkeys(old.summary + metric.summary))
                step_metric = metric.step_metric or old.step_metric
                goal = metric.goal or old.goal
                sync = old.step_sync if metric.step_sync is None else metric.step_sync
                metric = Metric(metric.name, step_metric, summary, goal, sync)
            self._metrics[metric.name] = metric
            is_pattern = metric.name.endswith("*")
            self._choose_objective(self._totals if is_pattern else [metric.name])
        return metric

    def set_summary(self, values: Mapping[str, Any]) -> None:
        """Record values that are set by hand, without adding to the curve of a logged metric."""
        converted = {str(key): self._convert(str(key), value) for key, value in values.items()}
        with self._lock:
            logged = {*self._totals, *dict(_numbers(self._row))}
            named = {f"summary/{n}" if n in logged else n: v for n, v in _numbers(converted)}
            if named:
                self._record(named, self.step if self._row else max(self.step - 1, 0))

    def _move_to(self, given: Any) -> bool:
        try:
            step = to_step(given)
        except Unusable as problem:
            self._once.warn("step", f"What wandb.log() was given is dropped: {problem}.")
            return False
        if step < self.step:
            self._once.warn(
                "back",
                f"wandb.log() was given step {step} after reaching step {self.step}. As in wandb, "
                "such calls are dropped; define_metric(step_metric=) gives a metric its own steps.",
            )
            return False
        if step > self.step:
            self.flush()
            self.step = step
        return True

    def _convert(self, name: str, value: Any, parents: tuple[int, ...] = ()) -> Any:
        """Plain numbers, within any dictionaries. Text stays, for the summary."""
        if isinstance(value, Mapping) and id(value) not in parents and len(parents) < _DEEPEST:
            parents += (id(value),)
            return {str(k): self._convert(f"{name}.{k}", v, parents) for k, v in value.items()}
        is_media = isinstance(value, Placeholder) or (
            isinstance(value, list) and value and isinstance(value[0], Placeholder)
        )
        try:
            if value is None or is_media:
                return None
            number = to_value(value)
            return value if type(value) in (int, bool) else number
        except Unusable as problem:
            self._once.warn(("value", name), f"{name!r} is not recorded: {problem}.")
            return value if isinstance(value, str) else None

    def _count(self, name: str, value: float) -> None:
        self._totals.setdefault(name, _Totals(value)).add(value)

    def _defined(self, name: str) -> Metric | None:
        patterns = (m for m in self._metrics.values() if m.name.endswith("*"))
        matching = (metric for metric in patterns if name.startswith(metric.name[:-1]))
        return self._metrics.get(name) or max(matching, key=lambda m: len(m.name), default=None)

    def _choose_objective(self, names: Iterable[str]) -> None:
        """The likeliest metric that has a goal, else the likeliest that has its best as summary.

        A summary alone proves no goal: scripts also ask for the greatest `grad_norm`.
        """
        changed = False
        for name in names:
            metric = self._defined(name)
            if metric and metric.goal:
                self._goals[name], changed = metric.goal[:3], True
            elif metric and (mode := mode_from_name(name)) and mode in metric.summary:
                self._summarised[name], changed = mode, True
        modes = self._goals or self._summarised
        if changed and (likeliest := objective_candidates(modes) or list(self._goals)):
            self._set_objective(Objective(likeliest[0], modes[likeliest[0]]))

    def _synced_steps(self, values: Mapping[str, float]) -> dict[str, float]:
        """The latest values of the step metrics that a row needs and lacks."""
        metrics = filter(None, map(self._defined, values))
        axes = {m.step_metric for m in metrics if m.step_metric and m.step_sync is not False}
        return {
            axis: self._totals[axis].last for axis in axes - set(values) if axis in self._totals
        }

    def _step_of(self, name: str) -> int:
        """The latest value of the metric's `step_metric`, else the row's step."""
        metric = self._defined(name)
        if metric is None or metric.step_metric in (None, name, "_step"):
            return self.step
        axis = self._totals.get(metric.step_metric or "")
        if axis is None:
            message = f"{name!r} is logged before its step metric {metric.step_metric!r}"
            self._once.warn(("axis", metric.name), f"{message}, so it is recorded at step 0.")
            return 0
        try:
            return to_step(axis.last)
        except Unusable:
            self._once.warn(
                ("whole", metric.name),
                f"The step metric {metric.step_metric!r} is {axis.last}, but steps are whole "
                f"numbers, so from here on {metric.name!r} is recorded at wandb's own steps.",
            )
            self._metrics[metric.name] = Metric(metric.name, None, metric.summary, metric.goal)
            return self.step

    def _aggregate(self, values: Mapping[str, float]) -> None:
        for name in values:
            metric = self._defined(name)
            kinds = [kind for kind in metric.summary if kind != "copy"] if metric else []
            if "none" in kinds:
                self.summary.pop(name, None)
            elif metric and kinds:
                totals = self._totals[name]
                self.summary[name] = {kind: totals.get(kind, metric.goal) for kind in kinds}


def _numbers(row: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    """Under the names that wandb shows, with "." between the keys of nested dictionaries."""
    for key, value in row.items():
        if isinstance(value, dict):
            yield from _numbers(value, f"{prefix}{key}.")
        elif isinstance(value, int | float):
            yield prefix + key, value


def _merge(into: dict[str, Any], values: Mapping[str, Any]) -> None:
    for key, value in values.items():
        if isinstance(value, dict):
            if not isinstance(into.get(key), dict):
                into[key] = {}
            _merge(into[key], value)
        elif value is not None:
            into[key] = value
