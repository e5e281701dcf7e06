"""Hyper-parameters as they are stored: flat, plain JSON, and without secrets."""

from __future__ import annotations

import dataclasses
import enum
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from mlmetrics._util.log import short_repr, without_credentials

REDACTED = "[redacted]"

_MAX_DEPTH = 20
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET = re.compile(
    r"passw(or)?d|passphrase|secret|credential|authorization|tokens?\b"
    r"|\bpwd\b|(^|\. )pass$|\b(db|user|admin|smtp|proxy) pass\b"
    r"|(api|access|private|auth|account|license|ssh|wandb|openai|hf)\.? ?keys?\b"
)
# A language model's tokens are no secret. This must match a whole part of the key.
_VOCABULARY = re.compile(
    r"(additional |decoder )?(pad|eos|bos|unk|sep|cls|mask|start|end|stop|special|image|max|num)"
    r"( new)? tokens?( ids?)?|token (type|pattern|level|pooling)"
)


def as_mapping(params: object) -> Mapping[Any, Any] | None:
    """`params` if it is a mapping, or the fields of a dataclass or an `argparse.Namespace`."""
    if isinstance(params, Mapping):
        return params
    if dataclasses.is_dataclass(params) and not isinstance(params, type):
        return {f.name: getattr(params, f.name, None) for f in dataclasses.fields(params)}
    return vars(params) if type(params).__name__ in ("Namespace", "SimpleNamespace") else None


def flatten(
    params: Mapping[Any, Any], prefix: str = "", depth: int = 0
) -> Iterator[tuple[str, Any]]:
    for key in params:
        name = prefix + (str.__str__(key) if isinstance(key, str) else str(key))
        try:
            value = params[key]
        except Exception as error:  # OmegaConf resolves a value on access, and can fail to.
            value = f"<{type(error).__name__}>"
        nested = as_mapping(value)
        if nested and depth < _MAX_DEPTH:
            yield from flatten(nested, name + ".", depth + 1)
        else:
            yield name, _plain(value, _names_a_secret(name), depth)


def _names_a_secret(key: str) -> bool:
    parts = (" ".join(_WORD.findall(part)).lower() for part in key.split("."))
    return bool(_SECRET.search(". ".join(p for p in parts if not _VOCABULARY.fullmatch(p))))


def _plain(value: Any, secret: bool, depth: int) -> Any:
    if isinstance(value, enum.Enum):
        value = value.value if isinstance(value.value, str) else value.name
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int) and value.bit_length() > 2000:  # Python refuses to write the longest.
        return f"<integer of {value.bit_length()} bits>"
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    if depth >= _MAX_DEPTH:
        return "..."
    if (nested := as_mapping(value)) is not None:
        return {
            str(key): _plain(item, secret or _names_a_secret(str(key)), depth + 1)
            for key, item in nested.items()
        }
    if isinstance(value, set | frozenset):
        value = sorted(value, key=short_repr)
    if isinstance(value, list | tuple) or type(value).__name__ == "ListConfig":
        return [_plain(item, secret, depth + 1) for item in value]
    try:
        if hasattr(value, "tolist") or hasattr(value, "numpy"):
            held = value if hasattr(value, "tolist") else value.numpy()
            return _plain(held.tolist(), secret, depth + 1)
        text = os.fsdecode(value) if isinstance(value, os.PathLike | bytes) else str(value)
    except Exception:
        text = short_repr(value)
    return REDACTED if secret else without_credentials(text).encode(errors="replace").decode()
