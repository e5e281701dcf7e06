"""Intervals, and which samples cannot be ruled out as the best. This needs the stats extra."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

_RESAMPLES = 5000
# Only this share of the allowed error is spent, so that the promise also holds in the worst cases,
# where all configurations tie and one is far noisier than the rest.
_SPENT = 0.7
# From so many configurations on, their deviations are taken to say something about one another,
# if the quartiles are within one ratio, and the ninth decile within another of the median.
_ENOUGH_TO_SHARE, _QUARTILE_RATIO, _DECILE_RATIO = 6, 4.5, 3.5
# The deviation of two or of three runs is then mostly chance. Under so many times the median it
# is replaced by a multiple of the median. The figures come from simulation; see docs/analysis.md.
_USUAL_OF_TWO, _USUAL, _MULTIPLE_FOR_THREE = 2.5, 2.0, 1.2


class Sample(NamedTuple):
    """An estimate, with the deviation of one observation, and their effective number."""

    center: float
    deviation: float
    size: int


def sample(values: Sequence[float], stat: str) -> Sample:
    """The mean, or the interquartile mean with Yuen's variance."""
    data, cut = np.sort(values), len(values) // 4 if stat == "iqm" else 0
    size = len(data) - 2 * cut
    winsorized = data.clip(data[cut], data[-1 - cut])
    deviation = _spread(winsorized) / math.sqrt(size - 1) if np.ptp(winsorized) else 0.0
    return Sample(statistics.mean(data[cut : cut + size].tolist()), float(deviation), size)


def interquartile_mean(values: Any) -> Any:
    return stats.trim_mean(values, 0.25, axis=-1)


def interval(values: Sequence[float], stat: str, confidence: float) -> tuple[float, float]:
    """Student's t interval for a mean, or the percentile bootstrap for an interquartile mean."""
    if stat == "iqm":
        # Sorted and seeded, so that the same runs give the same interval every time.
        resamples = np.random.default_rng(0).choice(np.sort(values), (_RESAMPLES, len(values)))
        tails = (1 - confidence) / 2, (1 + confidence) / 2
        low, high = np.quantile(interquartile_mean(resamples), tails)
        return float(low), float(high)
    center, deviation, size = sample(values, stat)
    half = float(_t(size - 1, (1 - confidence) / 2)) * deviation / math.sqrt(size)
    return center - half, center + half


def ruled_out(samples: Sequence[Sample], confidence: float) -> Any:
    """A matrix that is true at [i, j] if sample j is surely greater than sample i.

    The greatest is wrongly ruled out with a chance of at most 1 - confidence, over all of its
    comparisons. Each side of a comparison has its own Student's t (Banerjee's rule): with two or
    three runs, Welch's degrees of freedom are far too many whenever a variance is low by chance.
    """
    center, deviation, size = np.array(samples, dtype=float).T
    error = _SPENT * (1 - confidence)
    each = error / (len(samples) - 1)
    if deviation.any() and not deviation.all():
        # Runs that tie on a metric such as accuracy do not show it to be exact.
        deviation[deviation == 0] = statistics.median_low(deviation[deviation > 0])
    own, rival, freedom = deviation, deviation, size - 1
    if typical := _typical(deviation.tolist()):
        usual = deviation < _USUAL * typical
        own = np.where((size == 2) & (deviation < _USUAL_OF_TWO * typical), typical, deviation)
        rival = np.where(
            usual & (size == 3), _MULTIPLE_FOR_THREE * typical, deviation.clip(typical)
        )
        freedom = freedom + (usual & (size > 2))
    # A sample's own bad luck is the same in all of its comparisons, but each rival is a new chance.
    own = np.maximum(_t(size - 1, error), -special.ndtri(each)) * own / np.sqrt(size)
    rival = _t(freedom, each) * rival / np.sqrt(size)
    return center - center[:, None] > np.hypot(own[:, None], rival)


def _typical(deviations: Sequence[float]) -> float | None:
    """The median, if the deviations are many and alike."""
    low, median, high = statistics.quantiles(deviations, method="inclusive")
    decile = statistics.quantiles(deviations, n=10, method="inclusive")[-1]
    alike = high < _QUARTILE_RATIO * low and decile < _DECILE_RATIO * median
    return median if alike and len(deviations) >= _ENOUGH_TO_SHARE else None


def ruled_out_in_pairs(table: Sequence[Sequence[float]], confidence: float, *, folds: bool) -> Any:
    """As `ruled_out`, for rows that were measured on the same folds or tasks: a paired t test."""
    rows = np.array(table)
    size = rows.shape[1]
    # Folds share most of their training data, which Nadeau and Bengio's correction allows for.
    factor = 1 / size + (1 / (size - 1) if folds else 0)
    t = _t(size - 1, _SPENT * (1 - confidence) / (len(rows) - 1))
    margin = t * math.sqrt(factor / (size - 1))
    return np.array([gaps.mean(1) > margin * _spread(gaps) for gaps in (rows - r for r in rows)])


def _spread(values: Any) -> Any:
    """The root of the sum of squares about the mean. Squaring an exploded loss would overflow."""
    return np.hypot.reduce(values - values.mean(-1, keepdims=True), axis=-1)


def _t(freedom: Any, tail: float) -> Any:
    return -special.stdtrit(freedom, tail)
