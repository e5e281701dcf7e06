"""Folds a block of points into each name's digest."""

from __future__ import annotations

import math
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import repeat
from typing import Any

from mlmetrics._journal import format
from mlmetrics._journal.reader import Block
from mlmetrics._journal.tables import Table, tables_in
from mlmetrics._model import Point
from mlmetrics._model.columns import numpy_for, rows_of, taken
from mlmetrics._model.digest import Digest, digest_of_columns


def digests_in(
    block: Block,
    names: Mapping[int, str],
    modes: Mapping[str, str],
    limit_of: Callable[[str], int | None] | None = None,
) -> Iterator[tuple[str, Digest]]:
    """Of the points of `names`, up to each one's limit. Names in `modes` keep their new bests."""
    tables, records = tables_in(block, names)
    in_rows = {number for table in tables for number in table.numbers}
    others = {number: names[number] for number in names.keys() - in_rows} if tables else names
    found = dict(_of_points(records, others, modes, limit_of))
    for table in tables:
        by_limit = defaultdict(list)
        for number in table.numbers:
            by_limit[limit_of(names[number]) if limit_of else None].append(number)
        for limit, numbers in by_limit.items():
            if kept := replace(table, numbers=numbers).up_to(limit):
                found.update(_of_table(kept, names, modes))
    # Names are numbered in the order in which they were first logged.
    return ((names[number], found[number]) for number in sorted(found))


def _of_table(
    table: Table, names: Mapping[int, str], modes: Mapping[str, str]
) -> Iterator[tuple[int, Digest]]:
    steps, times, count = table.steps, table.times, len(table.steps)

    def digest_of(number: int) -> Digest:
        def point(index: int) -> Point:
            return tuple.__new__(Point, (steps[index], values[index], times[index]))

        values = table.values(number).tolist()
        return digest_of_columns(steps, values, point, modes.get(names[number]))

    # This runs inside the training process, into which nothing is imported for it.
    numpy = numpy_for(count * len(table.numbers)) if sys.modules.get("numpy") else None
    if numpy is None:
        yield from ((number, digest_of(number)) for number in table.numbers)
        return
    matrix = table.matrix(numpy)
    own_steps, own_times, every = numpy.array(steps), numpy.array(times), numpy.arange(len(matrix))

    def points(indexes: Any) -> Iterator[Point]:
        fields = own_steps[indexes], matrix[every, indexes], own_times[indexes]
        rows = zip(*(field.tolist() for field in fields), strict=True)
        return map(tuple.__new__, repeat(Point), rows)

    ends = numpy.full(len(matrix), count - 1), matrix.argmin(axis=1), matrix.argmax(axis=1)
    shared = digest_of(table.numbers[0])._replace(mode=None, bests=())[4:]  # It tells the steps.
    for number, last, low, high in zip(table.numbers, *map(points, ends), strict=True):
        if -math.inf < low.value <= high.value < math.inf and names[number] not in modes:
            yield number, tuple.__new__(Digest, (count, last, low, high, *shared))
        else:
            yield number, digest_of(number)


def _of_points(
    records: bytes,
    names: Mapping[int, str],
    modes: Mapping[str, str],
    limit_of: Callable[[str], int | None] | None,
) -> Iterator[tuple[int, Digest]]:
    points = format.points_in(records)
    values, steps = format.column(points, "d", 8), format.column(points, "q", 16)

    def point(index: int) -> Point:
        return tuple.__new__(Point, format.unpack_point(points, rows[index] * format.SIZE)[::-1])

    for number, rows in rows_of(format.column(points, "H", 24)):
        if (name := names.get(number)) is None:  # It is not wanted, or damage has taken its note.
            continue
        own = taken(steps, rows)
        if limit_of and (limit := limit_of(name)) is not None and max(own) > limit:
            rows = [row for row, step in zip(rows, own, strict=True) if step <= limit]
            own = taken(steps, rows)
        if rows:
            own_values = taken(values, rows).tolist()
            yield number, digest_of_columns(own, own_values, point, modes.get(name))


def merged(known: Digest | None, new: Digest, *, by_time: bool) -> Digest:
    """`by_time` is for the files of several processes, which are read in no useful order."""
    if known is None:
        return new
    digest = known.then(new)
    if not (by_time and known.last and new.last):
        return digest
    return digest._replace(
        last=new.last if new.last.timestamp >= known.last.timestamp else known.last,
        low=_earlier_of_equals(digest.low, new.low),
        high=_earlier_of_equals(digest.high, new.high),
    )


def _earlier_of_equals(extreme: Point | None, other: Point | None) -> Point | None:
    if extreme and other and other.value == extreme.value and other.timestamp < extreme.timestamp:
        return other
    return extreme
