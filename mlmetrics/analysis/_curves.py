"""A metric against steps, time or another metric, and fewer points that draw the same picture."""

from __future__ import annotations

import math
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, pairwise, product
from operator import le

from mlmetrics._model import training_time
from mlmetrics._model.columns import extremes
from mlmetrics._model.downsampling import Downsampler
from mlmetrics._model.history import History, columns_of, over_columns
from mlmetrics.readers import RunView
from mlmetrics.readers._view import chunks

# Any other x is a metric's name.
AXES = ("step", "time")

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
    """A run's curve, or the mean of several `runs` between the two edges of its `band`.

    `raw` is the curve before smoothing. `index` is its key in the legend, and chooses its colour
    unless `colour` does. In a chart with shared panels, `dashes` numbers the phase of `metric`.
    """

    index: int
    label: str
    curve: Curve
    raw: Curve | None = None
    band: tuple[Curve, Curve] | None = field(default=None, kw_only=True)
    runs: tuple[RunView, ...] = field(default=(), kw_only=True, repr=False)
    colour: int | None = field(default=None, kw_only=True)
    metric: str = field(default="", kw_only=True)
    dashes: int | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class Panel:
    """One metric's lines. `limits` are the ends of the y axis; at None it shows all there is.

    Where several metrics share the panel, `metric` lists them, with commas between.
    """

    metric: str
    lines: Sequence[Line]
    limits: tuple[float | None, float | None] = (None, None)

    def beyond(self) -> tuple[float | None, float | None]:
        """The least value below the limits and the greatest above them, where there are such."""
        curves = (curve for line in self.lines for curve in (line.curve, line.raw) if curve)
        values = [y for curve in curves for y in curve.ys if math.isfinite(y)]
        low, high = self.limits
        return (
            min((y for y in values if low is not None and y < low), default=None),
            max((y for y in values if high is not None and y > high), default=None),
        )


def curve_of(run: RunView, metric: str, x: str = "step") -> Curve:
    """Every point of a metric, against "step", "time" (seconds of training) or another metric.

    That one is interpolated between its steps. Points outside of those have no x, and are left out.
    """
    history = run.history(metric)
    if x in AXES:
        return _along(run, history, x)
    along = run.history(x)
    xs = along.values
    if along.steps != history.steps:
        along = along.by_step()
        xs = interpolated(Curve(along.steps, along.values), history.steps)
    if math.isfinite(sum(xs)):
        return Curve(xs, history.values)
    rows = [row for row, value in enumerate(xs) if math.isfinite(value)]
    return Curve([xs[row] for row in rows], [history.values[row] for row in rows])


def sampled_curves(
    run: RunView, metric: str, x: str, count: int, *, smooth: float, log: bool
) -> list[Curve]:
    """A curve against one of AXES, thinned, in bounded memory. With `smooth`, then the raw one."""
    average = _MovingAverage(smooth)
    samplers = [Downsampler(2 * count, x) for _ in range(2 if smooth else 1)]
    for part in filter(None, (chunk.get(metric) for chunk in chunks(run, [metric]))):
        steps, values, times = columns_of(part)
        series = [average.after(values), values] if smooth else [values]
        for sampler, ys in zip(samplers, series, strict=True):
            sampler.add(over_columns(steps, positive(Curve((), ys)).ys if log else ys, times))
    return [thinned(_along(run, sampler.history(), x), count) for sampler in samplers]


def _along(run: RunView, history: History, x: str) -> Curve:
    if x == "step":
        return Curve(history.steps, history.values)
    start, times = run.start_time, history.timestamps
    if len(run.attempts) > 1:
        return Curve(array("d", (training_time(run, start, t) for t in times)), history.values)
    return Curve(array("d", (t - start if t > start else 0.0 for t in times)), history.values)


def interpolated(curve: Curve, wanted: Iterable[float]) -> list[float]:
    """The values at `wanted` of a curve whose xs rise: linear between its points, NaN outside."""
    xs, ys, values = curve.xs, curve.ys, []
    for x in wanted:
        after = bisect_left(xs, x)
        if after < len(xs) and xs[after] == x:
            values.append(ys[after])
        elif 0 < after < len(xs):
            share = (x - xs[after - 1]) / (xs[after] - xs[after - 1])
            values.append(ys[after - 1] + share * (ys[after] - ys[after - 1]))
        else:
            values.append(math.nan)
    return values


def positive(curve: Curve) -> Curve:
    """For a log scale: what is 0 or less becomes a gap."""
    if not any(map((0.0).__ge__, curve.ys)):
        return curve
    return Curve(curve.xs, array("d", (y if y > 0 else math.nan for y in curve.ys)))


def smoothed(curve: Curve, weight: float) -> Curve:
    """An exponential moving average, in which the start counts for no more than other points."""
    return Curve(curve.xs, _MovingAverage(weight).after(curve.ys))


class _MovingAverage:
    def __init__(self, weight: float) -> None:
        self._weight, self._mean, self._mass = weight, 0.0, 0.0

    def after(self, values: Iterable[float]) -> Sequence[float]:
        """The average after each of some more values."""
        means, weight, mean, mass = array("d"), self._weight, self._mean, self._mass
        for y in values:
            if y - y == 0:  # Finite; this loop sees every point, and a call would double its time.
                mass = mass * weight + 1
                mean += y / mass - mean / mass
                means.append(mean)
            else:
                means.append(y)
        self._mean, self._mass = mean, mass
        return means


def thinned(curve: Curve, count: int) -> Curve:
    """The first, last, least and greatest point of each slice, so that no spike is lost."""
    return thinned_alike([curve], count)[0]


def thinned_alike(curves: Sequence[Curve], count: int) -> list[Curve]:
    """Curves with the same xs, such as a mean and its band. Each keeps the points that any does."""
    xs = curves[0].xs
    if len(xs) <= 4 * count:
        return list(curves)
    kept: set[int] = set()
    for (start, stop), curve in product(_slices(xs, count), curves):
        part = curve.ys[start:stop]
        kept.update((start, stop - 1), (start + index for index in extremes(part) or ()))
        if not math.isfinite(sum(part)):
            kept.update(islice((i for i, y in enumerate(part, start) if not math.isfinite(y)), 1))
    order = sorted(kept)
    xs = [xs[index] for index in order]
    return [Curve(xs, [curve.ys[index] for index in order]) for curve in curves]


def _slices(xs: Sequence[float], count: int) -> Iterator[tuple[int, int]]:
    """Of equal width on the axis. Where steps go back, of equally many points."""
    if xs[0] < xs[-1] and all(map(le, xs, islice(xs, 1, None))):
        edges = [bisect_left(xs, xs[0] + (xs[-1] - xs[0]) * n / count) for n in range(count)]
    else:
        edges = [len(xs) * n // count for n in range(count)]
    return ((start, stop) for start, stop in pairwise([*edges, len(xs)]) if start < stop)
