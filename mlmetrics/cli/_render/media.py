"""A run's media for `show`: a row for each name, and the latest step's texts and tables."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from mlmetrics.analysis._wording import param_value
from mlmetrics.cli._render import format
from mlmetrics.cli._render.output import safe
from mlmetrics.cli._render.table import Cell, Column, table
from mlmetrics.cli._render.terminal import BOLD, DIM, Terminal
from mlmetrics.media import Image, Table, Text
from mlmetrics.media._stored import Damaged, Entry
from mlmetrics.media._value import brief
from mlmetrics.readers import RunView
from mlmetrics.readers._view import media_entries

_MOST_LINES, _MOST_CHARACTERS, _MOST_ROWS = 20, 2000, 5


def sections(
    terminal: Terminal, view: RunView, names: Sequence[str], *, whole: bool
) -> Iterator[list[str]]:
    """Long or many texts and tables are cut, unless they are wanted `whole`."""
    logged: dict[str, list[Entry]] = {}
    for entry in media_entries(view, names):
        logged.setdefault(entry.name, []).append(entry)
    rows = []
    contents: list[list[str]] = []
    for name in filter(logged.__contains__, names):
        last = logged[name][-1]
        latest = [e for e in logged[name] if (e.step, e.kind) == (last.step, last.kind)]
        try:
            about = brief(value := last.value())
        except Damaged:
            about = "cannot be read"
        else:
            if last.kind == "text":
                about = format.count(len(value.text), "character")
        if latest[1:]:
            about += f" (last of {len(latest):,} at this step)"
        if last.kind in _BODIES:
            contents += _contents(terminal, latest, whole)
        rows.append(map(Cell, (name, last.kind, str(len(logged[name])), str(last.step), about)))
    if rows:
        headers = ("media", "kind", "count", "step", "last")
        columns = [
            Column(header, cells, right=header in ("count", "step"), rank=int(header == "last"))
            for header, cells in zip(headers, zip(*rows, strict=True), strict=True)
        ]
        yield table(terminal, columns).lines
    yield from contents


def _title(terminal: Terminal, entries: Sequence[Entry], index: int) -> str:
    place = f" ({index + 1} of {len(entries)})" if entries[1:] else ""
    return terminal.paint(f"{safe(entries[0].name)} at step {entries[0].step}{place}", BOLD)


def _contents(terminal: Terminal, entries: Sequence[Entry], whole: bool) -> Iterator[list[str]]:
    """Each of one step's texts or tables, or unless `whole` the beginning of the first."""
    kind = entries[0].kind
    for index, entry in enumerate(entries if whole else entries[:1]):
        try:
            lines, cut = _BODIES[kind](terminal, entry.value(), whole)
        except Damaged:
            lines, cut = ["(cannot be read)"], ""
        others = "" if whole or not entries[1:] else format.count(len(entries) - 1, f"more {kind}")
        if more := " and ".join(filter(None, (cut, others))):
            lines.append(terminal.paint(f"... and {more}, which -m shows", DIM))
        yield [_title(terminal, entries, index), *(f"  {line}" for line in lines)]


def _text(terminal: Terminal, value: Text, whole: bool) -> tuple[list[str], str]:
    text = value.text
    kept = text if whole else "\n".join(text[:_MOST_CHARACTERS].split("\n")[:_MOST_LINES])
    cut = format.count(len(text) - len(kept), "more character") if kept != text else ""
    return [safe(line.expandtabs(4)) for line in kept.splitlines()], cut


def _table(terminal: Terminal, value: Table, whole: bool) -> tuple[list[str], str]:
    rows = value.rows
    kept = rows if whole else rows[:_MOST_ROWS]
    columns = []
    for index, name in enumerate(value.columns):
        held = [row[index] for row in kept]
        numeric = all(cell is None or type(cell) in (int, float) for cell in held)
        columns.append(Column(name, list(map(_cell, held)), right=numeric, rank=index, least=12))
    if not columns:
        return [], ""
    room = None if whole or terminal.columns is None else terminal.columns - 2
    lines, left_out = table(replace(terminal, columns=room), columns)
    cut = {"more row": len(rows) - len(kept), "more column": len(left_out)}
    return lines, " and ".join(format.count(n, noun) for noun, n in cut.items() if n)


def _cell(value: object) -> Cell:
    if value is None:
        return Cell("-", DIM)
    if isinstance(value, Image):
        return Cell(f"image, {brief(value)}", DIM)
    return Cell(param_value(value))


# For each kind that a terminal can show: its lines, and what was cut from them.
_BODIES: dict[str, Callable[[Terminal, Any, bool], tuple[list[str], str]]] = {
    "text": _text,
    "table": _table,
}
