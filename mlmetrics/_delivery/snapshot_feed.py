"""Feeds made from a reader's views, for a source that cannot be read a piece at a time."""

from __future__ import annotations

import heapq
import threading
import time
import weakref
from bisect import bisect
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice, repeat
from typing import TYPE_CHECKING, Any

from mlmetrics._delivery.feed import Chunk, Feed, Replaced, Source
from mlmetrics._model import Attempt, Point, RunInfo, heartbeat_ceased
from mlmetrics._model.history import History

if TYPE_CHECKING:
    from mlmetrics.readers._view import RunView

Pair = tuple[str, Point]


class SnapshotFeeds:
    """One reading of the source serves every run and sink."""

    def __init__(self) -> None:
        self._watches: weakref.WeakValueDictionary[tuple[str, str], _Watch]
        self._watches = weakref.WeakValueDictionary()

    def sources(self, views: Iterable[RunView]) -> list[Source]:
        absent, sources = dict(self._watches), []
        for view in views:
            key = view.job, view.run_id
            watch = absent.pop(key) if key in absent else _Watch(view)
            self._watches[key] = watch
            watch.show(view)
            sources.append(Source(*key, watch.feed, view.state))
        for watch in absent.values():
            # A gateway that restarts is empty until its runs push again.
            if watch.view.state == "running" and heartbeat_ceased(watch.view, time.time()):
                watch.show(replace(watch.view, state="lost"))
        return sources


class _Watch:
    """The latest view of a run, and the feeds that follow it."""

    def __init__(self, view: RunView) -> None:
        self.view = view
        self.lock = threading.Lock()
        self._feeds: weakref.WeakSet[_ViewFeed] = weakref.WeakSet()

    def show(self, view: RunView) -> None:
        with self.lock:
            self.view = view
            for feed in self._feeds:
                feed.notice(view)

    def feed(self, key: str | None) -> Feed:
        feed = _HistoryFeed(self) if self.view._load_attempt else _LastPointFeed(self)
        with self.lock:
            feed.notice(self.view)
            self._feeds.add(feed)
        return feed


class _ViewFeed:
    memo: Any = None

    def __init__(self, watch: _Watch) -> None:
        self._watch, self._view = watch, watch.view
        self._committed: str | None = None

    def notice(self, view: RunView) -> None:
        """Called with every view, also those that `poll` never gives."""

    def poll(self) -> RunInfo:
        self._view = self._watch.view
        return self._view

    def take(self, most: int) -> Chunk:
        raise NotImplementedError

    def commit(self, *, refused: bool, memo: Any) -> None:
        raise NotImplementedError

    def pending(self) -> int:
        raise NotImplementedError

    def _content(self) -> str:
        """As text, in which NaN equals NaN."""
        view = self._view
        return repr((sorted(view.metrics.items()), sorted(view.params.items()), view.stop_reason))


class _LastPointFeed(_ViewFeed):
    """Each metric's last point, whenever it is a new one."""

    def __init__(self, watch: _Watch) -> None:
        super().__init__(watch)
        self._seen: dict[str, tuple[int, float, str]] = {}
        self._queue: list[Pair] = []
        self._horizon = self._taken = 0

    def notice(self, view: RunView) -> None:
        new = []
        for name, summary in view.metrics.items():
            mark = summary.step, summary.timestamp, repr(summary.last)
            if self._seen.get(name) != mark:
                self._seen[name] = mark
                new.append((name, Point(summary.step, summary.last, summary.timestamp)))
        self._queue += sorted(new, key=lambda pair: (pair[1].timestamp, pair[0]))

    def poll(self) -> RunInfo:
        with self._watch.lock:
            self._horizon = len(self._queue)
            return super().poll()

    def take(self, most: int) -> Chunk:
        self._taken = size = min(most or self._horizon, self._horizon)
        changed = bool(size) or self._content() != self._committed
        return Chunk(self._queue[: size if most else 0], size, size == self._horizon, changed)

    def commit(self, *, refused: bool, memo: Any) -> None:
        with self._watch.lock:
            del self._queue[: self._taken]
        self._horizon, self._taken = self._horizon - self._taken, 0
        self._committed, self.memo = self._content(), memo

    def pending(self) -> int:
        return len(self._queue)


