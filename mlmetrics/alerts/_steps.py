"""What an adapter measures of each step: its time, its wait for data, and its own values."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from statistics import median
from time import perf_counter
from typing import NamedTuple

from mlmetrics._model.alerts import STEPS, Span
from mlmetrics.alerts._activity import Block
from mlmetrics.alerts._run_health import RunHealth
from mlmetrics.alerts._stragglers import RANK, RATIO

DATA_WAIT = "perf/data_wait_fraction"
_SPAN = 0.05  # the seconds of steps that are passed on at once
_MOST_STEPS = 100_000  # between two records, whose own values are kept
_SLOW_START = 3.0  # A first step that takes this many times the second has compiled or warmed up.


class RankTimes(NamedTuple):
    """One rank's seconds for a step. `own` leaves out its wait for the other ranks."""

    rank: int
    total: float
    own: float
    data: float | None  # None if the adapter cannot see it


# For each step, a metric's weighted total and its weight.
Totals = dict[int, tuple[float, float]]


@dataclass(slots=True)
class StepFacts:
    """Of the steps since the previous record. They travel with it, and the ranks' are merged."""

    ranks: list[RankTimes] = field(default_factory=list)
    values: dict[str, Totals] = field(default_factory=dict)

    def add(self, metric: str, step: int, value: float, weight: float) -> None:
        known = self.values.get(metric) or self.values.setdefault(metric, {})
        if earlier := known.get(step):
            known[step] = earlier[0] + value * weight, earlier[1] + weight
        elif len(known) < _MOST_STEPS:
            known[step] = value * weight, weight

    def merge(self, other: StepFacts) -> None:
        self.ranks += other.ranks
        for metric, theirs in other.values.items():
            own = self.values.setdefault(metric, {})
            for step, (total, weight) in theirs.items():
                earlier = own.get(step, (0.0, 0.0))
                own[step] = earlier[0] + total, earlier[1] + weight

    def metrics(self) -> dict[str, float]:
        """The slowest rank, how much slower it is than the median of the others, and its data."""
        if not self.ranks:
            return {}
        slowest, values = self.ranks[0], {}
        if len(self.ranks) > 1:
            ratio, slowest = max(self._by_own_time(), self._by_data())
            values = {RANK: float(slowest.rank), RATIO: ratio}
        if slowest.data is not None:
            values[DATA_WAIT] = min(slowest.data / slowest.total, 1.0)
        return values

    def _by_own_time(self) -> tuple[float, RankTimes]:
        *others, slowest = sorted(self.ranks, key=lambda each: each.own)
        return slowest.own / median(each.own for each in others), slowest

    def _by_data(self) -> tuple[float, RankTimes]:
        """The others may wait unseen, as for the buffers that DDP sends before a forward pass."""
        *others, slowest = sorted(self.ranks, key=lambda each: each.data or 0.0)
        excess = (slowest.data or 0.0) - median(each.data or 0.0 for each in others)
        return slowest.own / max(slowest.own - excess, slowest.own / 1000), slowest


