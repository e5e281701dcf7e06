"""The data in a comparison of configurations."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from mlmetrics._model.ranking import Ranking
from mlmetrics.readers import RunView

# The fields of `Group` that count the runs that were left out, less the duplicates.
LEFT_OUT = ("failed", "diverged", "incomplete", "pruned", "running", "missing")
# The most that `seeds_needed` gives.
MOST_SEEDS = 1000
# The share of a value by which a few float32 roundings can move it, as in a mean of batch means.
ROUNDING = 2**-22


def difference(value: float, other: float) -> float:
    """`value` less `other`, or zero if they agree to float32 rounding."""
    return 0.0 if math.isclose(value, other, rel_tol=ROUNDING) else value - other


@dataclass(frozen=True)
class Estimate:
    """A metric over `n` runs. `sd` is the sample deviation, and None for a single run."""

    n: int
    mean: float
    sd: float | None


@dataclass(frozen=True, kw_only=True)
class Group:
    """One configuration in a comparison. Its `name` has the fewest `params` that set it apart.

    `runs` are all of its runs, and `values` are those of the `n` that count. `mean` is the
    comparison's `stat`. `contender` is True if it cannot be ruled out as the best. That and the
    intervals are None without the stats extra, and the intervals also with a single seed.

    With tasks, `tasks` has a group for each. `mean` is then the mean of theirs, or None if one has
    no result, and `sd` is that of one seed's mean over the tasks.
    """

    name: str
    params: Mapping[str, Any]
    runs: tuple[RunView, ...] = field(repr=False)
    values: tuple[float, ...]
    n: int
    mean: float | None
    sd: float | None
    interval: tuple[float, float] | None = None
    contender: bool | None = None
    # Its mean less the baseline's, on the seeds that both have if they are paired. The intervals of
    # all groups hold at once. Both are None for the baseline itself.
    gap: float | None = None
    gap_interval: tuple[float, float] | None = None
    is_baseline: bool = False
    tasks: Mapping[str, Group] = field(default_factory=dict, repr=False)
    # The runs that do not count, each under one reason. Failed includes terminated and lost.
    failed: int
    diverged: int
    incomplete: int
    pruned: int
    running: int
    missing: int
    duplicates: int
    # With `at`, the other metrics at the selected step.
    others: Mapping[str, Estimate] = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class Findings:
    """The fields of a `Comparison`, which its verdict, notes and tables are made from."""

    objective: Ranking
    at: Ranking | None
    stat: str
    confidence: float
    group_by: tuple[str, ...]
    over: tuple[str, ...]
    ignored: tuple[str, ...]
    paired: bool
    groups: tuple[Group, ...]
    tasks: tuple[str, ...] = ()
    seeds_needed: int | None = None
    notes: tuple[str, ...] = ()
    verdict: str = ""

    @property
    def ranked(self) -> list[Group]:
        """The groups that have a result, best first."""
        return [group for group in self.groups if group.mean is not None]

    @property
    def baseline(self) -> Group | None:
        """The group that gaps are measured from, if one was named."""
        return next((group for group in self.groups if group.is_baseline), None)
