"""Packs a mapping's values. A loop logs the same names each time, so most work is done once."""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from operator import countOf
from typing import Any, cast

from mlmetrics._journal import format
from mlmetrics._journal.format import pack_point
from mlmetrics._journal.rows import PackRow, row_packer
from mlmetrics._model.scalars import QUICK

NOT_QUICK = KeyError, TypeError, ValueError, RuntimeError, OverflowError, struct.error

# A narrower measurement is written as points, which a reader takes apart sooner.
ROW_WIDTH = 32
_MOST_LAYOUTS = 256
# Rows are slow to read if their names keep changing, so further sequences are written as points.
_MOST_OF_ROWS = 64

# (values, time, step) to records. It sets the names' steps, or raises one of `NOT_QUICK`.
Pack = Callable[[Sequence[Any], float, int], bytes]


class Name:
    """A name's number in the journal, and its last step."""

    __slots__ = ("last", "more", "name", "number", "step")

    def __init__(self, name: str, number: int, step: int) -> None:
        self.name, self.number, self.step = name, number, step
        # The tags of a measurement's last point, and of its others.
        self.last = format.tag(format.POINT, number)
        self.more = format.tag(format.POINT_AND_MORE, number)


class Layouts:
    """For each sequence of names, how to pack it and the indexes of those with an observer.

    It takes no lock, so threads and signal handlers may interleave. At worst one is made twice.
    """

    def __init__(self, names: Mapping[str, Name], observed: Mapping[str, object]) -> None:
        self._names, self._observed = names, observed
        self.known: dict[tuple[Any, ...], tuple[Pack, list[int]]] = {}
        self._rows: dict[tuple[Any, ...], PackRow] = {}

    def add(self, keys: tuple[Any, ...]) -> tuple[Pack, list[int]]:
        """Raises KeyError if there is no name, or one has no number yet."""
        if not (entries := list(map(self._names.__getitem__, keys))):
            raise KeyError
        watched = self._observed
        observed = [index for index, key in enumerate(keys) if key in watched] if watched else []
        if len(keys) < ROW_WIDTH:
            pack = _unrolled(len(keys))(*entries)
        elif pack_row := self.row_packer(keys):
            pack = _as_row(entries, pack_row)
        else:
            return partial(_as_points, entries), observed
        if len(self.known) >= _MOST_LAYOUTS:
            self.known = {}
        self.known[_names_of(entries)] = pack, observed
        return pack, observed

    def row_packer(self, keys: tuple[Any, ...]) -> PackRow | None:
        """None if these names are to be written as points."""
        if pack := self._rows.get(keys):
            return pack
        # A name comes twice in {"a/b": 1, "a": {"b": 2}}.
        if len(self._rows) >= _MOST_OF_ROWS or len(set(keys)) < len(keys):
            return None
        entries = [self._names[key] for key in keys]
        pack = self._rows[_names_of(entries)] = row_packer([entry.number for entry in entries])
        return pack


def to_float(value: Any) -> float:
    """The float in a value of a type that was met before. Otherwise raises one of `NOT_QUICK`."""
    if type(value) is float or type(value := QUICK[type(value)](value)) is float:
        return value
    if type(value) is int:
        return float(value)
    raise ValueError


def _names_of(entries: list[Name]) -> tuple[str, ...]:
    """The run's own strings. A caller's may be made for each call, and would stay in memory."""
    return tuple([entry.name for entry in entries])


def _as_row(entries: list[Name], pack_row: PackRow) -> Pack:
    def pack(values: Sequence[Any], time: float, step: int) -> bytes:
        # `struct` converts a number as `float` does, but would also wait for a device.
        if countOf(map(type, values), float) != len(values) and not all(
            kind is float or QUICK[kind] is float for kind in {*map(type, values)}
        ):
            values = list(map(to_float, values))
        row = pack_row(time, step, values)
        for entry in entries:
            entry.step = step
        return row

    return pack


def _as_points(entries: list[Name], values: Sequence[Any], time: float, step: int) -> bytes:
    records = []
    for entry, value in zip(entries, values, strict=True):
        if type(value) is not float:
            value = to_float(value)
        entry.step = step
        records.append(pack_point(time, value, step, entry.more))
    records[-1] = pack_point(time, value, step, entry.last)
    return b"".join(records)


@cache
def _unrolled(width: int) -> Callable[..., Pack]:
    """`_as_points` with its loop written out and one call of `struct`, which halves its cost."""

    def for_each(template: str) -> str:
        return "".join(template.format(index) for index in range(width))

    source = (
        f"def bind({for_each('entry{0}, ')}):\n"
        + for_each("  tag{0} = entry{0}.more\n")
        + f"  tag{width - 1} = entry{width - 1}.last\n"
        + "  def pack(values, time, step):\n"
        + f"    {for_each('v{0}, ')}= values\n"
        + for_each("    if type(v{0}) is not float: v{0} = to_float(v{0})\n")
        + f"    {for_each('entry{0}.step = ')}step\n"
        + f"    return pack_all({for_each('time, v{0}, step, tag{0}, ')})\n"
        + "  return pack\n"
    )
    scope: dict[str, Any] = {"__name__": __name__, "to_float": to_float}
    scope["pack_all"] = struct.Struct(format.QUICKEST_ORDER + format.POINT_FIELDS * width).pack
    exec(source, scope)  # The text depends on nothing but the width.
    return cast(Callable[..., Pack], scope["bind"])
