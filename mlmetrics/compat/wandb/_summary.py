"""wandb's metric definitions, and the summary and objective that follow from them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from mlmetrics._model import Objective
from mlmetrics._model.measures import mode_from_name, objective_candidates
from mlmetrics.compat.wandb.errors import UsageError

_AGGREGATES = ("min", "max", "mean", "first", "last", "best", "copy", "none")


@dataclass(frozen=True)
class Metric:
    """What `define_metric` has said of a name, or of the names that a trailing `*` matches."""

    name: str
    step_metric: str | None = None
    summary: tuple[str, ...] = ()
    goal: str | None = None
    step_sync: bool | None = None


class Definitions(dict[str, Metric]):
    """The defined metrics, by name or pattern."""

    def define(self, metric: Metric, *, overwrite: bool) -> Metric:
        if not metric.name or "*" in metric.name[:-1]:
            raise UsageError(
                f"define_metric() takes a name, with any `*` at its end: {metric.name!r}"
            )
        if unknown := set(metric.summary) - set(_AGGREGATES):
            raise UsageError(
                f"summary must be among {', '.join(_AGGREGATES)}, not {min(unknown)!r}"
            )
        if not overwrite and (old := self.get(metric.name)):
            summary = tuple(dict.fromkeys(old.summary + metric.summary))
            step_metric = metric.step_metric or old.step_metric
            sync = old.step_sync if metric.step_sync is None else metric.step_sync
            metric = Metric(metric.name, step_metric, summary, metric.goal or old.goal, sync)
        self[metric.name] = metric
        return metric

    def of(self, name: str) -> Metric | None:
        """The name's own definition, else that of the longest pattern that matches it."""
        patterns = (m for m in self.values() if m.name.endswith("*"))
        matching = (metric for metric in patterns if name.startswith(metric.name[:-1]))
        return self.get(name) or max(matching, key=lambda m: len(m.name), default=None)


@dataclass
class Totals:
    """The aggregates of one metric's values."""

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


class Summary:
    """`run.summary`: each metric's last value, or the aggregates that its definition asks for."""

    def __init__(self, metrics: Definitions, set_objective: Callable[[Objective], None]) -> None:
        self.values: dict[str, object] = {}
        self.totals: dict[str, Totals] = {}
        self._metrics, self._set_objective = metrics, set_objective
        # The metrics that could be the objective, with their modes.
        self._goals: dict[str, str] = {}
        self._summarised: dict[str, str] = {}

    def add(self, values: Mapping[str, float]) -> None:
        """Count one value of each metric. The caller has put them in `values`."""
        self.choose_objective([name for name in values if name not in self.totals])
        for name, value in values.items():
            self.totals.setdefault(name, Totals(value)).add(value)
            self._aggregate(name)

    def extend(self, name: str, values: Iterable[float]) -> None:
        """Count values that did not come in a row of this process."""
        for value in values:
            self.totals.setdefault(name, Totals(value)).add(value)
            self.values[name.removeprefix("summary/")] = value
        if name in self.totals:
            self._aggregate(name)

    def choose_objective(self, names: Iterable[str]) -> None:
        """The likeliest metric that has a goal, else the likeliest that has its best as summary.

        A summary alone proves no goal: scripts also ask for the greatest `grad_norm`.
        """
        changed = False
        for name in names:
            metric = self._metrics.of(name)
            if metric and metric.goal:
                self._goals[name], changed = metric.goal[:3], True
            elif metric and (mode := mode_from_name(name)) and mode in metric.summary:
                self._summarised[name], changed = mode, True
        modes = self._goals or self._summarised
        if changed and (likeliest := objective_candidates(modes) or list(self._goals)):
            self._set_objective(Objective(likeliest[0], modes[likeliest[0]]))

    def _aggregate(self, name: str) -> None:
        metric = self._metrics.of(name)
        kinds = [kind for kind in metric.summary if kind != "copy"] if metric else []
        if "none" in kinds:
            self.values.pop(name, None)
        elif metric and kinds:
            self.values[name] = {kind: self.totals[name].get(kind, metric.goal) for kind in kinds}
