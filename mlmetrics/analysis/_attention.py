"""What the commands and the page show of a run's health."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import NamedTuple

from mlmetrics._model.alerts import STEPS, Alert, counted
from mlmetrics._model.outcome import is_live, is_stalled
from mlmetrics._model.progress import training_metrics
from mlmetrics.analysis._time_spent import TimeSpent, time_spent
from mlmetrics.readers import NoHistory, RunView

RECENT = 3600.0  # seconds
# Dividing a shorter run's time tells nothing, and reading more points would keep the user waiting.
_SHORTEST, _MOST_POINTS = 2.0, 300_000


class Attention(NamedTuple):
    """An alert that needs attention, up to the time `until`. None is for as long as it lasts."""

    alert: Alert
    until: float | None


def attention(run: RunView) -> Attention | None:
    """A stall that goes on, or else the latest alert of a run that can still be helped."""
    if not (run.alerts and is_live(run)):
        return None
    stalls = [alert for alert in run.alerts if alert.kind == "stall"]
    if stalls and is_stalled(run):
        return Attention(stalls[-1], None)
    others = [a for a in _not_undone(run) if a.kind != "stall" and a.level != "info"]
    return Attention(others[-1], others[-1].time + RECENT) if others else None


def tally(run: RunView) -> str:
    """For a table of runs, whose outcome already says that one has diverged."""
    is_said = bool(run.alerts) and run.outcome == "diverged"
    return counted([alert for alert in run.alerts if not (is_said and alert.kind == "diverged")])


def marked_alerts(run: RunView) -> list[Alert]:
    """Those that have a place on its curves. A value that is not finite has a mark of its own."""
    return [a for a in _not_undone(run) if a.step is not None and math.isfinite(a.value or 0)]


def time_spent_if_quick(run: RunView) -> TimeSpent | None:
    if (run.end_time or run.liveness.heartbeat) - run.start_time < _SHORTEST:
        return None
    longest = max((each.count for each in training_metrics(run).values()), default=0)
    if longest <= _MOST_POINTS or any(span.name == STEPS for span in run.spans):
        with suppress(NoHistory, OSError):
            spent = time_spent(run)
            return spent if spent.parts["other"] < spent.total else None
    return None


def _not_undone(run: RunView) -> list[Alert]:
    """Less those of steps that a later attempt has trained again."""

    def is_undone(alert: Alert) -> bool:
        own = [attempt for attempt in run.attempts if attempt.start <= alert.time]
        limit = own[-1].cutoff.step if own else None
        return limit is not None and alert.step is not None and alert.step > limit

    return [alert for alert in run.alerts if not is_undone(alert)]
