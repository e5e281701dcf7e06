"""Remote write 1.0: a `WriteRequest` in protobuf, inside a snappy block of literals."""

from __future__ import annotations

import math
import struct
from collections.abc import Mapping, Sequence
from functools import lru_cache

from mlmetrics._util.protobuf import SIZED, key, sized, varint

HEADERS = {
    "Content-Encoding": "snappy",
    "Content-Type": "application/x-protobuf",
    "X-Prometheus-Remote-Write-Version": "0.1.0",
}

_FIRST, _SECOND = key(1, SIZED), key(2, SIZED)
# The one NaN that tells Prometheus that a series has ended.
_STALE = struct.pack("<Q", 0x7FF0000000000002)
# A sample is always 18 bytes: its field and length, a double, and a time in six groups of 7 bits.
_SAMPLE = b"\x12\x10\x09" + bytes(8) + b"\x10" + bytes(6)
_VALUE_AT, _TIME_AT, _TIME_GROUPS = 3, 12, 6
LAST_MILLISECOND = 2 ** (7 * _TIME_GROUPS) - 1
_CONTINUED = bytes(byte | 0x80 for byte in range(256))
_FINAL = bytes(byte & 0x7F for byte in range(256))
_LITERAL = 65536


def labels(family: str, named: Mapping[str, str]) -> bytes:
    """What identifies a series. Receivers want the labels sorted, and none empty."""
    pairs = sorted({"__name__": family, **named}.items())
    return b"".join(
        sized(_FIRST, sized(_FIRST, name.encode()) + sized(_SECOND, text.encode(errors="replace")))
        for name, text in pairs
        if text
    )


def series(times: Sequence[int], columns: Mapping[bytes, Sequence[float]]) -> bytes:
    """Series that share their times, from the values under each one's identity."""
    samples, parts = _samples(times), []
    for identity, values in columns.items():
        if math.isnan(sum(values)):  # A logged NaN may have any bits, the end marker's among them.
            values = [math.nan if math.isnan(value) else value for value in values]
        doubles = struct.pack(f"<{len(values)}d", *values)
        for byte in range(8):
            samples[_VALUE_AT + byte :: len(_SAMPLE)] = doubles[byte::8]
        parts.append(sized(_FIRST, identity + samples))
    return b"".join(parts)


def single(identity: bytes, time: int, value: float) -> bytes:
    """A series of one sample, at a fraction of the cost: a state can have thousands."""
    return _single(identity, time, struct.pack("<d", math.nan if math.isnan(value) else value))


def end_of_series(identity: bytes, time: int) -> bytes:
    return _single(identity, time, _STALE)


def request(parts: Sequence[bytes]) -> bytes:
    """The body for these series. Nothing is compressed, which the snappy format allows."""
    message = b"".join(parts)
    body = [varint(len(message))]
    for start in range(0, len(message), _LITERAL):
        literal = message[start : start + _LITERAL]
        body += [struct.pack("<BH", 61 << 2, len(literal) - 1), literal]
    return b"".join(body)


def _single(identity: bytes, time: int, double: bytes) -> bytes:
    return sized(_FIRST, identity + _SAMPLE[:_VALUE_AT] + double + _after_value(time))


@lru_cache(maxsize=16)
def _after_value(time: int) -> bytes:
    return bytes(_samples([time])[_VALUE_AT + 8 :])


def _samples(times: Sequence[int]) -> bytearray:
    # Filled in one byte position at a time, for all samples at once: no Python loop over points.
    count, size = len(times), len(_SAMPLE)
    samples = bytearray(_SAMPLE * count)
    words = int.from_bytes(struct.pack(f"<{count}Q", *times), "little")
    for group in range(_TIME_GROUPS):
        low_bytes = (words >> 7 * group).to_bytes(8 * count, "little")[::8]
        marks = _CONTINUED if group < _TIME_GROUPS - 1 else _FINAL
        samples[_TIME_AT + group :: size] = low_bytes.translate(marks)
    return samples
