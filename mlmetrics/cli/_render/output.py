"""Text that is safe for a terminal, and JSON that is valid for every parser."""

from __future__ import annotations

import dataclasses
import json
import logging
import math
import sys
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TextIO

from mlmetrics._util.log import logger


def safe(text: object, stream: TextIO | None = None) -> str:
    """One line, with escapes for control characters and for what `stream` cannot encode."""
    plain = printable(str(text))
    if plain.isascii():
        return plain
    encoding = getattr(stream or sys.stdout, "encoding", None) or "utf-8"
    return plain.encode(encoding, "backslashreplace").decode(encoding)


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(c if _is_harmless(c) else ascii(c)[1:-1] for c in text)


def _is_harmless(character: str) -> bool:
    return character.isprintable() or unicodedata.category(character) == "Zs"


def note(message: object) -> None:
    """One line on standard error, so that standard output holds results alone."""
    print(safe(message, sys.stderr), file=sys.stderr, flush=True)


@contextmanager
def held_warnings() -> Iterator[list[logging.LogRecord]]:
    """The package's warnings in the block go into the list, and nowhere else."""
    held: list[logging.LogRecord] = []

    def hold(record: logging.LogRecord) -> bool:
        held.append(record)
        return False

    logger.addFilter(hold)
    try:
        yield held
    finally:
        logger.removeFilter(hold)


def print_json(data: object, *, indent: int | None = 2) -> None:
    """Dataclasses and named tuples become objects, and numbers that JSON lacks become text."""
    print(json.dumps(_plain(data), indent=indent, allow_nan=False), flush=True)


def _plain(data: Any) -> Any:
    if isinstance(data, float):
        # "NaN", "Infinity" and "-Infinity": what float() and JavaScript's Number() both read.
        return data if math.isfinite(data) else json.dumps(data)
    if isinstance(data, Mapping):
        return {key: _plain(value) for key, value in data.items()}
    if hasattr(data, "_asdict"):
        return _plain(data._asdict())
    if isinstance(data, list | tuple):
        return [_plain(item) for item in data]
    if dataclasses.is_dataclass(data):
        names = (field.name for field in dataclasses.fields(data))
        return {name: _plain(getattr(data, name)) for name in names if not name.startswith("_")}
    return data
