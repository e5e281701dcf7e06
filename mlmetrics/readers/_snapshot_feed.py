"""Feeds made from a reader's views, for a source that cannot be read in parts."""

from __future__ import annotations

import hashlib
import heapq
import threading
import time
import weakref
from bisect import bisect
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice, repeat
from typing import Any

from mlmetrics._delivery.cursor import CursorFile
from mlmetrics._delivery.feed import Busy, Chunk, Feed, Replaced, Source
from mlmetrics._formats import description
from mlmetrics._model import Attempt, NoHistory, Point, RunInfo, heartbeat_ceased
from mlmetrics._model.history import History
from mlmetrics.readers._every_point_feed import EveryPointFeed, Pair, measurements
from mlmetrics.readers._view import RunView

Cursors = Callable[[object, str], CursorFile | None]


class SnapshotFeeds:
    """Turns a reader's views into sources, so that one query serves every run and sink.

    `cursors` gives the file for what tells a run from others, and a sink's key.
    """

    def __init__(self, cursors: Cursors) -> None:
        self._cursors = cursors
        self._views: weakref.WeakValueDictionary[tuple[str, str], _LatestView]
        self._views = weakref.WeakValueDictionary()

    def sources(self, views: Iterable[RunView]) -> list[Source]:
        absent, sources = dict(self._views), []
        for view in views:
            key = view.job, view.run_id
            latest = absent.pop(key) if key in absent else _LatestView(view, self._cursors)
            self._views[key] = latest
            latest.update(view)
            sources.append(Source(*key, latest.feed, view.state))
        for latest in absent.values():
            # A gateway that restarts is empty until its runs push again.
            if latest.view.state == "running" and heartbeat_ceased(latest.view, time.time()):
                latest.update(replace(latest.view, state="lost"))
        return sources


class _LatestView:
    """The latest view of a run, and the feeds that follow it."""

    def __init__(self, view: RunView, cursors: Cursors) -> None:
        self.view, self._cursors = view, cursors
        self.lock = threading.Lock()
        self._feeds: weakref.WeakSet[_ViewFeed] = weakref.WeakSet()

    def update(self, view: RunView) -> None:
        with self.lock:
            self.view = view
            for feed in self._feeds:
                feed.on_view(view)

    def feed(self, key: str | None) -> Feed:
        if not self.view.loader.load_attempt and _has_history(self.view):
            return EveryPointFeed(lambda: self.view, None)
        view = self.view
        # A last point is known by itself, but a position in a history only within one run.
        identity = view.job, view.run_id, _began(view) if view.loader.load_attempt else None
        file = self._cursors(identity, key) if key else None
        feed = (_HistoryFeed if view.loader.load_attempt else _LastPointFeed)(self, file)
        with self.lock:
            feed.on_view(self.view)
            self._feeds.add(feed)
        return feed


class _ViewFeed(Feed):
    """The base of the feeds that follow a run's views."""

    def __init__(self, latest: _LatestView, file: CursorFile | None) -> None:
        self._latest, self._view, self._file = latest, latest.view, file
        self._committed: str | None = None
        self._sent: dict[str, Any] = {}  # What is saved of the cursor, in the subclass's terms.
        self._starting_over = self._refused = False

    def claim(self) -> bool:
        if self._file is None:
            return False
        if not self._file.lock():
            raise Busy(advancing=False)
        content = self._file.read_if_changed()
        if not isinstance(content, dict) or self._starting_over:
            return False
        self._sent, self._committed = content["place"], content["content"]
        self.sink_state, self.sent_state = content["memo"], content["state"]
        self.login = content.get("login")
        self._skip_what_was_sent()
        return True

    def release(self) -> None:
        if self._file:
            self._file.unlock()

    def start_over(self) -> None:
        self._starting_over, self._sent, self._committed = True, {}, None
        self.sink_state = self.sent_state = None
        self._skip_what_was_sent()

    def _skip_what_was_sent(self) -> None:
        """Go on from `_sent`, which another export has saved."""

    def _save(self, *, refused: bool) -> None:
        self._committed = self._content()
        # The saved cursor stays before refused points, so that the next export offers them again.
        self._refused |= refused
        if self._file and not self._refused:
            self._starting_over = False
            sink = {"memo": self.sink_state, "state": self.sent_state, "login": self.login}
            self._file.store({"place": self._sent, "content": self._committed, **sink})

    def on_view(self, view: RunView) -> None:
        """Called with every view, also those that `poll` never gives."""

    def poll(self) -> RunInfo:
        self._view = self._latest.view
        return self._view

    def _content(self) -> str:
        """The view's content for comparison. It is made of text, so that NaN equals NaN."""
        view = self._view
        parts = view.metrics, view.params, view.labels, description.encode(view)
        text = repr(([sorted(part.items()) for part in parts], view.stop_reason))
        return hashlib.sha256(text.encode()).hexdigest()


