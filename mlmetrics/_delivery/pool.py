"""Sends any number of runs to one sink, on a few threads."""

from __future__ import annotations

import heapq
import itertools
import math
import threading
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from mlmetrics._delivery.feed import Source
from mlmetrics._delivery.retry import OutageReporter
from mlmetrics._delivery.sender import SinkSender
from mlmetrics._util.log import guard
from mlmetrics.sinks._base import BaseSink, cursor_key, open_copy, unsent_key

# With this many runs failing, no more are begun: a dead sink is not asked thousands of times.
_MAX_FAILING = 32
# Ended runs are still polled, in case they resume, but only one in this many seconds.
_ENDED_POLL_GAP = 0.005
# A run may be missing for a while, as from a gateway that has restarted.
_FORGET_AFTER = 600.0


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """What an export did for one sink. `undelivered` counts the points of runs that were read."""

    sink: str
    runs: int
    delivered: int
    undelivered: int
    incomplete_runs: int
    error: str | None


@dataclass(eq=False)
class _ExportTask:
    """One run's export to the sink."""

    source: Source
    seen_at: float
    sender: SinkSender | None = None
    ticket: int = 0
    dropped: bool = False


class SenderPool:
    """An export's senders for one sink. At the end, a run stalled for `timeout` s is given up."""

    def __init__(self, sink: BaseSink, *, interval: float, timeout: float, again: bool) -> None:
        self._sink, self._interval, self._timeout, self._again = sink, interval, timeout, again
        self._outages = OutageReporter(sink.spec)
        self._changed = threading.Condition()
        self._tasks: dict[tuple[str, str], _ExportTask] = {}
        # Each task is new, scheduled, running on a thread, or done and counted.
        self._new: deque[_ExportTask] = deque()
        self._scheduled: list[tuple[float, int, _ExportTask]] = []
        self._running: dict[_ExportTask, float] = {}
        self._failing: set[_ExportTask] = set()
        self._order = itertools.count()
        self._finishing_since = math.inf
        self._runs = self._delivered = self._undelivered = self._incomplete = 0
        self._pull_sink = open_copy(sink, None) if sink.is_pull else None
        self._threads = [
            threading.Thread(target=self._work, name="mlmetrics-export", daemon=True)
            for _ in range(max(sink.max_parallel_runs, 1))
        ]
        self._closed = self._took_new = False
        for thread in self._threads:
            thread.start()

    def offer(self, sources: Iterable[Source], *, last: bool = False) -> None:
        """All the runs that the source has now. After the `last` offer, each is read to its end."""
        now = time.monotonic()
        with self._changed:
            for source in sources:
                key = source.job, source.run_id
                if key not in self._tasks:
                    self._tasks[key] = _ExportTask(source, now)
                    self._new.append(self._tasks[key])
                self._tasks[key].seen_at, self._tasks[key].source = now, source
            for task in self._tasks.values():
                if task.sender and (last or now - task.seen_at > _FORGET_AFTER):
                    task.ticket = task.sender.request(math.inf, close=True)
            if last:
                self._finishing_since = now
                self._scheduled = sorted((0.0, order, task) for _, order, task in self._scheduled)
            self._changed.notify_all()

    def states(self) -> dict[tuple[str, str], str | None]:
        """The state that each run was last seen in, by its job and id. None before it is read."""
        with self._changed:
            tasks = dict(self._tasks)
        return {
            key: task.source.state or (task.sender.seen_state if task.sender else None)
            for key, task in tasks.items()
        }

    def finished(self) -> bool:
        """Whether nothing is left to wait for. A send that hangs is given up here."""
        with self._changed:
            for task, taken_at in list(self._running.items()):
                if time.monotonic() > max(self._deadline(task), taken_at + self._timeout):
                    self._give_up(task)
            return self._closed or not self._tasks

    def abandon(self) -> None:
        with self._changed:
            for task in self._tasks.values():
                if task.sender:
                    task.sender.abandon()
            self._closed = True
            self._changed.notify_all()

    def close(self, deadline: float) -> Outcome:
        """Sends under way get until `deadline`, so that their cursors are saved."""
        self.abandon()
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))
        with self._changed:
            for task in list(self._tasks.values()):
                self._drop(task)
            scheduled, self._scheduled = self._scheduled, []
        for _, _, task in scheduled:
            if task.sender:
                task.sender.tick()
        if self._pull_sink:
            self._pull_sink.close()
        failure = self._outages.last_error or "it had not taken everything when the export stopped"
        return Outcome(
            sink=self._sink.spec,
            runs=self._runs,
            delivered=self._delivered,
            undelivered=self._undelivered,
            incomplete_runs=self._incomplete,
            error=failure if self._incomplete else None,
        )

    def progress(self) -> tuple[float, int]:
        """How many runs are done, counting parts, and the points delivered."""
        with self._changed:
            done, points = float(self._runs), self._delivered
            senders = [task.sender for task in self._tasks.values() if task.sender]
        for stats in map(SinkSender.stats, senders):
            passed = stats.delivered + stats.given_up
            done += passed / (passed + stats.pending) if passed else 0
            points += stats.delivered
        return done, points

    def _work(self) -> None:
        while task := self._next():
            rest = None
            with guard("exporting a run"):
                if sender := task.sender or self._open(task):
                    rest = sender.tick()
            with self._changed:
                del self._running[task]
                self._failing.discard(task)
                if rest is None:
                    self._drop(task)
                else:
                    self._schedule(task, rest)
                self._changed.notify()

    def _next(self) -> _ExportTask | None:
        with self._changed:
            while not self._closed:
                wait = self._scheduled[0][0] - time.monotonic() if self._scheduled else 1.0
                # Alternate, so that neither a backlog nor live runs keep the other waiting.
                may_begin = bool(self._new) and not (wait <= 0 and self._took_new)
                self._took_new = may_begin and self._has_room()
                if self._took_new:
                    task = self._new.popleft()
                elif wait <= 0:
                    task = heapq.heappop(self._scheduled)[2]
                else:
                    self._changed.wait(min(wait, 1.0))
                    continue
                self._running[task] = time.monotonic()
                return task
        return None

    def _has_room(self) -> bool:
        """Whether to begin another run. Old failures do not count: the fault may be the run's."""
        recently = time.monotonic() - self._timeout
        stalls = (task.sender.retry.stalled_since for task in self._failing if task.sender)
        return sum(1 for since in stalls if since and since > recently) < _MAX_FAILING

    def _open(self, task: _ExportTask) -> SinkSender | None:
        try:
            feed = task.source.feed(cursor_key(self._sink))
        except (OSError, ValueError, LookupError) as error:
            self._outages.failed(error, f"Run {task.source.run_id!r} is left out.", reading=True)
            return None
        if self._again:
            feed.start_over()
        sender = SinkSender(
            self._sink, feed, self._interval, live=False, outages=self._outages, same_tenant=False
        )
        with self._changed:
            task.sender = sender
            if self._closed:
                sender.abandon()
            elif self._finishing_since < math.inf:
                task.ticket = sender.request(math.inf, close=True)
        return sender

    def _schedule(self, task: _ExportTask, rest: float) -> None:
        sender = task.sender
        if sender and sender.retry.stalled_since and not task.dropped:
            self._failing.add(task)
            if time.monotonic() + rest > self._deadline(task):
                self._give_up(task)
                rest = 0.0
        elif task.ticket:
            rest = 0.0  # It was asked to close during its tick.
        elif sender and sender.seen_state != "running":
            rest = max(rest, _ENDED_POLL_GAP * len(self._tasks))
        heapq.heappush(self._scheduled, (time.monotonic() + rest, next(self._order), task))

    def _deadline(self, task: _ExportTask) -> float:
        since = task.sender.retry.stalled_since if task.sender else None
        return math.inf if since is None else max(since, self._finishing_since) + self._timeout

    def _give_up(self, task: _ExportTask) -> None:
        """Give up a run, and the whole sink if it has answered for no other run meanwhile."""
        sender = task.sender
        if (
            sender
            and sender.sending
            and self._outages.answered_at < (sender.retry.stalled_since or 0)
        ):
            self.abandon()
        self._drop(task)

    def _drop(self, task: _ExportTask) -> None:
        """Count a task, once, and send no more for it."""
        if task.dropped:
            return
        task.dropped = True
        self._failing.discard(task)
        del self._tasks[task.source.job, task.source.run_id]
        sender = task.sender
        if sender is None and self._finishing_since == math.inf and not self._closed:
            return  # It could not be opened, and will be offered again.
        self._runs += 1
        if sender is None:
            self._incomplete += 1
            return
        sender.abandon()
        stats = sender.stats()
        self._delivered += stats.delivered
        if not sender.has_all(task.ticket):
            self._incomplete += 1
            self._undelivered += stats.pending + stats.given_up
        elif (
            task.source.on_delivered
            and (destination := unsent_key(self._sink))
            and sender.seen_state != "running"
        ):
            task.source.on_delivered(destination)
