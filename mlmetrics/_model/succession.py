"""A run's attempts on different disks: which is the newer, and what a summary tells of one."""

from __future__ import annotations

import math

from mlmetrics._model import AttemptOrder, RunInfo
from mlmetrics._model.history import RunningSummary

# How far apart two hosts' clocks may be, in milliseconds.
CLOCK_SKEW = 120_000
# How far a store, such as VictoriaMetrics, may round a time in seconds.
ROUNDING = 0.02
_ALIVE_OR_DONE = ("running", "finished", "stopped")


def order_of(run: RunInfo) -> AttemptOrder:
    """The place of the run's last attempt. Release 0.1.0 stored none, so its clock decides."""
    start = int((run.attempts[-1].start if run.attempts else run.start_time) * 1000)
    return run.order or AttemptOrder(start, start)


def follows(run: RunInfo, other: RunInfo) -> bool:
    """Whether the last attempt of `run` is newer than that of `other`."""
    own, others = order_of(run), order_of(other)
    # Two that never knew of each other are ranked by their clocks. One that began in the middle of
    # training is better evidence than a small difference of those.
    if run.partial != other.partial and abs(own.rank - others.rank) < CLOCK_SKEW:
        first = other if run.partial else run
        if order_of(first).rank == order_of(first).start and not _began_earlier(first):
            return run.partial
    return own > others


def follows_unseen(run: RunInfo, other: RunInfo) -> bool:
    """`follows`, for an attempt that `other` cannot have learnt of from the store."""
    own, others = order_of(run), order_of(other)
    if abs(own.rank - others.rank) < CLOCK_SKEW:
        # A cluster replaces an attempt that was terminated or failed, from a later checkpoint.
        if other.state in ("terminated", "failed") and run.state in _ALIVE_OR_DONE:
            return True
        if own.step != others.step and other.order:
            return own.step > others.step
    return follows(run, other)


def points_beyond(summary: RunningSummary, step: int) -> int:
    """An estimate: as if they came at even intervals, the first after one or else at step 0."""
    count = summary.count
    last = max(point.step for point in (summary.last, summary.low, summary.high) if point)
    has_zero = any(point and not point.step for point in (summary.low, summary.high))
    from_zero = count > 1 and (has_zero or last % count != 0 == last % (count - 1))
    intervals = count - 1 if from_zero else count
    return math.ceil((last - step) * intervals / last) if last > 0 else count


def _began_earlier(run: RunInfo) -> bool:
    """Whether the run is older than its last attempt, which then knows of another."""
    return order_of(run).start - run.start_time * 1000 > 20  # A store may round the start.
