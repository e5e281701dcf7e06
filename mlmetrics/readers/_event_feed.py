"""One sink's cursor in the event files of a run. Only what lies beyond it is read."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from itertools import accumulate, groupby, islice
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from mlmetrics._delivery.cursor import CursorFile, PersistentFeed, Span
from mlmetrics._delivery.feed import Chunk
from mlmetrics._formats.tensorboard.file_state import FileSnapshot, Position
from mlmetrics._formats.tensorboard.framing import Changed, Window
from mlmetrics._formats.tensorboard.logdir import LogdirSnapshot
from mlmetrics._formats.tensorboard.scan import MARGIN, Block, Scanner
from mlmetrics._model import RunInfo
from mlmetrics._model.history import History, Pairs, extend_history, take_rows

if TYPE_CHECKING:
    from mlmetrics.media._stored import Entry

# A scalar takes about this many bytes.
_RECORD = 48
_MAX_MERGED_FOLDERS = 64


@dataclass
class _Progress:
    """How far a run's event files have been sent."""

    # For each file, the position reached and the number of points before it.
    positions: dict[str, tuple[Position, int]] = field(default_factory=dict)
    # For each directory, the highest step sent.
    top_steps: dict[str, int] = field(default_factory=dict)
    attempt: int = 1
    # Of an attempt that the sink has not been told of yet.
    resume_step: int | None = None


