"""Reads a journal file, live, cut or damaged, in blocks of intact records."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence, Sized
from itertools import accumulate
from operator import add, sub
from typing import Any, NamedTuple

from mlmetrics._journal import format, rows
from mlmetrics._journal.format import SIZE

# (offset, size) to bytes; fewer at the end of the file.
ReadAt = Callable[[int, int], bytes]

BLOCK = 8192
# Each name in a block costs as much as dozens of points, so a block should hold that many of each.
POINTS_PER_NAME = 48
_CHEAP = 4 << 20  # Bytes of memory.
_AFTER_DAMAGE = 64 * SIZE


class Block(NamedTuple):
    """Consecutive intact records."""

    records: bytes  # Those of 32 bytes, which is all but the rows.
    end: int  # Where to read on.
    damage: int | None = None  # The offset of bytes that are no record, or had to be repaired.
    rows: Sequence[bytes] = ()  # Each is one row, or consecutive rows of the same names.
    places: Sequence[int] = ()  # For each of those, how many of `records` come before it.

    def notes(self) -> list[dict[str, Any]]:
        return format.notes_in(self.records)

    def count_points(self) -> int:
        return format.count_points(self.records) + sum(map(rows.count_values, self.rows))


def bytes_for(names: int) -> int:
    """The size of block that repays the work on each of so many names. More while it is cheap."""
    least = POINTS_PER_NAME * names * SIZE
    return max(least, min(3 * least, _CHEAP))


def scan(
    read: ReadAt, start: int, stop: int | None = None, max_records: int = BLOCK, names: Sized = ()
) -> Iterator[Block]:
    """Blocks of about `max_records` points. For a reader of `names` they are as large as suits it.

    Only damage ends one inside a measurement or a note. Without `stop`, reading ends before a tail
    that may still be being written.
    """

    def usual() -> int:
        return max(max_records * SIZE, bytes_for(len(names)))

    def read_within(offset: int, size: int) -> bytes:
        return read(offset, size if stop is None else max(min(size, stop - offset), 0))

    size, after_damage = usual(), False
    while stop is None or start < stop:
        data = read_within(start, size)
        records, found, places = _split(data, None if names else max_records)
        intact, repair = _intact(records)
        block = _finished(start, intact, repair, found, places)
        broken = start + len(intact)
        if block.end == start and len(intact) == size:
            size *= 2
            continue
        if block.end == start:  # The next row may reach beyond `data`, or have a flipped bit.
            block = _with_next_row(read_within, start, intact) or block
        if block.end > start:
            start = block.end
            yield block
            size = min(size * 4, usual()) if after_damage else usual()
            continue
        following = _find_record(read_within, broken + 1) if len(data) > len(intact) else None
        if following is not None and _is_record(read_within, broken):
            continue  # A live writer got there meanwhile.
        if following is not None or stop is not None:
            # A small block next, or each of many faults would cost a large one.
            start, size, after_damage = following or stop or 0, min(size, _AFTER_DAMAGE), True
            yield Block(intact, start, broken)
            continue
        if data[len(intact) :].strip(b"\0") and not _is_half_written_row(read, broken):
            yield Block(b"", start, broken)
        return


def _split(data: bytes, most: int | None) -> tuple[bytes, list[bytes], list[int]]:
    """What lies between the leading intact rows, those rows, and their places.

    After the first record, no more is taken than `most` records and values.
    """
    starts, ends = format.row_spans(data, together=most is None)
    if not starts:
        return data, [], []
    found = [data[start:end] for start, end in zip(starts, ends, strict=True)]
    gaps = list(map(sub, starts, [0, *ends]))
    places = list(accumulate([gap // SIZE for gap in gaps]))
    count, left = bisect_right(ends, len(data)), len(data)
    if most is not None:
        points = [0, *accumulate(map(rows.width_of, found[:count]))]
        count = max(bisect_right(list(map(add, points[1:], places)), most), min(count, not gaps[0]))
        left = max(most - points[count] - places[count - 1], 0) * SIZE if count else left
    intact = rows.count_intact(found[:count])
    if intact < count and most is None:  # Only one of the rows in a span may be damaged.
        return _split(data, len(data))
    count = intact
    after = ends[count - 1] if count else 0
    stop = min(starts[count] if count < len(starts) else len(data), after + left)
    between = [data[at - gap : at] for at, gap in zip(starts[:count], gaps, strict=False) if gap]
    return b"".join([*between, data[after:stop]]), found[:count], places[:count]


def _finished(
    start: int, intact: bytes, repair: int | None, found: list[bytes], places: list[int]
) -> Block:
    """The block at `start`, up to its first damage, and without an unfinished measurement."""
    count = bisect_right(places, len(intact) // SIZE)
    length = max(format.finished_length(intact), places[count - 1] * SIZE if count else 0)
    damage = None
    if repair is not None and repair < length:
        damage = start + repair + sum(map(len, found[: bisect_right(places, repair // SIZE)]))
    end = start + length + sum(map(len, found[:count]))
    return Block(intact[:length], end, damage, found[:count], places[:count])


def _intact(data: bytes) -> tuple[bytes, int | None]:
    """The leading records, with single flipped bits put right, and where the first of those was."""
    length = format.intact_length(data)
    if not format.repaired(data[length : length + SIZE]):
        return data[:length], None
    parts = [data[:length]]
    for at in range(length, len(data), SIZE):
        record = data[at : at + SIZE]
        if not (whole := record if format.intact_length(record) else format.repaired(record)):
            break
        parts.append(whole)
    return b"".join(parts), length


def _with_next_row(read: ReadAt, start: int, records: bytes) -> Block | None:
    """The block of `records` and the row after them, if that is intact or can be repaired."""
    at = start + len(records)
    for size in format.stated_sizes(read(at, SIZE)):
        row = read(at, size)
        if len(row) == size and (whole := row if rows.is_intact(row) else rows.repaired(row)):
            damage = None if whole is row else at
            return Block(records, at + size, damage, [whole], [len(records) // SIZE])
    return None


def _is_record(read: ReadAt, offset: int) -> bool:
    head = read(offset, SIZE)
    size = format.row_size(head)
    return rows.is_intact(read(offset, size)) if size else bool(format.intact_length(head))


def _is_half_written_row(read: ReadAt, offset: int) -> bool:
    """Whether the file's last bytes are a row that still lacks its head or its checksum."""
    tail = read(offset, 2 * format.LARGEST_ROW)
    written = len(tail.rstrip(b"\0"))
    if tail.startswith(bytes(SIZE)):  # A copy may store its first bytes last.
        return written <= format.LARGEST_ROW
    return written <= (format.row_size(tail) or 0) - 4 <= len(tail) - 4


def _find_record(read: ReadAt, start: int) -> int | None:
    size = 4096
    while True:
        data = read(start, size)
        found = None if data == bytes(len(data)) else format.next_record(data)
        if found is not None:
            return start + found
        if len(data) < size:
            return None
        start += size - SIZE
        size = min(size * 4, 1 << 20)
