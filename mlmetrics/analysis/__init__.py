"""From runs to a decision: summaries, comparisons over seeds, differences and regression checks."""

from mlmetrics._model.ranking import Ranking
from mlmetrics.analysis._chart import Chart, chart
from mlmetrics.analysis._check import Check, CheckReport, check
from mlmetrics.analysis._compare import compare
from mlmetrics.analysis._comparison import Comparison
from mlmetrics.analysis._curves import Curve, Line, Panel
from mlmetrics.analysis._diff import Change, MetricDiff, Parting, RunDiff, diff
from mlmetrics.analysis._health import health
from mlmetrics.analysis._importance import importance
from mlmetrics.analysis._outcome import Divergence, divergence
from mlmetrics.analysis._progress import Progress, progress
from mlmetrics.analysis._results import Estimate, Group
from mlmetrics.analysis._summary import summarize, time_to_accuracy
from mlmetrics.analysis._time_spent import TimeSpent, time_spent

__all__ = [
    "Change",
    "Chart",
    "Check",
    "CheckReport",
    "Comparison",
    "Curve",
    "Divergence",
    "Estimate",
    "Group",
    "Line",
    "MetricDiff",
    "Panel",
    "Parting",
    "Progress",
    "Ranking",
    "RunDiff",
    "TimeSpent",
    "chart",
    "check",
    "compare",
    "diff",
    "divergence",
    "health",
    "importance",
    "progress",
    "summarize",
    "time_spent",
    "time_to_accuracy",
]