class StepTimer:
    """Times one tracker's steps, on the host's clock, so it never waits for a device.

    The clock runs within an epoch, but not in an evaluation or a step's `timed()` block.
    """

    def __init__(self, health: RunHealth | None = None) -> None:
        health = health or RunHealth(len, int, int, ())  # before a run is known
        self._health, self._activity = health, health.activity
        self._since: float | None = None  # the start of the open span
        self._step_began = 0.0
        self._timed = self._timed_data = 0.0  # the seconds in `timed()` blocks, by then
        self._data, self._steps = 0.0, 0  # of the open span
        self._fetch: tuple[float, float] | None = None
        self._sees_data = False
        self._ready: float | None = None  # when this rank's gradients were
        self._total = self._all_data = self._waited = 0.0  # since the previous record
        self._unpaced = 0.0  # the seconds that the slowdown detector has yet to be given
        self._spans_begun = 0
        self._first: tuple[Span, float] | None = None  # until the second step shows the pace
        self._evaluation: Block | None = None

    def resume(self) -> None:
        if self._since is None:
            self._open_span(perf_counter())

    def pause(self) -> None:
        if self._since is not None:
            self.end_wait()
            self._close_span(perf_counter())
            self._since = self._fetch = None

    def exclude(self) -> None:
        """The time since the last step or evaluation went to something else, as to a checkpoint."""
        if self._since is not None:
            self._close_span(self._step_began, timed=self._timed)
            self._open_span(perf_counter())

    def begin_fetch(self) -> None:
        """The loop asks for a training batch. Until `end_fetch`, it waits for data."""
        if self._since is None:
            self.resume()
        self._fetch = perf_counter(), self._health.timed_seconds

    def end_fetch(self) -> None:
        if fetch := self._fetch:
            self._data += perf_counter() - fetch[0] - (self._health.timed_seconds - fetch[1])
            self._fetch, self._sees_data = None, True

    def begin_wait(self) -> None:
        """This rank has done its part. Until `end_wait`, it waits for the others."""
        self._ready = None if self._since is None else perf_counter()

    def end_wait(self) -> None:
        if self._ready is not None:
            self._waited += perf_counter() - self._ready
            self._ready = None

    def end_batch(self, steps: int) -> None:
        self._steps += steps
        self._step_began = now = perf_counter()
        if self._ready is not None:
            self.end_wait()
        since = self._since
        if since is not None and (now - since >= _SPAN or self._spans_begun <= 2):
            self._close_span(now)
            self._open_span(now)

    def begin_evaluation(self) -> None:
        self.end_evaluation()
        self._evaluation = self._health.begin_block("evaluation")

    def end_evaluation(self) -> None:
        block, self._evaluation = self._evaluation, None
        if block:
            self._health.end_block(block)

    def note_progress(self) -> None:
        self._activity.note_progress()

    def take(self, rank: int, steps: int) -> list[RankTimes]:
        """This rank's times since the previous call, which were for so many steps."""
        if self._since is not None:
            self._close_span(now := perf_counter())
            self._open_span(now)
        total, data, own = self._total, self._all_data, self._total - self._waited
        self._total = self._all_data = self._waited = 0.0
        if steps <= 0 or own <= 0:
            return []
        return [
            RankTimes(rank, total / steps, own / steps, data / steps if self._sees_data else None)
        ]

    def judges(self, name: str) -> bool:
        return self._health.judges(name)

    def show(self, name: str, totals: Totals, offset: int) -> None:
        """Have each step's value judged in place of their mean, which is logged as `name`."""
        if not self._health.is_watched:
            return
        steps = [step + offset for step in totals]
        values = [total / weight for total, weight in totals.values()]
        self._activity.each_step.append((name, steps, values, time.time()))

    def close(self) -> None:
        self.end_evaluation()
        self.pause()
        if first := self._first:
            self._first = None
            self._record(*first)
        self._health.recorder.flush()

    def _open_span(self, now: float) -> None:
        self._since = self._step_began = now
        self._timed, self._timed_data = self._health.timed_seconds, self._health.timed_data
        self._spans_begun += 1

    def _close_span(self, now: float, timed: float | None = None) -> None:
        health, length = self._health, now - (self._since or now)
        seconds = max(
            length - ((health.timed_seconds if timed is None else timed) - self._timed), 0
        )
        data, steps, timed_data = min(self._data, seconds), self._steps, health.timed_data
        self._data, self._steps = 0.0, 0
        if steps > 0:
            self._activity.note_steps(now - length)
        # The user's own timed("data") is a wait for data too, and has its own span.
        self._sees_data |= timed_data > self._timed_data
        self._total += (whole := seconds + timed_data - self._timed_data)
        self._unpaced += whole
        if steps > 0 and (clock := self._activity.clock):
            self._activity.paces.append((clock(), self._unpaced))
            self._unpaced = 0.0
        self._all_data += data + timed_data - self._timed_data
        end = time.time() - (perf_counter() - now)
        span = Span(STEPS, end - length, end, seconds, steps)
        if (usable := self._activity.before_stall(span.start, length)) < length:
            span, data = span._replace(seconds=min(seconds, usable)), min(data, usable)
        self._activity.note_progress()
        if self._spans_begun == 1:
            self._first = span, data
            return
        if self._first and steps:
            (first, first_data), self._first = self._first, None
            due = seconds / steps * max(first.blocks, 1)
            if first.seconds > _SLOW_START * due + _SPAN:
                first = first._replace(start=first.end - due, seconds=due)
                first_data = due * data / seconds if seconds else 0.0
            self._record(first, first_data)
        self._record(span, data)

    def _record(self, span: Span, data: float) -> None:
        recorder = self._health.recorder
        recorder.add_span(span._replace(seconds=span.seconds - data))
        if data > 0:
            recorder.add_span(span._replace(name="data", seconds=data))
