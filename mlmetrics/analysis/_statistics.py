"""Intervals, gaps, and which configurations cannot be ruled out as the best.

This needs the stats extra. Values may have leading axes, which results keep, so that a simulation
runs thousands of sweeps through this very code at once. docs/reference/statistics.md has the
methods and their error rates.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from mlmetrics.analysis._results import MOST_SEEDS, ROUNDING

# The chance with which `seeds_needed` settles a verdict, if gaps and noise are as measured.
_POWER = 0.8

# Only this share of the allowed error is spent, so that the promise also holds in the worst cases,
# where all configurations tie and one is far noisier than the rest.
_SPENT = 0.7
# From so many configurations on, their deviations are taken to say something about one another,
# if the quartiles are within one ratio, and the ninth decile within another of the median.
_ENOUGH_TO_SHARE, _QUARTILE_RATIO, _DECILE_RATIO = 6, 4.5, 3.5
# The deviation of two or of three runs is then mostly chance. Under so many times the median it
# is replaced by a multiple of the median. The figures come from simulation.
_USUAL_OF_TWO, _USUAL, _MULTIPLE_FOR_THREE = 2.5, 2.0, 1.2
# Pairs need so many units. If some have no partner they need more, and this share of the fewer.
_PAIRS, _PAIRS_OF_SOME, _SHARE_PAIRED = 3, 5, 2 / 3
# Seeds are paired if that widens margins by at most the first factor where seeds have no effect,
# or if it narrows them to the second. Taking whichever is narrower would favour luck.
_CHEAP, _NARROWER = 1.2, 0.75

# A run's task, and its unit: the seed or fold. Runs of different units are independent draws.
Place = tuple[int, int]


class Sample(NamedTuple):
    """One configuration's runs: their values along the last axis, and the place of each."""

    values: Any
    places: tuple[Place, ...]


@dataclass(frozen=True, kw_only=True)
class Method:
    """How samples are judged. `overlap` is the ratio of test to training size, for folds."""

    stat: str = "mean"
    confidence: float = 0.95
    overlap: float = 0.0
    always_pairs: bool = False


class _Fit(NamedTuple):
    """Estimates, with each unit's part in their error. The parts' norm is the standard error."""

    center: Any
    parts: Any
    freedom: int


class Gaps(NamedTuple):
    """Differences of estimates, the margin of each, and whether it was paired.

    `noise` is the standard deviation of a difference between single seeds.
    """

    gap: Any
    margin: Any
    paired: Any
    noise: Any