class _LastPointFeed(_ViewFeed):
    """A feed of each metric's last point, whenever it is a new one."""

    def __init__(self, latest: _LatestView, file: CursorFile | None) -> None:
        super().__init__(latest, file)
        self._seen: dict[str, tuple[int, float, str]] = {}
        self._queue: list[Pair] = []
        self._polled = self._taken = 0

    def on_view(self, view: RunView) -> None:
        new = []
        for name, summary in view.metrics.items():
            signature = summary.step, summary.timestamp, repr(summary.last)
            if self._seen.get(name) != signature:
                self._seen[name] = signature
                new.append((name, Point(summary.step, summary.last, summary.timestamp)))
        self._queue += sorted(new, key=lambda pair: (pair[1].timestamp, pair[0]))

    def poll(self) -> RunInfo:
        with self._latest.lock:
            self._polled = len(self._queue)
            return super().poll()

    def take(self, max_points: int) -> Chunk:
        self._taken = size = min(max_points or self._polled, self._polled)
        changed = bool(size) or self._content() != self._committed
        points = self._queue[: size if max_points else 0]
        # A last point counts, so it must not pass for one that a later attempt has superseded.
        return Chunk(points, size, size == self._polled, changed, _latest_attempt(self._view))

    def commit(self, *, refused: bool) -> None:
        with self._latest.lock:
            self._sent.update((name, repr(point)) for name, point in self._queue[: self._taken])
            del self._queue[: self._taken]
        self._polled, self._taken = self._polled - self._taken, 0
        self._save(refused=refused)

    def start_over(self) -> None:
        super().start_over()
        with self._latest.lock:
            self._seen, self._queue = {}, []
            self.on_view(self._latest.view)

    def _skip_what_was_sent(self) -> None:
        with self._latest.lock:
            rows = enumerate(self._queue)
            last = {name: row for row, (name, point) in rows if self._sent.get(name) == repr(point)}
            self._queue = [p for row, p in enumerate(self._queue) if row > last.get(p[0], -1)]

    def pending(self) -> int:
        return len(self._queue)


def _has_history(view: RunView) -> bool:
    try:
        view.loader.load((), False)
    except NoHistory:
        return False
    return True


