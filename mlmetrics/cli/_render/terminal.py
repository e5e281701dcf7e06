"""What the terminal can show, and text and tables measured in its cells."""

from __future__ import annotations

import locale
import os
import re
import shutil
import sys
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mlmetrics.cli._render.output import safe

BOLD, DIM, RED, GREEN, YELLOW, CYAN = "1", "2", "31", "32", "33", "36"
GAP = 2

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


class Cell(NamedTuple):
    text: str
    style: str = ""


@dataclass
class Column:
    """On a narrow screen a column shrinks to `least`, and then the highest `rank` goes first."""

    header: str
    cells: Sequence[Cell]
    right: bool = False
    rank: float = 0
    least: int | None = None
    keep_end: bool = False


class Table(NamedTuple):
    lines: list[str]
    left_out: list[str]


def table(terminal: Terminal, columns: Sequence[Column]) -> Table:
    """The header, unless every one is empty, and the rows. Any text is safe to give."""
    texts = [[safe(c.header), *(safe(cell.text) for cell in c.cells)] for c in columns]
    widths = _widths(terminal.columns, columns, [max(map(width, each)) for each in texts])
    laid_out = []
    for index, room in widths.items():
        column, cells = columns[index], []
        styles = [BOLD, *(cell.style for cell in column.cells)]
        for row, (text, style) in enumerate(zip(texts[index], styles, strict=True)):
            shown = terminal.cut(text, room, keep_end=column.keep_end or row == 0)
            painted, fill = terminal.paint(shown, style), " " * (room - width(shown))
            cells.append(fill + painted if column.right else painted + fill)
        laid_out.append(cells)
    lines = [(" " * GAP).join(row).rstrip() for row in zip(*laid_out, strict=True)]
    left_out = [column.header for index, column in enumerate(columns) if index not in widths]
    return Table(lines if any(c.header for c in columns) else lines[1:], left_out)


def _widths(limit: int | None, columns: Sequence[Column], wanted: list[int]) -> dict[int, int]:
    """The width of each column that is shown, by its index."""
    if limit is None:
        return dict(enumerate(wanted))
    room, given = limit + GAP, {}
    for index in sorted(range(len(columns)), key=lambda index: columns[index].rank):
        least = min(wanted[index], columns[index].least or wanted[index], limit)
        if least + GAP <= room:
            given[index] = least
            room -= least + GAP
    while room and (short := [index for index in given if given[index] < wanted[index]]):
        given[min(short, key=lambda index: wanted[index] - given[index])] += 1
        room -= 1
    return dict(sorted(given.items()))
