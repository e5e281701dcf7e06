"""A metric's summary, kept up to date as points arrive. Logging loads this, and no `History`."""

from __future__ import annotations

import math
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from mlmetrics._model import Point, Summary

if TYPE_CHECKING:
    from mlmetrics._model.history import History

_Key = TypeVar("_Key")


def rows_of(keys: Sequence[_Key]) -> Iterable[tuple[_Key, Sequence[int]]]:
    """Each key's rows. Loops mostly log the same names in turn, and then the rows are ranges."""
    count = period = len(keys)
    with suppress(ValueError, IndexError):
        period = keys.index(keys[0], 1)
    if keys[period:] == keys[: count - period] and len(set(keys[:period])) == period:
        return ((keys[first], range(first, count, period)) for first in range(period))
    rows = defaultdict(list)
    for index, key in enumerate(keys):
        rows[key].append(index)
    return rows.items()


def taken(column: Any, rows: Sequence[int]) -> array[Any]:
    """These rows of an array. A range must go forwards."""
    if isinstance(rows, range):
        return column[rows.start : rows.stop : rows.step]  # type: ignore[no-any-return]
    return array(column.typecode, [column[row] for row in rows])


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

    def add_values(
        self, values: list[float], rows: Sequence[int], point: Callable[[int], Point]
    ) -> None:
        """Take in the values of `rows`, but not as the last. Only new extremes are made points."""
        self.count += len(values)
        finite = values if math.isfinite(sum(values)) else list(filter(math.isfinite, values))
        if not finite:
            return
        least, greatest, low, high = min(finite), max(finite), self.low, self.high
        if not low or least <= low.value:
            new = point(rows[values.index(least)])
            self.low = new if not low or least < low.value or new[2] < low[2] else low
        if not high or greatest >= high.value:
            new = point(rows[values.index(greatest)])
            self.high = new if not high or greatest > high.value or new[2] < high[2] else high

    def summary(self) -> Summary:
        last, low, high = self.last, self.low, self.high
        # Three times as fast as the constructor of a frozen dataclass, and a run has thousands.
        summary = object.__new__(Summary)
        vars(summary).update(
            last=last.value,
            step=last.step,
            timestamp=last.timestamp,
            count=self.count,
            min=low and low.value,
            max=high and high.value,
            min_step=low and low.step,
            max_step=high and high.step,
        )
        return summary
