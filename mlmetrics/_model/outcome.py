"""How a run turned out, and so whether it may lead or enter a mean.

Everything here is decided from a run's summary, which every source has.
"""

from __future__ import annotations

import math
import re

from mlmetrics._model.measures import is_main_loss
from mlmetrics._model.progress import last_logged
from mlmetrics._model.run import VIEW_STATES, RunInfo

OUTCOMES = (*VIEW_STATES, "diverged", "stalled", "pruned", "incomplete")

# A store keeps only the text of a stop reason, so its beginning is part of the format.
_DIVERGED = re.compile(r"Diverged: (.+) is \S+ at step (\d+)")
_PRUNED = re.compile(r"MedianStop:|Optuna: pruned|scikit-learn: eliminated|(?i:pruned)\b")
_BY_SCHEDULER = "Ray Tune: stopped"


def outcome_of(run: RunInfo, metric: str | None = None) -> str:
    """One of `OUTCOMES`. `metric` is watched for divergence too, as the run is judged by it."""
    if nonfinite_metrics(run, metric) or stopped_as_diverged(run):
        return "diverged"
    if is_stalled(run):
        return "stalled"
    if run.incomplete and run.state != "failed" and not is_live(run):
        return "incomplete"
    if run.state == "stopped" and _PRUNED.match(run.stop_reason or ""):
        return "pruned"
    return run.state


def may_lead(run: RunInfo, metric: str | None = None) -> bool:
    """Whether it can be named the best single run so far. What a pruned run reached is real."""
    return outcome_of(run, metric) in ("finished", "stopped", "pruned", "running")


def is_complete(run: RunInfo, metric: str | None = None) -> bool:
    """Whether it ended well and was not cut short, so that its value may enter a mean."""
    return outcome_of(run, metric) in ("finished", "stopped", "running") and not is_live(run)


def is_live(run: RunInfo) -> bool:
    """Whether it is known to be running. Event files, for instance, do not say."""
    return run.state == "running" and not run.liveness.may_have_ended


def is_stalled(run: RunInfo) -> bool:
    """Whether it has recorded a stall, and has neither logged since nor ended by itself."""
    if not (run.stalled and run.state in ("running", "lost", "terminated")):
        return False
    noticed = [each.time + (each.value or 0) / 2 for each in run.alerts if each.kind == "stall"]
    return (last_logged(run) or 0) < max(noticed, default=math.inf)


def may_be_pruned(run: RunInfo) -> bool:
    """Whether only its peers can tell. Ray ends a trial alike to prune it and at its last step."""
    return run.state == "stopped" and (run.stop_reason or "").startswith(_BY_SCHEDULER)


def nonfinite_metrics(run: RunInfo, metric: str | None = None) -> list[str]:
    """Those of the whole losses, the objective and `metric` whose last value is NaN or infinite."""
    watched = (metric, run.objective and run.objective[0])
    return [
        name
        for name, summary in run.metrics.items()
        if not math.isfinite(summary.last) and (name in watched or is_main_loss(name))
    ]


def stopped_as_diverged(run: RunInfo) -> tuple[str, int] | None:
    """The metric and the step, if the Diverged rule stopped the run."""
    found = _DIVERGED.match(run.stop_reason or "")
    return (found[1], int(found[2])) if found else None


def step_of(run: RunInfo) -> int | None:
    """The step that training has reached."""
    steps = [s.step for name, s in run.metrics.items() if not name.startswith("system/")]
    return max(steps) if steps else None
