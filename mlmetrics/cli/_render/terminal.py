"""What the terminal can show, and text measured in its cells."""

from __future__ import annotations

import locale
import os
import re
import shutil
import sys
import unicodedata
from dataclasses import dataclass

BOLD, DIM, RED, GREEN, YELLOW, CYAN = "1", "2", "31", "32", "33", "36"

_ESCAPE = re.compile(r"(\x1b\[[0-9;]*m)")


@dataclass(frozen=True, kw_only=True)
class Terminal:
    """Standard output. In a pipe there is no limit to a line, and nothing is cut."""

    columns: int | None
    rows: int
    colour: bool
    unicode: bool
    redraws: bool

    @classmethod
    def detect(cls) -> Terminal:
        attached, size = sys.stdout.isatty(), shutil.get_terminal_size()
        kind = os.environ.get("TERM")
        # Windows' old console prints escapes as they are.
        modern = sys.platform != "win32" or bool(kind or os.environ.get("WT_SESSION"))
        redraws = attached and modern and kind != "dumb"
        return cls(
            columns=size.columns if attached else None,
            rows=size.lines,
            colour=redraws and not os.environ.get("NO_COLOR"),
            unicode=_draws_unicode(),
            redraws=redraws,
        )

    def paint(self, text: str, style: str) -> str:
        return f"\x1b[{style}m{text}\x1b[0m" if self.colour and style and text else text

    def cut(self, text: str, most: int, *, keep_end: bool = False) -> str:
        """Plain `text` in at most `most` cells."""
        if width(text) <= most:
            return text
        mark = ("…" if self.unicode else "..")[: max(most, 0)]
        if keep_end:
            return mark + _start(text[::-1], most - len(mark))[::-1]
        return _start(text, most - len(mark)) + mark

    def fit(self, line: str) -> str:
        """A line that may be painted, cut to the screen."""
        if self.columns is None or width(_ESCAPE.sub("", line)) <= self.columns:
            return line
        room, parts = self.columns, _ESCAPE.split(line)
        for index in range(0, len(parts), 2):
            parts[index], room = self.cut(parts[index], room), room - width(parts[index])
        return "".join(parts)


def _draws_unicode() -> bool:
    # In the C locale Python writes UTF-8 regardless, though the terminal may not read it.
    of_locale = locale.nl_langinfo(locale.CODESET) if sys.platform != "win32" else "utf-8"
    return all("utf" in name.lower() for name in (of_locale, sys.stdout.encoding or "utf-8"))


def width(text: str) -> int:
    return len(text) if text.isascii() else sum(map(_cells, text))


def _cells(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1


def _start(text: str, room: int) -> str:
    for index, character in enumerate(text):
        if (room := room - _cells(character)) < 0:
            return text[:index]
    return text