class _HistoryFeed(_ViewFeed):
    """A feed of every point, superseded ones too, attempt by attempt."""

    def __init__(self, latest: _LatestView, file: CursorFile | None) -> None:
        super().__init__(latest, file)
        # For each metric, what the view said when it was last loaded.
        self._signatures: dict[str, str] = {}
        # The time of each metric's last point, by attempt, as each has a clock of its own.
        self._reached: dict[int, dict[str, float]] = {}
        self._announced: set[int] = set()
        # Of the view that was last loaded: the chunk on offer, the one after it, and the rest.
        self._chunks: deque[Chunk] = deque()
        self._rest: Iterator[Chunk] = iter(())
        self._loaded_for: RunView | None = None
        self._left = self._passed = 0

    def poll(self) -> RunInfo:
        if _began(self._latest.view) != _began(self._view):
            raise Replaced
        return super().poll()

    def take(self, max_points: int) -> Chunk:
        if max_points and not self._chunks and self._loaded_for is not self._view:
            self._load(max_points)
        self._chunks.extend(islice(self._rest, 2 - len(self._chunks)))
        if self._chunks:
            last = len(self._chunks) == 1 and self._loaded_for is self._view
            return self._chunks[0]._replace(last=last)
        size = 0 if max_points else self.pending()
        return Chunk(
            (), size, True, self._content() != self._committed, _latest_attempt(self._view)
        )

    def commit(self, *, refused: bool) -> None:
        size = self._chunks[0].size if self._chunks else self.pending()
        if self._chunks:
            chunk = self._chunks.popleft()
            reached = self._sent.setdefault("reached", {}).setdefault(str(chunk.attempt), {})
            reached.update((name, point.timestamp) for name, point in chunk.points)
            if chunk.resume_step is not None:
                self._sent.setdefault("announced", []).append(chunk.attempt)
        self._left, self._passed = max(self._left - size, 0), self._passed + size
        self._sent["passed"] = self._passed
        self._save(refused=refused)

    def _skip_what_was_sent(self) -> None:
        reached = self._sent.get("reached", {})
        self._reached = {int(attempt): dict(times) for attempt, times in reached.items()}
        self._announced = set(self._sent.get("announced", ()))
        self._left, self._passed = 0, self._sent.get("passed", 0)
        self._signatures, self._loaded_for, self._rest = {}, None, iter(())
        self._chunks.clear()

    def pending(self) -> int:
        total = sum(summary.count for summary in self._view.metrics.values())
        return self._left or max(total - self._passed, 0)

    def _load(self, max_points: int) -> None:
        view = self._view
        # The state counts too: until a run ends, its summaries may be ahead of its points.
        signatures = {name: repr((summary, view.state)) for name, summary in view.metrics.items()}
        moved = {
            name
            for name, signature in signatures.items()
            if signature != self._signatures.get(name)
        }
        reached, loaded = {number: dict(times) for number, times in self._reached.items()}, []
        attempts = view.attempts or (Attempt(1, 0, 0),)
        # While the run goes on, attempts that were over at the last load are not asked for again.
        known = self._loaded_for.attempts if self._loaded_for and view.state == "running" else ()
        open_from = known[-1].number if known else 0
        for attempt in attempts:
            new, before = {}, self._reached.get(attempt.number, {})
            since = min((before.get(name, 0.0) for name in moved), default=None)
            if view.loader.load_attempt and since is not None and attempt.number >= open_from:
                for name, history in view.loader.load_attempt(attempt.number, since).items():
                    # What is loaded for other metrics' sake may lack its beginning.
                    if name in moved or since <= before.get(name, 0.0):
                        new[name] = history[bisect(history.timestamps, before.get(name, 0.0)) :]
                        last = max(before.get(name, 0.0), history.timestamps[-1])
                        reached.setdefault(attempt.number, {})[name] = last
            loaded.append((attempt, new))
        self._signatures, self._reached, self._loaded_for = signatures, reached, view
        self._left = sum(len(history) for _, new in loaded for history in new.values())
        self._rest = (chunk for each in loaded for chunk in self._split(*each, max_points))

    def _split(self, attempt: Attempt, new: dict[str, History], max_points: int) -> Iterator[Chunk]:
        step = None if attempt.number in self._announced else attempt.resume_step
        if step is not None:
            self._announced.add(attempt.number)
        parts = [zip(repeat(name), history) for name, history in new.items()]
        for points in measurements(heapq.merge(*parts, key=_time_of), max_points):
            yield Chunk(points, len(points), False, True, attempt.number, step)
            step = None
        if step is not None:
            yield Chunk((), 0, False, True, attempt.number, step)


def _latest_attempt(view: RunView) -> int:
    return view.attempts[-1].number if view.attempts else 1


def _began(view: RunView) -> float:
    """The start of the first attempt. That of the run goes back as it learns of earlier ones."""
    return next((attempt.start for attempt in view.attempts if attempt.number), view.start_time)


def _time_of(pair: Pair) -> float:
    return pair[1].timestamp
