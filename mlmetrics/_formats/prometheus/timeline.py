"""Gives each point a millisecond of its own, since a series holds no more than one sample in it."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from mlmetrics._formats.prometheus.remote_write import LAST_MILLISECOND
from mlmetrics._model import Point
from mlmetrics._model.history import Pairs


class MetricSamples(NamedTuple):
    """Points of one metric, at increasing milliseconds."""

    name: str
    times: Sequence[int]
    steps: Sequence[int]
    values: Sequence[float]

    def since(self, time: int) -> MetricSamples:
        first = bisect_left(self.times, time)
        return self.part(first, len(self.times)) if first else self

    def part(self, start: int, stop: int) -> MetricSamples:
        rows = slice(start, stop)
        return MetricSamples(self.name, self.times[rows], self.steps[rows], self.values[rows])


def size(columns: Iterable[MetricSamples]) -> int:
    return sum(len(column.times) for column in columns)


def span(columns: Sequence[MetricSamples]) -> tuple[int, int]:
    return min(c.times[0] for c in columns), max(c.times[-1] for c in columns)


class Timeline:
    """The milliseconds that a run's metrics have used.

    The same points after the same `state` get the same times, in any process. Points that were
    refused keep theirs reserved, as a gap, and get them again when they are sent again.
    """

    def __init__(self, state: Any = None) -> None:
        state = state or {}
        self.first: int | None = state.get("first")
        self._last: dict[str, int] = dict(state.get("last", {}))
        self._gaps: dict[str, list[tuple[int, int]]] = {
            name: [(low, high) for low, high in gaps]
            for name, gaps in state.get("gaps", {}).items()
        }
        # The last time given out while refused points are sent again.
        self._passed: dict[str, int] = {}

    def state(self) -> Any:
        gaps = {name: [list(gap) for gap in gaps] for name, gaps in self._gaps.items() if gaps}
        return {"first": self.first, "last": dict(self._last), "gaps": gaps}

    def assign(self, points: Sequence[tuple[str, Point]], *, resent: bool) -> list[MetricSamples]:
        """Choose the points' times. `commit` records them once the send has ended."""
        columns: list[MetricSamples] = []
        previous = None
        for name, steps, values, stamps in Pairs.of(points).by_name():
            last = self._last.get(name, 0)
            if resent:
                times = self._refill(name, stamps, last)
            elif (stamps, last) != previous:  # The names of a wide step share their times.
                times, previous = _spread(stamps, last), (stamps, last)
            columns.append(MetricSamples(name, times, steps, values))
        return columns

    def commit(self, columns: Sequence[MetricSamples], *, resent: bool, refused: bool) -> None:
        for name, times, _, _ in columns:
            last, gaps = self._last.get(name, 0), self._gaps.get(name, [])
            if resent:
                after = self._passed.get(name, times[0] - 1)
                self._passed[name] = times[-1]
                if not refused:
                    self._gaps[name] = list(_without(gaps, after + 1, times[-1]))
            if refused and times[-1] > last:
                start = gaps.pop()[0] if gaps and gaps[-1][1] == last else max(times[0], last + 1)
                self._gaps[name] = [*gaps, (start, times[-1])]
            self._last[name] = max(last, times[-1])
            self.first = min(times[0], self.first or times[0])

    def _refill(self, name: str, stamps: Iterable[float], last: int) -> list[int]:
        # Should the gaps run out, the time after the newest sample is sure to be free.
        gaps = iter([*self._gaps.get(name, ()), (last + 1, 2 * LAST_MILLISECOND)])
        low, high = next(gaps)
        times, time = [], self._passed.get(name, 0)
        for stamp in stamps:
            [time] = _spread([stamp], time)
            while time > high:
                low, high = next(gaps)
            times.append(time := max(time, low))
        return times


def _spread(stamps: Iterable[float], last: int) -> list[int]:
    """Each point's own millisecond, or the next free one if that is taken or is no time."""
    times = []
    for stamp in stamps:
        own = stamp * 1000 + 0.001  # A time that is a whole millisecond may be held as just less.
        last = int(own) if last + 1 < own < LAST_MILLISECOND else last + 1
        times.append(last)
    return times


def _without(gaps: Iterable[tuple[int, int]], first: int, last: int) -> Iterable[tuple[int, int]]:
    for low, high in gaps:
        parts = (low, min(high, first - 1)), (max(low, last + 1), high)
        yield from (part for part in parts if part[0] <= part[1])
