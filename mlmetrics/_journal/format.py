"""The 32-byte records of a journal file, as docs/journal.md specifies them."""

from __future__ import annotations

import json
import re
import struct
import sys
from array import array
from collections.abc import Iterator
from functools import lru_cache
from itertools import starmap
from typing import Any
from zlib import crc32

VERSION = 1
SIZE = 32

# A record's bytes 24 to 27 are its tag: a 16-bit number, the signature and the kind.
SIGNATURE_AT, KIND_AT, CRC_AT = 26, 27, 28
SIGNATURE = 0x5A
POINT, POINT_AND_MORE, NOTE, NOTE_AND_MORE, PADDING, HEADER = 0xA1, 0xA2, 0xB1, 0xB2, 0xC1, 0xD1
_UNFINISHED = bytes([POINT_AND_MORE, NOTE_AND_MORE])
_MAGIC = b"mlmetrics journal"

_LITTLE = sys.byteorder == "little"
# (time, value, step, tag). The native codes are quicker, and the same bytes where this holds.
pack_point = struct.Struct("ddqI4x" if _LITTLE else "<ddqI4x").pack
_TEXT = struct.Struct("<24sI4x")
_BODY = struct.Struct("28s4x")

_SIGNED = re.compile(rb"\x5a*")
_KNOWN = re.compile(rb"[\xa1\xa2\xb1\xb2\xc1\xd1]*")
_TAG = re.compile(rb"\x5a[\xa1\xa2\xb1\xb2\xc1\xd1]")
_POINTS = re.compile(rb"[\xa1\xa2]+")
_NOTE = re.compile(rb"\xb2*\xb1|\xb2+")


class NewerFormat(ValueError):
    def __init__(self, path: object, version: int) -> None:
        super().__init__(
            f"{path} is in journal format {version}, and this mlmetrics reads up to format "
            f"{VERSION}. Upgrade mlmetrics to use it."
        )


def tag(kind: int, number: int = 0) -> int:
    return number & 0xFFFF | SIGNATURE << 16 | kind << 24


def column(records: bytes, code: str, offset: int) -> array[Any]:
    """The field of type `code` that lies `offset` bytes into each record."""
    words = array(code, records)
    picked = words[offset // words.itemsize :: SIZE // words.itemsize]
    if not _LITTLE:
        picked.byteswap()
    return picked


def checksums(records: bytes) -> array[int]:
    """Each record's CRC-32, in the byte order of the file."""
    sums = array("I", starmap(crc32, _BODY.iter_unpack(records)))
    if not _LITTLE:
        sums.byteswap()
    return sums


def seal(records: bytes) -> bytes:
    words = array("I", records)
    words[CRC_AT // 4 :: SIZE // 4] = checksums(records)
    return words.tobytes()


def header(version: int = VERSION) -> bytes:
    return seal(_TEXT.pack(_MAGIC, tag(HEADER, version)))


def version_of(record: bytes) -> int | None:
    """The format version, if this is an intact header."""
    number = int.from_bytes(record[24:26], "little")
    return number if record == header(number) else None


PAD = seal(_TEXT.pack(b"padding", tag(PADDING)))


def pack_note(kind: str, /, **fields: Any) -> bytes:
    text = json.dumps({"type": kind, **fields}, separators=(",", ":")).encode()
    return b"".join(
        _TEXT.pack(text[at : at + 24], tag(NOTE if at + 24 >= len(text) else NOTE_AND_MORE, index))
        for index, at in enumerate(range(0, len(text), 24))
    )


def notes_in(records: bytes) -> Iterator[dict[str, Any]]:
    """The whole notes among intact records. Damage leaves parts of notes, which are passed over."""
    for match in _NOTE.finditer(records[KIND_AT::SIZE]):
        parts = list(_TEXT.iter_unpack(records[match.start() * SIZE : match.end() * SIZE]))
        if parts[0][1] & 0xFFFF == 0 and parts[-1][1] >> 24 == NOTE:
            try:
                yield json.loads(b"".join(text for text, _ in parts).rstrip(b"\0"))
            except ValueError:
                continue


def points_in(records: bytes) -> bytes:
    runs = _POINTS.finditer(records[KIND_AT::SIZE])
    return b"".join(records[run.start() * SIZE : run.end() * SIZE] for run in runs)


def finished_length(records: bytes) -> int:
    """The length without a measurement or note that is still to be continued."""
    return len(records[KIND_AT::SIZE].rstrip(_UNFINISHED)) * SIZE


def intact_length(data: bytes) -> int:
    """How many leading bytes are whole records, sealed correctly or not sealed yet."""
    data = data[: len(data) - len(data) % SIZE]
    count = min(_span(_SIGNED, data[SIGNATURE_AT::SIZE]), _span(_KNOWN, data[KIND_AT::SIZE]))
    data = data[: count * SIZE]
    stored = array("I", data)[CRC_AT // 4 :: SIZE // 4]
    if crc32(data) == _crc_of_sealed(count):
        return count * SIZE
    # A writer killed inside a record can leave either half empty. The tag vouches for the second
    # half, and the first eight bytes are never all zero.
    heads = column(data, "q", 0)
    if not any(stored):
        return (heads.index(0) if 0 in heads else count) * SIZE
    for index, (found, due) in enumerate(zip(stored, checksums(data), strict=True)):
        if found != due and (found or not heads[index]):
            return index * SIZE
    return count * SIZE


def next_record(data: bytes) -> int | None:
    """Where the first intact record starts, at any alignment."""
    for match in _TAG.finditer(data, SIGNATURE_AT):
        start = match.start() - SIGNATURE_AT
        if intact_length(data[start : start + SIZE]):
            return start
    return None


def _span(pattern: re.Pattern[bytes], data: bytes) -> int:
    match = pattern.match(data)
    return match.end() if match else 0


@lru_cache(maxsize=64)
def _crc_of_sealed(count: int) -> int:
    # Whatever a record says, ending in its own CRC has the same effect on a running CRC. So one
    # call checks a whole block.
    return crc32(PAD * count)
