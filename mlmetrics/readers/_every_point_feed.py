"""One sink's cursor in a run whose source gives whole histories: the points sent of each metric."""

from __future__ import annotations

import heapq
from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, NamedTuple
from zlib import crc32

from mlmetrics._delivery.cursor import CursorFile, PersistentFeed, Span
from mlmetrics._delivery.feed import Chunk
from mlmetrics._model import NoHistory, Point, RunInfo
from mlmetrics._model.history import History
from mlmetrics.readers._view import RunView

Pair = tuple[str, Point]


class _Sent(NamedTuple):
    """The number of a metric's points that were sent, and checksums of them and of the first."""

    points: int = 0
    steps: int = 0
    values: int = 0
    first: int = 0

    def plus(self, more: History) -> _Sent:
        # Without the times, which in many logs are only the file's.
        steps, values = array("q", more.steps), array("d", more.values)
        first = self.first if self.points else crc32(values[:1], crc32(steps[:1]))
        return _Sent(
            self.points + len(more), crc32(steps, self.steps), crc32(values, self.values), first
        )


@dataclass(frozen=True)
class _Progress:
    sent: Mapping[str, _Sent] = field(default_factory=dict)
    attempt: int = 1
    # The start time that the sink was given. A log without times would move it as it grows.
    start: float | None = None


class EveryPointFeed(PersistentFeed[_Progress]):
    """A feed of the view that `read` gives. A change to sent points is a new attempt."""

    def __init__(self, read: Callable[[], RunView], file: CursorFile | None) -> None:
        self._read = read
        self._view: RunView | None = None
        self._histories: Mapping[str, History] = {}
        # The positions that are known to agree with `_histories`.
        self._checked: tuple[_Progress, ...] = ()
        super().__init__(file, resend=True)

    def poll(self) -> RunInfo:
        view = self._read()
        if self._view is None or view.metrics is not self._view.metrics:
            self._histories, self._checked = _histories_of(view), ()
        # Only the points that count are sent, so the source's attempts would mislead a sink.
        self._view = view = replace(view, start_time=self._start(view), attempts=())
        return view

    def _start(self, view: RunView) -> float:
        start = self._position.start
        return view.start_time if start is None else min(start, view.start_time)

    def _load_position(self, stored: Any) -> _Progress:
        if stored is None:
            return _Progress()
        sent = {name: _Sent(*each) for name, each in stored["sent"].items()}
        return _Progress(sent, stored["attempt"], stored["start"])

    def _dump_position(self) -> Any:
        sent = {name: list(each) for name, each in self._position.sent.items()}
        return {"sent": sent, "attempt": self._position.attempt, "start": self._position.start}

    def _count_new(self) -> int:
        sent = self._position.sent
        return sum(max(len(h) - sent.get(n, _Sent()).points, 0) for n, h in self._histories.items())

    def _read_new(self, max_points: int) -> tuple[Chunk, _Progress, list[Span]]:
        assert self._view is not None
        progress, resume_step = self._position, None
        if self._is_rewritten():
            progress = _Progress(attempt=progress.attempt + 1, start=progress.start)
            resume_step = min(min(each.steps) for each in self._histories.values()) - 1
        starts = {name: progress.sent.get(name, _Sent()).points for name in self._histories}
        left = {name: max(len(self._histories[name]) - start, 0) for name, start in starts.items()}
        points = []
        if max_points:
            rest = self._merged({name: range(s, s + left[name]) for name, s in starts.items()})
            points = next(measurements(rest, max_points), [])
        taken = Counter(name for name, _ in points) if max_points else +Counter(left)
        span = {name: [starts[name], starts[name] + size, size] for name, size in taken.items()}
        sent = dict(progress.sent)
        for name, (start, stop, _) in span.items():
            sent[name] = sent.get(name, _Sent()).plus(self._histories[name][start:stop])
        after = _Progress(sent, progress.attempt, self._view.start_time)
        self._checked = (after,) if resume_step is not None else (progress, after)
        size = taken.total()
        last = size == sum(left.values())
        chunk = Chunk(points, size, last, bool(size), progress.attempt, resume_step)
        return chunk, after, [span] if points else []

    def _read_again(self, span: Span) -> Chunk:
        points = []
        if not self._is_rewritten():
            lengths = {name: len(self._histories.get(name, ())) for name in span}
            rows = {
                name: range(start, stop)[: max(lengths[name] - start, 0)]
                for name, (start, stop, _) in span.items()
            }
            points = list(self._merged(rows))
        return Chunk(points, len(points), False, True, self._position.attempt)

    def _is_rewritten(self) -> bool:
        """Whether the source differs from what was sent, as when training began again in place."""
        if any(each is self._position for each in self._checked):
            return False
        is_running = self._view is not None and self._view.state == "running"
        for name, sent in self._position.sent.items():
            if not (history := self._histories.get(name)):
                continue
            now = _Sent().plus(history[: sent.points])
            # A file that is shorter but begins alike may be a copy that is still under way.
            if now != sent and not (
                is_running and now.points < sent.points and now.first == sent.first
            ):
                return True
        return False

    def _merged(self, rows: Mapping[str, range]) -> Iterator[Pair]:
        def pairs(name: str) -> Iterator[Pair]:
            return ((name, self._histories[name][row]) for row in rows[name])

        parts = [pairs(name) for name in rows if rows[name]]
        return heapq.merge(*parts, key=lambda pair: (pair[1].timestamp, pair[1].step))


def _histories_of(view: RunView) -> Mapping[str, History]:
    try:
        return view.histories()
    except NoHistory:
        summaries = view.metrics.items()
        return {name: History([(s.step, s.last, s.timestamp)]) for name, s in summaries}


def measurements(pairs: Iterator[Pair], max_points: int) -> Iterator[list[Pair]]:
    """Lists of about `max_points` pairs, with no measurement split between two."""
    chunk: list[Pair] = []
    while chunk := chunk + list(islice(pairs, max_points)):
        step, _, timestamp = chunk[-1][1]
        following = []
        for pair in pairs:
            if (pair[1].step, pair[1].timestamp) != (step, timestamp):
                following.append(pair)
                break
            chunk.append(pair)
        yield chunk
        chunk = following
