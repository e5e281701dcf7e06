"""Any number of runs on their way to one sink, served by a few threads."""

from __future__ import annotations

import heapq
import itertools
import math
import threading
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from mlmetrics._delivery.feed import PersistentFeed, Source
from mlmetrics._delivery.sender import OutageReporter, SinkSender
from mlmetrics._util.log import guard
from mlmetrics.sinks._base import BaseSink, cursor_key, open_copy

# With this many runs failing, no more are begun: a dead sink is not asked thousands of times.
_MOST_FAILING = 32
# An ended run is still looked at, in case it resumes: of them all, one in this many seconds.
_ENDED_PACE = 0.005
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
    source: Source
    seen_at: float
    sender: SinkSender | None = None
    ticket: int = 0
    dropped: bool = False


class SenderPool:
    """Once it is finishing, a run that has stalled for `patience` seconds is given up."""

    def __init__(self, sink: BaseSink, *, interval: float, patience: float, again: bool) -> None:
        self._sink, self._interval, self._patience, self._again = sink, interval, patience, again
        self._voice = OutageReporter(sink.spec)
        self._changed = threading.Condition()
        self._routes: dict[tuple[str, str], _ExportTask] = {}
        # Each route is new, resting, in a thread's hands, or done and counted.
        self._new: deque[_ExportTask] = deque()
        self._resting: list[tuple[float, int, _ExportTask]] = []
        self._in_hand: dict[_ExportTask, float] = {}
        self._failing: set[_ExportTask] = set()
        self._order = itertools.count()
        self._finishing_since = math.inf
        self._runs = self._delivered = self._undelivered = self._incomplete = 0
        self._server = open_copy(sink, None) if sink.is_pull else None
        self._threads = [
            threading.Thread(target=self._serve, name="mlmetrics-export", daemon=True)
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
                if key not in self._routes:
                    self._routes[key] = _ExportTask(source, now)
                    self._new.append(self._routes[key])
                self._routes[key].seen_at, self._routes[key].source = now, source
            for route in self._routes.values():
                if route.sender and (last or now - route.seen_at > _FORGET_AFTER):
                    route.ticket = route.sender.request(math.inf, close=True)
            if last:
                self._finishing_since = now
                self._resting = sorted((0.0, order, route) for _, order, route in self._resting)
            self._changed.notify_all()

    def all_ended(self) -> bool:
        """Whether there are runs, and each was last seen ended or lost."""
        with self._changed:
            states = [
                r.source.state or (r.sender and r.sender.seen_state) for r in self._routes.values()
            ]
        return bool(states) and all(state not in (None, "running") for state in states)

    def finished(self) -> bool:
        """Whether nothing is left to wait for. A send that hangs is given up here."""
        with self._changed:
            for route, taken_at in list(self._in_hand.items()):
                if time.monotonic() > max(self._deadline(route), taken_at + self._patience):
                    self._give_up(route)
            return self._closed or not self._routes

    def abandon(self) -> None:
        with self._changed:
            for route in self._routes.values():
                if route.sender:
                    route.sender.abandon()
            self._closed = True
            self._changed.notify_all()

    def close(self, deadline: float) -> Outcome:
        """Sends under way get until `deadline`, so that their places are recorded."""
        self.abandon()
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))
        with self._changed:
            for route in list(self._routes.values()):
                self._drop(route)
            resting, self._resting = self._resting, []
        for _, _, route in resting:
            if route.sender:
                route.sender.turn()
        if self._server:
            self._server.close()
        failure = self._voice.last_error or "it had not taken everything when the export stopped"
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
            senders = [r.sender for r in self._routes.values() if r.sender]
        for stats in map(SinkSender.stats, senders):
            passed = stats.delivered + stats.given_up
            done += passed / (passed + stats.pending) if passed else 0
            points += stats.delivered
        return done, points

    def _serve(self) -> None:
        while route := self._next():
            rest = None
            with guard("exporting a run"):
                if sender := route.sender or self._open(route):
                    rest = sender.turn()
            with self._changed:
                del self._in_hand[route]
                self._failing.discard(route)
                if rest is None:
                    self._drop(route)
                else:
                    self._rest(route, rest)
                self._changed.notify()

    def _next(self) -> _ExportTask | None:
        with self._changed:
            while not self._closed:
                wait = self._resting[0][0] - time.monotonic() if self._resting else 1.0
                # By turns, so that neither a backlog nor live runs keep the other waiting.
                may_begin = bool(self._new) and not (wait <= 0 and self._took_new)
                self._took_new = may_begin and self._has_room()
                if self._took_new:
                    route = self._new.popleft()
                elif wait <= 0:
                    route = heapq.heappop(self._resting)[2]
                else:
                    self._changed.wait(min(wait, 1.0))
                    continue
                self._in_hand[route] = time.monotonic()
                return route
        return None

    def _has_room(self) -> bool:
        """Runs that go on failing make way in the end, since the fault may be theirs alone."""
        recently = time.monotonic() - self._patience
        stalls = (route.sender.stalled_since for route in self._failing if route.sender)
        return sum(1 for since in stalls if since and since > recently) < _MOST_FAILING

    def _open(self, route: _ExportTask) -> SinkSender | None:
        try:
            feed = route.source.feed(cursor_key(self._sink))
        except (OSError, ValueError, LookupError) as error:
            self._voice.failed(error, f"Run {route.source.run_id!r} is left out.", reading=True)
            return None
        if self._again and isinstance(feed, PersistentFeed):
            feed.start_over()
        sender = SinkSender(self._sink, feed, self._interval, live=False, voice=self._voice)
        with self._changed:
            route.sender = sender
            if self._closed:
                sender.abandon()
            elif self._finishing_since < math.inf:
                route.ticket = sender.request(math.inf, close=True)
        return sender

    def _rest(self, route: _ExportTask, rest: float) -> None:
        sender = route.sender
        if sender and sender.stalled_since and not route.dropped:
            self._failing.add(route)
            if time.monotonic() + rest > self._deadline(route):
                self._give_up(route)
                rest = 0.0
        elif route.ticket:
            rest = 0.0  # It was asked to close during its turn.
        elif sender and sender.seen_state != "running":
            rest = max(rest, _ENDED_PACE * len(self._routes))
        heapq.heappush(self._resting, (time.monotonic() + rest, next(self._order), route))

    def _deadline(self, route: _ExportTask) -> float:
        since = route.sender.stalled_since if route.sender else None
        return math.inf if since is None else max(since, self._finishing_since) + self._patience

    def _give_up(self, route: _ExportTask) -> None:
        """And on the sink itself, if it has answered for no other run meanwhile."""
        sender = route.sender
        if sender and sender.sending and self._voice.answered_at < (sender.stalled_since or 0):
            self.abandon()
        self._drop(route)

    def _drop(self, route: _ExportTask) -> None:
        """Count a route, once, and send no more on it."""
        if route.dropped:
            return
        route.dropped = True
        self._failing.discard(route)
        del self._routes[route.source.job, route.source.run_id]
        sender = route.sender
        if sender is None and self._finishing_since == math.inf and not self._closed:
            return  # It could not be opened, and will be offered again.
        self._runs += 1
        if sender is None:
            self._incomplete += 1
            return
        sender.abandon()
        stats = sender.stats()
        self._delivered += stats.delivered
        if not sender.has_all(route.ticket):
            self._incomplete += 1
            self._undelivered += stats.pending + stats.given_up
