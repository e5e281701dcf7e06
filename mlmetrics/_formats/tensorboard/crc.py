"""CRC-32C, from google-crc32c where that is installed."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

MASK_DELTA = 0xA282EAD8

_WORD = 0xFFFFFFFF
_POLYNOMIAL = 0x82F63B78


def _entry(byte: int) -> int:
    for _ in range(8):
        byte = byte >> 1 ^ _POLYNOMIAL * (byte & 1)
    return byte


_TABLE = [_entry(byte) for byte in range(256)]


def extend_in_python(crc: int, data: bytes) -> int:
    return _advance(crc ^ _WORD, data) ^ _WORD


def _advance(state: int, data: bytes) -> int:
    if len(data) > 256:
        state, data = 0, _folded(int.from_bytes(data, "little") ^ state, len(data))
    for byte in data:
        state = _TABLE[state & 0xFF ^ byte] ^ state >> 8
    return state


def _folded(message: int, size: int) -> bytes:
    """A short message with the same remainder.

    The front is multiplied onto the rest again and again. Shifts of long integers do that about
    ten times faster than a loop over bytes.
    """
    while size > 128:
        distance = 1 << (size.bit_length() - 2)
        front_size = distance - 4
        front, product = message & ((1 << 8 * front_size) - 1), 0
        for bit in _terms(distance):
            product ^= front << bit
        message = message >> 8 * front_size ^ product << 1
        size -= front_size
    return message.to_bytes(size, "little")


@cache
def _terms(distance: int) -> list[int]:
    """The bits of x to the power of 8 * `distance`, modulo the polynomial."""
    remainder = _advance(1 << 31, bytes(distance))
    return [bit for bit in range(32) if remainder >> bit & 1]


def _fastest() -> Callable[[int, bytes], int]:
    try:
        import google_crc32c
    except ImportError:
        return extend_in_python
    return google_crc32c.extend if google_crc32c.implementation == "c" else extend_in_python


extend = _fastest()


def masked(crc: int) -> bytes:
    """A checksum as the files store it."""
    return (((crc >> 15 | crc << 17) + MASK_DELTA) & _WORD).to_bytes(4, "little")
