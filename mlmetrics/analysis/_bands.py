"""The mean of several runs' curves, with a band for their spread."""

from __future__ import annotations

import math
from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import groupby, islice
from operator import itemgetter, le, lt
from typing import Any

from mlmetrics._model.columns import numpy_for
from mlmetrics.analysis import _extra
from mlmetrics.analysis._curves import Curve, interpolated

BANDS = {
    "sd": "+/- 1 standard deviation",
    "ci": "95% confidence interval",
    "range": "least to most",
}
_BLOCK = 1 << 14


def mean_and_band(curves: Sequence[Curve], band: str = "sd") -> list[Curve]:
    """The mean at every point, and then the band's two edges if there are several curves.

    Curves are interpolated where their x differ. The mean covers only the range that all of them
    do: beyond it, it would be that of the survivors, and jump where each one ends. The list is
    empty if there is no such range.
    """
    curves = [_as_function(curve) for curve in curves]
    start, stop = max(curve.xs[0] for curve in curves), min(curve.xs[-1] for curve in curves)
    if start > stop:
        return []
    if (n := len(curves)) == 1:
        return curves
    # What the root of the squared deviations is multiplied by. The range needs none.
    factor = None if band == "range" else (_t(n) / math.sqrt(n) if band == "ci" else 1)
    factor = factor and factor / math.sqrt(n - 1)
    if numpy := numpy_for(n * sum(len(curve.xs) for curve in curves)):
        xs, *columns = _in_numpy(numpy, curves, start, stop, factor)
    else:
        xs, *columns = _in_python(curves, start, stop, factor)
    return [Curve(xs, ys) for ys in columns]


def _in_python(
    curves: Sequence[Curve], start: float, stop: float, factor: float | None
) -> list[Sequence[float]]:
    xs = sorted({x for curve in curves for x in curve.xs if start <= x <= stop})
    means, lows, highs = array("d"), array("d"), array("d")
    for row in zip(*(interpolated(curve, xs) for curve in curves), strict=True):
        if not math.isfinite(mean := _mean(row)):
            low = high = math.nan
        elif factor is None:
            low, high = min(row), max(row)
        else:
            half = factor * math.hypot(*(value - mean for value in row))
            low, high = mean - half, mean + half
        means.append(mean)
        lows.append(low)
        highs.append(high)
    return [xs, means, lows, highs]


def _in_numpy(
    numpy: Any, curves: Sequence[Curve], start: float, stop: float, factor: float | None
) -> list[Sequence[float]]:
    """A block of one curve at a time, so that little memory is needed beside the result."""
    sources = [(numpy.asarray(curve.xs), numpy.asarray(curve.ys)) for curve in curves]
    xs = sources[0][0]
    if not all(numpy.array_equal(xs, own) for own, _ in sources):
        xs = numpy.unique(numpy.concatenate([own for own, _ in sources]))
    xs = xs[xs.searchsorted(start) : xs.searchsorted(stop, "right")]
    xs = numpy.asarray(shared := array("q" if xs.dtype.kind == "i" else "d", xs.tobytes()))
    columns = [array("d", [0.0]) * len(xs) for _ in range(3)]

    def values(block: Any) -> Iterator[Any]:
        for own, ys in sources:
            near = slice(max(own.searchsorted(block[0]) - 1, 0), own.searchsorted(block[-1]) + 1)
            yield numpy.interp(block, own[near], ys[near])

    for first in range(0, len(xs), _BLOCK):
        block = xs[first : first + _BLOCK]
        with numpy.errstate(all="ignore"):
            means = reduce(numpy.add, values(block)) / len(curves)
            if factor is None:
                edges = [reduce(end, values(block)) for end in (numpy.minimum, numpy.maximum)]
            else:
                half = factor * reduce(numpy.hypot, (ys - means for ys in values(block)))
                edges = [means - half, means + half]
        edges = [numpy.where(numpy.isfinite(means), edge, math.nan) for edge in edges]
        for column, part in zip(columns, (means, *edges), strict=True):
            numpy.asarray(column)[first : first + _BLOCK] = part
    return [shared, *columns]


def _as_function(curve: Curve) -> Curve:
    """Sorted by x, with one value for each: the mean of those that it had."""
    if all(map(lt, curve.xs, islice(curve.xs, 1, None))):
        return curve
    points: Iterable[tuple[float, float]] = zip(curve.xs, curve.ys, strict=True)
    if not all(map(le, curve.xs, islice(curve.xs, 1, None))):
        points = sorted(points, key=itemgetter(0))
    xs, ys = array(getattr(curve.xs, "typecode", "d")), array("d")
    for x, same in groupby(points, itemgetter(0)):
        xs.append(x)
        ys.append(_mean([y for _, y in same]))
    return Curve(xs, ys)


def _mean(values: Sequence[float]) -> float:
    return sum(values) / len(values)


def _t(n: int) -> float:
    _extra.require("scipy", "A confidence band")
    from scipy.special import stdtrit

    return float(stdtrit(n - 1, 0.975))
