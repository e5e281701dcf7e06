"""The points of one metric, and their summary."""

from __future__ import annotations

import math
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from typing import TypeVar, overload

from mlmetrics._model import Point, Summary

_Key = TypeVar("_Key")


class History(Sequence[Point]):
    """A metric's points in the order logged, kept as `steps`, `values` and `timestamps`."""

    __slots__ = ("_steps", "_times", "_values")  # Arrays: 24 bytes a point.

    def __init__(self, points: Iterable[tuple[int, float, float]] = ()) -> None:
        self._steps, self._values, self._times = array("q"), array("d"), array("d")
        for step, value, timestamp in points:
            self._steps.append(step)
            self._values.append(value)
            self._times.append(timestamp)

    @property
    def steps(self) -> Sequence[int]:
        return self._steps

    @property
    def values(self) -> Sequence[float]:
        return self._values

    @property
    def timestamps(self) -> Sequence[float]:
        return self._times

    @classmethod
    def _of(cls, steps: Iterable[int], values: Iterable[float], times: Iterable[float]) -> History:
        history = cls()
        history._extend(steps, values, times)
        return history

    def _extend(
        self, steps: Iterable[int], values: Iterable[float], times: Iterable[float]
    ) -> None:
        self._steps.extend(steps)
        self._values.extend(values)
        self._times.extend(times)

    def _add(self, other: History) -> None:
        self._extend(other._steps, other._values, other._times)

    def _rows(self, rows: slice | Sequence[int]) -> History:
        if isinstance(rows, slice):
            return self[rows]
        floats = (map(column.__getitem__, rows) for column in (self._values, self._times))
        return History._of(map(self._steps.__getitem__, rows), *floats)

    def by_step(self) -> History:
        """The last point of each step, sorted by step."""
        last = {step: index for index, step in enumerate(self._steps)}
        return self._rows([last[step] for step in sorted(last)])

    def __len__(self) -> int:
        return len(self._steps)

    def __iter__(self) -> Iterator[Point]:
        # Twice as fast as calling `Point`, whose constructor is Python code.
        rows = zip(self._steps, self._values, self._times, strict=True)
        return map(tuple.__new__, repeat(Point), rows)

    @overload
    def __getitem__(self, index: int) -> Point: ...
    @overload
    def __getitem__(self, index: slice) -> History: ...
    def __getitem__(self, index: int | slice) -> Point | History:
        if isinstance(index, slice):
            return History._of(self._steps[index], self._values[index], self._times[index])
        return Point(self._steps[index], self._values[index], self._times[index])

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Sequence):
            return NotImplemented
        return len(self) == len(other) and all(a == b for a, b in zip(self, other, strict=True))

    def __repr__(self) -> str:
        if len(self) <= 4:
            return f"History({list(self)})"
        return f"History([{self[0]}, ..., {self[-1]}], {len(self):,} points)"


class Pairs(Sequence[tuple[str, Point]]):
    """Points of several metrics. Kept in columns: making the pairs costs more than sending them."""

    def __init__(self, names: list[str], points: History) -> None:
        self._names, self._points = names, points

    @classmethod
    def of(cls, pairs: Sequence[tuple[str, Point]]) -> Pairs:
        if isinstance(pairs, Pairs):
            return pairs
        return cls([name for name, _ in pairs], History(point for _, point in pairs))

    def by_name(self) -> dict[str, History]:
        return {name: self._points._rows(rows) for name, rows in rows_of(self._names)}

    def __len__(self) -> int:
        return len(self._names)

    def __iter__(self) -> Iterator[tuple[str, Point]]:
        return zip(self._names, self._points, strict=True)

    @overload
    def __getitem__(self, index: int) -> tuple[str, Point]: ...
    @overload
    def __getitem__(self, index: slice) -> Pairs: ...
    def __getitem__(self, index: int | slice) -> tuple[str, Point] | Pairs:
        if isinstance(index, slice):
            return Pairs(self._names[index], self._points[index])
        return self._names[index], self._points[index]


def rows_of(keys: Sequence[_Key]) -> Iterator[tuple[_Key, slice | list[int]]]:
    """Each key's rows. Loops mostly log the same names in turn, and then the rows are slices."""
    period = len(set(keys))
    if keys[period:] == keys[: len(keys) - period]:
        return ((keys[first], slice(first, None, period)) for first in range(period))
    rows = defaultdict(list)
    for index, key in enumerate(keys):
        rows[key].append(index)
    return iter(rows.items())


def extremes(values: Sequence[float]) -> tuple[int, int] | None:
    """The first positions of the least and the greatest finite value."""
    finite = values if math.isfinite(sum(values)) else list(filter(math.isfinite, values))
    return (values.index(min(finite)), values.index(max(finite))) if finite else None


class RunningSummary:
    """A summary that is updated as points arrive. Ties for an extreme go to the earlier point."""

    __slots__ = ("count", "high", "last", "low")

    def __init__(
        self, count: int, last: Point, low: Point | None = None, high: Point | None = None
    ) -> None:
        self.count, self.last, self.low, self.high = count, last, low, high

    @classmethod
    def of(cls, history: History) -> RunningSummary:
        """The summary of a history that is not empty."""
        ends = extremes(history.values) or ()
        return cls(len(history), history[-1], *(history[index] for index in ends))

    def add(self, other: RunningSummary, *, later: bool = True) -> None:
        """Take in more points. They may be older, when they come from another process."""
        self.count += other.count
        if later:
            self.last = other.last
        low, high = other.low, other.high
        if low and (not self.low or low[1:] < self.low[1:]):
            self.low = low
        if high and (not self.high or (-high[1], high[2]) < (-self.high[1], self.high[2])):
            self.high = high

    def summary(self) -> Summary:
        last, low, high = self.last, self.low, self.high
        return Summary(
            last=last.value,
            step=last.step,
            timestamp=last.timestamp,
            count=self.count,
            min=low.value if low else None,
            max=high.value if high else None,
            min_step=low.step if low else None,
            max_step=high.step if high else None,
        )
