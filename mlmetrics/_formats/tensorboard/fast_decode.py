"""The fast path: records that differ only in time, step and values are decoded as columns.

A tag's records nearly all have one size and layout. Joined, they are a matrix whose columns are
strided slices, and long integers do arithmetic on a whole column at once, in lanes of 8 bytes. So
no Python code runs for a single record but the few lines that add it to its template.
"""

from __future__ import annotations

import sys
from array import array
from collections.abc import Iterator
from typing import Any

from mlmetrics._formats.tensorboard import crc, schema
from mlmetrics._formats.tensorboard.decode import Event
from mlmetrics._formats.tensorboard.framing import FOOTER, HEADER
from mlmetrics._model.history import History, from_columns

_TIME = HEADER + 1
_STEP = _TIME + 9
_LONGEST_STEP = 5
# From here to the first value, a record has its first tag and nothing of its time or step.
KEY = _STEP + _LONGEST_STEP
_LARGEST = 1 << 14


class Mismatch(Exception):
    """A record is damaged, or matches only part of the template that it was added to."""


class Template:
    """The layout of a tag's records, from one valid record. Offsets count from its start."""

    def __init__(self, record: bytes, event: Event, step_size: int) -> None:
        self.tags = [tag for tag, _ in event.scalars]
        self.records: list[bytes] = []
        self.cut = event.scalars[0][1].offset
        self.key = record[KEY : self.cut]
        self._numbers = [number for _, number in event.scalars]
        self._step_size = step_size
        content = record[HEADER:-FOOTER]
        self._example = record[:-FOOTER] + crc.extend(0, content).to_bytes(FOOTER, "little")

    @classmethod
    def of(cls, record: bytes, event: Event) -> Template | None:
        tags = {tag for tag, _ in event.scalars}
        if not (event.plain and 0 < len(tags) == len(event.scalars) and len(record) <= _LARGEST):
            return None
        if record[HEADER] != schema.WALL_TIME:
            return None
        if record[_STEP - 1] == schema.SUMMARY:
            return cls(record, event, 0)
        sizes = [n for n in range(1, _LONGEST_STEP + 1) if record[_STEP + n - 1] < 0x80]
        return cls(record, event, sizes[0]) if record[_STEP - 1] == schema.STEP and sizes else None

    def drain(self) -> Iterator[tuple[str, History]]:
        """Verify and decode the records gathered so far."""
        count, example = len(self.records), self._example
        matrix = bytearray().join(self.records)
        self.records.clear()
        ones = int.from_bytes(b"\1\0\0\0\0\0\0\0" * count, "little")
        expected = example * count
        self._unmask(matrix, count, ones)
        # Two valid records of one size differ by a multiple of the polynomial, so one checksum of
        # them all finds whatever the checksum of a single record would.
        if crc.extend(0, bytes(matrix)) != crc.extend(0, expected):
            raise Mismatch

        def take(offset: int, size: int, lane: int) -> bytearray:
            """Copy these columns into lanes, and reset them for the comparison with `expected`."""
            lanes = bytearray(lane * count)
            for index in range(size):
                column = slice(offset + index, None, len(example))
                lanes[index::lane] = matrix[column]
                matrix[column] = example[offset + index : offset + index + 1] * count
            return lanes

        times = _array("d", take(_TIME, 8, 8))
        steps = self._steps(int.from_bytes(take(_STEP, self._step_size, 8), "little"), count, ones)
        columns = []
        for number in self._numbers:
            size = 4 if number.code == "f" else 8
            columns.append(
                array("d", _array(number.code, take(number.offset, size, size)).tolist())
            )
        take(len(example) - FOOTER, FOOTER, FOOTER)
        if matrix != expected:
            raise Mismatch
        for tag, values in zip(self.tags, columns, strict=True):
            yield tag, from_columns(steps, values, times)

    def _unmask(self, matrix: bytearray, count: int, ones: int) -> None:
        """Replace each stored checksum with the plain CRC that it stands for."""
        size, low = len(self._example), ones * 0xFFFFFFFF
        lanes = bytearray(8 * count)
        for index in range(FOOTER):
            lanes[index::8] = matrix[size - FOOTER + index :: size]
        rotated = (int.from_bytes(lanes, "little") + ones * (2**32 - crc.MASK_DELTA)) & low
        plain = ((rotated << 15 | rotated >> 17) & low).to_bytes(8 * count, "little")
        for index in range(FOOTER):
            matrix[size - FOOTER + index :: size] = plain[index::8]

    def _steps(self, varints: int, count: int, ones: int) -> array[int]:
        continued = int.from_bytes(b"\x80" * (self._step_size - 1), "little")
        if varints & ones * 0x80_8080_8080 != ones * continued:
            raise Mismatch
        steps = 0
        for index in range(self._step_size):
            steps |= (varints & ones * (0x7F << 8 * index)) >> index
        return _array("q", steps.to_bytes(8 * count, "little"))


def _array(code: str, content: bytes | bytearray) -> array[Any]:
    numbers = array(code, content)
    if sys.byteorder == "big":
        numbers.byteswap()
    return numbers
