"""The points of one metric, and their summary."""

from __future__ import annotations

import math
from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import overload

from ._model import Point, Summary


class History(Sequence[Point]):
    """Points in the order logged. Kept in columns, at 24 bytes a point."""

    __slots__ = ("_steps", "_times", "_values")

    def __init__(self, points: Iterable[Point] = ()) -> None:
        self._steps, self._values, self._times = array("q"), array("d"), array("d")
        for step, value, timestamp in points:
            self._steps.append(step)
            self._values.append(value)
            self._times.append(timestamp)

    def _extend(
        self, steps: Iterable[int], values: Iterable[float], times: Iterable[float]
    ) -> None:
        self._steps.extend(steps)
        self._values.extend(values)
        self._times.extend(times)

    def _add(self, other: History) -> None:
        self._extend(other._steps, other._values, other._times)

    def by_step(self) -> History:
        """The last point of each step, sorted by step."""
        last = {step: index for index, step in enumerate(self._steps)}
        return History(self[last[step]] for step in sorted(last))

    def __len__(self) -> int:
        return len(self._steps)

    def __iter__(self) -> Iterator[Point]:
        return map(Point, self._steps, self._values, self._times)

    @overload
    def __getitem__(self, index: int) -> Point: ...
    @overload
    def __getitem__(self, index: slice) -> History: ...
    def __getitem__(self, index: int | slice) -> Point | History:
        if isinstance(index, slice):
            part = History()
            part._extend(self._steps[index], self._values[index], self._times[index])
            return part
        return Point(self._steps[index], self._values[index], self._times[index])

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Sequence):
            return NotImplemented
        return len(self) == len(other) and all(a == b for a, b in zip(self, other, strict=True))

    def __repr__(self) -> str:
        if len(self) <= 4:
            return f"History({list(self)})"
        return f"History([{self[0]}, ..., {self[-1]}], {len(self):,} points)"


def extremes(values: Sequence[float]) -> tuple[int, int] | None:
    """The first positions of the least and the greatest finite value."""
    finite = values if math.isfinite(sum(values)) else list(filter(math.isfinite, values))
    return (values.index(min(finite)), values.index(max(finite))) if finite else None


class Tally:
    """A summary in the making. Ties for an extreme go to the earlier point."""

    __slots__ = ("count", "high", "last", "low")

    def __init__(
        self, count: int, last: Point, low: Point | None = None, high: Point | None = None
    ) -> None:
        self.count, self.last, self.low, self.high = count, last, low, high

    @classmethod
    def of(cls, history: History) -> Tally:
        """Of a history that is not empty."""
        ends = extremes(history._values) or ()
        return cls(len(history), history[-1], *(history[index] for index in ends))

    def add(self, other: Tally, *, later: bool = True) -> None:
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