class Sweep:
    """Samples with the same tasks, and at least two units in each. Greater values are better."""

    def __init__(self, samples: Sequence[Sample], method: Method) -> None:
        self._method, self._count = method, len(samples)
        members = defaultdict(list)
        for index, places in enumerate(_without_lone_units(samples)):
            members[places].append(index)
        # Samples with the same places are worked on together.
        self._stacks = [
            (np.array(rows), Sample(np.stack([samples[row].values for row in rows], -2), places))
            for places, rows in members.items()
        ]
        shape = (*np.shape(samples[0].values)[:-1], len(samples))
        self.center, self._error = np.empty(shape), np.empty(shape)
        self._freedom, self._units = np.empty((2, len(samples)), int)
        for rows, stack in self._stacks:
            fit = _fit(stack, method)
            self.center[..., rows], self._error[..., rows] = fit.center, _norm(fit.parts)
            self._freedom[rows], self._units[rows] = fit.freedom, min(_units(stack.places))

    def half_widths(self) -> Any:
        """Of each sample's own interval."""
        return _t(self._freedom, (1 - self._method.confidence) / 2) * self._error

    def against(self, baseline: int) -> Gaps:
        """Each sample less one. The intervals of all the others hold at once (Bonferroni)."""
        tail = (1 - self._method.confidence) / (2 * (self._count - 1))
        each = _t(self._freedom, tail) * self._nonzero_error
        apart = self._unpaired(each, each)
        paired = self._paired(tail, apart)
        gaps = self._without_rounding(_where(paired.paired, paired, apart))
        return Gaps(*(each[..., baseline, :] for each in gaps))

    def between_all(self) -> Gaps:
        """Sample j less sample i, at [i, j]. A gap above its margin rules i out as the best.

        The best is ruled out with a chance of at most 1 - confidence, over all its comparisons.
        """
        own_tail, tail = _tails(self._method.confidence, self._count)
        size = self._freedom + 1
        own, rival, freedom = _shared(self._nonzero_error * np.sqrt(size), size)
        # A sample's bad luck is the same in all of its comparisons, but each rival is a new chance.
        own_t = np.maximum(_t(size - 1, own_tail), -special.ndtri(tail))
        apart = self._unpaired(own_t * own / size**0.5, _t(freedom, tail) * rival / size**0.5)
        paired = self._paired(tail, apart)
        used = paired.paired
        if not self._method.always_pairs and (can := used.reshape(-1, *used.shape[-2:])[0]).any():
            rival_t = _t(size - 1, tail)
            is_cheap = np.median(rival_t / np.hypot(own_t, rival_t)) * math.sqrt(2) <= _CHEAP
            with_pairs, without = (np.median(g.margin[..., can], -1) for g in (paired, apart))
            used = used & (is_cheap | (with_pairs < _NARROWER * without))[..., None, None]
        return self._without_rounding(_where(used, paired, apart))

    def _without_rounding(self, gaps: Gaps) -> Gaps:
        rounding = ROUNDING * np.abs(self.center)
        is_real = np.abs(gaps.gap) > np.maximum(rounding[..., None], rounding[..., None, :])
        return gaps._replace(gap=np.where(is_real, gaps.gap, 0.0))

    @cached_property
    def _nonzero_error(self) -> Any:
        """Runs that tie on a metric such as accuracy do not show it to be exact."""
        root = np.sqrt(self._freedom + 1)
        deviation = self._error * root
        varies = deviation > ROUNDING * np.abs(self.center)
        positive = varies.sum(-1, keepdims=True)
        median = np.take_along_axis(np.sort(deviation), self._count - 1 - positive // 2, -1)
        return np.where(varies, deviation, np.maximum(deviation, median)) / root

    def _unpaired(self, own: Any, rival: Any) -> Gaps:
        """Each side has its own Student's t (Banerjee's rule).

        With two or three runs, Welch's degrees of freedom are far too many whenever a variance is
        low by chance.
        """
        noise = self._nonzero_error * np.sqrt(self._units)
        gap = self.center[..., None, :] - self.center[..., None]
        return Gaps(
            gap,
            np.hypot(own[..., None], rival[..., None, :]),
            np.zeros(gap.shape, bool),
            np.hypot(noise[..., None], noise[..., None, :]),
        )

    def _paired(self, tail: float, apart: Gaps) -> Gaps:
        """A paired t test on the shared units, for the samples that have enough of them."""
        result = Gaps(*(each.copy() for each in apart))
        for (rows, first), (columns, second), units in self._pairs():
            # Equal differences may be a metric's coarse steps. Only the sign test then applies.
            signs_suffice = 0.5**units <= tail
            for index, row in enumerate(rows):
                own = first.parts[..., index, None, :]
                error = _norm(second.parts - own)
                alone = np.hypot(_norm(own), _norm(second.parts))
                size = np.maximum(np.abs(second.center), np.abs(first.center[..., index, None]))
                varies = error > np.maximum(1e-9 * alone, ROUNDING * size)
                least = 1e-9 * alone if signs_suffice else alone
                error = np.where(varies, error, np.maximum(error, least))
                gap = second.center - first.center[..., index, None]
                margin = _t(min(first.freedom, second.freedom), tail) * error
                found = Gaps(gap, margin, columns != row, error * math.sqrt(units))
                for whole, part, back in zip(result, found, (-gap, *found[1:]), strict=True):
                    whole[..., row, columns], whole[..., columns, row] = part, back
        return result

    def _pairs(self) -> Iterator[tuple[tuple[Any, _Fit], tuple[Any, _Fit], int]]:
        """Two stacks' rows and fits on the units that they share, and the number of those."""
        held = [
            (rows, stack, shareable)
            for rows, stack in self._stacks
            if len(shareable := {place for place in stack.places if place[1] >= 0}) >= _PAIRS
        ]
        for (rows, first, own), (columns, second, other) in combinations_with_replacement(held, 2):
            if len(shared := own & other) < _PAIRS:
                continue
            sizes = [len(set(stack.places)) for stack in (first, second)]
            units = _units(shared)
            if (
                len(units) == len(_units(first.places))
                and min(units) >= (_PAIRS if len(shared) == max(sizes) else _PAIRS_OF_SOME)
                and len(shared) >= _SHARE_PAIRED * min(sizes)
            ):
                fits = [_fit(_only(stack, shared), self._method) for stack in (first, second)]
                yield (rows, fits[0]), (columns, fits[1]), min(units)


def seeds_needed(
    gaps: Any, noises: Any, have: int, method: Method, count: int, *, baseline: bool
) -> Any:
    """The fewest seeds, above `have`, with which all `gaps` likely pass their margins.

    `count` is the number of configurations. The answer is at most `MOST_SEEDS`.
    """
    tail = _tails(method.confidence, count)[1]
    if baseline:
        tail = (1 - method.confidence) / (2 * (count - 1))
    with np.errstate(divide="ignore", invalid="ignore"):
        effects = np.nan_to_num(np.abs(gaps) / noises, posinf=1e6)

    def suffice(seeds: Any) -> Any:
        freedom = _kept(seeds, method.stat) - 1
        bound, shift = _t(freedom, tail), effects * np.sqrt(seeds)
        # The noncentral t, by its normal approximation (Abramowitz and Stegun, 26.7.10).
        z = (bound * (1 - 1 / (4 * freedom)) - shift) / np.sqrt(1 + bound**2 / (2 * freedom))
        return special.ndtr(z).sum(-1, keepdims=True) <= 1 - _POWER

    most = max(MOST_SEEDS, have + 1)
    low, high = (np.full((*effects.shape[:-1], 1), end) for end in (have + 1, most))
    while (low < high).any():
        is_enough = suffice(middle := (low + high) // 2)
        low, high = np.where(is_enough, low, middle + 1), np.where(is_enough, middle, high)
    return high[..., 0]


def _fit(sample: Sample, method: Method) -> _Fit:
    """The mean over tasks of each task's statistic.

    A unit's part adds up its runs over all tasks, so the error holds if a seed that is lucky on
    one task is lucky on all. For the interquartile mean this is Yuen's winsorized variance.
    """
    tasks, units = np.array(sample.places).T
    names, units = np.unique(units, return_inverse=True)
    center, freedoms = 0, []
    parts = np.zeros((*sample.values.shape[:-1], len(names)))
    for task in (every := np.unique(tasks)):
        values, own = sample.values[..., tasks == task], units[tasks == task]
        kept = _kept(len(own), method.stat)
        middle = np.sort(values)[..., (len(own) - kept) // 2 :][..., :kept]
        low, high = middle[..., :1], middle[..., -1:]
        # Measured from one of them, equal values have a mean that is exact and no spread.
        center = center + (low[..., 0] + (middle - low).mean(-1)) / len(every)
        varies = high - low > ROUNDING * np.abs(low)
        winsorized = np.where(varies, values.clip(low, high), values) - low
        count = len(set(own))
        freedoms.append(freedom := _kept(count, method.stat) - 1)
        # Folds share training data, which Nadeau and Bengio's factor allows for.
        scale = math.sqrt((freedom + 1) / freedom * (1 + count * method.overlap)) / kept
        if kept < len(own):  # Without this, Yuen's 95% interval covers 94%.
            scale *= 1 + 1 / count
        residuals = (winsorized - winsorized.mean(-1, keepdims=True)) * (scale / len(every))
        np.add.at(np.moveaxis(parts, -1, 0), own, np.moveaxis(residuals, -1, 0))
    return _Fit(center, parts, min(freedoms))


def _kept(count: Any, stat: str) -> Any:
    """How many of so many values the statistic averages."""
    return count - 2 * (count // 4) if stat == "iqm" else count


def _tails(confidence: float, count: int) -> tuple[float, float]:
    """The chances of error for a sample's own bad luck, and for each rival's good luck.

    Their sum is within the allowed error, since either of two that tie may be ruled out.
    """
    allowed = 1 - confidence
    rival = min(_SPENT * allowed / (count - 1), allowed / 2)
    return min(_SPENT * allowed, allowed - rival), rival


def _shared(deviation: Any, size: Any) -> tuple[Any, Any, Any]:
    """Each sample's deviation as itself and as a rival, and its degrees of freedom as a rival."""
    if len(size) < _ENOUGH_TO_SHARE:
        return deviation, deviation, size - 1
    low, typical, high, decile = np.quantile(deviation, [0.25, 0.5, 0.75, 0.9], -1, keepdims=True)
    alike = (high < _QUARTILE_RATIO * low) & (decile < _DECILE_RATIO * typical)
    usual = alike & (deviation < _USUAL * typical)
    own = np.where(alike & (size == 2) & (deviation < _USUAL_OF_TWO * typical), typical, deviation)
    rival = np.where(alike, np.maximum(deviation, typical), deviation)
    rival = np.where(usual & (size == 3), _MULTIPLE_FOR_THREE * typical, rival)
    return own, rival, size - 1 + (usual & (size > 2))


def _without_lone_units(samples: Sequence[Sample]) -> Iterator[tuple[Place, ...]]:
    """A unit of one sample alone pairs with none. It gets a negative number, so stacks are few."""
    holders = Counter(unit for sample in samples for unit in {unit for _, unit in sample.places})
    for sample in samples:
        lone: dict[int, int] = {}
        yield tuple(
            (task, unit if holders[unit] > 1 else lone.setdefault(unit, -1 - len(lone)))
            for task, unit in sample.places
        )


def _units(places: Sequence[Place] | set[Place]) -> list[int]:
    """The number of units in each task."""
    return list(Counter(task for task, _ in set(places)).values())


def _only(sample: Sample, places: set[Place]) -> Sample:
    rows = [row for row, place in enumerate(sample.places) if place in places]
    return Sample(sample.values[..., rows], tuple(sample.places[row] for row in rows))


def _where(condition: Any, chosen: Gaps, other: Gaps) -> Gaps:
    return Gaps(*(np.where(condition, a, b) for a, b in zip(chosen, other, strict=True)))


def _norm(parts: Any) -> Any:
    """Squaring an exploded loss would overflow."""
    return np.hypot.reduce(parts, axis=-1)


def _t(freedom: Any, tail: float) -> Any:
    return -special.stdtrit(freedom, tail)
