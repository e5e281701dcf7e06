"""What is known of a metric's points without the points: enough to join parts and to cut one."""

from __future__ import annotations

import math
from array import array
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import accumulate
from operator import attrgetter
from typing import Any, NamedTuple

from mlmetrics._model.history import History
from mlmetrics._model.points import Point, Summary, summary_of

# How many of a metric's latest new bests are kept.
MAX_BESTS = 32

_value = attrgetter("value")


class Digest(NamedTuple):
    """A summary that also tells where its points lie, and what of it is in doubt.

    Doubt arises when `up_to` cuts off an extreme, and the one before it is not known.
    """

    points: int
    last: Point | None  # The latest point that is known.
    low: Point | None
    high: Point | None
    first: int  # The steps of the first two points. They are equal if there is only one.
    second: int
    bottom: int  # The least and the greatest step.
    top: int
    stride: int = 0  # The distance between steps, if it is always the same.
    # The latest points that were each the best so far, for a metric that may judge the run.
    mode: str | None = None
    bests: tuple[Point, ...] = ()
    # Points that are not known may have values from `floor` to `ceiling`.
    floor: float = math.inf
    ceiling: float = -math.inf
    is_counted: bool = True
    has_last: bool = True

    @property
    def is_exact(self) -> bool:
        return self.is_counted and self.has_last and self.knows("min") and self.knows("max")

    @property
    def pace(self) -> float:
        """The mean distance between steps. A single point is taken to end the first interval."""
        return (self.top - self.bottom) / (self.points - 1) if self.points > 1 else max(self.top, 0)

    def knows(self, mode: str) -> bool:
        """Whether no unknown point can beat the known extreme."""
        if mode == "min":
            return self.floor >= (self.low.value if self.low else math.inf)
        return self.ceiling <= (self.high.value if self.high else -math.inf)

    def known_points(self) -> list[Point]:
        """By step. Stores keep no time for an extreme, so one point may come with two times."""
        known = (self.low, self.high, *self.bests, self.last)
        return sorted({(p.step, repr(p.value)): p for p in known if p}.values())

    def points_up_to(self, step: int) -> int:
        """Exact if the steps have a stride, and otherwise as if they had."""
        if step >= self.top or step < self.bottom:
            return self.points if step >= self.top else 0
        start = min(self.first, self.top - 1)
        below = (step - start) * (self.points - 1) // (self.top - start) + 1
        return min(max(below, 0), self.points - 1)

    def up_to(self, step: int | None) -> Digest | None:
        """The digest of the points at that step and below. None if there are none."""
        if step is None or step >= self.top:
            return self
        known = [point for point in self.known_points() if point.step <= step]
        if not (count := max(self.points_up_to(step), len(known))):
            return None
        top = self.first + (count - 1) * self.stride if self.stride else step
        is_counted = self.is_counted and bool(self.stride)
        finite = [point for point in known if math.isfinite(point.value)]
        low, high = min(finite, key=_value, default=None), max(finite, key=_value, default=None)
        floor, ceiling = self.floor, self.ceiling
        if not (is_counted and len(known) == count):
            floor = min(floor, self._bound(step, "min", self.low, math.inf))
            ceiling = max(ceiling, self._bound(step, "max", self.high, -math.inf))
        return self._replace(
            points=count,
            last=known[-1] if known else None,
            low=low,
            high=high,
            second=self.second if count > 1 else self.first,
            top=top,
            bests=tuple(point for point in self.bests if point.step <= step),
            floor=floor,
            ceiling=ceiling,
            is_counted=is_counted,
            has_last=bool(known) and known[-1].step == top,
        )

    def then(self, later: Digest) -> Digest:
        """The digest of these points and then those. Ties for an extreme go to these."""
        low, high = self.low, self.high
        if later.low and (not low or later.low.value < low.value):
            low = later.low
        if later.high and (not high or later.high.value > high.value):
            high = later.high
        gap = later.first - self.top
        is_even = gap > 0 and self.is_counted and self._fits(gap) and later._fits(gap)
        mode = later.mode or self.mode
        return Digest(
            self.points + later.points,
            later.last or self.last,
            low,
            high,
            self.first,
            self.second if self.points > 1 else later.first,
            min(self.bottom, later.bottom),
            max(self.top, later.top),
            gap if is_even else 0,
            mode,
            self._bests_then(later, mode) if mode else (),
            min(self.floor, later.floor),
            max(self.ceiling, later.ceiling),
            self.is_counted and later.is_counted,
            later.has_last,
        )

    def summary(self) -> Summary | None:
        """None if not one point is known."""
        if (last := self.last) is None:
            return None
        return summary_of(self.points, last, self.low, self.high)

    def _fits(self, stride: int) -> bool:
        return self.stride == stride or (self.points == 1 and self.is_counted)

    def _records(self, mode: str) -> tuple[Point, ...]:
        extreme = self.low if mode == "min" else self.high
        return (self.bests if mode == self.mode else ()) or ((extreme,) if extreme else ())

    def _bound(self, step: int, mode: str, extreme: Point | None, none: float) -> float:
        """The best value that an unknown point up to `step` can have."""
        oldest = self._records(mode)[0] if extreme else None
        return none if oldest is None or oldest.step <= step else oldest.value

    def _bests_then(self, later: Digest, mode: str) -> tuple[Point, ...]:
        own, theirs, sign = self._records(mode), later._records(mode), 1 if mode == "min" else -1
        better = tuple(p for p in theirs if not own or sign * p.value < sign * own[-1].value)
        if later.bottom < self.top:  # Where steps go back, a cut does not take the latest points.
            return (*own, *better)[-1:]
        # The list has no holes, and `later` may have forgotten its first bests.
        is_whole = not better or len(better) < len(theirs) or better[0].step == later.first
        return ((*own, *better) if is_whole else better)[-MAX_BESTS:]


