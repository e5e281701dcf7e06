"""How far a run has come, and how long the rest will take."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

from mlmetrics._model.progress import (
    Mark,
    current_attempt,
    fraction_done,
    seconds_left,
    step_reached,
    training_metrics,
)
from mlmetrics.readers import NoHistory, RunView
from mlmetrics.readers._view import chunks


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
    return Progress(
        step=step_reached(run),
        total_steps=run.total_steps,
        fraction=fraction_done(run) or 0.0,
        seconds_left=seconds_left(run, _first_mark(run)) if run.state == "running" else None,
    )


def _first_mark(run: RunView) -> Mark | None:
    """This attempt's first point, from which the pace leaves out the time to start up."""
    start = current_attempt(run).start
    counts = {name: s.count for name, s in training_metrics(run).items() if s.timestamp >= start}
    if not counts:
        return None
    name = max(counts, key=counts.__getitem__)
    with suppress(NoHistory, ConnectionError):
        points = (point for chunk in chunks(run, [name]) for point in chunk.get(name, ()))
        return next(((p.step, p.timestamp) for p in points if p.timestamp >= start), None)
    return None
