"""The values of a block's rows: in tables by name, or as single points."""

from __future__ import annotations

import struct
from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress, repeat
from typing import Any

from mlmetrics._journal import format, rows
from mlmetrics._journal.format import SIZE
from mlmetrics._journal.reader import Block
from mlmetrics._model.columns import taken
from mlmetrics._model.history import History, over_columns

_POINT_KINDS = format.POINT, format.POINT_AND_MORE
_COST_OF_COLUMN = 8  # Taking a name from the rows of one sequence costs as much as these points.


class _Part:
    """Records of one shape, end to end: the rows of one sequence of names, or a name's points."""

    def __init__(
        self,
        spans: list[bytes],
        size: int,
        values_at: int,
        columns: Mapping[int, int],
        positions: Sequence[float],
    ) -> None:
        self.words = format.words(b"".join(spans), "d")
        self.stride, self.values_at = size // 8, values_at // 8  # in words
        self.columns = columns
        self.steps = array("q", self.words[2 :: self.stride].tobytes())
        self._spans, self._size, self._positions = spans, size, positions

    def positions(self) -> Sequence[float]:
        """For each record, a number that sorts it as it lies in the file."""
        if len(self._spans) == len(self.steps):
            return self._positions
        counts = [len(span) // self._size for span in self._spans]
        return list(chain.from_iterable(map(repeat, self._positions, counts)))


@dataclass(frozen=True)
class Table:
    """Names whose points in a block all come from the same records, and so share their steps."""

    numbers: Sequence[int]
    steps: array[int]
    times: array[float]
    parts: Sequence[_Part]
    order: Sequence[int] | None  # Which of the parts' records, unless it is all as they come.

    def values(self, number: int) -> array[float]:
        values = array("d")
        for part in self.parts:
            values += part.words[part.values_at + part.columns[number] :: part.stride]
        return values if self.order is None else taken(values, self.order)

    def history(self, number: int) -> History:
        return over_columns(self.steps[:], self.values(number), self.times[:])

    def matrix(self, numpy: Any) -> Any:
        """The values, with a row for each name."""
        matrices = []
        for part in self.parts:
            records = numpy.frombuffer(part.words).reshape(-1, part.stride)
            matrices.append(records.T[part.values_at :][[part.columns[n] for n in self.numbers]])
        matrix = matrices[0] if len(matrices) == 1 else numpy.concatenate(matrices, axis=1)
        return matrix if self.order is None else matrix.take(self.order, axis=1)

    def up_to(self, limit: int | None) -> Table | None:
        """Without the points beyond the step `limit`. None if that leaves none."""
        if limit is None or max(self.steps) <= limit:
            return self
        if not (kept := [index for index, step in enumerate(self.steps) if step <= limit]):
            return None
        order = kept if self.order is None else [self.order[index] for index in kept]
        steps, times = taken(self.steps, kept), taken(self.times, kept)
        return replace(self, steps=steps, times=times, order=order)


def tables_in(block: Block, wanted: Collection[int]) -> tuple[list[Table], bytes]:
    """The wanted names that are in a row, and records with the points of the others.

    A table has all the points of its names, so any that the records have too are to be passed over.
    """
    layouts = []
    for columns, positions in rows.by_names(block.rows):
        fewer, more = (columns, wanted) if len(columns) <= len(wanted) else (wanted, columns)
        if found := [number for number in fewer if number in more]:
            layouts.append((found, columns, positions))
    if not layouts:
        return [], block.records
    work = len(block.records) // SIZE + _COST_OF_COLUMN * sum(len(each[0]) for each in layouts)
    if work > sum(map(rows.count_values, block.rows)):  # The names change too often for tables.
        return [], as_points(block)
    parts: list[_Part] = []
    parts_of: dict[int, tuple[int, ...]] = {}
    for found, columns, positions in layouts:
        for number in found:
            parts_of[number] = (*parts_of.get(number, ()), len(parts))
        spans = [block.rows[position] for position in positions]
        parts.append(_Part(spans, rows.size_of(spans[0]), SIZE, columns, positions))
    _take_points(block, parts, parts_of)
    groups = defaultdict(list)
    for number, indexes in parts_of.items():
        groups[indexes].append(number)
    tables = [_table(each, [parts[i] for i in indexes]) for indexes, each in groups.items()]
    return tables, block.records


def as_points(block: Block) -> bytes:
    """The block's records, with a point in place of each value of a row."""
    tags_of: dict[int, array[int]] = {}
    point = format.tag(format.POINT)
    for columns, positions in rows.by_names(block.rows):
        tags = struct.pack(f"<{len(columns)}q", *map(point.__or__, columns))
        tags_of.update(dict.fromkeys(positions, array("q", tags)))
    parts: list[Any] = []
    done = 0
    for position, (span, place) in enumerate(zip(block.rows, block.places, strict=True)):
        parts.append(block.records[done * SIZE : place * SIZE])
        done, width = place, len(tags_of[position])
        for at in range(0, len(span), rows.size_of(span)) if width else ():
            words = array("q", span[at : at + SIZE]) * width  # A head has a point's time and step.
            words[1::4] = array("q", span[at + SIZE : at + SIZE + 8 * width])
            words[3::4] = tags_of[position]
            parts.append(words)
    return b"".join([*parts, block.records[done * SIZE :]])


def _take_points(block: Block, parts: list[_Part], parts_of: dict[int, tuple[int, ...]]) -> None:
    """Add a part for each of the names that has single points too."""
    records, places_of = block.records, defaultdict(list)
    numbers = format.column(records, "H", 24)
    for place in compress(range(len(numbers)), map(parts_of.__contains__, numbers)):
        if records[place * SIZE + format.KIND_AT] in _POINT_KINDS:
            places_of[numbers[place]].append(place)
    for number, places in places_of.items():
        parts_of[number] += (len(parts),)
        own = [records[place * SIZE : (place + 1) * SIZE] for place in places]
        positions = [bisect_right(block.places, place) - 0.5 for place in places]
        parts.append(_Part(own, SIZE, 8, {number: 0}, positions))


def _table(numbers: list[int], parts: list[_Part]) -> Table:
    steps, times = array("q"), array("d")
    for part in parts:
        steps += part.steps
        times += part.words[:: part.stride]
    if len(parts) == 1:
        return Table(numbers, steps, times, parts, None)
    positions = list(chain.from_iterable(part.positions() for part in parts))
    order = sorted(range(len(positions)), key=positions.__getitem__)
    return Table(numbers, taken(steps, order), taken(times, order), parts, order)