class EventFeed(PersistentFeed[_Progress]):
    """A feed of one run's event files. `read` gives the run as it is now."""

    def __init__(self, read: Callable[[], LogdirSnapshot], file: CursorFile | None) -> None:
        self._read = read
        self._snapshot: LogdirSnapshot | None = None
        self._scanners: dict[str, Scanner] = {}
        super().__init__(file, resend=True)

    def poll(self) -> RunInfo:
        self._snapshot = self._read()
        return self._snapshot.run

    def take(self, max_points: int) -> Chunk:
        try:
            return super().take(max_points)
        except (Changed, FileNotFoundError):  # A copy has begun since the poll.
            self.poll()
            return super().take(max_points)

    def _load_position(self, stored: Any) -> _Progress:
        if stored is None:
            return _Progress()
        positions = {
            name: (Position(offset, bytes.fromhex(head), bytes.fromhex(tail)), count)
            for name, (offset, head, tail, count) in stored["places"].items()
        }
        return _Progress(positions, stored["tops"], stored["attempt"], stored["resume_step"])

    def _dump_position(self) -> Any:
        progress = self._position
        files = {
            name: [offset, head.hex(), tail.hex(), count]
            for name, ((offset, head, tail), count) in progress.positions.items()
        }
        attempt = {"attempt": progress.attempt, "resume_step": progress.resume_step}
        return {"places": files, "tops": progress.top_steps, **attempt}

    def _count_new(self) -> int:
        snapshot, progress = self._snapshot, self._position
        if snapshot is None:
            return 0
        ahead = _ahead(snapshot.files, progress)
        return sum(max(snapshot.count(file) - _reached(file, progress)[1], 0) for file in ahead)

    def _read_new(self, max_points: int) -> tuple[Chunk, _Progress, list[Span]]:
        snapshot, sent = self._snapshot, self._position
        assert snapshot is not None
        if not max_points:
            ends = {file.name: (file.position, snapshot.count(file)) for file in snapshot.files}
            chunk = Chunk((), self._count_new(), True, ends != sent.positions, sent.attempt)
            return chunk, replace(sent, positions=ends), []
        progress = _Progress(dict(sent.positions), dict(sent.top_steps), sent.attempt)
        spans: list[Span] = []
        attempt, resume_step = sent.attempt, sent.resume_step
        ready = [file for file in snapshot.files if file.folder not in snapshot.unready]
        # Directories were written at the same time, and the files of each one after another.
        folders = groupby(_ahead(ready, progress), attrgetter("folder"))
        queues = [deque(files) for _, files in islice(folders, _MAX_MERGED_FOLDERS)]
        parts: list[tuple[str, History]] = []
        media: list[Entry] = []
        for queue in queues:
            left = max_points * _RECORD // len(queues) or 1
            while queue and left > 0 and progress.resume_step is None:
                start = _reached(queue[0], progress)[0].offset
                parts += self._advance(snapshot, queue[0], max(left, 1024), progress, spans, media)
                # A block stops a little short of its size.
                left -= max(_reached(queue[0], progress)[0].offset - start, 0) + MARGIN
                if not _ahead([queue[0]], progress):
                    queue.popleft()
        if parts and not any(_reached(file, sent)[1] for file in snapshot.files):
            # Whatever has been sent is of files that are gone, so this is training begun again.
            first = min(min(history.steps) for _, history in parts)
            if any(top >= first for top in sent.top_steps.values()):
                attempt, resume_step = attempt + 1, first - 1
                progress.attempt += 1
        last = not _ahead(ready, progress) and progress.resume_step is None
        points = _in_order(parts)
        chunk = Chunk(points, len(points), last, bool(queues), attempt, resume_step, media=media)
        return chunk, progress, spans

    def _advance(
        self,
        snapshot: LogdirSnapshot,
        file: FileSnapshot,
        size: int,
        progress: _Progress,
        spans: list[Span],
        media: list[Entry],
    ) -> list[tuple[str, History]]:
        """Read the next block of a file, and note it in `progress`, `spans` and `media`."""
        end = file.position.offset
        position, passed = _reached(file, progress)
        if (scanner := self._scanners.get(file.name)) is None:
            scanner = self._scanners[file.name] = file.scanner()
        with snapshot.storage.open(file.path) as read:
            if not file.position.has_tail(read):
                raise Changed(f"{file.name} was replaced while it was read")
            if not position.has_tail(read):
                position, passed = Position(), 0
            # Nothing comes only if the file has changed under the reader, and that is skipped.
            blocks = scanner.blocks(Window(read, end, size), position.offset)
            block = next(blocks, Block(end, file.position.tail_bytes))
        parts = list(snapshot.named(file, block))
        for record in filter(file.spares, block.media):
            media += snapshot.entries(file, record)
        count = sum(len(history) for _, history in parts)
        after = Position(block.end, file.position.head, block.tail_bytes)
        progress.positions[file.name] = after, passed + count
        if parts:
            spans.append({file.name: [position.offset, block.end, count]})
            top = max(max(history.steps) for _, history in parts)
            progress.top_steps[file.folder] = max(progress.top_steps.get(file.folder, top), top)
        # A sink can withdraw points only from the whole run, which must not hit other directories.
        if purge := block.purge:
            kept = snapshot.step_before(file, purge)
            beyond = [folder for folder, top in progress.top_steps.items() if top > kept]
            if beyond == [file.folder]:
                progress.attempt += 1
                progress.resume_step = progress.top_steps[file.folder] = kept
        return parts

    def _read_again(self, span: Span) -> Chunk:
        snapshot, [(name, (start, end, _))] = self._snapshot, span.items()
        assert snapshot is not None
        parts: list[tuple[str, History]] = []
        for file in snapshot.files:
            reached = _reached(file, self._position)[0].offset
            if file.name == name and end <= min(reached, file.position.offset):
                with snapshot.storage.open(file.path) as read:
                    for block in file.scanner().blocks(Window(read, end), start):
                        parts += snapshot.named(file, block)
        points = _in_order(parts)
        return Chunk(points, len(points), False, True, self._position.attempt)


def _reached(file: FileSnapshot, progress: _Progress) -> tuple[Position, int]:
    """The position in a file and the points before it: the start, if the file is another by now."""
    position, passed = progress.positions.get(file.name, (Position(), 0))
    now = file.position
    differs = position.offset == now.offset and position.tail_bytes != now.tail_bytes
    return (position, passed) if position.has_head(now.head) and not differs else (Position(), 0)


def _ahead(files: Iterable[FileSnapshot], progress: _Progress) -> list[FileSnapshot]:
    """The files with unsent bytes. One shorter than its position is a copy still under way."""
    return [file for file in files if file.position.offset > _reached(file, progress)[0].offset]


def _in_order(parts: list[tuple[str, History]]) -> Pairs:
    """The points by time, except that each metric keeps its order when its clock goes back."""
    names, points, times = list[str](), History(), list[float]()
    latest: dict[str, float] = {}
    for name, history in parts:
        names += [name] * len(history)
        extend_history(points, history)
        rising = list(accumulate(history.timestamps, max, initial=latest.get(name, -math.inf)))
        times += rising[1:]
        latest[name] = rising[-1]
    order = sorted(range(len(names)), key=times.__getitem__)
    return Pairs(list(map(names.__getitem__, order)), take_rows(points, order))
