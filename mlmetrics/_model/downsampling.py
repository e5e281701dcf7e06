"""A history of any length as a few thousand of its points that draw the same picture."""

from __future__ import annotations

import math
from array import array
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import islice
from operator import le
from typing import Any

from mlmetrics._model.columns import extremes, numpy_for
from mlmetrics._model.history import History, columns_of, extend_history, take_rows

_NARROWEST = {"step": 1.0, "row": 1.0, "time": 2.0**-20}


class Downsampler:
    """Takes a history part by part, and keeps a few points of each bucket on the axis `by`.

    They are the first, last, least, greatest and first non-finite, so no spike or gap is lost. A
    bucket's width is a power of two, and doubles whenever there would be more than `buckets`. If
    the axis goes back or stands still, buckets hold equally many points instead.
    """

    def __init__(self, buckets: int, by: str = "step") -> None:
        self.count = 0
        self._buckets, self._by = max(buckets, 2), by
        self._kept, self._rows = History(), array("q")

    def add(self, part: History) -> None:
        if not part:
            return
        rows = range(self.count, self.count + len(part))
        self.count += len(part)
        is_many = self.count > 4 * self._buckets
        if self._by != "row" and not self._goes_forwards(part, is_many):
            self._by = "row"
        if is_many and len(part) > 5:
            first = self._axis(self._kept, self._rows) or self._axis(part, rows)
            picked = self._picked(part, self._axis(part, rows), first[0])
            extend_history(self._kept, History(map(part.__getitem__, picked)))
            self._rows.extend(map(rows.__getitem__, picked))
        else:
            extend_history(self._kept, part)
            self._rows.extend(rows)
        if len(self._kept) > 20 * self._buckets:
            self._reduce()

    def history(self) -> History:
        if self.count > 4 * self._buckets:
            self._reduce()
        return self._kept[:]

    def _reduce(self) -> None:
        xs = self._axis(self._kept, self._rows)
        picked = self._picked(self._kept, xs, xs[0])
        self._kept = take_rows(self._kept, picked)
        self._rows = array("q", map(self._rows.__getitem__, picked))

    def _axis(self, history: History, rows: Sequence[int]) -> Any:
        steps, _, times = columns_of(history)
        return {"step": steps, "time": times, "row": rows}[self._by]

    def _goes_forwards(self, part: History, is_many: bool) -> bool:
        xs, before = self._axis(part, ()), self._axis(self._kept, ())
        if not math.isfinite(xs[-1] - (before or xs)[0]) or (before and xs[0] < before[-1]):
            return False
        if is_many and xs[-1] == (before or xs)[0]:
            return False
        if numpy := numpy_for(len(xs)):
            xs = numpy.asarray(xs)
            return bool((xs[:-1] <= xs[1:]).all())
        return all(map(le, xs, islice(xs, 1, None)))

    def _picked(self, part: History, xs: Sequence[float], origin: float) -> list[int]:
        width = _NARROWEST[self._by]
        while (xs[-1] - origin) / width >= self._buckets:
            width *= 2
        # Only large buckets repay a call of numpy.
        numpy = numpy_for(len(xs)) if len(xs) * width > 32 * (xs[-1] - xs[0]) else None
        values = numpy.asarray(columns_of(part)[1]) if numpy else part.values
        picked: list[int] = []
        for start, stop in _buckets(xs, origin, width):
            bucket = values[start:stop]
            notable = _notable_in_numpy(numpy, bucket) if numpy else _notable(bucket)
            picked += sorted({start, stop - 1, *(start + row for row in notable)})
        return picked


def _buckets(xs: Sequence[float], origin: float, width: float) -> Iterator[tuple[int, int]]:
    start = 0
    while start < len(xs):
        edge = origin + ((xs[start] - origin) // width + 1) * width
        stop = bisect_left(xs, edge, start + 1)
        yield start, stop
        start = stop


def _notable(values: Sequence[float]) -> list[int]:
    """The first rows of the least, the greatest and a non-finite value."""
    rows = list(extremes(values) or ())
    if not math.isfinite(sum(values)):
        rows += islice((row for row, value in enumerate(values) if not math.isfinite(value)), 1)
    return rows


def _notable_in_numpy(numpy: Any, values: Any) -> list[int]:
    low, high = int(values.argmin()), int(values.argmax())
    if math.isfinite(values[low]) and math.isfinite(values[high]):
        return [low, high]
    finite = numpy.isfinite(values)
    low = int(numpy.where(finite, values, math.inf).argmin())
    return [low, int(numpy.where(finite, values, -math.inf).argmax()), int(finite.argmin())]
