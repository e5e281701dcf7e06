"""Rows: the record of a wide measurement, with one time, step and checksum for all of its values.

A row is a head of 32 bytes, the values, their names' numbers and a CRC-32. It depends on no other
record but the notes of its names.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from zlib import crc32

from mlmetrics._journal import format
from mlmetrics._journal.format import SIZE
from mlmetrics._model.columns import rows_of

# A checksum starts from this value, and a row that ends in its checksum leaves it unchanged. So one
# call checks many rows.
RESIDUE = 0x2144DF1C
_WITH_GIL = 5 << 10  # zlib releases the GIL for more, and a busy thread would then keep it.
_pack_head = struct.Struct(format.QUICKEST_ORDER + "dQqII").pack
_pack_checksum = struct.Struct("<I").pack

PackRow = Callable[[float, int, Sequence[float]], bytes]  # (time, step, values)


def row_packer(numbers: Sequence[int]) -> PackRow:
    """For the names with these numbers."""
    count, names = len(numbers), _packed_numbers(numbers)
    size = -(-(SIZE + 8 * count + len(names) + 4) // SIZE) * SIZE
    tag, names = format.tag(format.ROW, count), names.ljust(size - SIZE - 8 * count - 4, b"\0")
    pack_values = struct.Struct(f"{format.QUICKEST_ORDER}{count}d").pack
    checksum = crc32 if size <= _WITH_GIL else _crc32_with_gil

    def pack(time: float, step: int, values: Sequence[float]) -> bytes:
        # Sealed at once, since nothing else would tell a whole row from one that a kill has torn.
        body = b"".join((_pack_head(time, size, step, tag, size), pack_values(*values), names))
        return body + _pack_checksum(checksum(body, RESIDUE))

    return pack


def width_of(row: bytes) -> int:
    return row[24] | row[25] << 8


def size_of(rows: bytes) -> int:
    """The size of each of these rows, which have the same names."""
    return max(int.from_bytes(rows[28:SIZE], "little") // SIZE, 1) * SIZE


def count_values(rows: bytes) -> int:
    return width_of(rows) * (len(rows) // size_of(rows))


def by_names(spans: Sequence[bytes]) -> Iterator[tuple[Mapping[int, int], Sequence[int]]]:
    """For each sequence of names: the index of each number's value, and its spans' positions."""
    # The tag and the size tell where the names are.
    for _, alike in rows_of([span[24:SIZE] for span in spans]):
        width, stop = width_of(spans[alike[0]]), size_of(spans[alike[0]]) - 4
        start = SIZE + 8 * width
        for names, indexes in rows_of([spans[position][start:stop] for position in alike]):
            is_all = len(indexes) == len(alike)
            yield _columns(names, width), alike if is_all else [alike[i] for i in indexes]


@lru_cache(maxsize=64)
def _columns(numbers: bytes, count: int) -> Mapping[int, int]:
    """Each name's number, and the index of its value. Empty unless there are `count` names."""
    found: list[int] = []
    for (number,) in struct.iter_unpack("<h", numbers):
        if len(found) >= count:
            break
        if number >= 0:
            found.append(number)
        elif found:
            found += range(found[-1] + 1, found[-1] + 1 - number)
    indexes = {number: index for index, number in enumerate(found)}
    is_sound = len(indexes) == len(found) == count and max(found, default=0) < 2**15
    return indexes if is_sound else {}


def is_intact(row: bytes) -> bool:
    return format.row_size(row) == len(row) and crc32(row, RESIDUE) == RESIDUE


def count_intact(rows: Sequence[bytes]) -> int:
    """How many of the leading rows have the right checksum."""
    if crc32(b"".join(rows), RESIDUE) == RESIDUE:
        return len(rows)
    return next(index for index, row in enumerate(rows) if crc32(row, RESIDUE) != RESIDUE)


def repaired(row: bytes) -> bytes | None:
    """The intact row that differs from this one in a single bit, if there is one."""
    if row.endswith(bytes(4)):  # It is not written to its end.
        return None
    # A flipped bit changes the CRC by an amount that depends only on the bytes that follow it. So
    # with as many more bytes as come before it, it looks like a flip in the first byte.
    rest = bytes(len(row) - 1)
    first = {crc32(bytes([1 << bit]) + rest) ^ crc32(b"\0" + rest): bit for bit in range(8)}
    change, steady = crc32(row, RESIDUE) ^ RESIDUE, crc32(b"\0")
    for at in range(len(row)):
        if change in first:
            mended = row[:at] + bytes([row[at] ^ 1 << first[change]]) + row[at + 1 :]
            return mended if is_intact(mended) else None
        change = crc32(b"\0", change) ^ steady
    return None


def _packed_numbers(numbers: Sequence[int]) -> bytes:
    """Names are numbered as they first come, so most follow one another. -n is the next n."""
    packed = [numbers[0]]
    for previous, number in pairwise(numbers):
        if number != previous + 1:
            packed.append(number)
        elif packed[-1] < 0:
            packed[-1] -= 1
        else:
            packed.append(-1)
    return struct.pack(f"<{len(packed)}h", *packed)


def _crc32_with_gil(data: bytes, checksum: int, /) -> int:
    for at in range(0, len(data), _WITH_GIL):
        checksum = crc32(data[at : at + _WITH_GIL], checksum)
    return checksum
