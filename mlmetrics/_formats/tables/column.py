"""A table's column: a value for some of its lines, in a few bytes each."""

from __future__ import annotations

import marshal
import zlib
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, repeat
from typing import Any, Generic, TypeVar

_Value = TypeVar("_Value")


class PackedCells:
    """A list of text and numbers that is kept compressed, in chunks. `pack` ends a chunk."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []
        self._starts = [0]
        self._open: list[Any] = []
        self._unpacked: tuple[int, list[Any]] = -1, []
        self.append = self._open.append

    def pack(self) -> None:
        if self._open:
            self._chunks.append(zlib.compress(marshal.dumps(self._open), 1))
            self._starts.append(self._starts[-1] + len(self._open))
            self._open.clear()

    def pop(self) -> None:
        """Drop the last cell."""
        if not self._open:
            self._open += _unpack(self._chunks.pop())
            self._starts.pop()
            self._unpacked = -1, []
        self._open.pop()

    def chunks(self) -> Iterator[list[Any]]:
        return chain(map(_unpack, self._chunks), [self._open] if self._open else [])

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(self.chunks())

    def __getitem__(self, row: int) -> Any:
        if row >= self._starts[-1]:
            return self._open[row - self._starts[-1]]
        index = bisect_right(self._starts, row) - 1
        if self._unpacked[0] != index:
            self._unpacked = index, _unpack(self._chunks[index])
        return self._unpacked[1][row - self._starts[index]]


def _unpack(chunk: bytes) -> list[Any]:
    cells: list[Any] = marshal.loads(zlib.decompress(chunk))
    return cells


class Column(Generic[_Value]):
    """Reads like a dict from line numbers, which rise. `data` is an array, a list or packed."""

    __slots__ = ("data", "lines")

    def __init__(self, data: Any, lines: Sequence[int] | None = None) -> None:
        self.data = data
        self.lines: Any = array("I") if lines is None else lines

    def add(self, line: int, value: _Value) -> None:
        self.lines.append(line)
        self.data.append(value)

    def compact(self) -> None:
        """No more is added. Most columns have every line, and then need not list them."""
        if self and self.lines[-1] - self.lines[0] + 1 == len(self):
            self.lines = range(self.lines[0], self.lines[-1] + 1)

    def at(self, lines: Sequence[int], default: Any = None) -> Iterable[_Value]:
        """The values in these lines. If those are its own, this is `data` itself."""
        return self.data if lines == self.lines else map(self.get, lines, repeat(default))

    def get(self, line: int, default: Any = None) -> Any:
        row = self._row(line)
        return default if row is None else self.data[row]

    def values(self) -> Iterable[_Value]:
        values: Iterable[_Value] = self.data
        return iter(values)

    def items(self) -> Iterator[tuple[int, _Value]]:
        return zip(self.lines, self.data, strict=True)

    def _row(self, line: int) -> int | None:
        lines = self.lines
        if type(lines) is range:
            return line - lines.start if line in lines else None
        row = bisect_left(lines, line)
        return row if row < len(lines) and lines[row] == line else None

    def __len__(self) -> int:
        return len(self.lines)

    def __iter__(self) -> Iterator[int]:
        lines: Iterable[int] = self.lines
        return iter(lines)

    def __contains__(self, line: int) -> bool:
        return self._row(line) is not None

    def __getitem__(self, line: int) -> _Value:
        if (row := self._row(line)) is None:
            raise KeyError(line)
        value: _Value = self.data[row]
        return value

    def __setitem__(self, line: int, value: _Value) -> None:
        self.data[self._row(line)] = value


Numbers = Column[float]


def numbers(pairs: Iterable[tuple[int, float]] = ()) -> Numbers:
    """A column of these lines, which must rise, and values."""
    column: Numbers = Column(array("d"))
    for line, value in pairs:
        column.add(line, value)
    return column


def only(column: Numbers, keeps: Callable[[int], bool]) -> Numbers:
    """The part of a column whose lines pass a test."""
    return numbers(item for item in column.items() if keeps(item[0]))
