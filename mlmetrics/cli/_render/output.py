"""Text that is safe for a terminal, and JSON that is valid for every parser."""

from __future__ import annotations

import json
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from mlmetrics._util.format import printable
from mlmetrics._util.katib_text import inert
from mlmetrics._util.log import logger
from mlmetrics._util.plain import plain


def safe(text: object, stream: TextIO | None = None) -> str:
    """One line, with escapes for control characters and for what `stream` cannot encode."""
    line = printable(str(text))
    if line.isascii():
        return line
    encoding = getattr(stream or sys.stdout, "encoding", None) or "utf-8"
    return line.encode(encoding, "backslashreplace").decode(encoding)


def note(message: object) -> None:
    """One line on standard error, so that standard output holds results alone."""
    print(inert(safe(message, sys.stderr)), file=sys.stderr, flush=True)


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
    print(json.dumps(plain(data), indent=indent, allow_nan=False), flush=True)
