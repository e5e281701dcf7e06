"""TFRecord framing: a length of 8 bytes, its checksum, the content, and the content's checksum."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache
from typing import overload

from mlmetrics._formats.tensorboard import crc

HEADER, FOOTER = 12, 4
CHUNK = 1 << 20
SMALL_RECORD = 1024

# Protobuf cannot encode a longer message.
_LONGEST = 2**31 - 1
# The upper half of a length, which is zeros, after a lower half that is not.
_UPPER_HALF = re.compile(rb"\0(?<!\0{5})(?=\0{3}.{4})", re.DOTALL)

ReadAt = Callable[[int, int], bytes]


class Changed(OSError):
    """The file is no longer the one that was listed."""


def frame(content: bytes) -> bytes:
    return _header(len(content)) + content + crc.masked(crc.extend(0, content))


@lru_cache(maxsize=1024)
def _header(length: int) -> bytes:
    encoded = length.to_bytes(8, "little")
    return encoded + crc.masked(crc.extend(0, encoded))


def record_size(header: bytes) -> int | None:
    """The size of a whole record, if this is a valid header."""
    length = int.from_bytes(header[:8], "little")
    return HEADER + length + FOOTER if length <= _LONGEST and header == _header(length) else None


def has_checksum(record: bytes) -> bool:
    """As `Window.is_intact`, for a whole record that is in memory."""
    return crc.masked(crc.extend(0, record[HEADER:-FOOTER])) == record[-FOOTER:]


class Window:
    """The first `size` bytes of a file, indexed like bytes, of which one chunk is held."""

    def __init__(self, read: ReadAt, size: int, chunk: int = CHUNK) -> None:
        self._read, self.size, self.chunk = read, size, chunk
        self.held, self.base = b"", 0

    def hold(self, at: int, size: int) -> int:
        """Bring these bytes into `held`, and give their offset there."""
        size = min(size, self.size - at)
        offset = at - self.base
        if offset < 0 or offset + size > len(self.held):
            kept = self.held[offset:] if offset >= 0 else b""
            wanted = min(max(size, self.chunk), self.size - at)
            self.held, self.base = kept + self._read(at + len(kept), wanted - len(kept)), at
            if len(self.held) < wanted:
                raise Changed("an event file was replaced while it was read; read the run again")
        return at - self.base

    @overload
    def __getitem__(self, index: int, /) -> int: ...
    @overload
    def __getitem__(self, index: slice, /) -> bytes: ...
    def __getitem__(self, index: int | slice, /) -> int | bytes:
        if isinstance(index, int):
            return self[index : index + 1][0]
        offset = self.hold(index.start, index.stop - index.start)
        return self.held[offset : offset + index.stop - index.start]

    def is_intact(self, at: int, size: int) -> bool:
        """Whether the content of a record has its checksum."""
        checksum, end = 0, at + size - FOOTER
        for start in range(at + HEADER, end, CHUNK):
            checksum = crc.extend(checksum, self[start : min(start + CHUNK, end)])
        return crc.masked(checksum) == self[end : end + FOOTER]

    def next_record(self, at: int, small_until: int = 0) -> int | None:
        """The first offset from `at` with a valid header, and room for its record.

        Before the offset `small_until`, only records of at most `SMALL_RECORD` bytes count.
        """
        while at + HEADER + FOOTER <= self.size:
            offset = self.hold(at, 256)
            for match in _UPPER_HALF.finditer(self.held, offset + 4):
                start = match.start() - 4
                found, header = self.base + start, self.held[start : start + HEADER]
                size = HEADER + int.from_bytes(header[:8], "little") + FOOTER
                is_tried = size <= SMALL_RECORD or found >= small_until
                if is_tried and found + size <= self.size and record_size(header):
                    return found
            at = self.base + len(self.held) - HEADER + 1
        return None
