"""What `compare` returns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from mlmetrics._model.ranking import Ranking
from mlmetrics.readers import RunView

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


@dataclass(frozen=True)
class Estimate:
    """A metric over `n` runs. `sd` is the sample deviation, and None for a single run."""

    n: int
    mean: float
    sd: float | None


@dataclass(frozen=True, kw_only=True)
class Group:
    """One configuration in a comparison. Its `params` are those that tell it from the others.

    `runs` are all of its runs, and `values` are those of the `n` that count. `mean` is the
    comparison's `stat`. `contender` is True if it cannot be ruled out as the best. That and
    `interval` are None without the stats extra.
    """

    params: Mapping[str, Any]
    runs: tuple[RunView, ...] = field(repr=False)
    values: tuple[float, ...]
    n: int
    mean: float | None
    sd: float | None
    interval: tuple[float, float] | None = None
    contender: bool | None = None
    # The runs that do not count, each under one reason. Failed includes terminated and lost.
    failed: int
    diverged: int
    running: int
    missing: int
    duplicates: int
    # With `at`, the other metrics at the selected step.
    others: Mapping[str, Estimate] = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """Configurations, best first, with the `verdict` in a sentence and `notes` on how to read it.

    Of the params that differ, `group_by` define a configuration, `over` vary among its repeats,
    and `ignored` are the rest. `paired` says whether runs were compared fold by fold.
    """

    objective: Ranking
    at: Ranking | None
    stat: str
    confidence: float
    group_by: tuple[str, ...]
    over: tuple[str, ...]
    ignored: tuple[str, ...]
    paired: bool
    groups: tuple[Group, ...]
    notes: tuple[str, ...] = ()
    verdict: str = ""

    def plot(self) -> Figure:
        """A Plotly figure of each configuration's runs and interval. It needs the ui extra."""
        from mlmetrics.ui._figures import of_comparison

        return of_comparison(self)

    def _repr_html_(self) -> str:
        from mlmetrics.ui._html import of_comparison

        return of_comparison(self)

    def __str__(self) -> str:
        return self.verdict
