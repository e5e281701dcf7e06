"""One sink's cursor in a run's journal."""

from __future__ import annotations

import hashlib
import heapq
from contextlib import suppress
from typing import Any

from .._feed import Piece
from .._model import Point, RunInfo
from . import files
from .ledger import Extent, Ledger

# For each file, the offset reached and the points before it.
Place = dict[str, tuple[int, int]]


class JournalFeed:
    """With a `key`, which names a destination, the place is kept on disk and outlives the process.

    Without one, it starts at the attempt numbered `since`.
    """

    def __init__(self, ledger: Ledger, *, key: str | None = None, since: int = 0) -> None:
        self._ledger = ledger
        self._since = 0 if key else since
        self._horizon: list[Extent] = []
        self._place: Place = {}
        self._next: Place = {}
        # For each piece that the sink refused, the range of each file in it.
        self.refused: list[dict[str, tuple[int, int]]] = []
        self.memo: Any = None
        self._path = None
        if key and ledger.directory is not None:
            name = hashlib.sha256(key.encode()).hexdigest()[:16]
            self._path = ledger.directory / f"sent-{name}.json"
            with suppress(OSError, ValueError):
                kept = files.load(self._path)
                self._place = {name: (at[0], at[1]) for name, at in kept["place"].items()}
                self.refused, self.memo = kept["refused"], kept["memo"]

    def poll(self) -> RunInfo:
        with self._ledger.lock:
            self._ledger.update()
            self._horizon = self._ledger.horizon()
            return self._ledger.info()

    def take(self, most: int) -> Piece:
        ahead = self._ahead(self._horizon)
        self._next = {}
        if not most or not ahead:
            self._next = {e.name: (e.offset, e.points) for e in ahead}
            attempt = self._horizon[-1].attempt if self._horizon else 1
            return Piece((), self._points_in(ahead), True, bool(ahead), attempt)
        attempt = ahead[0].attempt
        # Processes of one attempt ran side by side, so their files are read side by side.
        extents = [extent for extent in ahead if extent.attempt == attempt][:64]
        parts: list[list[tuple[str, Point]]] = []
        resume_step, lost = None, 0
        for extent in extents:
            offset, passed = self._place.get(extent.name, (0, 0))
            block = next(self._ledger.blocks(extent, offset, max(most // len(extents), 1)))
            parts.append(block.points(extent.names))
            passed += len(parts[-1])
            if block.end >= extent.offset:
                lost, passed = lost + max(extent.points - passed, 0), extent.points
            self._next[extent.name] = block.end, passed
            for note in block.notes():
                if note["type"] == "resume":
                    resume_step = note["step"]
        points = parts[0] if len(parts) == 1 else list(heapq.merge(*parts, key=_time_of))
        last = all(self._next.get(e.name, (0, 0))[0] >= e.offset for e in ahead)
        return Piece(points, len(points), last, True, attempt, resume_step, lost)

    def commit(self, *, refused: bool, memo: Any) -> None:
        if refused and self._next:
            starts = {name: self._place.get(name, (0, 0))[0] for name in self._next}
            self.refused.append({name: (starts[name], at[0]) for name, at in self._next.items()})
        moved = bool(self._next) or memo != self.memo
        self._place, self._next, self.memo = {**self._place, **self._next}, {}, memo
        if self._path and moved:
            with suppress(OSError):  # The journal reports a failing disk.
                files.store(
                    self._path, {"place": self._place, "refused": self.refused, "memo": memo}
                )

    def pending(self) -> int:
        return self._points_in(self._ahead(list(self._ledger.extents.values())))

    def _ahead(self, horizon: list[Extent]) -> list[Extent]:
        place = self._place
        return [
            e
            for e in horizon
            if e.attempt >= self._since and e.offset > place.get(e.name, (0, 0))[0]
        ]

    def _points_in(self, extents: list[Extent]) -> int:
        return sum(e.points - self._place.get(e.name, (0, 0))[1] for e in extents)


def _time_of(pair: tuple[str, Point]) -> float:
    return pair[1].timestamp
