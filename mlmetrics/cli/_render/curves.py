"""A history of any length as a few thousand points that draw the same picture."""

from __future__ import annotations

import math
from array import array
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from operator import le

from mlmetrics._model.history import extremes

# Beyond this, the arithmetic of an axis overflows.
_LARGEST = 1e150


@dataclass(frozen=True)
class Curve:
    """Points to join in this order. A value that is not finite breaks the line."""

    xs: Sequence[float]
    ys: Sequence[float]

    def drawable(self) -> list[float]:
        """The values, with NaN for each gap, and the absurdly large ones clipped."""
        return [max(min(y, _LARGEST), -_LARGEST) if math.isfinite(y) else math.nan for y in self.ys]

    def gaps(self) -> list[float]:
        return [x for x, y in zip(self.xs, self.ys, strict=True) if not math.isfinite(y)]


@dataclass(frozen=True)
class Line:
    """One run's curve. `raw` is what it was before smoothing, and `index` chooses its colour."""

    index: int
    label: str
    curve: Curve
    raw: Curve | None = None


@dataclass(frozen=True)
class Panel:
    metric: str
    lines: Sequence[Line]


def positive(curve: Curve) -> Curve:
    """For a log scale: what is 0 or less becomes a gap."""
    if not any(map((0.0).__ge__, curve.ys)):
        return curve
    return Curve(curve.xs, array("d", (y if y > 0 else math.nan for y in curve.ys)))


def smoothed(curve: Curve, weight: float) -> Curve:
    """An exponential moving average, in which the start counts for no more than other points."""
    means, mean, mass = array("d"), 0.0, 0.0
    for y in curve.ys:
        if y - y == 0:  # Finite; this loop sees every point, and a call would double its time.
            mass = mass * weight + 1
            mean += y / mass - mean / mass
            means.append(mean)
        else:
            means.append(y)
    return Curve(curve.xs, means)


def thinned(curve: Curve, slices: int) -> Curve:
    """The first, last, least and greatest point of each slice, so that no spike is lost."""
    xs, ys = curve.xs, curve.ys
    if len(xs) <= 4 * slices:
        return curve
    kept: set[int] = set()
    for start, stop in _slices(xs, slices):
        part = ys[start:stop]
        kept.update((start, stop - 1), (start + index for index in extremes(part) or ()))
        if not math.isfinite(sum(part)):
            kept.update(islice((i for i, y in enumerate(part, start) if not math.isfinite(y)), 1))
    order = sorted(kept)
    return Curve([xs[index] for index in order], [ys[index] for index in order])


def _slices(xs: Sequence[float], count: int) -> Iterator[tuple[int, int]]:
    """Of equal width on the axis. Where steps go back, of equally many points."""
    if xs[0] < xs[-1] and all(map(le, xs, islice(xs, 1, None))):
        edges = [bisect_left(xs, xs[0] + (xs[-1] - xs[0]) * n / count) for n in range(count)]
    else:
        edges = [len(xs) * n // count for n in range(count)]
    return ((start, stop) for start, stop in pairwise([*edges, len(xs)]) if start < stop)
