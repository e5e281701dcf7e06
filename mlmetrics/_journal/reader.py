"""Reads a journal file, live, cut or damaged, in blocks of intact records."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from mlmetrics._journal import format
from mlmetrics._model.history import History, Pairs, rows_of

# (offset, size) to bytes; fewer at the end of the file.
ReadAt = Callable[[int, int], bytes]

BLOCK = 8192


class Block(NamedTuple):
    """Consecutive intact records."""

    records: bytes
    end: int  # Where to read on.
    damage: int | None = None  # The offset of bytes that are no record.

    def notes(self) -> Iterator[dict[str, Any]]:
        return format.notes_in(self.records)

    def points(self, names: Mapping[int, str]) -> Pairs:
        numbers, points = self._columns()
        if not names.keys() >= set(numbers):  # Damage has taken a name's note.
            kept = [index for index, number in enumerate(numbers) if number in names]
            return Pairs([names[numbers[index]] for index in kept], points._rows(kept))
        return Pairs(list(map(names.__getitem__, numbers)), points)

    def histories(self, names: Mapping[int, str], limit: int | None = None) -> dict[str, History]:
        """The points of each of `names`, up to step `limit`."""
        numbers, points = self._columns()
        if limit is not None and points and max(points.steps) > limit:
            kept = [index for index, step in enumerate(points.steps) if step <= limit]
            numbers, points = array("H", map(numbers.__getitem__, kept)), points._rows(kept)
        return {names[n]: points._rows(rows) for n, rows in rows_of(numbers) if n in names}

    def _columns(self) -> tuple[array[int], History]:
        records, points = format.points_in(self.records), History()
        points._extend(*(format.column(records, *at) for at in (("q", 16), ("d", 8), ("d", 0))))
        return format.column(records, "H", 24), points


def scan(
    read: ReadAt, start: int, stop: int | None = None, max_records: int = BLOCK
) -> Iterator[Block]:
    """Blocks of about `max_records`. Only damage ends one inside a measurement or a note.

    Without `stop`, reading ends before a tail that may still be being written.
    """
    size = max_records * format.SIZE
    while stop is None or start < stop:
        wanted = size if stop is None else min(size, stop - start)
        data = read(start, wanted)
        intact = data[: format.intact_length(data)]
        if length := format.finished_length(intact):
            start += length
            yield Block(intact[:length], start)
            continue
        if len(intact) == size:
            size *= 2
            continue
        broken = start + len(intact)
        following = _find_record(read, broken, stop) if len(data) > len(intact) else None
        if following is not None and format.intact_length(read(broken, format.SIZE)):
            continue  # A live writer got there meanwhile.
        if following is not None or stop is not None:
            start = following or stop or 0
            yield Block(intact, start, broken)
            continue
        if data[len(intact) :].strip(b"\0"):
            yield Block(b"", start, broken)
        return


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
