"""Lays out a table to fit the terminal."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from operator import add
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
    texts = list(map(_texts, columns))
    cell_widths = list(map(_cell_widths, texts))
    widths = _widths(terminal.columns, columns, list(map(max, cell_widths)))
    laid_out = []
    for index, room in widths.items():
        column, shown, used = columns[index], texts[index], cell_widths[index]
        if max(used) > room:
            ends = (column.keep_end or row == 0 for row in range(len(shown)))
            shown = [terminal.cut(t, room, keep_end=e) for t, e in zip(shown, ends, strict=True)]
            used = _cell_widths(shown)
        if terminal.colour:
            shown = list(map(terminal.paint, shown, [BOLD, *(cell.style for cell in column.cells)]))
        fills = [" " * (room - cells) for cells in used]
        laid_out.append(map(add, fills, shown) if column.right else map(add, shown, fills))
    lines = [(" " * GAP).join(row).rstrip() for row in zip(*laid_out, strict=True)]
    left_out = [column.header for index, column in enumerate(columns) if index not in widths]
    return Table(lines if any(c.header for c in columns) else lines[1:], left_out)


def natural_width(columns: Sequence[Column]) -> int:
    """The width of the table where nothing limits it."""
    return sum(max(_cell_widths(_texts(column))) + GAP for column in columns) - GAP


def _texts(column: Column) -> list[str]:
    texts = [column.header, *[cell.text for cell in column.cells]]
    # Thousands of rows are checked at once, as nearly all text is safe as it is.
    return texts if safe(whole := "".join(texts)) == whole else list(map(safe, texts))


def _cell_widths(texts: Sequence[str]) -> list[int]:
    whole = "".join(texts)
    is_plain = whole.isascii() or all(width(character) == 1 for character in set(whole))
    return list(map(len if is_plain else width, texts))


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
