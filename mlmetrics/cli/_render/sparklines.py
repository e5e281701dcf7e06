"""A curve in one line of text. Each cell shows its value that is furthest from the median cell."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

from mlmetrics._model.arrays import ranges
from mlmetrics._model.history import History
from mlmetrics.cli._render.terminal import Terminal

# The least and the greatest value of a cell. Both are NaN if one of its values is not finite.
_Range = tuple[float, float]


def sparkline(terminal: Terminal, values: Sequence[float], cells: int) -> str:
    starts = [start for _, start in _cell_starts(0, len(values), len(values), cells)]
    return _drawn(terminal, ranges([values], starts))


def sparklines(
    terminal: Terminal,
    chunks: Iterable[Mapping[str, History]],
    counts: Mapping[str, int] | None,
    cells: int,
) -> dict[str, str]:
    """Of histories that come in parts, and have about `counts` points. With None, each is whole."""
    found: dict[str, list[_Range]] = {}
    seen: dict[str, tuple[int, int]] = {}  # The points so far, and the last cell.
    for chunk in chunks:
        columns, starts, owners, offset = [], list[int](), [], 0
        for name, part in chunk.items():
            (before, last), values = seen.get(name, (0, -1)), part._columns()[1]
            count = len(values) if counts is None else counts.get(name, 1)
            if edges := list(_cell_starts(before, len(values), count, cells)):
                columns.append(values)
                starts += [offset + start for _, start in edges]
                owners.append((name, len(edges), edges[0][0] == last))
                seen[name], offset = (before + len(values), edges[-1][0]), offset + len(values)
        new, at = ranges(columns, starts), 0
        for name, size, continues in owners:
            own = found.setdefault(name, [])
            if continues:
                new[at] = _joined(own.pop(), new[at])
            own += new[at : at + size]
            at += size
    return {name: _drawn(terminal, own) for name, own in found.items()}


def _cell_starts(before: int, size: int, count: int, cells: int) -> Iterator[tuple[int, int]]:
    """The cells of `size` points that follow `before` others of `count`, and where each begins."""
    if size:
        cells = min(cells, count)
        first, last = (
            min(((row + 1) * cells - 1) // count, cells - 1) for row in (before, before + size - 1)
        )
        yield first, 0
        for cell in range(first + 1, last + 1):
            yield cell, count * cell // cells - before


def _joined(one: _Range, other: _Range) -> _Range:
    if math.isnan(one[0]) or math.isnan(other[0]):
        return math.nan, math.nan
    return min(one[0], other[0]), max(one[1], other[1])


def _drawn(terminal: Terminal, cells: Sequence[_Range]) -> str:
    levels = "▁▂▃▄▅▆▇█" if terminal.unicode else "_.-~=+*#"
    # In halves, since a sum or a difference of the whole values can overflow.
    known = sorted([low / 2 + high / 2 for low, high in cells if low == low])
    middle = known[len(known) // 2] if known else 0.0
    halves = [(high if low / 2 + high / 2 > middle else low) / 2 for low, high in cells]
    finite = [half for half in halves if half == half] or [0.0]
    least, top = min(finite), len(levels) - 1
    span = max(finite) - least
    rows = (round((h - least) / span * top) if span else top // 2 for h in finite)
    return "".join([levels[next(rows)] if half == half else "!" for half in halves])
