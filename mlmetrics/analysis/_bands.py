"""The mean of several runs' curves, with a band for their spread."""

from __future__ import annotations

import math
from array import array
from collections.abc import Sequence
from functools import reduce
from itertools import groupby, islice
from operator import itemgetter, lt
from typing import Any

from mlmetrics._model.columns import numpy_for
from mlmetrics.analysis import _extra
from mlmetrics.analysis._curves import Curve, interpolated

BANDS = {
    "sd": "+/- 1 standard deviation",
    "ci": "95% confidence interval",
    "range": "least to most",
}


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
    """One curve at a time, so that memory does not grow with the number of runs squared."""
    xs = numpy.unique(numpy.concatenate([curve.xs for curve in curves]))
    xs = xs[(start <= xs) & (xs <= stop)]

    def values(curve: Curve) -> Any:
        return numpy.interp(xs, curve.xs, curve.ys)

    with numpy.errstate(all="ignore"):
        means = reduce(numpy.add, map(values, curves)) / len(curves)
        if factor is None:
            edges = [reduce(end, map(values, curves)) for end in (numpy.minimum, numpy.maximum)]
        else:
            half = factor * reduce(numpy.hypot, (values(curve) - means for curve in curves))
            edges = [means - half, means + half]
    edges = [numpy.where(numpy.isfinite(means), edge, math.nan) for edge in edges]
    columns = (array("d", column.tobytes()) for column in (means, *edges))
    return [array("q" if xs.dtype.kind == "i" else "d", xs.tobytes()), *columns]


def _as_function(curve: Curve) -> Curve:
    """Sorted by x, with one value for each: the mean of those that it had."""
    if all(map(lt, curve.xs, islice(curve.xs, 1, None))):
        return curve
    ordered = sorted(zip(curve.xs, curve.ys, strict=True), key=itemgetter(0))
    means = {x: _mean([y for _, y in same]) for x, same in groupby(ordered, itemgetter(0))}
    return Curve(list(means), list(means.values()))


def _mean(values: Sequence[float]) -> float:
    return sum(values) / len(values)


def _t(n: int) -> float:
    _extra.require("scipy", "A confidence band")
    from scipy.special import stdtrit

    return float(stdtrit(n - 1, 0.975))
