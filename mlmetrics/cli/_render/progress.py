"""A progress bar on standard error, if that is a terminal."""

from __future__ import annotations

import logging
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from mlmetrics._util.log import logger

_CELLS = 24


@contextmanager
def progress_bar(*, hidden: bool = False) -> Iterator[Callable[[float, int], None] | None]:
    """Gives a function that takes the share done and the points sent, or None with no terminal."""
    if hidden or not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        yield None
        return
    began, width = time.monotonic(), 0

    def draw(text: str) -> None:
        nonlocal width
        text = text[: shutil.get_terminal_size().columns - 1]
        # The cursor goes back to the margin, so a warning overwrites the bar and not the reverse.
        sys.stderr.write(f"\r{text.ljust(width)}\r")
        sys.stderr.flush()
        width = len(text)

    def show(share: float, points: int) -> None:
        bar = ("#" * int(share * _CELLS)).ljust(_CELLS, "-")
        rate = points / (time.monotonic() - began)
        draw(f"[{bar}] {int(share * 100):3}%  {points:,} points  {rate:,.0f}/s")

    def make_way(record: logging.LogRecord) -> bool:
        draw("")
        return True

    logger.addFilter(make_way)
    try:
        yield show
    finally:
        logger.removeFilter(make_way)
        draw("")
