"""One sink's cursor in a run's journal."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from mlmetrics._delivery.cursor import CursorFile
from mlmetrics._delivery.feed import Busy, Chunk, PersistentFeed
from mlmetrics._journal.reader import Block
from mlmetrics._journal.state import FileProgress, JournalState
from mlmetrics._model import Point, RunInfo

# For each file, the offset reached and the points before it.
Place = dict[str, tuple[int, int]]
# For each file, where a piece starts and stops, and the points between.
Span = dict[str, tuple[int, int, int]]


class JournalFeed(PersistentFeed):
    """With a `key`, which names a destination, the place is kept on disk and outlives the process.

    Without one, it starts at the attempt numbered `since`. With `resend`, what the sink refused in
    the past comes first. `on_error` is told when the place cannot be read or kept.
    """

    def __init__(
        self,
        ledger: JournalState,
        *,
        key: str | None = None,
        since: int = 0,
        resend: bool = False,
        on_error: Callable[[Exception], None] = lambda error: None,
    ) -> None:
        self._ledger = ledger
        self._since = 0 if key else since
        self._horizon: list[FileProgress] = []
        self._place: Place = {}
        self._next: Place = {}
        # The pieces that the sink refused, and those of them that this feed has yet to offer again.
        self.refused: list[Span] = []
        self._owed: list[Span] = []
        self._resending = False
        self.memo: Any = None
        self._state: str | None = None
        self._reaches_state = self._moved = self._starting_over = False
        self._file = (
            CursorFile(ledger.directory, key, on_error) if key and ledger.directory else None
        )
        self._adopt()
        self._owed, self._moved = list(self.refused) if resend else [], False

    def claim(self) -> bool:
        free = self._file is None or self._file.lock()
        advancing = self._adopt()
        if not free:
            raise Busy(advancing=advancing)
        moved, self._moved = self._moved, False
        return moved

    def release(self) -> None:
        if self._file:
            self._file.unlock()

    def start_over(self) -> None:
        # The file stays as it is until the destination has taken something.
        self._place, self.refused, self._owed = {}, [], []
        self.memo = self.sent_state = None
        self._moved = self._starting_over = True

    def poll(self) -> RunInfo:
        run, self._horizon = self._look()
        self._state = run.state
        return run

    def take(self, most: int) -> Chunk:
        self._next, self._resending = {}, bool(self._owed)
        piece = self._take_refused(self._owed[0]) if self._owed else self._take_new(most)
        self._reaches_state = piece.last
        return piece

    def commit(self, *, refused: bool, memo: Any) -> None:
        before = self.memo, self.sent_state, len(self.refused)
        if self._resending:
            span = self._owed.pop(0)
            if not refused:
                self.refused.remove(span)
        elif refused and self._next:
            self.refused.append({name: self._span_to(name, *at) for name, at in self._next.items()})
        if self._reaches_state and not refused:
            self.sent_state = self._state
        changed = self._next or before != (memo, self.sent_state, len(self.refused))
        self._place, self._next, self.memo = {**self._place, **self._next}, {}, memo
        self._resending = self._starting_over = False
        if self._file and changed and self._ledger.directory:
            kept = {"place": self._place, "refused": self.refused, "memo": memo}
            self._file.store({**kept, "state": self.sent_state})

    def pending(self) -> int:
        owed = sum(points for span in list(self._owed) for _, _, points in span.values())
        return owed + self._points_in(self._ahead(list(self._ledger.extents.values())))

    def _look(self) -> tuple[RunInfo, list[FileProgress]]:
        with self._ledger.lock:
            self._ledger.update()
            return self._ledger.info(), self._ledger.offsets()

    def _adopt(self) -> bool:
        """Take over the place that another sender has left, if there is a new one."""
        kept = self._file.news() if self._file else None
        if kept is None:
            return False
        if not self._starting_over:
            self._place = {name: (at[0], at[1]) for name, at in kept["place"].items()}
            self.refused = [
                {name: (at[0], at[1], at[2]) for name, at in span.items()}
                for span in kept["refused"]
            ]
            self._owed = [span for span in self._owed if span in self.refused]
            self.memo, self.sent_state, self._moved = kept["memo"], kept["state"], True
        return True

    def _take_new(self, most: int) -> Chunk:
        ahead = self._ahead(self._horizon)
        if not most or not ahead:
            self._next = {e.name: (e.offset, e.points) for e in ahead}
            attempt = self._horizon[-1].attempt if self._horizon else 1
            return Chunk((), self._points_in(ahead), True, bool(ahead), attempt)
        attempt = ahead[0].attempt
        # Processes of one attempt ran side by side, so their files are read side by side.
        extents = [extent for extent in ahead if extent.attempt == attempt][:64]
        parts, blocks, lost = [], [], 0
        for extent in extents:
            offset, passed = self._place.get(extent.name, (0, 0))
            block = next(self._ledger.blocks(extent, offset, max(most // len(extents), 1)))
            blocks.append(block)
            parts.append(block.points(extent.names))
            passed += len(parts[-1])
            if block.end >= extent.offset:
                lost, passed = lost + max(extent.points - passed, 0), extent.points
            self._next[extent.name] = block.end, passed
        points = _merged(parts)
        last = all(self._next.get(e.name, (0, 0))[0] >= e.offset for e in ahead)
        return Chunk(points, len(points), last, True, attempt, _resume_step(blocks), lost)

    def _take_refused(self, span: Span) -> Chunk:
        blocks: list[Block] = []
        parts, attempt = [], 1
        for extent in self._horizon:
            if extent.name in span:
                start, stop, _ = span[extent.name]
                found = list(self._ledger.blocks(replace(extent, offset=stop), start))
                parts.append([pair for block in found for pair in block.points(extent.names)])
                blocks, attempt = blocks + found, extent.attempt
        points = _merged(parts)
        last = len(self._owed) == 1 and not self._ahead(self._horizon)
        return Chunk(points, len(points), last, True, attempt, _resume_step(blocks), resent=True)

    def _span_to(self, name: str, offset: int, points: int) -> tuple[int, int, int]:
        start, before = self._place.get(name, (0, 0))
        return start, offset, points - before

    def _ahead(self, offsets: list[FileProgress]) -> list[FileProgress]:
        place = self._place
        return [
            e
            for e in offsets
            if e.attempt >= self._since and e.offset > place.get(e.name, (0, 0))[0]
        ]

    def _points_in(self, extents: list[FileProgress]) -> int:
        return sum(e.points - self._place.get(e.name, (0, 0))[1] for e in extents)


def _merged(parts: Sequence[Sequence[tuple[str, Point]]]) -> Sequence[tuple[str, Point]]:
    if len(parts) == 1:
        return parts[0]
    return list(heapq.merge(*parts, key=lambda pair: pair[1].timestamp))


def _resume_step(blocks: list[Block]) -> int | None:
    steps = [n["step"] for block in blocks for n in block.notes() if n["type"] == "resume"]
    return steps[-1] if steps else None
