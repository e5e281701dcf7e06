"""A range of an event file as blocks of points. Every checksum is verified on the way."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mlmetrics._formats.tensorboard import schema
from mlmetrics._formats.tensorboard.decode import Event, Kinds, MediaValue, decode
from mlmetrics._formats.tensorboard.fast_decode import KEY, Mismatch, Template
from mlmetrics._formats.tensorboard.framing import (
    CHUNK,
    FOOTER,
    HEADER,
    SMALL_RECORD,
    Window,
    has_checksum,
    record_size,
)
from mlmetrics._formats.tensorboard.purges import Purge
from mlmetrics._model.history import History, extend_columns, extend_history
from mlmetrics._util import protobuf as wire

_TAIL = 24
# A block stops this short of its chunk, so that its last record seldom needs another read.
MARGIN = 256
MAX_TAGS = 50_000
# Reading goes on inside a record that fails its checksum, as it may have been cut short. Inside
# this many at once, only small records are tried, or the same bytes could be checked without end.
MAX_OVERLAP = 4


class MediaRecord(NamedTuple):
    """A histogram, an image or a text, in the record of `size` bytes at the offset `at`."""

    value: MediaValue
    step: int
    time: float
    at: int
    size: int


@dataclass
class Block:
    """What the records in a range of a file hold. `end` is the offset after the last."""

    end: int
    # The last bytes before `end`. A copy of the file that has them too can be read on from there.
    tail_bytes: bytes = b""
    series: dict[str, History] = field(default_factory=lambda: defaultdict(History))
    media: list[MediaRecord] = field(default_factory=list)
    params: dict[str, Any] = field(default_factory=dict)
    description: str | None = None
    # The times of its first event, and of those that were decoded one by one.
    times: list[float] = field(default_factory=list)
    # A marker ends its block. `end_state` is the message of a STOP marker.
    purge: Purge | None = None
    end_state: str | None = None
    damage: int | None = None
    has_excess_tags: bool = False


class _Layout(NamedTuple):
    """The templates of one record size, by the bytes from KEY up to `cut`."""

    size: int
    cut: int
    gathered: dict[bytes, list[bytes]]


_UNKNOWN = _Layout(0, 0, {})


class Scanner:
    """Reads one file, and remembers the templates of its records. `tags` are always read."""

    def __init__(self, kinds: Kinds, tags: Iterable[str] = ()) -> None:
        self._kinds, self._tags = kinds, set(tags)
        # The start and end of the latest large records that failed their checksums.
        self._failed: dict[int, int] = {}
        self._damaged = False
        self._media_kinds: dict[str, str] = {}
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
            if block.purge or block.end_state is not None:
                self._forget()  # Or each of many markers would cost a pass over every template.
            yield block

    def _forget(self) -> None:
        # By the first byte of the length, which is all that the fast loop looks at.
        self._layouts = [_UNKNOWN] * 256
        self._templates: dict[str, tuple[Template, _Layout]] = {}
        self._gathering: dict[Template, None] = {}

    def _block(self, window: Window, at: int, *, fast: bool) -> Block:
        block, limit = Block(at), min(at + max(window.chunk - MARGIN, 1), window.size)
        while at < limit and block.purge is None and block.end_state is None:
            if fast and (after := self._gather(window, at, limit)) > at:
                at = after
            elif size := self._record(window, at, block, learn=fast):
                at += size
            else:
                if (found := window.next_record(at + 1, self._small_until(at + 1))) is None:
                    break
                self._damaged = True
                block.damage = at if block.damage is None else block.damage
                at, limit = found, max(limit, found + 1)
                continue
            block.end = at
            block.tail_bytes = window[max(at - _TAIL, 0) : at]
        for template in self._gathering:
            _drain(template, block)
        return block

    def _gather(self, window: Window, start: int, limit: int) -> int:
        """Add each record to its template, up to one that has none. This is the hot loop."""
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
        """Verify and decode one record (the slow path). Gives its size if it is intact."""
        size = record_size(window[at : at + HEADER])
        if size is None or at + size > window.size:
            return None
        if size > SMALL_RECORD and self._small_until(at):
            return None
        # An image or a graph may be large, and is then read through and not kept.
        record = window[at : at + size] if size <= CHUNK else None
        if not (window.is_intact(at, size) if record is None else has_checksum(record)):
            if size > SMALL_RECORD:
                self._failed = {start: end for start, end in self._failed.items() if end > at}
                self._failed[at] = at + size
            return None
        data, start = (window, at) if record is None else (record, 0)
        try:
            end = start + size - FOOTER
            event = decode(data, start + HEADER, end, self._kinds, damaged=self._damaged)
        except wire.Malformed:
            block.damage = at if block.damage is None else block.damage
            return size
        self._add(event, block, at + size)
        for value in event.media:
            if kind := value.kind or self._media_kinds.get(value.tag):
                self._media_kinds[value.tag] = kind
                parts = value.parts if kind == "image" else 1
                span = value.start - start, value.stop - start
                if value.tag and parts > 0:
                    placed = MediaValue(value.tag, kind, *span, parts, value.caption)
                    block.media.append(MediaRecord(placed, event.step, event.time, at, size))
        if learn and record and event.plain and (template := Template.of(record, event)):
            self._learn(template, size)
        return size

    def _small_until(self, at: int) -> int:
        """Where large records are tried again, or 0 if they are at this offset."""
        ends = [end for start, end in self._failed.items() if start < at < end]
        return min(ends) if len(ends) >= MAX_OVERLAP else 0

    def _add(self, event: Event, block: Block, end: int) -> None:
        for tag, number in event.scalars:
            if len(self._tags) >= MAX_TAGS and tag not in self._tags:
                block.has_excess_tags, event.plain = True, False
                continue
            self._tags.add(tag)
            if tag in self._templates:  # Its earlier points come first.
                self._retire(*self._templates[tag], block)
            extend_columns(block.series[tag], (event.step,), (number.value,), (event.time,))
        block.times.append(event.time)
        block.params.update(event.params)
        block.description = event.description or block.description
        if event.status == schema.START:
            block.purge = Purge(end, event.step, event.time)
        elif event.status == schema.STOP:
            block.end_state = event.message

    def _learn(self, template: Template, size: int) -> None:
        index = (size - HEADER - FOOTER) & 0xFF
        if self._layouts[index][:2] != (size, template.cut):
            self._layouts[index] = _Layout(size, template.cut, {})
        layout = self._layouts[index]
        layout.gathered[template.key] = template.records
        self._templates.update(dict.fromkeys(template.tags, (template, layout)))
        self._gathering[template] = None

    def _retire(self, template: Template, layout: _Layout, block: Block) -> None:
        _drain(template, block)
        layout.gathered.pop(template.key, None)
        del self._gathering[template]
        for tag in template.tags:
            del self._templates[tag]


def _drain(template: Template, block: Block) -> None:
    if template.records:
        for tag, history in template.drain():
            extend_history(block.series[tag], history)
