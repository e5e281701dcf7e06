"""One sink's cursor in a run's journal."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from mlmetrics._delivery.cursor import CursorFile, PersistentFeed, Span
from mlmetrics._delivery.feed import Chunk
from mlmetrics._journal import items
from mlmetrics._journal.histories import pairs_in
from mlmetrics._journal.reader import POINTS_PER_NAME, Block
from mlmetrics._journal.recovery import Recovery
from mlmetrics._journal.state import FileProgress, JournalState
from mlmetrics._model import Point, RunInfo
from mlmetrics._model.history import Pairs

# For each file, the offset reached and the number of points before it.
Offsets = dict[str, list[int]]

_MAX_MERGED_FILES = 64
# In a position, beside the files: an attempt, and the resume step that the sink has had for it.
_ANNOUNCED = "resume"


class JournalFeed(PersistentFeed[Offsets]):
    """A feed of a run's journal. Its cursor is saved under `key`, if there is one.

    Without one, it starts at the attempt numbered `since`.
    """

    def __init__(
        self,
        state: JournalState,
        *,
        key: str | None = None,
        since: int = 0,
        resend: bool = False,
        recovery: Recovery | None = None,
        on_error: Callable[[Exception], None] = lambda error: None,
    ) -> None:
        self._state, self._since = state, 0 if key else since
        self._polled: list[FileProgress] = []
        self.lineage = recovery or Recovery(lambda: self._state)
        file = CursorFile(state.directory, key, on_error) if key and state.directory else None
        super().__init__(file, resend=resend)

    def poll(self) -> RunInfo:
        with self._state.lock:
            self._state.update()
            self._polled = self._state.offsets()
            return self._state.info()

    def commit(self, *, refused: bool) -> None:
        if self._state.directory is None:  # The run is deleted, and its path may be another's.
            self.release()
            self._file = None
        super().commit(refused=refused)

    def _load_position(self, stored: Any) -> Offsets:
        return {name: [int(at), int(points)] for name, (at, points) in (stored or {}).items()}

    def _read_new(self, max_points: int) -> tuple[Chunk, Offsets, list[Span]]:
        ahead = self._ahead(self._polled)
        if not max_points or not ahead:
            ends = {file.name: [file.offset, file.points] for file in ahead}
            attempt = self._polled[-1].attempt if self._polled else 1
            chunk = Chunk((), self._points_in(ahead), True, bool(ahead), attempt)
            return chunk, {**self._position, **ends}, []
        attempt = ahead[0].attempt
        # The processes of one attempt ran at the same time, so their files are merged by time.
        files = [file for file in ahead if file.attempt == attempt][:_MAX_MERGED_FILES]
        position, span, parts, blocks, lost = dict(self._position), {}, [], [], 0
        for file in files:
            start, before = self._reached(file)
            block, part = self._next_block(file, start, max(max_points // len(files), 1))
            blocks.append(block)
            parts.append(part)
            passed = before + len(parts[-1])
            if block.end >= file.offset:
                lost, passed = lost + max(file.points - passed, 0), file.points
            position[file.name] = [block.end, passed]
            span[file.name] = [start, block.end, passed - before]
        points = _merged(parts)
        last = all(position.get(file.name, [0])[0] >= file.offset for file in ahead)
        step = _resume_step(blocks)
        if (found := self._unannounced_step(attempt)) is not None:
            step, position[_ANNOUNCED] = found, [attempt, found]
        chunk = Chunk(points, len(points), last, True, attempt, step, lost)
        return self._with_media(chunk, blocks), position, [span]

    def _unannounced_step(self, number: int) -> int | None:
        """A resume step that has no note, since the attempt's points or another disk gave it."""
        with self._state.lock:
            if number in self._state.attempts.announced:
                return None
            later = self._state.totals().attempts[1:]
        step = next((each.resume_step for each in later if each.in_journal == number), None)
        return None if self._position.get(_ANNOUNCED) == [number, step] else step

    def _next_block(self, file: FileProgress, start: int, most: int) -> tuple[Block, Pairs]:
        block = next(self._state.blocks(file, start, most))
        points = pairs_in(block, file.names)
        if self.wide_chunks and block.end < file.offset:
            names = len(points.counts()) + sum(n["type"] == "name" for n in block.notes())
            if POINTS_PER_NAME * names > 2 * most:
                wide = next(self._state.blocks(file, start, POINTS_PER_NAME * names))
                more = pairs_in(wide, file.names)
                if max(more.counts().values(), default=0) <= most:
                    return wide, more
        return block, points

    def _read_again(self, span: Span) -> Chunk:
        blocks: list[Block] = []
        parts, attempt = [], 1
        for file in self._polled:
            if file.name in span:
                start, stop, _ = span[file.name]
                found = list(self._state.blocks(replace(file, offset=stop), start))
                parts.append([pair for block in found for pair in pairs_in(block, file.names)])
                blocks, attempt = blocks + found, file.attempt
        points, last = _merged(parts), not self._ahead(self._polled)
        chunk = Chunk(points, len(points), last, True, attempt, _resume_step(blocks))
        return self._with_media(chunk, blocks)

    def _with_media(self, chunk: Chunk, blocks: list[Block]) -> Chunk:
        if not self._state.description.media:
            return chunk
        from mlmetrics.media._stored import entries_in

        notes = (note for block in blocks for note in items.notes_in(block))
        return chunk._replace(media=list(entries_in(notes, self._state.directory)))

    def _count_new(self) -> int:
        return self._points_in(self._ahead(list(self._state.files.values())))

    def _reached(self, file: FileProgress) -> list[int]:
        return self._position.get(file.name, [0, 0])

    def _ahead(self, files: list[FileProgress]) -> list[FileProgress]:
        return [f for f in files if f.attempt >= self._since and f.offset > self._reached(f)[0]]

    def _points_in(self, files: list[FileProgress]) -> int:
        return sum(file.points - self._reached(file)[1] for file in files)


def _merged(parts: Sequence[Sequence[tuple[str, Point]]]) -> Sequence[tuple[str, Point]]:
    if len(parts) == 1:
        return parts[0]
    return list(heapq.merge(*parts, key=lambda pair: pair[1].timestamp))


def _resume_step(blocks: list[Block]) -> int | None:
    steps = [n["step"] for block in blocks for n in block.notes() if n["type"] == "resume"]
    return steps[-1] if steps else None
