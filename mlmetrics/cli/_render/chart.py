"""Curves drawn in text."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

from mlmetrics.analysis._attention import marked_alerts
from mlmetrics.analysis._curves import Curve, Line, Panel
from mlmetrics.cli._render import format
from mlmetrics.cli._render.output import safe
from mlmetrics.cli._render.terminal import BOLD, DIM, RED, YELLOW, Terminal, width

# Red is left for values that are not finite.
_COLOURS = ("36", "33", "35", "32", "34", "38;5;208", "38;5;141", "38;5;218", "38;5;137", "39")
_MARKS = "*o+#@%=&$~"
# The bit of each dot of a Braille cell, by row and column.
_DOTS = ((0x01, 0x08), (0x02, 0x10), (0x04, 0x20), (0x40, 0x80))


def key(terminal: Terminal, index: int) -> tuple[str, str]:
    """The text and the style that stand for line `index` in a legend."""
    text = "●" if terminal.colour and terminal.unicode else _MARKS[index % len(_MARKS)]
    return text, _COLOURS[index % len(_COLOURS)]


def chart(
    terminal: Terminal, panel: Panel, size: tuple[int, int], *, x_name: str, log: bool = False
) -> list[str]:
    """A title, the plot and its x axis, in `size` columns and rows. Earlier lines lie on top."""
    columns, rows = size[0], max(size[1] - 3, 3)
    # Without colour, only different marks can tell lines apart.
    dots = terminal.unicode and (terminal.colour or not any(line.index for line in panel.lines))
    curves = [curve for line in panel.lines for curve in (line.curve, line.raw) if curve]
    edges = [edge for line in panel.lines for edge in line.band or ()]
    values = [y for curve in curves + edges for y in _heights(curve, log) if not math.isnan(y)]
    y_scale = _Scale(_ends(values, panel, log), rows * (4 if dots else 1))
    labels = _y_labels(y_scale, rows, log) if values else {}
    margin = max(map(len, labels.values()), default=0) + 1
    columns = max(columns - margin - 1, 8)
    x_scale = _Scale([x for curve in curves for x in curve.xs], columns * (2 if dots else 1))
    canvas = _Canvas(terminal, rows, dots)
    for line in reversed(panel.lines):
        for faint in filter(None, (line.raw, *(line.band or ()))):
            canvas.draw(_path(faint, x_scale, y_scale, log), ".", DIM, behind=True)
        canvas.draw(_path(line.curve, x_scale, y_scale, log), *_pen(terminal, line))
    gaps = {x_scale.position(x) // (2 if dots else 1) for curve in curves for x in curve.gaps()}

    runs = [line.runs[0] for line in panel.lines if len(line.runs) == 1 and x_name == "step"]
    steps = [alert.step or 0 for run in runs for alert in marked_alerts(run)]
    marks = {x_scale.position(step) // (2 if dots else 1): "^" for step in steps}

    side, tick, corner, rule = "│┤└─" if terminal.unicode else "|++-"
    title = terminal.paint(safe(panel.metric), BOLD) + (" (log scale)" if log else "")
    if gaps:
        title += (
            f"  {terminal.paint('x', RED)} marks NaN{', 0 or less,' if log else ''} or infinity"
        )
    if marks:
        title += f"  {terminal.paint('^', YELLOW)} marks an alert"
    if cut_off := off_the_axis(panel):
        title += f"  {cut_off}"
    lines = [terminal.fit(title)]
    for row in range(rows):
        axis = f"{labels.get(row, ''):>{margin - 1}} {tick if row in labels else side}"
        lines.append((terminal.paint(axis, DIM) + canvas.row(row, columns)).rstrip())
    base = ("x" if column in gaps else marks.get(column, rule) for column in range(columns))
    styles = {"x": RED, "^": YELLOW, rule: DIM}
    painted = "".join(terminal.paint("".join(same), styles[mark]) for mark, same in groupby(base))
    lines.append(" " * margin + terminal.paint(corner, DIM) + painted)
    lines.append(" " * (margin + 1) + terminal.paint(_x_labels(x_scale, columns, x_name), DIM))
    return lines


def off_the_axis(panel: Panel) -> str:
    """Says how far the values go that the axis does not show."""
    ends = zip(("down", "up"), panel.beyond(), strict=True)
    found = [f"{way} to {format.number(value)}" for way, value in ends if value is not None]
    return f"off the axis: {' and '.join(found)}" if found else ""


def _ends(heights: Sequence[float], panel: Panel, log: bool) -> list[float]:
    low, high = (math.log10(end) if log and end else end for end in panel.limits)
    shown = (y for y in heights if (low is None or y >= low) and (high is None or y <= high))
    return [*shown, *(end for end in (low, high) if end is not None)]


class _Scale:
    """Maps the range of some values to whole numbers below `positions`, and others to its ends."""

    def __init__(self, values: Sequence[float], positions: int) -> None:
        self.low, self.high = min(values, default=0.0), max(values, default=0.0)
        self._last = positions - 1

    def position(self, value: float) -> int:
        # In halves, since the whole difference can overflow.
        span = self.high / 2 - self.low / 2
        value = min(max(value, self.low), self.high)
        return round((value / 2 - self.low / 2) / span * self._last) if span else self._last // 2

    def value(self, fraction: float) -> float:
        return self.low * (1 - fraction) + self.high * fraction


class _Canvas:
    def __init__(self, terminal: Terminal, rows: int, dots: bool) -> None:
        self._terminal, self._rows, self._dots = terminal, rows, dots
        self._cells: dict[tuple[int, int], tuple[str, str]] = {}

    def draw(
        self, path: Iterator[tuple[int, int]], mark: str, style: str, *, behind: bool = False
    ) -> None:
        bits: dict[tuple[int, int], int] = {}
        for x, y in path:
            cell = (y // 4, x // 2) if self._dots else (y, x)
            bits[cell] = bits.get(cell, 0) | _DOTS[3 - y % 4][x % 2]
        for cell, pattern in bits.items():
            if not (behind and cell in self._cells):
                self._cells[cell] = chr(0x2800 + pattern) if self._dots else mark, style

    def row(self, row: int, columns: int) -> str:
        cells = (self._cells.get((self._rows - 1 - row, n), (" ", "")) for n in range(columns))
        return "".join(self._terminal.paint(*cell) for cell in cells)


def _pen(terminal: Terminal, line: Line) -> tuple[str, str]:
    return _MARKS[line.index % len(_MARKS)], key(terminal, line.index)[1]


def _heights(curve: Curve, log: bool) -> list[float]:
    ys = curve.drawable()
    return [math.log10(y) if y > 0 else math.nan for y in ys] if log else ys


def _path(curve: Curve, x_scale: _Scale, y_scale: _Scale, log: bool) -> Iterator[tuple[int, int]]:
    points = [
        None if math.isnan(y) else (x_scale.position(x), y_scale.position(y))
        for x, y in zip(curve.xs, _heights(curve, log), strict=True)
    ]
    yield from filter(None, points)
    for start, end in pairwise(points):
        if start and end:
            across, up = end[0] - start[0], end[1] - start[1]
            for n in range(1, length := max(abs(across), abs(up))):
                yield start[0] + round(across * n / length), start[1] + round(up * n / length)


def _y_labels(scale: _Scale, rows: int, log: bool) -> dict[int, str]:
    count = min(rows // 4 + 1, 6)
    marked = {round((rows - 1) * n / count) for n in range(count + 1)}
    if scale.low == scale.high:
        marked = {rows // 2}
    values = {row: scale.value(1 - row / (rows - 1)) for row in marked}
    return _distinct({row: 10**y if log else y for row, y in values.items()})


def _distinct(values: dict[int, float]) -> dict[int, str]:
    """Labels with as many digits as it takes to tell them apart."""
    labels = {row: format.number(value) for row, value in values.items()}
    for digits in range(5, 17):
        if len(set(labels.values())) == len(labels):
            break
        labels = {row: f"{value:.{digits}g}" for row, value in values.items()}
    return labels


def _x_labels(scale: _Scale, columns: int, name: str) -> str:
    if scale.low == scale.high:
        return f"{name} {format.number(scale.low)}".center(columns).rstrip()
    low, high = _distinct({0: scale.low, 1: scale.high}).values()
    return low + f" {name} ".center(columns - width(low) - width(high)) + high
