"""A curve in one line of text. Each cell shows its value that is furthest from the median cell."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from mlmetrics._model.arrays import ranges
from mlmetrics._model.history import History, columns_of
from mlmetrics.cli._render.terminal import Terminal

# The least and the greatest value of a cell. Both are NaN if one of its values is not finite.
_Range = tuple[float, float]


def sparkline(terminal: Terminal, values: Sequence[float], cells: int) -> str:
    starts = _cell_starts(0, len(values), len(values), cells)[1] if len(values) else ()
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
            (before, last), values = seen.get(name, (0, -1)), columns_of(part)[1]
            count = len(values) if counts is None else counts.get(name, 1)
            if size := len(values):
                first, own_starts = _cell_starts(before, size, count, cells)
                columns.append(values)
                starts += [offset + start for start in own_starts]
                owners.append((name, len(own_starts), first == last))
                seen[name], offset = (before + size, first + len(own_starts) - 1), offset + size
        new, at = ranges(columns, starts), 0
        for name, size, continues in owners:
            own = found.setdefault(name, [])
            if continues:
                new[at] = _joined(own.pop(), new[at])
            own += new[at : at + size]
            at += size
    return {name: _drawn(terminal, own) for name, own in found.items()}


@lru_cache(maxsize=64)  # The names of a wide step have the same counts.
def _cell_starts(before: int, size: int, count: int, cells: int) -> tuple[int, tuple[int, ...]]:
    """The first cell of `size` points after `before` others of `count`, and each cell's start."""
    cells = min(cells, count)
    first, last = (
        min(((row + 1) * cells - 1) // count, cells - 1) for row in (before, before + size - 1)
    )
    return first, (0, *(count * cell // cells - before for cell in range(first + 1, last + 1)))


def _joined(one: _Range, other: _Range) -> _Range:
    if math.isnan(one[0]) or math.isnan(other[0]):
        return math.nan, math.nan
    return min(one[0], other[0]), max(one[1], other[1])


def _drawn(terminal: Terminal, cells: Sequence[_Range]) -> str:
    levels = "▁▂▃▄▅▆▇█" if terminal.unicode else "_.-~=+*#"
    # In halves, since a sum or a difference of the whole values can overflow.
    known = sorted([low * 0.5 + high * 0.5 for low, high in cells if low == low])
    middle = known[len(known) // 2] if known else 0.0
    halves = [(high if low * 0.5 + high * 0.5 > middle else low) * 0.5 for low, high in cells]
    finite = [half for half in halves if half == half] or [0.0]
    least, top = min(finite), len(levels) - 1
    if not (span := max(finite) - least):
        return "".join([levels[top // 2] if half == half else "!" for half in halves])
    return "".join([levels[round((h - least) / span * top)] if h == h else "!" for h in halves])
