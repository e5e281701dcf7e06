"""How far a run has come and how long the rest will take, from its summaries."""

from __future__ import annotations

from dataclasses import replace

from mlmetrics._model import Attempt, RunInfo, Summary

# A step, and when it was reached.
Mark = tuple[int, float]


def training_metrics(run: RunInfo) -> dict[str, Summary]:
    return {name: each for name, each in run.metrics.items() if not name.startswith("system/")}


def step_reached(run: RunInfo) -> int:
    return max((summary.step for summary in training_metrics(run).values()), default=0)


def last_logged(run: RunInfo) -> float | None:
    """When the run last logged. System samples are left out, as a hung process has them too."""
    return max((summary.timestamp for summary in training_metrics(run).values()), default=None)


def fraction_done(run: RunInfo) -> float | None:
    return min(max(step_reached(run) / run.total_steps, 0.0), 1.0) if run.total_steps else None


def current_attempt(run: RunInfo) -> Attempt:
    return run.attempts[-1] if run.attempts else Attempt(1, run.start_time, run.start_time)


def last_mark(run: RunInfo) -> Mark | None:
    """The furthest step of the current attempt. None before its first point."""
    start = current_attempt(run).start
    marks = [(s.step, s.timestamp) for s in training_metrics(run).values() if s.timestamp >= start]
    return max(marks, key=lambda mark: (mark[0], -mark[1]), default=None)


def seconds_left(run: RunInfo, first: Mark | None = None) -> float | None:
    """From the run's last point, at the pace since `first`. None unless it is running and moving.

    Without `first`, it is what a sender has worked out, or else at the pace since the attempt
    began, which includes the time to start up.
    """
    if run.state != "running" or run.stalled or not run.total_steps:
        return None
    if (last := last_mark(run)) is None:
        return None
    if last[0] > run.total_steps:  # Nothing then says when it will end.
        return None
    if first is None:
        if run.seconds_left is not None:
            return run.seconds_left
        attempt = current_attempt(run)
        if attempt.resume_step is None and (attempt.number > 1 or run.partial):
            return None
        first = attempt.resume_step or (run.parent.step if run.parent else 0), attempt.start
    if last[0] <= first[0] or last[1] <= first[1]:
        return None
    return (last[1] - first[1]) / (last[0] - first[0]) * (run.total_steps - last[0])


class Pace:
    """Watches a run's summaries, so that its time left leaves out the time to start up."""

    def __init__(self) -> None:
        self._attempt = 0
        self._first: Mark | None = None

    def stamp(self, run: RunInfo) -> RunInfo:
        if not run.total_steps or run.seconds_left is not None or not (last := last_mark(run)):
            return run
        number = current_attempt(run).number
        if self._first is None or number != self._attempt or last[0] < self._first[0]:
            self._attempt, self._first = number, last
        return replace(run, seconds_left=seconds_left(run, self._first))
