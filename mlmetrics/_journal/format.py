"""The records of a journal file, as docs/contributing/journal.md specifies them.

A record has 32 bytes, unless it is a row. Most functions here take only those of 32 bytes.
"""

from __future__ import annotations

import json
import re
import struct
import sys
from array import array
from contextlib import suppress
from functools import cache, lru_cache
from itertools import starmap
from typing import Any
from zlib import crc32

from mlmetrics._model import MAX_STEP

VERSION = 2
SIZE = 32
LARGEST_ROW = 128 << 10

# A record's bytes 24 to 27 are its tag: a 16-bit number, the signature and the kind.
SIGNATURE_AT, KIND_AT, CRC_AT = 26, 27, 28
SIGNATURE = 0x5A
POINT, POINT_AND_MORE, NOTE, NOTE_AND_MORE, PADDING, HEADER = 0xA1, 0xA2, 0xB1, 0xB2, 0xC1, 0xD1
ROW = 0xE4  # No single flipped bit turns another kind into this one.
_UNFINISHED = bytes([POINT_AND_MORE, NOTE_AND_MORE])
_MAGIC = b"mlmetrics journal"

_LITTLE = sys.byteorder == "little"
QUICKEST_ORDER = "@" if _LITTLE else "<"  # struct's native codes are quicker.
POINT_FIELDS = "ddqI4x"  # time, value, step, tag
pack_point = struct.Struct(QUICKEST_ORDER + POINT_FIELDS).pack
_unpack_head = struct.Struct("<8xQ10xHI").unpack_from  # A row's size, tag, and size again.
_unpack_shape = struct.Struct("<24xH2xI").unpack_from  # Its count and size.
_ROW_TAG = SIGNATURE | ROW << 8
_TEXT = struct.Struct("<24sI4x")
_BODY = struct.Struct("28s4x")
unpack_point = struct.Struct("<ddq").unpack_from

# Whatever a record says, ending in its own CRC has the same effect on a running CRC, and this value
# it leaves unchanged. So one call checks a whole block.
_STEADY_CRC = 0x51C409AC
_KINDS = bytes([POINT, POINT_AND_MORE, NOTE, NOTE_AND_MORE, PADDING, HEADER])
_TAG = re.compile(rb"\x5a[\xa1\xa2\xb1\xb2\xc1\xd1\xe4]")
_POINTS = re.compile(rb"[\xa1\xa2]+")
_NOTE = re.compile(rb"\xb2+\xb1?|\xb1")
_TEXT_PART = re.compile(rb"[ -~]+\0*")
_EARLIEST, _LATEST = 1.0, 2.0**34  # A point's time.
_to_json = json.JSONEncoder(separators=(",", ":")).encode


class NewerFormat(ValueError):
    def __init__(self, path: object, version: int) -> None:
        super().__init__(
            f"{path} is in journal format {version}, and this mlmetrics reads up to format "
            f"{VERSION}. Upgrade mlmetrics to use it."
        )


def tag(kind: int, number: int = 0) -> int:
    return number & 0xFFFF | SIGNATURE << 16 | kind << 24


def words(data: bytes, code: str) -> array[Any]:
    found = array(code, data)
    if not _LITTLE:
        found.byteswap()
    return found


