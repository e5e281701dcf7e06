"""The summaries, params and markers of one event file, updated by reading only new bytes."""

from __future__ import annotations

import math
import time
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from mlmetrics._formats.tensorboard.decode import Kinds
from mlmetrics._formats.tensorboard.framing import CHUNK, Changed, ReadAt, Window
from mlmetrics._formats.tensorboard.purges import Purge, Purges
from mlmetrics._formats.tensorboard.scan import Block, MediaRecord, Scanner
from mlmetrics._formats.tensorboard.sniff import other_kind
from mlmetrics._formats.tensorboard.storage import Entry, Storage
from mlmetrics._model.history import History, RunningSummary, extend_history

_HEAD = 128
# Keras writes both after each validation: the first by optimizer step, the second by epoch.
BY_ITERATION, BY_EPOCH = "evaluation_loss_vs_iterations", "epoch_loss"


class Position(NamedTuple):
    """A read offset. The file's first bytes and those before the offset show if it was replaced."""

    offset: int = 0
    head: bytes = b""
    tail_bytes: bytes = b""

    def has_head(self, head: bytes) -> bool:
        return self.head[: len(head)] == head[: len(self.head)]

    def has_tail(self, read: ReadAt) -> bool:
        return (
            not self.tail_bytes
            or read(self.offset - len(self.tail_bytes), len(self.tail_bytes)) == self.tail_bytes
        )


class CacheBudget:
    """How many points a reader may keep from its first reading, so as not to read them twice."""

    def __init__(self, points: int) -> None:
        self.left = points


@dataclass(frozen=True, kw_only=True)
class FileSnapshot:
    """A file as far as it had been read at one moment."""

    name: str
    folder: str
    path: str
    position: Position
    # For each tag, the points that no marker withdraws.
    tags: Mapping[str, int]
    kinds: Kinds
    # The markers in it, with rising steps, and those in the later files of its directory.
    own: tuple[Purge, ...]
    later: Purges
    kept: tuple[Block, ...] | None
    media: tuple[MediaRecord, ...] = ()

    def spares(self, record: MediaRecord) -> bool:
        """Whether no marker withdraws it."""
        index = bisect_left(self.own, (record.at + record.size,))
        is_withdrawn = index < len(self.own) and record.step >= self.own[index].step
        return not is_withdrawn and self.later.spares(record.step, record.time)

    def surviving(self, block: Block) -> Iterator[tuple[str, History]]:
        """The points of a block that no marker withdraws."""
        index = bisect_left(self.own, (block.end,))
        own = Purges(purge._replace(time=math.inf) for purge in self.own[index : index + 1])
        for tag, history in block.series.items():
            if history := self.later.surviving(own.surviving(history)):
                yield tag, history

    def scanner(self) -> Scanner:
        return Scanner(self.kinds, self.tags)

    def blocks(self, storage: Storage) -> Iterator[Block]:
        if self.kept is not None:
            yield from self.kept
            return
        with storage.open(self.path) as read:
            if not (self.position.has_head(read(0, _HEAD)) and self.position.has_tail(read)):
                raise Changed(f"{storage.shown(self.path)} has been replaced; read the run again")
            window = Window(read, self.position.offset, _chunk(len(self.tags)))
            yield from self.scanner().blocks(window, 0)


def _chunk(tags: int) -> int:
    """The fast path needs dozens of records of each tag at a time."""
    return min(max(4096 * tags, CHUNK), 8 * CHUNK)


