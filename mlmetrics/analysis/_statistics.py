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
# From so many configurations on, if the quartiles of their deviations are within this ratio, the
# deviations are taken to say something about one another.
_ENOUGH_TO_SHARE, _SIMILAR = 6, 4.5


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
    # A sample's own bad luck is the same in all of its comparisons, but each rival is a new chance.
    own = np.maximum(_t(size - 1, error), -special.ndtri(each)) * deviation / np.sqrt(size)
    freedom = size - 1
    low, typical, high = statistics.quantiles(deviation.tolist(), method="inclusive")
    if len(samples) >= _ENOUGH_TO_SHARE and high < _SIMILAR * low:
        deviation, freedom = np.maximum(deviation, typical), freedom + (size > 2)
    rival = _t(freedom, each) * deviation / np.sqrt(size)
    return center - center[:, None] > np.hypot(own[:, None], rival)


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
