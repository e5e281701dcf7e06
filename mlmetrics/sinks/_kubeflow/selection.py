"""What Katib and Kubeflow Trainer are told: which metrics, under which names.

Katib also reads standard error, so no warning here has an equals sign in it.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

from mlmetrics._model import Point, RunInfo, is_other_rank, listing
from mlmetrics._model.names import matching
from mlmetrics._util.env import env
from mlmetrics._util.log import WarnOnce, short_repr
from mlmetrics.sinks._base import BaseSink, Batch
from mlmetrics.sinks._text import rfc3339

# What is logged every few steps or seconds. An adapter's prefix may stand before its names.
_FREQUENT = re.compile(r"^system/|train/batch_|perf/(steps|samples)_per_second$")
_RATE = re.compile(r"(.*)learning_rate(/.*)?")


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

    def report(
        self, run: RunInfo, points: Iterable[tuple[str, Point]]
    ) -> Iterator[tuple[str, Point]]:
        """The points to report, under their safe names."""
        if is_other_rank(run):
            return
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


class KatibSink(BaseSink):
    """The base of Katib's sinks. Its early stopping counts reports, so each point goes out once."""

    interval = 0.5
    _variables = ("MLMETRICS_KATIB_METRICS",)

    def __init__(self, metrics: str | Iterable[str] | None) -> None:
        self._metrics = patterns(metrics, *self._variables)
        self.open(None)  # A user's sink may wrap this one, and never open it.

    def open(self, state: Any) -> None:
        self._selection = Selection(self._metrics, "Katib", 255)

    def _observations(self, batch: Batch) -> list[tuple[str, str, str]]:
        """The time, name and value of each, as Katib takes them."""
        reported = self._selection.report(batch.run, batch.points)
        return [(rfc3339(point.timestamp), name, repr(point.value)) for name, point in reported]

    def close(self) -> None:
        self._selection.close()