class EventFileState:
    """What has been read from one event file so far."""

    def __init__(self, entry: Entry, storage: Storage, kinds: Kinds, budget: CacheBudget) -> None:
        self.entry = entry
        self._storage, self._kinds, self._budget = storage, kinds, budget
        self._stamp: object = None
        self._spent = 0
        # When the file was last seen to grow, and when it was last modified.
        self.grew, self.changed = -math.inf, math.inf
        self._start_over()

    def _start_over(self) -> None:
        self._drop_kept()
        self._kept: list[Block] | None = []
        self._scanner = Scanner(self._kinds)
        self.position = Position()
        self.summaries: dict[str, RunningSummary] = {}
        self.media: list[MediaRecord] = []
        self.params: dict[str, Any] = {}
        self.description: str | None = None
        self.purges: list[Purge] = []
        self.first_time, self.last_time = math.inf, -math.inf
        self.end_state: str | None = None
        self.damage: int | None = None
        self.has_excess_tags = False
        # What the file is, if not an event file; and whether it ends with part of a record.
        self.other_kind: str | None = None
        self.torn = False
        # The time of each tag's first point, withdrawn or not.
        self.tags: dict[str, float] = {}
        self.top_step = -math.inf
        self.validations = {BY_ITERATION: History(), BY_EPOCH: History()}
        self._later = Purges()
        self._stale = False

    def update(self, entry: Entry) -> None:
        self.entry = entry
        if entry.stamp == self._stamp:
            return
        before = self.position.offset
        with self._storage.open(entry.path) as read:
            head = read(0, _HEAD)
            same = self.position.has_head(head) and entry.size >= self.position.offset
            if not (same and self.position.has_tail(read)):
                self._start_over()
            if not self.position.offset:
                self.other_kind = other_kind(Window(read, entry.size, 4096), named=True)
            if self.other_kind is None:
                self._read_new(Window(read, entry.size), head)
        if self._stamp is not None and self.position.offset > before:
            self.grew = time.time()
        self._stamp, self.changed = entry.stamp, min(entry.modified, time.time())

    def apply_purges(self, later: tuple[Purge, ...]) -> None:
        """Apply the markers. An extreme cannot be undone, so the summaries may be recomputed."""
        if changed := self._later.markers.symmetric_difference(later):
            self._stale |= any(purge.step <= self.top_step for purge in changed)
            self._later = Purges(later)
        if self._stale:
            file, summaries = self.snapshot(), dict[str, RunningSummary]()
            for block in file.blocks(self._storage):
                for tag, history in file.surviving(block):
                    _add_summary(summaries, tag, history)
            self.summaries, self._stale = summaries, False

    def snapshot(self) -> FileSnapshot:
        return FileSnapshot(
            name=self.entry.name,
            folder=self.entry.folder,
            path=self.entry.path,
            position=self.position,
            tags=dict.fromkeys(self.tags, 0) | {t: s.count for t, s in self.summaries.items()},
            kinds=self._kinds,
            own=tuple(self.purges),
            later=self._later,
            kept=None if self._kept is None else tuple(self._kept),
            media=tuple(self.media),
        )

    def slowest_interval(self) -> float:
        """The mean time between the points of its slowest metric."""
        spans = (
            (t.last.timestamp - self.tags[tag], t.count - 1) for tag, t in self.summaries.items()
        )
        return max((span / gaps for span, gaps in spans if gaps and span > 0), default=0.0)

    def _read_new(self, window: Window, head: bytes) -> None:
        for block in self._scanner.blocks(window, self.position.offset):
            self._add_block(block)
            self.position = Position(block.end, head[: block.end], block.tail_bytes)
            window.chunk = _chunk(len(self.tags))
        self.torn = self.position.offset < window.size

    def _add_block(self, block: Block) -> None:
        times = block.times
        for tag, history in block.series.items():
            self.tags.setdefault(tag, history.timestamps[0])
            self.top_step = max(self.top_step, max(history.steps))
            times += history.timestamps[0], history.timestamps[-1]
        if BY_ITERATION in self.tags:
            for tag in self.validations.keys() & block.series.keys():
                extend_history(self.validations[tag], block.series[tag])
        times = [moment for moment in times if 0 < moment < math.inf]
        self.first_time = min([self.first_time, *times])
        self.last_time = max([self.last_time, *times])
        self.media += block.media
        self.params.update(block.params)
        self.description = block.description or self.description
        self.end_state = block.end_state
        self.damage = block.damage if self.damage is None else self.damage
        self.has_excess_tags |= block.has_excess_tags
        for tag, history in block.series.items():
            _add_summary(self.summaries, tag, self._later.surviving(history))
        if purge := block.purge:
            # Code may give events any time, but a marker is no older than the name of its file.
            if purge.time > 0:
                purge = purge._replace(time=max(purge.time, self.entry.created or 0))
            self._stale |= purge.step <= self.top_step
            while self.purges and self.purges[-1].step >= purge.step:
                self.purges.pop()
            self.purges.append(purge)
        self._keep(block.end, block.series)

    def _keep(self, end: int, series: Mapping[str, History]) -> None:
        cost = sum(len(history) + 20 for history in series.values())
        if self._kept is None or not cost:
            return
        if cost > self._budget.left:
            self._drop_kept()
        else:
            self._kept.append(Block(end, series=dict(series)))
            self._budget.left -= cost
            self._spent += cost

    def _drop_kept(self) -> None:
        self._budget.left += self._spent
        self._kept, self._spent = None, 0


def _add_summary(summaries: dict[str, RunningSummary], tag: str, history: History) -> None:
    if history and tag in summaries:
        summaries[tag].add(RunningSummary.of(history))
    elif history:
        summaries[tag] = RunningSummary.of(history)
