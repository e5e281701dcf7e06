"""A block's points and rows as columns: by name, or all in the order of the file."""

from __future__ import annotations

from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, repeat
from typing import Any

from mlmetrics._journal import format, rows
from mlmetrics._journal.format import SIZE
from mlmetrics._journal.reader import Block
from mlmetrics._model.columns import rows_of, taken
from mlmetrics._model.history import History, columns_of, over_columns

_POINT_KINDS = format.POINT, format.POINT_AND_MORE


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
    """Every point of the wanted names that are in a row, and the records of the other points."""
    if not block.rows:
        return [], block.records
    parts: list[_Part] = []
    parts_of: dict[int, tuple[int, ...]] = {}
    for columns, positions in rows.by_names(block.rows):
        fewer, more = (columns, wanted) if len(columns) <= len(wanted) else (wanted, columns)
        if found := [number for number in fewer if number in more]:
            for number in found:
                parts_of[number] = (*parts_of.get(number, ()), len(parts))
            spans = [block.rows[position] for position in positions]
            parts.append(_Part(spans, rows.size_of(spans[0]), SIZE, columns, positions))
    rest = _take_points(block, parts, parts_of)
    groups = defaultdict(list)
    for number, indexes in parts_of.items():
        groups[indexes].append(number)
    return [_table(each, [parts[i] for i in indexes]) for indexes, each in groups.items()], rest


def points_of(block: Block) -> tuple[array[int], History]:
    """Every point and the number of its name, in the order of the file."""
    numbers, points = single_points(block.records)
    if not block.rows:
        return numbers, points
    singles = numbers, *columns_of(points)
    merged: list[array[Any]] = [array(code) for code in "Hqdd"]
    all_numbers, steps, values, times = merged
    kinds, done, previous = block.records[format.KIND_AT :: SIZE], 0, 0

    def take_singles(place: int) -> None:
        nonlocal done, previous
        stop = done + sum(kinds.count(kind, previous, place) for kind in _POINT_KINDS)
        for column, more in zip(merged, singles, strict=True):
            column += more[done:stop]
        done, previous = stop, place

    names_of: dict[int, array[int]] = {}
    for columns, positions in rows.by_names(block.rows):
        names_of.update(dict.fromkeys(positions, array("H", columns)))
    for position, (span, place) in enumerate(zip(block.rows, block.places, strict=True)):
        if place > previous:
            take_singles(place)
        width = len(names_of[position])
        for at in range(0, len(span), rows.size_of(span)):
            time, _, step = format.unpack_point(span, at)
            all_numbers += names_of[position]
            steps += array("q", [step]) * width
            values += format.words(span[at + SIZE : at + SIZE + 8 * width], "d")
            times += array("d", [time]) * width
    take_singles(len(kinds))
    return all_numbers, over_columns(steps, values, times)


def single_points(records: bytes) -> tuple[array[int], History]:
    """The points among records of 32 bytes, and the numbers of their names."""
    records = format.points_in(records)
    points = over_columns(*(format.column(records, *at) for at in (("q", 16), ("d", 8), ("d", 0))))
    return format.column(records, "H", 24), points


def _take_points(block: Block, parts: list[_Part], parts_of: dict[int, tuple[int, ...]]) -> bytes:
    """Add a part for each name that has single points too. Returns the other records."""
    records = block.records
    numbers, kinds = format.column(records, "H", 24), records[format.KIND_AT :: SIZE]
    if parts_of.keys().isdisjoint(numbers):
        return records
    points = [i for i, kind in enumerate(kinds) if kind in _POINT_KINDS]
    rest = []
    for number, indexes in rows_of(taken(numbers, points)):
        places = [points[index] for index in indexes]
        own = [records[place * SIZE : (place + 1) * SIZE] for place in places]
        if number in parts_of:
            parts_of[number] += (len(parts),)
            positions = [bisect_right(block.places, place) - 0.5 for place in places]
            parts.append(_Part(own, SIZE, 8, {number: 0}, positions))
        else:
            rest += own
    return b"".join(rest)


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