def digest_of_columns(
    steps: array[int], values: list[float], point: Callable[[int], Point], mode: str | None = None
) -> Digest:
    """Of at least one point. `point` makes the one at an index; only a few are made."""
    count, first = len(steps), steps[0]
    second = steps[1] if count > 1 else first
    stride, last = second - first, point(count - 1)
    if stride > 0 and steps[-1] == first + (count - 1) * stride and count > 2:
        stride *= steps == _even_steps(first, stride, count)
    elif stride < 0 or count > 2:
        stride = 0
    bottom, top = (first, last.step) if stride else (min(steps), max(steps))
    finite = values if math.isfinite(sum(values)) else list(filter(math.isfinite, values))
    if not finite:
        return Digest(count, last, None, None, first, second, bottom, top, stride, mode)
    low, high = point(values.index(min(finite))), point(values.index(max(finite)))
    bests: tuple[Point, ...] = ()
    if mode and (stride or steps.tolist() == sorted(steps)):
        records = list(dict.fromkeys(accumulate(finite, min if mode == "min" else max)))
        bests = tuple(point(values.index(value)) for value in records[-MAX_BESTS:])
    return Digest(count, last, low, high, first, second, bottom, top, stride, mode, bests)


def digest_of(history: History, mode: str | None = None) -> Digest:
    """Of a history that is not empty."""
    steps, values = array("q", history.steps), list(history.values)
    return digest_of_columns(steps, values, history.__getitem__, mode)


def digest_of_summary(summary: Summary) -> Digest:
    """Where a source keeps only the summary. The first step is then a guess."""
    ends = (summary.min_step, summary.min), (summary.max_step, summary.max)
    low, high = (None if s is None or v is None else Point(s, v, 0.0) for s, v in ends)
    return _guessed(summary.count, Point(summary.step, summary.last, summary.timestamp), low, high)


def digest_from_json(row: Sequence[Any]) -> Digest:
    """From a digest that went through JSON, or from the first four fields of release 0.2.0."""
    count, last, low, high = int(row[0]), _point(row[1]), _point(row[2]), _point(row[3])
    if len(row) == 4 and last:
        return _guessed(count, last, low, high)
    first, second, bottom, top, stride, mode, bests, floor, ceiling, is_counted, has_last = row[4:]
    return Digest(
        *(count, last, low, high),
        *(int(first), int(second), int(bottom), int(top), int(stride)),
        mode if mode in ("min", "max") else None,
        tuple(filter(None, map(_point, bests))),
        *(float(floor), float(ceiling), bool(is_counted), bool(has_last)),
    )


def _point(row: Sequence[Any] | None) -> Point | None:
    if row is None:
        return None
    step, value, timestamp = row
    return tuple.__new__(Point, (int(step), float(value), float(timestamp)))


def _guessed(count: int, last: Point, low: Point | None, high: Point | None) -> Digest:
    steps = [point.step for point in (last, low, high) if point]
    top, pace = max(steps), max(max(steps) // max(count, 1), 1)
    if count == 1:
        return Digest(1, last, low, high, top, top, top, top)
    first = min(*steps, pace)
    return Digest(count, last, low, high, first, min(first + pace, top), min(first, 0), top)


@lru_cache(maxsize=4)  # The names of a wide step share their steps.
def _even_steps(first: int, stride: int, count: int) -> array[int]:
    return array("q", range(first, first + count * stride, stride))
