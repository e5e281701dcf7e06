"""A run's media for `show`: a row for each name, and the latest of each text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from mlmetrics.cli._render import format
from mlmetrics.cli._render.output import safe
from mlmetrics.cli._render.table import Cell, Column, table
from mlmetrics.cli._render.terminal import BOLD, DIM, Terminal
from mlmetrics.media._stored import Damaged, Entry
from mlmetrics.media._value import brief
from mlmetrics.readers import RunView
from mlmetrics.readers._view import media_entries

_MOST_LINES, _MOST_CHARACTERS = 20, 2000


def sections(
    terminal: Terminal, view: RunView, names: Sequence[str], *, whole: bool
) -> Iterator[list[str]]:
    """A long text is cut, unless it is wanted `whole`."""
    logged: dict[str, list[Entry]] = {}
    for entry in media_entries(view, names):
        logged.setdefault(entry.name, []).append(entry)
    rows, texts = [], []
    for name in filter(logged.__contains__, names):
        last = logged[name][-1]
        try:
            about = brief(value := last.value())
        except Damaged:
            about = "cannot be read"
        else:
            if last.kind == "text":
                texts.append(_text(terminal, last, value.text, whole))
                about = format.count(len(value.text), "character")
        rows.append(map(Cell, (name, last.kind, str(len(logged[name])), str(last.step), about)))
    if rows:
        headers = ("media", "kind", "count", "step", "last")
        columns = [
            Column(header, cells, right=header in ("count", "step"), rank=int(header == "last"))
            for header, cells in zip(headers, zip(*rows, strict=True), strict=True)
        ]
        yield table(terminal, columns).lines
    yield from texts


def _text(terminal: Terminal, entry: Entry, text: str, whole: bool) -> list[str]:
    kept = text if whole else "\n".join(text[:_MOST_CHARACTERS].split("\n")[:_MOST_LINES])
    lines = [terminal.paint(f"{safe(entry.name)} at step {entry.step}", BOLD)]
    lines += (f"  {safe(line.expandtabs(4))}" for line in kept.splitlines())
    if len(kept) < len(text):
        more = format.count(len(text) - len(kept), "more character")
        lines.append(terminal.paint(f"  ... and {more}, which -m shows", DIM))
    return lines
