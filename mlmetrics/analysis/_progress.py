"""How far a run has come, and how long the rest will take."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

from mlmetrics._model import Attempt, Summary
from mlmetrics.readers import NoHistory, RunView
from mlmetrics.readers._curves import chunks


@dataclass(frozen=True, kw_only=True)
class Progress:
    """`fraction` is from 0 to 1. `seconds_left` is None unless the run is running and has moved."""

    step: int
    total_steps: int
    fraction: float
    seconds_left: float | None


def progress(run: RunView) -> Progress | None:
    """None for a run without `total_steps`. The time left counts from the run's last point."""
    if not run.total_steps:
        return None
    metrics = {name: s for name, s in run.metrics.items() if not name.startswith("system/")}
    step = max((summary.step for summary in metrics.values()), default=0)
    left = None
    # Past its total, nothing says when a run will end.
    if run.state == "running" and metrics and step <= run.total_steps:
        pace = _seconds_a_step(run, metrics)
        left = None if pace is None else pace * (run.total_steps - step)
    fraction = min(max(step / run.total_steps, 0.0), 1.0)
    return Progress(step=step, total_steps=run.total_steps, fraction=fraction, seconds_left=left)


def _seconds_a_step(run: RunView, metrics: dict[str, Summary]) -> float | None:
    """The pace of this attempt since its first point, which leaves out the time to start up.

    Without a history it is the pace since the attempt began.
    """
    attempt = run._attempts[-1] if run._attempts else Attempt(1, run.start_time, run.start_time)
    current = {name: s for name, s in metrics.items() if s.timestamp >= attempt.start}
    if not current:
        return None
    last = max(current.values(), key=lambda summary: (summary.step, -summary.timestamp))
    first_step = attempt.resume_step if attempt.number > 1 else attempt.resume_step or 0
    first_time = attempt.start
    with suppress(NoHistory, ConnectionError):
        name = max(current, key=lambda name: current[name].count)
        points = (point for chunk in chunks(run, [name]) for point in chunk.get(name, ()))
        if first := next((point for point in points if point.timestamp >= attempt.start), None):
            first_step, first_time = first.step, first.timestamp
    if first_step is None or last.step <= first_step or last.timestamp <= first_time:
        return None
    return (last.timestamp - first_time) / (last.step - first_step)
