"""Reads a journal file, live, cut or damaged, in blocks of intact records."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sized
from typing import Any, NamedTuple

from mlmetrics._journal import format

# (offset, size) to bytes; fewer at the end of the file.
ReadAt = Callable[[int, int], bytes]

BLOCK = 8192
# Each name in a block costs as much as dozens of points, so a block should hold that many of each.
POINTS_PER_NAME = 48
_AFTER_DAMAGE = 64 * format.SIZE


class Block(NamedTuple):
    """Consecutive intact records."""

    records: bytes
    end: int  # Where to read on.
    damage: int | None = None  # The offset of bytes that are no record, or had to be repaired.

    def notes(self) -> list[dict[str, Any]]:
        return format.notes_in(self.records)


def scan(
    read: ReadAt, start: int, stop: int | None = None, max_records: int = BLOCK, names: Sized = ()
) -> Iterator[Block]:
    """Blocks of about `max_records`, or more for many `names`.

    Only damage ends one inside a measurement or a note. Without `stop`, reading ends before a tail
    that may still be being written.
    """

    def usual() -> int:
        return max(max_records, POINTS_PER_NAME * len(names)) * format.SIZE

    size, after_damage = usual(), False
    while stop is None or start < stop:
        data = read(start, size if stop is None else min(size, stop - start))
        intact, repair = _intact(data)
        if length := format.finished_length(intact):
            repair = None if repair is None or repair >= length else start + repair
            start += length
            yield Block(intact[:length], start, repair)
            size = min(size * 4, usual()) if after_damage else usual()
            continue
        if len(intact) == size:
            size *= 2
            continue
        broken = start + len(intact)
        following = _find_record(read, broken, stop) if len(data) > len(intact) else None
        if following is not None and format.intact_length(read(broken, format.SIZE)):
            continue  # A live writer got there meanwhile.
        if following is not None or stop is not None:
            # A small block next, or each of many faults would cost a large one.
            start, size, after_damage = following or stop or 0, min(size, _AFTER_DAMAGE), True
            yield Block(intact, start, broken)
            continue
        if data[len(intact) :].strip(b"\0"):
            yield Block(b"", start, broken)
        return


def _intact(data: bytes) -> tuple[bytes, int | None]:
    """The leading records, with single flipped bits put right, and where the first of those was."""
    length = format.intact_length(data)
    if not format.repaired(data[length : length + format.SIZE]):
        return data[:length], None
    parts = [data[:length]]
    for at in range(length, len(data), format.SIZE):
        record = data[at : at + format.SIZE]
        if not (whole := record if format.intact_length(record) else format.repaired(record)):
            break
        parts.append(whole)
    return b"".join(parts), length


def _find_record(read: ReadAt, start: int, stop: int | None) -> int | None:
    size = 4096
    while stop is None or start < stop:
        data = read(start, size if stop is None else min(size, stop - start))
        found = None if data == bytes(len(data)) else format.next_record(data)
        if found is not None:
            return start + found
        if len(data) < size:
            break
        start += size - format.SIZE
        size = min(size * 4, 1 << 20)
    return None