def column(records: bytes, code: str, offset: int) -> array[Any]:
    """The field of type `code` that lies `offset` bytes into each record."""
    found = words(records, code)
    return found[offset // found.itemsize :: SIZE // found.itemsize]


def row_spans(data: bytes, *, together: bool = False) -> tuple[list[int], list[int]]:
    """The starts and ends of what seem to be rows. Nothing is checked, and the last may be cut.

    With `together`, consecutive rows of the same names make one span.
    """
    starts: list[int] = []
    ends: list[int] = []
    kinds = data[KIND_AT : len(data) - len(data) % SIZE : SIZE]
    index, find, last = kinds.find(ROW), kinds.find, len(kinds)
    while index >= 0:
        starts.append(start := index * SIZE)
        count, size = _unpack_shape(data, start)
        index += size // SIZE or 1
        if together and index < last and kinds[index] == ROW:
            pattern = _same_rows(count, size)
            if pattern and (match := pattern.match(data, start)):
                index = match.end() // SIZE
        ends.append(index * SIZE)
        index = find(ROW, index)
    return starts, ends


@lru_cache(maxsize=256)
def _same_rows(count: int, size: int) -> re.Pattern[bytes] | None:
    values, names = 8 * count, size - SIZE - 8 * count - 4
    if names <= 0 or size % SIZE or size > LARGEST_ROW:
        return None
    first = rb".{24}(.{8}).{%d}(.{%d}).{4}" % (values, names)
    return re.compile(rb"%b(?:.{24}\1.{%d}\2.{4})*" % (first, values), re.DOTALL)


def row_size(data: bytes) -> int | None:
    """The size of the row, if the data begins with the head of one."""
    size, tag, again = _unpack_head(data) if len(data) >= SIZE else (0, 0, 0)
    is_sized = SIZE < size == again <= LARGEST_ROW and not size % SIZE
    return size if is_sized and tag == _ROW_TAG else None


def stated_sizes(head: bytes) -> list[int]:
    """What the size of a row may be, if this is its head with no more than one bit flipped."""
    size, tag, again = _unpack_head(head) if len(head) == SIZE else (0, 0, 0)
    flips = (size ^ again).bit_count() + (tag ^ _ROW_TAG).bit_count()
    return [each for each in {size, again} if flips <= 1 and SIZE < each <= LARGEST_ROW]


def checksums(records: bytes) -> array[int]:
    """Each record's CRC-32, in the byte order of the file."""
    sums = array("I", starmap(crc32, _BODY.iter_unpack(records)))
    if not _LITTLE:
        sums.byteswap()
    return sums


def seal(records: bytes) -> bytes:
    if len(records) == SIZE:  # A child process seals each point as it logs it.
        return records[:CRC_AT] + crc32(records[:CRC_AT]).to_bytes(4, "little")
    sealed = bytearray(records)
    seal_in_place(sealed, 0, len(sealed))
    return bytes(sealed)


def seal_in_place(buffer: Any, start: int, stop: int) -> int:
    """Seal the records that begin between two offsets, and return where the last one ends."""
    data, position = buffer[start:stop], 0
    starts, ends = row_spans(data, together=True)
    with memoryview(buffer) as view, view[start:stop].cast("I") as numbers:
        for at, end in zip([*starts, len(data)], [*ends, len(data)], strict=True):
            if position < at:  # Rows are sealed as they are made.
                sums = memoryview(checksums(data[position:at]))
                numbers[(position + CRC_AT) // 4 : at // 4 : SIZE // 4] = sums
            position = max(position, end)
    return start + position


def header(version: int = VERSION) -> bytes:
    return seal(_TEXT.pack(_MAGIC, tag(HEADER, version)))


def version_of(record: bytes) -> int | None:
    """The format version, if this is an intact header."""
    number = int.from_bytes(record[24:26], "little")
    return number if record == header(number) else None


PAD = seal(_TEXT.pack(b"padding", tag(PADDING)))


def pack_note(kind: str, /, **fields: Any) -> bytes:
    text = _to_json({"type": kind, **fields}).encode()
    return b"".join(
        _TEXT.pack(text[at : at + 24], tag(NOTE if at + 24 >= len(text) else NOTE_AND_MORE, index))
        for index, at in enumerate(range(0, len(text), 24))
    )


def notes_in(records: bytes) -> list[dict[str, Any]]:
    """The whole notes among intact records. Damage leaves parts of notes, which are passed over."""
    kinds, texts, notes = records[KIND_AT::SIZE], [], []
    for match in _NOTE.finditer(kinds, 0, kinds.rfind(NOTE) + 1):
        first, stop = match.span()
        if records.startswith(b"\0\0", first * SIZE + 24) and kinds[stop - 1] == NOTE:
            parts = [records[at : at + 24] for at in range(first * SIZE, stop * SIZE, SIZE)]
            texts.append(b"".join(parts).rstrip(b"\0"))
    # One call is far quicker, where thousands of names are defined.
    with suppress(ValueError, RecursionError):
        return list(json.loads(b"[%b]" % b",".join(texts)))
    for text in texts:
        with suppress(ValueError, RecursionError):
            notes.append(json.loads(text))
    return notes


def points_in(records: bytes) -> bytes:
    runs = _POINTS.finditer(records[KIND_AT::SIZE])
    return b"".join([records[run.start() * SIZE : run.end() * SIZE] for run in runs])


def count_points(records: bytes) -> int:
    kinds = records[KIND_AT::SIZE]
    return kinds.count(POINT) + kinds.count(POINT_AND_MORE)


def finished_length(records: bytes) -> int:
    """The length without a measurement or note that is still to be continued."""
    if records and records[KIND_AT - SIZE] not in _UNFINISHED:
        return len(records)
    return len(records[KIND_AT::SIZE].rstrip(_UNFINISHED)) * SIZE


def intact_length(data: bytes) -> int:
    """How many leading bytes are whole records, sealed correctly or not sealed yet."""
    kinds = data[KIND_AT : len(data) - len(data) % SIZE : SIZE]
    unknown = kinds.translate(None, _KINDS)
    data = data[: (kinds.index(unknown[0]) if unknown else len(kinds)) * SIZE]
    if data[-4:] != bytes(4) and crc32(data, _STEADY_CRC) == _STEADY_CRC:
        return len(data)
    signatures = data[SIGNATURE_AT::SIZE]
    data = data[: (len(signatures) - len(signatures.lstrip(bytes([SIGNATURE])))) * SIZE]
    # A writer killed inside a record can leave either half empty. The tag vouches for the second
    # half, and the first eight bytes are never all zero.
    stored, heads = array("I", data)[CRC_AT // 4 :: SIZE // 4], column(data, "q", 0)
    sealed = (len(stored.tobytes().rstrip(b"\0")) + 3) // 4
    if crc32(memoryview(data)[: sealed * SIZE], _STEADY_CRC) == _STEADY_CRC:
        return (heads.index(0, sealed) if 0 in heads[sealed:] else len(heads)) * SIZE
    for index, (found, due) in enumerate(zip(stored, checksums(data), strict=True)):
        if found != due and (found or not heads[index]):
            return index * SIZE
    return len(data)


def repaired(record: bytes) -> bytes | None:
    """The sealed record that differs from this one in a single bit, if there is one."""
    bit = _flips().get(crc32(record)) if len(record) == SIZE else None
    mended = b"" if bit is None else _flipped(record, bit)
    return mended if intact_length(mended) else None


def next_record(data: bytes) -> int | None:
    """Where the first intact record or head of a row starts, at any alignment."""
    for match in _TAG.finditer(data, SIGNATURE_AT):
        start = match.start() - SIGNATURE_AT
        record = data[start : start + SIZE]
        if row_size(record) or (intact_length(record) and _is_credible(record)):
            return start
    return None


def _is_credible(record: bytes) -> bool:
    """Without a checksum, the values of a broken row could pass for a record."""
    if record[CRC_AT:] != bytes(4):
        return True
    if record[KIND_AT] in (POINT, POINT_AND_MORE):
        time, _, step = unpack_point(record)
        return bool(_EARLIEST <= time <= _LATEST and abs(step) <= MAX_STEP)
    return _TEXT_PART.fullmatch(record, 0, 24) is not None


@cache
def _flips() -> dict[int, int]:
    # The CRC of a whole record is a constant, and each flipped bit changes it in its own way.
    return {crc32(_flipped(PAD, bit)): bit for bit in range(SIZE * 8)}


def _flipped(record: bytes, bit: int) -> bytes:
    return (int.from_bytes(record, "little") ^ 1 << bit).to_bytes(SIZE, "little")
