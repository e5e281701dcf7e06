"""Lays out a table to fit the terminal."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mlmetrics.cli._render.output import safe
from mlmetrics.cli._render.terminal import BOLD, Terminal, width

GAP = 2


class Cell(NamedTuple):
    text: str
    style: str = ""


@dataclass
class Column:
    """A column. On a narrow screen it shrinks to `least`; then the highest `rank` is dropped."""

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
