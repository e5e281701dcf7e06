"""Folds a block of points into each name's digest."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

from mlmetrics._journal import format
from mlmetrics._model import Point
from mlmetrics._model.columns import rows_of, taken
from mlmetrics._model.digest import Digest, digest_of_columns


def digests_in(
    records: bytes,
    names: Mapping[int, str],
    modes: Mapping[str, str],
    limit_of: Callable[[str], int | None] | None = None,
) -> Iterator[tuple[str, Digest]]:
    """Of the points of `names`, up to each one's limit. Names in `modes` keep their new bests."""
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
            yield name, digest_of_columns(own, taken(values, rows).tolist(), point, modes.get(name))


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