class _HistoryFeed(_ViewFeed):
    """Every point, superseded ones too, attempt by attempt."""

    def __init__(self, watch: _Watch) -> None:
        super().__init__(watch)
        # For each metric, what the view said when it was last loaded, and its last point's time.
        self._marks: dict[str, str] = {}
        self._reached: dict[str, float] = {}
        self._announced: set[int] = set()
        # Of the view that was last loaded: the piece on offer, the one after it, and the rest.
        self._pieces: deque[Chunk] = deque()
        self._rest: Iterator[Chunk] = iter(())
        self._loaded_for: RunView | None = None
        self._left = self._passed = 0

    def poll(self) -> RunInfo:
        if self._watch.view.start_time != self._view.start_time:
            raise Replaced
        return super().poll()

    def take(self, most: int) -> Chunk:
        if most and not self._pieces and self._loaded_for is not self._view:
            self._load(most)
        self._pieces.extend(islice(self._rest, 2 - len(self._pieces)))
        if self._pieces:
            last = len(self._pieces) == 1 and self._loaded_for is self._view
            return self._pieces[0]._replace(last=last)
        attempt = self._view._attempts[-1].number if self._view._attempts else 1
        size = 0 if most else self.pending()
        return Chunk((), size, True, self._content() != self._committed, attempt)

    def commit(self, *, refused: bool, memo: Any) -> None:
        size = self._pieces.popleft().size if self._pieces else self.pending()
        self._left, self._passed = max(self._left - size, 0), self._passed + size
        self._committed, self.memo = self._content(), memo

    def pending(self) -> int:
        total = sum(summary.count for summary in self._view.metrics.values())
        return self._left or max(total - self._passed, 0)

    def _load(self, most: int) -> None:
        view = self._view
        # With the state, since a sender's summaries may run ahead of its points until it ends.
        marks = {name: repr((summary, view.state)) for name, summary in view.metrics.items()}
        moved = {name for name, mark in marks.items() if mark != self._marks.get(name)}
        since = min((self._reached.get(name, 0.0) for name in moved), default=None)
        reached, loaded = dict(self._reached), []
        for attempt in view._attempts or (Attempt(1, 0, 0),):
            new = {}
            if view._load_attempt and since is not None:
                for name, history in view._load_attempt(attempt.number, since).items():
                    # What is loaded for other metrics' sake may lack its beginning.
                    if name in moved or since <= self._reached.get(name, 0.0):
                        new[name] = history[
                            bisect(history.timestamps, self._reached.get(name, 0.0)) :
                        ]
                        reached[name] = max(reached.get(name, 0.0), history.timestamps[-1])
            loaded.append((attempt, new))
        self._marks, self._reached, self._loaded_for = marks, reached, view
        self._left = sum(len(history) for _, new in loaded for history in new.values())
        self._rest = (piece for each in loaded for piece in self._cut(*each, most))

    def _cut(self, attempt: Attempt, new: dict[str, History], most: int) -> Iterator[Chunk]:
        step = None if attempt.number in self._announced else attempt.resume_step
        if step is not None:
            self._announced.add(attempt.number)
        parts = [zip(repeat(name), history) for name, history in new.items()]
        for points in _measurements(heapq.merge(*parts, key=_time_of), most):
            yield Chunk(points, len(points), False, True, attempt.number, step)
            step = None
        if step is not None:
            yield Chunk((), 0, False, True, attempt.number, step)


def _measurements(pairs: Iterator[Pair], most: int) -> Iterator[list[Pair]]:
    """Lists of about `most` pairs, with no measurement split between two."""
    chunk: list[Pair] = []
    while chunk := chunk + list(islice(pairs, most)):
        step, _, timestamp = chunk[-1][1]
        following = []
        for pair in pairs:
            if (pair[1].step, pair[1].timestamp) != (step, timestamp):
                following.append(pair)
                break
            chunk.append(pair)
        yield chunk
        chunk = following


def _time_of(pair: Pair) -> float:
    return pair[1].timestamp
