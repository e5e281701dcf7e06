"""What one event file adds up to, kept up to date by reading only what is new."""

from __future__ import annotations

import math
import time
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

from mlmetrics._formats.tensorboard.decode import Kinds
from mlmetrics._formats.tensorboard.framing import CHUNK, Changed, ReadAt, Window
from mlmetrics._formats.tensorboard.scan import Block, Purge, Scanner
from mlmetrics._formats.tensorboard.sniff import other_kind
from mlmetrics._formats.tensorboard.storage import Entry, Storage
from mlmetrics._model.history import History, RunningSummary

_HEAD = 128
# Keras writes these two side by side, the one at the optimizer's step and the other at the epoch.
BY_ITERATION, BY_EPOCH = "evaluation_loss_vs_iterations", "epoch_loss"


class Place(NamedTuple):
    """An offset in a file, with the bytes that tell whether a file of that name is still it."""

    offset: int = 0
    head: bytes = b""
    seam: bytes = b""

    def has_head(self, head: bytes) -> bool:
        return self.head[: len(head)] == head[: len(self.head)]

    def has_seam(self, read: ReadAt) -> bool:
        return not self.seam or read(self.offset - len(self.seam), len(self.seam)) == self.seam


class CacheBudget:
    """How many points a reader may keep from its first reading, to spare a second."""

    def __init__(self, points: int) -> None:
        self.left = points


@dataclass(frozen=True, kw_only=True)
class FileProgress:
    """A file as far as it had been read at one moment."""

    name: str
    folder: str
    path: str
    place: Place
    # For each tag, the points that no marker withdraws.
    tags: Mapping[str, int]
    kinds: Kinds
    # The markers in it, with rising steps, and those in the later files of its directory.
    own: tuple[Purge, ...]
    later: tuple[Purge, ...]
    kept: tuple[Block, ...] | None

    def surviving(self, block: Block) -> Iterator[tuple[str, History]]:
        """The points of a block that no marker withdraws."""
        index = bisect_left(self.own, (block.end,))
        own = [purge._replace(time=math.inf) for purge in self.own[index : index + 1]]
        for tag, history in block.series.items():
            for purge in (*own, *self.later):
                history = _purged(history, purge)
            if history:
                yield tag, history

    def blocks(self, storage: Storage) -> Iterator[Block]:
        if self.kept is not None:
            yield from self.kept
            return
        with storage.open(self.path) as read:
            if not (self.place.has_head(read(0, _HEAD)) and self.place.has_seam(read)):
                raise Changed(f"{storage.shown(self.path)} has been replaced; read the run again")
            window = Window(read, self.place.offset, _chunk(len(self.tags)))
            yield from Scanner(self.kinds).blocks(window, 0)


def _chunk(tags: int) -> int:
    """The fast path needs dozens of records of each tag at a time."""
    return min(max(4096 * tags, CHUNK), 8 * CHUNK)


def _purged(history: History, purge: Purge) -> History:
    if not history or max(history.steps) < purge.step:
        return history
    # What another writer has logged since the marker is not earlier than it.
    since = purge.time if purge.time > 0 else math.inf
    keep = [
        s < purge.step or t > since for s, t in zip(history.steps, history.timestamps, strict=True)
    ]
    return History(compress(history, keep))


