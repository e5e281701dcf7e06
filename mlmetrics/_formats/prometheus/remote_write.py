"""Remote write 1.0: a `WriteRequest` in protobuf, inside a snappy block of literals."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise, starmap

from mlmetrics._model import MAX_NAMES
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
    return b"".join(starmap(_label, sorted({"__name__": family, **named}.items())))


def identities(family: str, named: Mapping[str, str], metrics: Iterable[str]) -> list[bytes]:
    """`labels` for each value of the label `metric`."""
    pairs = sorted({"__name__": family, **named}.items())
    before = b"".join(_label(*pair) for pair in pairs if pair[0] < "metric")
    after = b"".join(_label(*pair) for pair in pairs if pair[0] > "metric")
    return [before + label + after for label in map(_metric_label, metrics)]


def series(
    times: Sequence[int],
    counts: Sequence[int],
    *families: tuple[Sequence[bytes], Sequence[float]],
) -> bytes:
    """Each family is the identities of some series and, one series after another, their values.

    The families share the `counts` of samples in their series, and the samples' `times`.
    """
    # The names of a wide step share their times, which are then encoded once.
    first = times[: counts[0]] if counts else times
    is_shared = len(times) == len(first) * len(counts) and times == [*first] * len(counts)
    samples = _samples(first) * len(counts) if is_shared else _samples(times)
    parts: list[bytes] = []
    edges = list(accumulate((count * len(_SAMPLE) for count in counts), initial=0))
    for named, values in families:
        doubles = struct.pack(f"<{len(values)}d", *_plain_nans(values))
        for byte in range(8):
            samples[_VALUE_AT + byte :: len(_SAMPLE)] = doubles[byte::8]
        packed = bytes(samples)
        for identity, (start, stop) in zip(named, pairwise(edges), strict=True):
            parts += (_series_head(len(identity) + stop - start), identity, packed[start:stop])
    return b"".join(parts)


def singles(named: Sequence[bytes], time: int, values: Sequence[float]) -> list[bytes]:
    """Series of one sample each."""
    pack = struct.Struct(f"<{_VALUE_AT}sd{len(_SAMPLE) - _VALUE_AT - 8}s").pack
    before, after, size = _SAMPLE[:_VALUE_AT], _after_value(time), len(_SAMPLE)
    return [
        _series_head(len(identity) + size) + identity + pack(before, value, after)
        for identity, value in zip(named, _plain_nans(values), strict=True)
    ]


def end_of_series(identity: bytes, time: int) -> bytes:
    return sized(_FIRST, identity, _SAMPLE[:_VALUE_AT], _STALE, _after_value(time))


def request(parts: Sequence[bytes]) -> bytes:
    """The body for these series. Nothing is compressed, which the snappy format allows."""
    message = b"".join(parts)
    body = [varint(len(message))]
    for start in range(0, len(message), _LITERAL):
        literal = message[start : start + _LITERAL]
        body += [struct.pack("<BH", 61 << 2, len(literal) - 1), literal]
    return b"".join(body)


def _plain_nans(values: Sequence[float]) -> Sequence[float]:
    """A logged NaN may have any bits, the end marker's among them."""
    if not math.isnan(sum(values)):
        return values
    return [math.nan if math.isnan(value) else value for value in values]


@lru_cache(maxsize=4096)  # Each send repeats most labels many times.
def _label(name: str, text: str) -> bytes:
    pair = sized(_FIRST, name.encode()), sized(_SECOND, text.encode(errors="replace"))
    return sized(_FIRST, *pair) if text else b""


@lru_cache(maxsize=2 * MAX_NAMES)
def _metric_label(name: str) -> bytes:
    return _label.__wrapped__("metric", name)


@lru_cache(maxsize=4096)
def _series_head(length: int) -> bytes:
    return varint(_FIRST) + varint(length)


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
