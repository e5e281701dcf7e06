"""What `compare` returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from mlmetrics.analysis import _paper
from mlmetrics.analysis._results import Findings

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


@dataclass(frozen=True, kw_only=True)
class Comparison(Findings):
    """Configurations, best first, with the `verdict` in a sentence and `notes` on how to read it.

    Of the params that differ, `group_by` define a configuration, and begin with those that name it.
    `over` vary among its repeats, and `ignored` are the others that do. `paired` says whether runs
    were compared seed by seed or fold by fold. `tasks` are those that the means are over.

    `seeds_needed` is the number of seeds for each configuration, on each task, that would likely
    settle the verdict, up to 1,000. It is None if the verdict is settled, if the runs are repeated
    over folds or the like, and without the stats extra.
    """

    def to_markdown(self) -> str:
        """The table for a paper, with the best in bold, contenders in italics, and a caption."""
        return _paper.markdown(self)

    def to_latex(self) -> str:
        """The same as a LaTeX `table`, with contenders underlined.

        It needs no package. With booktabs it has its rules, and with graphicx it shrinks to fit.
        """
        return _paper.latex(self)

    def to_csv(self) -> str:
        """A row for each configuration, with every figure unrounded.

        With tasks, `n` is the number of runs on each, or the least of those numbers.
        """
        return _paper.csv(self)

    def plot(self) -> Figure:
        """A Plotly figure of each configuration's runs and interval. It needs the ui extra."""
        from mlmetrics.ui._figures import of_comparison

        return of_comparison(self)

    def _repr_html_(self) -> str:
        from mlmetrics.ui._html import of_comparison

        return of_comparison(self)

    def __str__(self) -> str:
        return self.verdict
