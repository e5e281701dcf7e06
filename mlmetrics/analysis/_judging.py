"""Gives groups their intervals, gaps and marks as contenders. This needs the stats extra."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from operator import attrgetter

import numpy as np

from mlmetrics.analysis import _statistics
from mlmetrics.analysis._results import Group
from mlmetrics.analysis._samples import Entry, Samples
from mlmetrics.analysis._statistics import Gaps, Method, Sample, Sweep

# The fewest seeds that give a useful idea of the noise.
_FEWEST = 3


class Judge:
    """The statistics of groups over some tasks.

    A group with a single seed has unknown noise. It is never ruled out, and rules out no other.
    """

    def __init__(self, samples: Samples, groups: Sequence[Group], method: Method) -> None:
        self._groups, self._method = groups, method
        self._metric = samples.objective.metric
        self._sign = 1 if samples.objective.mode == "max" else -1
        self._entries = [[entry for entry in row if not entry.left_out] for row in samples.entries]
        self._seeds = list(map(_fewest_units, self._entries))
        tested = [i for i, g in enumerate(groups) if g.mean is not None and self._seeds[i] > 1]
        # The place in a sweep of each group that is in it.
        self._rows = {index: row for row, index in enumerate(tested)}
        self._baseline = next((i for i in tested if groups[i].is_baseline), None)

    def groups(self) -> list[Group]:
        judged = [replace(group, contender=group.mean is not None) for group in self._groups]
        if not self._rows:
            return judged
        halves = np.max([sweep.half_widths() for sweep in self._sweeps], axis=0)
        means = np.array([self._sign * (self._groups[index].mean or 0) for index in self._rows])
        # Pairs may leave runs out, so the group with the better mean may be behind in them.
        beaten = (means > means[:, None]) & bool(self._between)
        for gaps in self._between:
            beaten &= gaps.gap > gaps.margin
        for index, row in self._rows.items():
            mean, half = self._groups[index].mean or 0, float(halves[row])
            interval, contender = (mean - half, mean + half), not beaten[row].any()
            judged[index] = replace(judged[index], interval=interval, contender=contender)
            if self._against and index != self._baseline:
                gap = self._sign * float(self._against[0].gap[row]) or 0.0  # Not -0.0.
                half = max(float(gaps.margin[row]) for gaps in self._against)
                judged[index] = replace(
                    judged[index], gap=gap, gap_interval=(gap - half, gap + half)
                )
        return judged

    @property
    def paired(self) -> bool:
        return any(gaps.paired.any() for gaps in (*self._between, *self._against))

    def seeds_needed(self, reference: int, rivals: Sequence[int]) -> int:
        """The seeds for each group that would likely tell `reference` from all `rivals`."""
        rows = [self._rows[index] for index in rivals if index in self._rows]
        if reference not in self._rows or not rows:
            return _FEWEST
        is_baseline = reference == self._baseline
        own = self._rows[reference]
        gaps = self._against[0] if is_baseline else Gaps(*(g[own] for g in self._between[0]))
        have = min(self._seeds[index] for index in (reference, *rivals))
        count = sum(group.mean is not None for group in self._groups)
        needed = _statistics.seeds_needed(
            gaps.gap[rows], gaps.noise[rows], have, self._method, count, baseline=is_baseline
        )
        return max(int(needed), _FEWEST)

    @cached_property
    def _sweeps(self) -> list[Sweep]:
        """A result must hold in each.

        Where folds were repeated with several seeds, a seed may or may not have reshuffled them.
        So the folds are taken as the units, and then each run is.
        """
        units: list[Callable[[Entry], Hashable]] = [attrgetter("unit")]
        rows = [self._entries[index] for index in self._rows]
        if self._method.overlap and any(len({(e.task, e.unit) for e in r}) < len(r) for r in rows):
            units.append(attrgetter("unit", "repeat"))
        return [Sweep(self._samples(rows, unit), self._method) for unit in units]

    @cached_property
    def _between(self) -> list[Gaps]:
        return [sweep.between_all() for sweep in self._sweeps] if len(self._rows) > 1 else []

    @cached_property
    def _against(self) -> list[Gaps]:
        if self._baseline is None or len(self._rows) < 2:
            return []
        return [sweep.against(self._rows[self._baseline]) for sweep in self._sweeps]

    def _samples(
        self, rows: Sequence[Sequence[Entry]], unit: Callable[[Entry], Hashable]
    ) -> list[Sample]:
        numbers: dict[Hashable, int] = {}

        def number(key: Hashable) -> int:
            return numbers.setdefault(key, len(numbers))

        samples = []
        for row in rows:
            held = [((number(e.task), number(unit(e))), e.readings[self._metric]) for e in row]
            places, values = zip(*sorted(held), strict=True)
            samples.append(Sample(self._sign * np.array(values), places))
        return samples


def _fewest_units(entries: Sequence[Entry]) -> int:
    places = {(entry.task, entry.unit) for entry in entries}
    return min(Counter(task for task, _ in places).values(), default=0)
