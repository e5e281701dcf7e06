"""Gives each point a slot of its own, since a series holds no more than one sample a millisecond.

A slot is a millisecond and a lane. Points that come faster take the next milliseconds of lane 0.
Once those lie a second ahead, further series take a share: the more lanes, the longer the burst.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from mlmetrics._formats.prometheus.remote_write import LAST_MILLISECOND
from mlmetrics._model import Point
from mlmetrics._model.columns import rows_of
from mlmetrics._model.history import Pairs

LANES = 256
# In milliseconds: how far ahead one lane may get, and after how many more the lanes double.
_ONE_LANE, _DOUBLING = 1000, 125
# No burst gets so far ahead. The clock has gone back, which is no reason for more series.
_WRONG_CLOCK = 30_000


class MetricSamples(NamedTuple):
    """Points of one metric in one lane, at increasing milliseconds."""

    name: str
    times: Sequence[int]
    steps: Sequence[int]
    values: Sequence[float]
    lane: int = 0

    def since(self, time: int) -> MetricSamples:
        first = bisect_left(self.times, time)
        return self.part(first, len(self.times)) if first else self

    def part(self, start: int, stop: int) -> MetricSamples:
        rows = slice(start, stop)
        return self._replace(
            times=self.times[rows], steps=self.steps[rows], values=self.values[rows]
        )


def size(columns: Iterable[MetricSamples]) -> int:
    return sum(len(column.times) for column in columns)


def span(columns: Sequence[MetricSamples]) -> tuple[int, int]:
    return min(c.times[0] for c in columns), max(c.times[-1] for c in columns)


class Timeline:
    """The slots that a run's metrics have used, each as `LANES * millisecond + lane`.

    The same points after the same `state` get the same slots, in any process. Points that were
    refused keep theirs reserved, as a gap, and get them again when they are sent again.
    """

    def __init__(self, state: Any = None) -> None:
        state = state or {}
        unit = LANES // state.get("lanes", 1)  # Up to release 0.2.0, a slot was a millisecond.
        self.first: int | None = state.get("first")  # A millisecond.
        self._last: dict[str, int] = {n: unit * slot for n, slot in state.get("last", {}).items()}
        self._gaps: dict[str, list[tuple[int, int]]] = {
            name: [(unit * low, unit * high) for low, high in gaps]
            for name, gaps in state.get("gaps", {}).items()
        }
        # The last slot given out while refused points are sent again.
        self._passed: dict[str, int] = {}

    def state(self) -> Any:
        gaps = {name: [list(gap) for gap in gaps] for name, gaps in self._gaps.items() if gaps}
        return {"first": self.first, "last": dict(self._last), "gaps": gaps, "lanes": LANES}

    def assign(self, points: Sequence[tuple[str, Point]], *, resent: bool) -> list[MetricSamples]:
        """Choose the points' slots. `commit` records them once the send has ended."""
        columns: list[MetricSamples] = []
        previous = None
        for name, steps, values, stamps in Pairs.of(points).by_name():
            last = self._last.get(name, 0)
            if resent:
                lanes = list(_lanes(self._refill(name, stamps, last)))
            elif (stamps, last) != previous:  # The names of a wide step share their slots.
                lanes, previous = list(_lanes(_spread(stamps, last))), (stamps, last)
            if len(lanes) == 1:
                columns.append(MetricSamples(name, lanes[0][2], steps, values, lanes[0][0]))
                continue
            for lane, rows, times in lanes:
                picked = [steps[row] for row in rows], [values[row] for row in rows]
                columns.append(MetricSamples(name, times, *picked, lane))
        return columns

    def commit(self, columns: Sequence[MetricSamples], *, resent: bool, refused: bool) -> None:
        ends: dict[str, tuple[int, int]] = {}
        for name, times, _, _, lane in columns:
            low, high = LANES * times[0] + lane, LANES * times[-1] + lane
            known = ends.get(name, (low, high))
            ends[name] = min(low, known[0]), max(high, known[1])
        for name, (low, high) in ends.items():
            last, gaps = self._last.get(name, 0), self._gaps.get(name, [])
            if resent:
                after = self._passed.get(name, low - 1)
                self._passed[name] = high
                if not refused:
                    self._gaps[name] = list(_without(gaps, after + 1, high))
            if refused and high > last:
                start = gaps.pop()[0] if gaps and gaps[-1][1] == last else max(low, last + 1)
                self._gaps[name] = [*gaps, (start, high)]
            self._last[name] = max(last, high)
            self.first = min(low // LANES, self.first or low // LANES)

    def _refill(self, name: str, stamps: Iterable[float], last: int) -> list[int]:
        # Should the gaps run out, the time after the newest sample is sure to be free.
        gaps = iter([*self._gaps.get(name, ()), (last // LANES * LANES + LANES, 2**63)])
        low, high = next(gaps)
        slots, slot = [], self._passed.get(name, 0)
        for stamp in stamps:
            while (found := _spread([stamp], max(slot, low - 1))[0]) > high:
                low, high = next(gaps)
            slots.append(slot := found)
        return slots


def _spread(stamps: Iterable[float], last: int) -> list[int]:
    """Each point's own millisecond, or the next free slot if that is taken or is no time."""
    slots = []
    time, lane = divmod(last, LANES)
    for stamp in stamps:
        own = stamp * 1000 + 0.001  # A time that is a whole millisecond may be held as just less.
        if time + 1 < own < LAST_MILLISECOND:
            time, lane = int(own), 0
        elif _ONE_LANE < (ahead := time - own) < _WRONG_CLOCK and lane + 1 < _lanes_for(ahead):
            lane += 1
        else:
            time, lane = time + 1, 0
        slots.append(LANES * time + lane)
    return slots


def _lanes_for(ahead: float) -> float:
    return min(2 ** ((ahead - _ONE_LANE) // _DOUBLING + 1), LANES)


def _lanes(slots: list[int]) -> Iterator[tuple[int, Sequence[int], list[int]]]:
    """Each lane with its rows and their milliseconds."""
    for lane, rows in rows_of([slot % LANES for slot in slots]):
        yield lane, rows, [slots[row] // LANES for row in rows]


def _without(gaps: Iterable[tuple[int, int]], first: int, last: int) -> Iterable[tuple[int, int]]:
    for low, high in gaps:
        parts = (low, min(high, first - 1)), (max(low, last + 1), high)
        yield from (part for part in parts if part[0] <= part[1])
