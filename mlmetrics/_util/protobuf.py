"""As much of protobuf's wire format as event files, remote write and Katib need."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import Protocol, overload

VARINT, FIXED64, SIZED, FIXED32 = 0, 1, 2, 5
MAX_FIELDS = 100_000


class Bytes(Protocol):
    """Bytes, or a file that is indexed like them."""

    @overload
    def __getitem__(self, index: int, /) -> int: ...
    @overload
    def __getitem__(self, index: slice, /) -> bytes: ...


class Malformed(ValueError):
    """Not the message that was expected."""


def key(number: int, kind: int) -> int:
    return number << 3 | kind


def fields(data: Bytes, at: int, end: int) -> Iterator[tuple[int, int, int]]:
    """The key of each field, and the range of its content, which is not read."""
    left = MAX_FIELDS
    while at < end:
        # Nearly every key and most sizes are one byte, which is not worth a call.
        field, at = (byte, at + 1) if (byte := data[at]) < 0x80 else read_varint(data, at, end)
        kind = field & 7
        if kind == SIZED:
            is_short = at < end and (byte := data[at]) < 0x80
            size, at = (byte, at + 1) if is_short else read_varint(data, at, end)
        elif kind == VARINT:
            size = read_varint(data, at, end)[1] - at
        elif kind in (FIXED64, FIXED32):
            size = 8 if kind == FIXED64 else 4
        else:
            raise Malformed
        if at + size > end or field < 8 or (left := left - 1) < 0:
            raise Malformed
        yield field, at, at + size
        at += size


def spans(data: Bytes, at: int, end: int) -> dict[int, tuple[int, int]]:
    """The range of each field by its key, for a message without repeated fields."""
    return {field: (start, stop) for field, start, stop in fields(data, at, end)}


def read_varint(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """The number, and the offset after it."""
    if at < end and (byte := data[at]) < 0x80:
        return byte, at + 1
    number = shift = 0
    while at < end and shift < 70:
        byte = data[at]
        at += 1
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return number & 0xFFFF_FFFF_FFFF_FFFF, at
        shift += 7
    raise Malformed


def signed(number: int) -> int:
    return number - (number >> 63 << 64)


def varint(number: int) -> bytes:
    number &= 0xFFFF_FFFF_FFFF_FFFF
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def integer(field: int, number: int) -> bytes:
    return varint(field) + varint(number)


def double(field: int, number: float) -> bytes:
    return varint(field) + struct.pack("<d", number)


def sized(field: int, *parts: bytes) -> bytes:
    content = b"".join(parts)
    return varint(field) + varint(len(content)) + content
