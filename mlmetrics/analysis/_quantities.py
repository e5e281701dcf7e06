"""The number that a name in a check stands for: a metric's value, or a key of `summarize`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from mlmetrics._model import NotFound, training_time
from mlmetrics._model.objective import mode_of
from mlmetrics._model.ranking import Ranking
from mlmetrics.analysis import _summary
from mlmetrics.analysis._summary_config import GOAL, STRATEGIES, Goal
from mlmetrics.readers import NoHistory, RunView

WALL_TIME = "total_wall_time"
# With the names that ml-testing-accelerators has for them.
_PEAKS = {
    **{name: name for name in _summary.PEAKS},
    "vm_memory_usage_bytes": "peak_host_memory_bytes",
    "gpu_memory_usage_bytes": "peak_gpu_memory_bytes",
}


class NoValue(Exception):
    """Raised for a run that has no finite value of a quantity. Its text is the reason."""


@dataclass(frozen=True)
class Quantity:
    """One number of a run. With no `strategy` it is a time or a peak, and not of one metric."""

    name: str
    mode: str | None
    metric: str = ""
    strategy: str | None = None
    goal: Goal | None = None

    @classmethod
    def named(
        cls, name: str, runs: Sequence[RunView], by: str, goal: Goal | None, mode: str | None = None
    ) -> Quantity:
        """A metric's name means its best value, or its last if it has no mode or `by` says so."""
        logged = any(name in run.metrics for run in runs)
        if not logged and name in (WALL_TIME, GOAL, *_PEAKS):
            if name == GOAL and goal is None:
                raise ValueError(f"{GOAL} needs an accuracy tag and an accuracy threshold")
            return cls(name, mode or "min", goal=goal)
        metric, _, strategy = name.rpartition("_")
        if not logged and metric and strategy in STRATEGIES:
            return cls(name, mode or mode_of(metric, runs[:1]), metric, strategy)
        mode = mode or mode_of(name, runs[:1])
        strategy = mode if mode and by == "best" else "final"
        return cls(f"{name}_{strategy}" if logged else name, mode, name, strategy)

    def of(self, run: RunView) -> float:
        try:
            return self._of_metric(run) if self.strategy else self._of_run(run)
        except NotFound as error:
            raise NoValue(f"missing: {error}") from None
        except NoHistory as error:
            raise NoValue(f"unknown: {error}") from None

    def _of_metric(self, run: RunView) -> float:
        if self.metric not in run.metrics:
            raise NotFound("metric", self.metric, run.metrics)
        summary = run.metrics[self.metric]
        # A good value before a NaN is no success.
        if not math.isfinite(summary.last):
            word = "NaN" if math.isnan(summary.last) else "infinite"
            raise NoValue(f"{self.metric} is {word} at its last step, {summary.step}")
        if self.strategy == "final":
            return summary.last
        if self.strategy in ("min", "max"):
            value = Ranking(self.metric, self.strategy).score(run)
        else:
            point = _summary.aggregate(run.history(self.metric), self.strategy or "")
            value = point and point.value
        if value is None:
            raise NoValue(f"missing: {self.metric} has no finite value")
        return value

    def _of_run(self, run: RunView) -> float:
        if self.name == WALL_TIME:
            stop = run.liveness.heartbeat if run.end_time is None else run.end_time
            return training_time(run, run.start_time, stop)
        if self.name in _PEAKS:
            if peak := _summary.peaks(run, run.histories()).get(_PEAKS[self.name]):
                return peak.value
            raise NoValue("missing: memory is recorded only with init(system=True)")
        assert self.goal
        tag, threshold = self.goal.tag, self.goal.threshold
        histories = {tag: run.history(tag)} if tag in run.metrics else run.histories()
        if point := _summary.first_reaching(histories, tag, threshold, self.goal.mode):
            return training_time(run, run.start_time, point.timestamp)
        best = Ranking(tag, self.goal.mode).score(run)
        raise NoValue(
            f"{tag} never reached {threshold:g}"
            + ("" if best is None else f"; its best is {best:g}")
        )
