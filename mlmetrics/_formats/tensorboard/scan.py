"""A range of an event file as blocks of points. Every checksum is verified on the way."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mlmetrics._formats.tensorboard import schema
from mlmetrics._formats.tensorboard.decode import Event, Kinds, decode
from mlmetrics._formats.tensorboard.fast_decode import KEY, Mismatch, Shape
from mlmetrics._formats.tensorboard.framing import CHUNK, FOOTER, HEADER, Window, record_size
from mlmetrics._model.history import History
from mlmetrics._util import protobuf as wire

_SEAM = 24
# A block stops this short of its chunk, so that its last record seldom needs another read.
MARGIN = 256


class Purge(NamedTuple):
    """A marker that withdraws earlier points from `step` on. `end` is the offset after it."""

    end: int
    step: int
    time: float


@dataclass
class Block:
    end: int
    # The last bytes before `end`, by which a copy of the file is known to go on from there.
    seam: bytes = b""
    series: dict[str, History] = field(default_factory=lambda: defaultdict(History))
    params: dict[str, Any] = field(default_factory=dict)
    # Of its first event, and of those that were decoded one by one.
    times: list[float] = field(default_factory=list)
    # A marker ends its block. `farewell` is the message of one that says the writer has stopped.
    purge: Purge | None = None
    farewell: str | None = None
    damage: int | None = None


class _Layout(NamedTuple):
    """The shapes of one record size, by the bytes from KEY up to `cut`."""

    size: int
    cut: int
    gathered: dict[bytes, list[bytes]]


_UNKNOWN = _Layout(0, 0, {})


class Scanner:
    """Reads one file, and remembers the shapes of its records."""

    def __init__(self, kinds: Kinds) -> None:
        self._kinds = kinds
        self._damaged = False
        self._forget()

    def blocks(self, window: Window, at: int) -> Iterator[Block]:
        """Up to the last intact record. What follows that may yet be completed by a writer."""
        while at < window.size:
            try:
                block = self._block(window, at, fast=True)
            except Mismatch:
                self._forget()
                block = self._block(window, at, fast=False)
            except BaseException:
                self._forget()  # The records that were gathered will be read again.
                raise
            if block.end == at:
                return
            at = block.end
            yield block

    def _forget(self) -> None:
        # By the first byte of the length, which is all that the fast loop looks at.
        self._layouts = [_UNKNOWN] * 256
        self._shapes: dict[str, tuple[Shape, _Layout]] = {}
        self._gathering: dict[Shape, None] = {}

    def _block(self, window: Window, at: int, *, fast: bool) -> Block:
        block, limit = Block(at), min(at + max(window.chunk - MARGIN, 1), window.size)
        while at < limit and block.purge is None and block.farewell is None:
            if fast and (after := self._sort(window, at, limit)) > at:
                at = after
            elif size := self._record(window, at, block, learn=fast):
                at += size
            else:
                if (found := window.next_record(at + 1)) is None:
                    break
                self._damaged = True
                block.damage = at if block.damage is None else block.damage
                at, limit = found, max(limit, found + 1)
                continue
            block.end = at
            block.seam = window[max(at - _SEAM, 0) : at]
        for shape in self._gathering:
            _drain(shape, block)
        return block

    def _sort(self, window: Window, start: int, limit: int) -> int:
        """Put each record under its shape, up to one that has none. This is the hot loop."""
        at = window.hold(start, MARGIN)
        held, layouts = window.held, self._layouts
        stop = min(limit - window.base, len(held))
        while at < stop:
            size, cut, gathered = layouts[held[at]]
            records = gathered.get(held[at + KEY : at + cut])
            if records is None:
                break
            records.append(held[at : (at := at + size)])
        if at > len(held) and records:
            records.pop()
            at -= size
        return window.base + at

    def _record(self, window: Window, at: int, block: Block, *, learn: bool) -> int | None:
        """Take in one record with every care, and give its size if it is whole and intact."""
        size = record_size(window[at : at + HEADER])
        if size is None or at + size > window.size:
            return None
        # An image or a graph may be large, and is then read through and not kept.
        record = window[at : at + size] if size <= CHUNK else None
        if not window.is_intact(at, size):
            return None
        data, start = (window, at) if record is None else (record, 0)
        try:
            end = start + size - FOOTER
            event = decode(data, start + HEADER, end, self._kinds, damaged=self._damaged)
        except wire.Malformed:
            block.damage = at if block.damage is None else block.damage
            return size
        self._add(event, block, at + size)
        if learn and record and (shape := Shape.of(record, event)):
            self._learn(shape, size)
        return size

    def _add(self, event: Event, block: Block, end: int) -> None:
        for tag, number in event.scalars:
            if tag in self._shapes:  # Its earlier points come first.
                self._retire(*self._shapes[tag], block)
            block.series[tag]._extend((event.step,), (number.value,), (event.time,))
        block.times.append(event.time)
        block.params.update(event.params)
        if event.status == schema.START:
            block.purge = Purge(end, event.step, event.time)
        elif event.status == schema.STOP:
            block.farewell = event.message

    def _learn(self, shape: Shape, size: int) -> None:
        index = (size - HEADER - FOOTER) & 0xFF
        if self._layouts[index][:2] != (size, shape.cut):
            self._layouts[index] = _Layout(size, shape.cut, {})
        layout = self._layouts[index]
        layout.gathered[shape.key] = shape.records
        self._shapes.update(dict.fromkeys(shape.tags, (shape, layout)))
        self._gathering[shape] = None

    def _retire(self, shape: Shape, layout: _Layout, block: Block) -> None:
        _drain(shape, block)
        layout.gathered.pop(shape.key, None)
        del self._gathering[shape]
        for tag in shape.tags:
            del self._shapes[tag]


def _drain(shape: Shape, block: Block) -> None:
    if shape.records:
        for tag, history in shape.drain():
            block.series[tag]._add(history)