class EventFileState:
    def __init__(
        self, entry: Entry, storage: Storage, kinds: Kinds, allowance: CacheBudget
    ) -> None:
        self.entry = entry
        self._storage, self._kinds, self._allowance = storage, kinds, allowance
        self._stamp: object = None
        self._spent = 0
        # When it was last seen to grow, and to change at all.
        self.grew, self.changed = -math.inf, math.inf
        self._start_over()

    def _start_over(self) -> None:
        self._drop_kept()
        self._kept: list[Block] | None = []
        self._scanner = Scanner(self._kinds)
        self.place = Place()
        self.tallies: dict[str, RunningSummary] = {}
        self.params: dict[str, Any] = {}
        self.purges: list[Purge] = []
        self.first_time, self.last_time = math.inf, -math.inf
        self.farewell: str | None = None
        self.damage: int | None = None
        # What it is instead, if it is no event file. And whether it ends with part of a record.
        self.other: str | None = None
        self.torn = False
        # The time of each tag's first point, withdrawn or not.
        self.tags: dict[str, float] = {}
        self.top_step = -math.inf
        self.validations = {BY_ITERATION: History(), BY_EPOCH: History()}
        self._later: tuple[Purge, ...] = ()
        self._stale = False

    def update(self, entry: Entry) -> None:
        self.entry = entry
        if entry.stamp == self._stamp:
            return
        before = self.place.offset
        with self._storage.open(entry.path) as read:
            head = read(0, _HEAD)
            same = self.place.has_head(head) and entry.size >= self.place.offset
            if not (same and self.place.has_seam(read)):
                self._start_over()
            if not self.place.offset:
                self.other = other_kind(Window(read, entry.size, 4096), named=True)
            if self.other is None:
                self._read_on(Window(read, entry.size), head)
        if self._stamp is not None and self.place.offset > before:
            self.grew = time.time()
        self._stamp, self.changed = entry.stamp, min(entry.modified, time.time())

    def settle(self, later: tuple[Purge, ...]) -> None:
        """Apply the markers. Extremes cannot be taken back, so the summaries may start over."""
        changed = set(later) ^ set(self._later)
        self._stale |= any(purge.step <= self.top_step for purge in changed)
        self._later = later
        if self._stale:
            extent, tallies = self.extent(), dict[str, RunningSummary]()
            for block in extent.blocks(self._storage):
                _tally(tallies, extent.surviving(block))
            self.tallies, self._stale = tallies, False

    def extent(self) -> FileProgress:
        return FileProgress(
            name=self.entry.name,
            folder=self.entry.folder,
            path=self.entry.path,
            place=self.place,
            tags={tag: self.tallies[tag].count if tag in self.tallies else 0 for tag in self.tags},
            kinds=self._kinds,
            own=tuple(self.purges),
            later=self._later,
            kept=None if self._kept is None else tuple(self._kept),
        )

    def pace(self) -> float:
        """The mean time between the points of its slowest metric."""
        spans = (
            (t.last.timestamp - self.tags[tag], t.count - 1) for tag, t in self.tallies.items()
        )
        return max((span / gaps for span, gaps in spans if gaps and span > 0), default=0.0)

    def _read_on(self, window: Window, head: bytes) -> None:
        for block in self._scanner.blocks(window, self.place.offset):
            self._take_in(block)
            self.place = Place(block.end, head[: block.end], block.seam)
            window.chunk = _chunk(len(self.tags))
        self.torn = self.place.offset < window.size

    def _take_in(self, block: Block) -> None:
        times = block.times
        for tag, history in block.series.items():
            self.tags.setdefault(tag, history.timestamps[0])
            self.top_step = max(self.top_step, max(history.steps))
            times += history.timestamps[0], history.timestamps[-1]
        if BY_ITERATION in self.tags:
            for tag in self.validations.keys() & block.series.keys():
                self.validations[tag]._add(block.series[tag])
        times = [moment for moment in times if 0 < moment < math.inf]
        self.first_time = min([self.first_time, *times])
        self.last_time = max([self.last_time, *times])
        self.params.update(block.params)
        self.farewell = block.farewell
        self.damage = block.damage if self.damage is None else self.damage
        for tag, history in block.series.items():
            for later in self._later:
                history = _purged(history, later)
            _tally(self.tallies, [(tag, history)] if history else [])
        if purge := block.purge:
            # Code may give events any time, but a marker is no older than the name of its file.
            if purge.time > 0:
                purge = purge._replace(time=max(purge.time, self.entry.made or 0))
            self._stale |= purge.step <= self.top_step
            self.purges = [*(p for p in self.purges if p.step < purge.step), purge]
        self._keep(block.end, block.series)

    def _keep(self, end: int, series: Mapping[str, History]) -> None:
        cost = sum(len(history) + 20 for history in series.values())
        if self._kept is None or not cost:
            return
        if cost > self._allowance.left:
            self._drop_kept()
        else:
            self._kept.append(Block(end, series=dict(series)))
            self._allowance.left -= cost
            self._spent += cost

    def _drop_kept(self) -> None:
        self._allowance.left += self._spent
        self._kept, self._spent = None, 0


def _tally(tallies: dict[str, RunningSummary], series: Iterable[tuple[str, History]]) -> None:
    for tag, history in series:
        if tag in tallies:
            tallies[tag].add(RunningSummary.of(history))
        else:
            tallies[tag] = RunningSummary.of(history)
