"""What Katib and Kubeflow Trainer are told: which metrics, under which names."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

from mlmetrics._model import Point, RunInfo, is_other_rank, listing
from mlmetrics._model.attempts import cutoff
from mlmetrics._model.names import matching
from mlmetrics._model.objective import mode_of
from mlmetrics._util.env import env
from mlmetrics._util.log import WarnOnce, short_repr
from mlmetrics.sinks._base import Batch
from mlmetrics.sinks._picklable import PicklableSink
from mlmetrics.sinks._text import rfc3339

# What is logged every few steps or seconds. An adapter's prefix may stand before its names.
_FREQUENT = re.compile(
    r"^system/|train/batch_|perf/((steps|samples)_per_second|data_wait_fraction|slowest_rank.*)$"
)
_RATE = re.compile(r"(.*)learning_rate(/.*)?")

# The time, name and value of a report, as Katib takes them.
Observation = tuple[str, str, str]


def safe_name(name: str, max_length: int) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:max_length]


def patterns(metrics: str | Iterable[str] | None, name: str) -> tuple[str, ...] | None:
    """The metrics that a sink is limited to: the argument, else the variable `name`."""
    if metrics is None:
        listed = (env(name) or "").split(",")
        return tuple(filter(None, map(str.strip, listed))) or None
    several = isinstance(metrics, Iterable) and not isinstance(metrics, str)
    chosen: tuple[Any, ...] = tuple(metrics) if several else (metrics,)
    if not chosen or not all(isinstance(each, str) and each for each in chosen):
        raise ValueError(f"metrics must be a list of names or patterns, not {short_repr(metrics)}")
    return chosen


class Selection:
    """One run's reported metrics. Of two with the same safe name, the first keeps it."""

    def __init__(self, chosen: tuple[str, ...] | None, receiver: str, max_length: int) -> None:
        self._chosen, self._receiver, self._max_length = chosen, receiver, max_length
        self._unmatched = dict.fromkeys(chosen or ())
        self._names: dict[str, str | None] = {}
        self.owners: dict[str, str] = {}
        self.once = WarnOnce()
        self._objective: str | None = None

    def report(
        self, run: RunInfo, points: Iterable[tuple[str, Point]]
    ) -> Iterator[tuple[str, Point]]:
        """The points to report, under their safe names."""
        if is_other_rank(run):
            return
        if run.objective and run.objective.metric != self._objective:
            # It is reported whatever the list says, and no other metric takes its name.
            self._objective = name = run.objective.metric
            self._wanted(name, run)
            if (other := self.owners.pop(safe_name(name, self._max_length), None)) is not None:
                self._names.pop(other, None)
            self._names[name] = self._claim(name)
        for name, point in points:
            if name not in self._names:
                self._names[name] = self._claim(name) if self._wanted(name, run) else None
            if (safe := self._names[name]) is None:
                continue
            if math.isfinite(point.value):
                yield safe, point
            else:
                self.once.warn(
                    ("finite", name),
                    f"{name!r} is {point.value} at step {point.step}. {self._receiver} takes "
                    "only finite values, so such points are not reported to it.",
                )

    def close(self) -> None:
        for pattern in self._unmatched if self._names else ():
            self.once.warn(
                ("unmatched", pattern),
                f"{pattern!r} is on the list of metrics for {self._receiver}, but was never "
                f"logged; {listing('metric', pattern, self._names)}.",
            )

    def _wanted(self, name: str, run: RunInfo) -> bool:
        if self._chosen is None:
            # A rate is a batch record when an adapter logs it, and then its speed comes with it.
            rate = _RATE.fullmatch(name)
            recorded = rate and f"{rate[1]}perf/steps_per_second" in run.metrics
            return not (recorded or _FREQUENT.search(name))
        forms = name, safe_name(name, self._max_length)
        matches = [p for p in self._chosen if matching(p, forms)]
        for pattern in matches:
            self._unmatched.pop(pattern, None)
        return bool(matches)

    def _claim(self, name: str) -> str | None:
        safe = safe_name(name, self._max_length)
        if (owner := self.owners.setdefault(safe, name)) == name:
            return safe
        self.once.warn(
            ("collision", name),
            f"{name!r} is not reported to {self._receiver}: its name there, {safe}, is taken by "
            f"{owner!r}. Rename one of the two.",
        )
        return None


class KatibSink(PicklableSink):
    """The base of Katib's sinks. Its early stopping counts reports, so each point goes out once."""

    interval = 0.5
    _variables = ("MLMETRICS_KATIB_METRICS",)

    def __init__(self, metrics: str | Iterable[str] | None) -> None:
        self._metrics = patterns(metrics, *self._variables)
        self._arguments = {"metrics": self._metrics}
        KatibSink.open(self, None)  # A user's sink may wrap this one, and never open it.

    def open(self, state: Any) -> None:
        self._selection = Selection(self._metrics, "Katib", 255)
        # The least and the greatest value that Katib has had under each name.
        self._ranges: dict[str, list[float]] = dict(state["ranges"]) if state else {}
        self._has_reported = False
        self._batch: Batch | None = None
        self._observed: list[Observation] = []

    def saved_state(self) -> Any:
        return {"ranges": dict(self._ranges)}

    def _observations(self, batch: Batch) -> list[Observation]:
        """What to report of `batch`. Until `_sent` is called, a retry gets them again."""
        if batch is not self._batch:
            run = batch.run
            reported = list(self._selection.report(run, self._counted(batch)))
            self._note(reported)
            self._has_reported |= bool(reported)
            # Before its first point, a new attempt may not have said yet where it resumes.
            if not (batch.more or batch.resent) and (self._has_reported or run.state != "running"):
                reported = [*self._missed_bests(run), *reported]
            self._batch = batch
            self._observed += [(rfc3339(p.timestamp), name, repr(p.value)) for name, p in reported]
        return self._observed

    def _sent(self) -> None:
        self._observed = []

    def _counted(self, batch: Batch) -> Iterable[tuple[str, Point]]:
        """Katib cannot take a report back, so it gets no point that is known to be superseded."""
        last = cutoff(batch.run.attempts, batch.attempt).step
        return (pair for pair in batch.points if last is None or pair[1].step <= last)

    def _missed_bests(self, run: RunInfo) -> list[tuple[str, Point]]:
        """The best values that Katib lacks, as after a restart in a new pod, or from a gateway."""
        missed = []
        for name, summary in run.metrics.items():
            if summary.min is None or summary.max is None:
                continue
            last = Point(summary.step, summary.min, summary.timestamp)
            for safe, _ in self._selection.report(run, [(name, last)]):
                low, high = self._ranges.get(safe, (math.inf, -math.inf))
                mode = mode_of(name, [run])
                values = {summary.min} if summary.min < low and mode != "max" else set()
                values |= {summary.max} if summary.max > high and mode != "min" else set()
                # Katib takes the report with the latest time for the last value.
                early = min(run.start_time, summary.timestamp - 0.001)
                points = [last._replace(value=value, timestamp=early) for value in sorted(values)]
                if safe not in self._ranges and math.isfinite(summary.last):
                    points = [point for point in points if point.value != summary.last]
                    points.append(last._replace(value=summary.last))
                missed += [(safe, point) for point in points]
        self._note(missed)
        return missed

    def _note(self, reported: Iterable[tuple[str, Point]]) -> None:
        for name, (_, value, _) in reported:
            low, high = self._ranges.get(name, (value, value))
            self._ranges[name] = [min(low, value), max(high, value)]

    def close(self) -> None:
        self._selection.close()
