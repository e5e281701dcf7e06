"""Encrypts what processes hand each other through a temporary file, which a kill leaves behind.

The key is never in that file's folder. This is a stream cipher on SHAKE-256, as the standard
library has no other. It does not authenticate: the folder's permissions do that.
"""

from __future__ import annotations

import hashlib
import os

_NONCE = 16


def new_key() -> str:
    return os.urandom(16).hex()


def encrypt(content: bytes, key: str) -> bytes:
    nonce = os.urandom(_NONCE)
    return nonce + _xor(content, key, nonce)


def decrypt(content: bytes, key: str) -> bytes:
    return _xor(content[_NONCE:], key, content[:_NONCE])


def _xor(content: bytes, key: str, nonce: bytes) -> bytes:
    stream = hashlib.shake_256(key.encode() + nonce).digest(len(content))
    mixed = int.from_bytes(content, "big") ^ int.from_bytes(stream, "big")
    return mixed.to_bytes(len(content), "big")
