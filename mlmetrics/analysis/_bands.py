"""The mean of several runs' curves, with a band for their spread."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter

from mlmetrics.analysis import _extra
from mlmetrics.analysis._curves import Curve, interpolated, slices

BANDS = {
    "sd": "+/- 1 standard deviation",
    "ci": "95% confidence interval",
    "range": "least to most",
}

# A longer curve is averaged in so many slices first.
_POINTS = 1200


def mean_and_band(
    curves: Sequence[Curve], band: str = "sd"
) -> tuple[Curve, tuple[Curve, Curve] | None] | None:
    """The mean and the band's edges, or None if the curves have no range of x in common.

    Curves are interpolated where their x differ. The mean covers only the range that all of them
    do: beyond it, it would be that of the survivors, and jump where each one ends.
    """
    curves = [_as_function(curve) for curve in curves]
    start, stop = max(curve.xs[0] for curve in curves), min(curve.xs[-1] for curve in curves)
    if start > stop:
        return None
    xs = sorted({x for curve in curves for x in curve.xs if start <= x <= stop})
    if len(xs) > 4 * _POINTS:
        xs = [*xs[: -1 : len(xs) // (2 * _POINTS)], stop]
    rows = list(zip(*(interpolated(curve, xs) for curve in curves), strict=True))
    means = list(map(_mean, rows))
    if (n := len(curves)) == 1:
        return Curve(xs, means), None
    if band == "range":
        edges = [(min(row), max(row)) for row in rows]
    else:
        factor = (_t(n) / math.sqrt(n) if band == "ci" else 1) / math.sqrt(n - 1)
        edges = []
        for row, mean in zip(rows, means, strict=True):
            half = factor * math.hypot(*(value - mean for value in row))
            edges.append((mean - half, mean + half))
    low, high = (
        Curve(xs, [y if math.isfinite(m) else math.nan for y, m in zip(edge, means, strict=True)])
        for edge in zip(*edges, strict=True)
    )
    return Curve(xs, means), (low, high)


def _as_function(curve: Curve) -> Curve:
    """Sorted by x, with one value for each: the mean of those that it had."""
    xs, ys = curve.xs, curve.ys
    if len(set(xs)) < len(xs) or list(xs) != sorted(xs):
        ordered = sorted(zip(xs, ys, strict=True), key=itemgetter(0))
        means = {x: _mean([y for _, y in same]) for x, same in groupby(ordered, itemgetter(0))}
        xs, ys = list(means), list(means.values())
    if len(xs) <= 4 * _POINTS:
        return Curve(xs, ys)
    parts = list(slices(xs, _POINTS))
    return Curve([_mean(xs[a:b]) for a, b in parts], [_mean(ys[a:b]) for a, b in parts])


def _mean(values: Sequence[float]) -> float:
    return sum(values) / len(values)


def _t(n: int) -> float:
    _extra.require("scipy", "A confidence band")
    from scipy.special import stdtrit

    return float(stdtrit(n - 1, 0.975))
