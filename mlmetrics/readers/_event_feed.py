"""One sink's place in the event files of a run. Only what lies beyond it is read."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from itertools import accumulate, groupby, islice
from operator import attrgetter
from typing import Any, Protocol

from mlmetrics._delivery.feed import Busy, Chunk, PersistentFeed
from mlmetrics._formats.tensorboard.file_state import FileSnapshot, Position
from mlmetrics._formats.tensorboard.framing import Changed, Window
from mlmetrics._formats.tensorboard.logdir import LogdirSnapshot
from mlmetrics._formats.tensorboard.scan import MARGIN, Block, Scanner
from mlmetrics._model import RunInfo
from mlmetrics._model.history import History, Pairs

# A scalar takes about this many bytes.
_RECORD = 48
_SIDE_BY_SIDE = 64

# A file, and a range of it.
Span = tuple[str, int, int]


class Keeper(Protocol):
    """Keeps a place on disk."""

    def news(self) -> Any: ...
    def store(self, content: Any) -> None: ...
    def lock(self) -> bool: ...
    def unlock(self) -> None: ...


@dataclass
class _Progress:
    # For each file, the place reached and the points before it.
    places: dict[str, tuple[Position, int]] = field(default_factory=dict)
    # For each directory, the highest step sent.
    tops: dict[str, int] = field(default_factory=dict)
    refused: list[Span] = field(default_factory=list)
    attempt: int = 1
    # Of an attempt that the sink is yet to hear of.
    resume_step: int | None = None

    def copy(self) -> _Progress:
        return replace(
            self, places=dict(self.places), tops=dict(self.tops), refused=list(self.refused)
        )

    def dump(self) -> dict[str, Any]:
        places = {
            n: [p.offset, p.head.hex(), p.tail_bytes.hex(), c] for n, (p, c) in self.places.items()
        }
        return {**vars(self), "places": places}

    @classmethod
    def load(cls, kept: dict[str, Any]) -> _Progress:
        places = {
            name: (Position(offset, bytes.fromhex(head), bytes.fromhex(tail_bytes)), count)
            for name, (offset, head, tail_bytes, count) in kept["places"].items()
        }
        return cls(**{**kept, "places": places, "refused": list(map(tuple, kept["refused"]))})


class EventFeed(PersistentFeed):
    """`look` gives the run as it is now."""

    def __init__(self, look: Callable[[], LogdirSnapshot], keeper: Keeper | None) -> None:
        self.memo: Any = None
        self._look, self._keeper = look, keeper
        self._snapshot: LogdirSnapshot | None = None
        self._progress = self._next = _Progress()
        self._scanners: dict[str, Scanner] = {}
        self._spans: list[Span] = []
        self._piece = Chunk((), 0, False, False)
        self._moved = self._starting_over = False
        self._adopt()
        # What the sink refused in the past is offered once more.
        self._owed, self._moved = list(self._progress.refused), False

    def claim(self) -> bool:
        free = self._keeper is None or self._keeper.lock()
        advancing = self._adopt()
        if not free:
            raise Busy(advancing=advancing)
        moved, self._moved = self._moved, False
        self._owed = [span for span in self._owed if span in self._progress.refused]
        return moved

    def release(self) -> None:
        if self._keeper:
            self._keeper.unlock()

    def start_over(self) -> None:
        self._progress, self._owed = _Progress(), []
        self.memo = self.sent_state = None
        self._moved = self._starting_over = True

    def poll(self) -> RunInfo:
        self._snapshot = self._look()
        return self._snapshot.run

    def take(self, most: int) -> Chunk:
        try:
            self._piece = self._take(most)
        except (Changed, FileNotFoundError):  # A copy has begun since the poll.
            self.poll()
            self._piece = self._take(most)
        self._reaches_state = self._piece.last
        return self._piece

    def commit(self, *, refused: bool, memo: Any) -> None:
        before = self._progress, self.memo, self.sent_state
        if self._piece.resent:
            span = self._owed.pop(0)
            if not refused:
                self._next.refused.remove(span)
        elif refused:
            self._next.refused += self._spans
        if self._reaches_state and not refused and self._snapshot:
            self.sent_state = self._snapshot.run.state
        self._progress, self.memo, self._starting_over = self._next, memo, False
        if self._keeper and before != (self._progress, memo, self.sent_state):
            self._keeper.store([self._progress.dump(), memo, self.sent_state])

    def pending(self) -> int:
        snapshot, progress = self._snapshot, self._progress
        if snapshot is None:
            return 0
        ahead = _ahead(snapshot.files, progress)
        return sum(max(snapshot.count(e) - _reached(e, progress)[1], 0) for e in ahead)

    def _adopt(self) -> bool:
        """Take over the place that another sender has left, if there is a new one."""
        kept = self._keeper.news() if self._keeper else None
        if kept is not None and not self._starting_over:
            self._progress, self.memo, self.sent_state = _Progress.load(kept[0]), kept[1], kept[2]
            self._moved = True
        return kept is not None

    def _take(self, most: int) -> Chunk:
        assert self._snapshot is not None
        self._next, self._spans = self._progress.copy(), []
        if not most:
            return self._take_unread(self._snapshot)
        if self._owed:
            return self._take_refused(self._snapshot, self._owed[0])
        return self._take_new(self._snapshot, most)

    def _take_unread(self, snapshot: LogdirSnapshot) -> Chunk:
        places = {
            extent.name: (extent.position, snapshot.count(extent)) for extent in snapshot.files
        }
        changed, self._next.places = places != self._progress.places, places
        return Chunk((), self.pending(), True, changed, self._progress.attempt)

    def _take_new(self, snapshot: LogdirSnapshot, most: int) -> Chunk:
        progress = self._next
        attempt, resume_step, progress.resume_step = progress.attempt, progress.resume_step, None
        ready = [extent for extent in snapshot.files if extent.folder not in snapshot.unready]
        # Directories were written side by side, and the files of each one after another.
        folders = groupby(_ahead(ready, progress), attrgetter("folder"))
        queues = [deque(extents) for _, extents in islice(folders, _SIDE_BY_SIDE)]
        parts: list[tuple[str, History]] = []
        for queue in queues:
            left = most * _RECORD // len(queues) or 1
            while queue and left > 0 and progress.resume_step is None:
                start = _reached(queue[0], progress)[0].offset
                parts += self._advance(snapshot, queue[0], max(left, 1024))
                # A block stops a little short of its size.
                left -= max(_reached(queue[0], progress)[0].offset - start, 0) + MARGIN
                if not _ahead([queue[0]], progress):
                    queue.popleft()
        if parts and not any(_reached(extent, self._progress)[1] for extent in snapshot.files):
            # Whatever has been sent is of files that are gone, so this is training begun again.
            first = min(min(history.steps) for _, history in parts)
            if any(top >= first for top in self._progress.tops.values()):
                attempt, resume_step = attempt + 1, first - 1
                progress.attempt += 1
        last = not _ahead(ready, progress) and progress.resume_step is None
        points = _in_order(parts)
        return Chunk(points, len(points), last, bool(queues), attempt, resume_step)

    def _advance(
        self, snapshot: LogdirSnapshot, extent: FileSnapshot, size: int
    ) -> list[tuple[str, History]]:
        progress, end = self._next, extent.position.offset
        place, passed = _reached(extent, progress)
        scanner = self._scanners.setdefault(extent.name, Scanner(extent.kinds))
        with snapshot.storage.open(extent.path) as read:
            if not extent.position.has_tail(read):
                raise Changed(f"{extent.name} was replaced while it was read")
            if not place.has_tail(read):
                place, passed = Position(), 0
            # Nothing comes only if the file has changed under the reader, and that is skipped.
            blocks = scanner.blocks(Window(read, end, size), place.offset)
            block = next(blocks, Block(end, extent.position.tail_bytes))
        parts = list(snapshot.named(extent, block))
        passed += sum(len(history) for _, history in parts)
        progress.places[extent.name] = (
            Position(block.end, extent.position.head, block.tail_bytes),
            passed,
        )
        if parts:
            self._spans.append((extent.name, place.offset, block.end))
            top = max(max(history.steps) for _, history in parts)
            progress.tops[extent.folder] = max(progress.tops.get(extent.folder, top), top)
        # A sink can withdraw points only from the whole run, which must not hit other directories.
        if purge := block.purge:
            kept = snapshot.step_before(extent, purge)
            if [folder for folder, top in progress.tops.items() if top > kept] == [extent.folder]:
                progress.attempt += 1
                progress.resume_step = progress.tops[extent.folder] = kept
        return parts

    def _take_refused(self, snapshot: LogdirSnapshot, span: Span) -> Chunk:
        name, start, end = span
        parts: list[tuple[str, History]] = []
        for extent in snapshot.files:
            reached = _reached(extent, self._progress)[0].offset
            if extent.name == name and end <= min(reached, extent.position.offset):
                with snapshot.storage.open(extent.path) as read:
                    for block in Scanner(extent.kinds).blocks(Window(read, end), start):
                        parts += snapshot.named(extent, block)
        points = _in_order(parts)
        return Chunk(points, len(points), False, True, self._progress.attempt, resent=True)


def _reached(extent: FileSnapshot, progress: _Progress) -> tuple[Position, int]:
    """The start, if another file has taken the name."""
    place, passed = progress.places.get(extent.name, (Position(), 0))
    differs = (
        place.offset == extent.position.offset and place.tail_bytes != extent.position.tail_bytes
    )
    return (
        (place, passed) if place.has_head(extent.position.head) and not differs else (Position(), 0)
    )


def _ahead(extents: Iterable[FileSnapshot], progress: _Progress) -> list[FileSnapshot]:
    """A file that is shorter than the place is a copy that has yet to catch up."""
    return [e for e in extents if e.position.offset > _reached(e, progress)[0].offset]


def _in_order(parts: list[tuple[str, History]]) -> Pairs:
    """By time, except that each metric keeps its order when its clock goes back."""
    names, points, times = list[str](), History(), list[float]()
    latest: dict[str, float] = {}
    for name, history in parts:
        names += [name] * len(history)
        points._add(history)
        rising = list(accumulate(history.timestamps, max, initial=latest.get(name, -math.inf)))
        times += rising[1:]
        latest[name] = rising[-1]
    order = sorted(range(len(names)), key=times.__getitem__)
    return Pairs(list(map(names.__getitem__, order)), points._rows(order))
