"""From runs to a decision: summaries, comparisons over seeds, differences and regression checks."""

from mlmetrics._model.ranking import Ranking
from mlmetrics.analysis._check import Check, CheckReport, check
from mlmetrics.analysis._compare import compare
from mlmetrics.analysis._comparison import Comparison, Estimate, Group
from mlmetrics.analysis._diff import Change, MetricDiff, Parting, RunDiff, diff
from mlmetrics.analysis._importance import importance
from mlmetrics.analysis._summary import summarize, time_to_accuracy

__all__ = [
    "Change",
    "Check",
    "CheckReport",
    "Comparison",
    "Estimate",
    "Group",
    "MetricDiff",
    "Parting",
    "Ranking",
    "RunDiff",
    "check",
    "compare",
    "diff",
    "importance",
    "summarize",
    "time_to_accuracy",
]
