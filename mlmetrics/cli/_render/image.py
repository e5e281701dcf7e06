"""Curves drawn to a PNG, SVG or PDF file, by matplotlib."""

from __future__ import annotations

import io
import math
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import Any

from mlmetrics._util.format import printable
from mlmetrics._util.log import logger, optional
from mlmetrics.analysis import Chart, Line, Panel
from mlmetrics.cli._render.chart import off_the_axis

FORMATS = ("png", "svg", "pdf")

# The first six stay apart for colour-blind readers.
_COLOURS = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"),
    *("#7a52a3", "#8c6d31", "#a6b727", "#555555"),
)
# Dashes of different lengths let curves that coincide show through one another.
_DASHES = ("-", (0, (5, 3)), (0, (1.2, 2.2)), (0, (7, 2, 1.5, 2)))
# The legend's share of the picture's height, and how many keys it has.
_LEGEND_SHARE, _MOST_KEYS = 0.22, 40
_STYLE = {
    "axes.edgecolor": "#999999",
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "axes.titleweight": "bold",
    "font.size": 9.5,
    "grid.color": "#e8e8e8",
    # Publishers refuse Type 3 fonts, which are the default.
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "mlmetrics",
    # A name with dollar signs is not a formula.
    "text.parse_math": False,
    "text.usetex": False,
}


def load() -> Any:
    return optional("matplotlib", "matplotlib", "plotting to a file")


def save(path: Path, chart: Chart) -> None:
    kind, drawn = path.suffix[1:].lower(), io.BytesIO()
    undated = {"CreationDate" if kind == "pdf" else "Date": None}
    with load().rc_context(_STYLE), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        _figure(chart).savefig(drawn, format=kind, dpi=130, metadata=undated)
    if kind != "svg" and any("missing from" in str(warning.message) for warning in caught):
        logger.warning("The font lacks some characters of the names. An SVG file keeps them.")
    path.write_bytes(_with_palette(drawn) if kind == "png" else drawn.getvalue())


def _with_palette(png: io.BytesIO) -> bytes:
    """A chart has few colours, and takes a third of the bytes with a palette of them."""
    image, small = import_module("PIL.Image"), io.BytesIO()  # matplotlib requires Pillow.
    image.open(png).convert("RGB").quantize(256).save(small, "png")
    return small.getvalue()


def _figure(chart: Chart) -> Any:
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure  # Not pyplot, which looks for a display.

    panels = chart.panels
    across = 2 if len(panels) == 4 else min(len(panels), 3)
    down = math.ceil(len(panels) / across)
    wide, high = (8.0, 4.2) if across == 1 else (4.2 * across, 3.2 * down)
    figure = Figure(figsize=(wide, high), layout="constrained")
    FigureCanvasAgg(figure)  # To measure the legend.
    lines = dict(sorted({line.index: line for panel in panels for line in panel.lines}.items()))
    pens, handles = _pens(list(lines.values()), chart.ordered), {}
    for number, panel in enumerate(panels, 1):
        axes = figure.add_subplot(down, across, number)
        axes.set(title=_short(panel.metric, 80 if across == 1 else 38), xlabel=_short(chart.x, 50))
        for line in panel.lines:
            handles[line.index] = _draw(
                axes, line, *pens[line.index], crowded=len(panel.lines) > 12
            )
        _format_axes(axes, panel, log=chart.log)
        for line in panel.lines:
            _mark_cut_points(axes, line, pens[line.index][0])
    keys = [(handles[index], line.label) for index, line in lines.items()]
    foot = _add_legend(figure, keys, chart.caption) + 0.12
    total = max(high + foot, foot / _LEGEND_SHARE)
    figure.set_figheight(total)
    figure.get_layout_engine().set(rect=(0, foot / total, 1, 1 - foot / total))
    return figure


def _pens(lines: Sequence[Line], ordered: bool) -> dict[int, tuple[Any, Any]]:
    """The colour and the dashes of each key. Dashes tell apart those that share a colour."""
    pens, used = {}, Counter[int]()
    last = max((line.colour or 0 for line in lines), default=0)
    for line in lines:
        index = line.index if line.colour is None else line.colour
        colour = _COLOURS[index % len(_COLOURS)]
        if ordered and last:
            colour = load().colormaps["viridis"](0.88 * index / last)
        turn = used[index % len(_COLOURS)]
        used[index % len(_COLOURS)] += 1
        # Few runs may be meant to coincide, and must then show through one another.
        few = line.colour is None and not line.band and len(lines) <= len(_COLOURS)
        dashes = _DASHES[(index if few and len(line.curve.xs) <= 500 else turn) % len(_DASHES)]
        pens[line.index] = colour, dashes if line.dashes is None else _DASHES[line.dashes]
    return pens


def _add_legend(figure: Any, keys: Sequence[tuple[Any, str]], caption: str) -> float:
    """In as many columns as fit. Gives its height in inches."""
    if len(keys) > _MOST_KEYS:
        logger.warning(
            "The legend names only the first %d lines. --color-by and --over need fewer keys.",
            _MOST_KEYS,
        )
    handles = [handle for handle, _ in keys[:_MOST_KEYS]]
    labels = [label for _, label in keys[:_MOST_KEYS]]
    title, labels = _factored(labels)
    caption = "\n".join(filter(None, (caption, _short(title, 110))))
    size = 9.5 if len(keys) <= 10 else 8
    for rows in range(math.ceil(len(handles) / 8), len(handles) + 1):
        legend = figure.legend(
            handles,
            ["run"] * len(handles),
            title=caption or None,
            loc="lower center",
            ncols=math.ceil(len(handles) / rows),
            frameon=False,
            fontsize=size,
            title_fontsize=8.5,
            handlelength=2.8,
            handletextpad=0.5,
            columnspacing=1.4,
            labelspacing=0.3,
        )
        # Set afterwards, because matplotlib leaves out a label that starts with an underscore.
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set_text(_short(label, 70 if len(keys) <= 10 else 56))
        for sample in legend.get_lines():
            sample.set_linewidth(1.6)
        box = legend.get_window_extent()
        if box.width <= 0.98 * figure.bbox.width or rows == len(handles):
            break
        legend.remove()
    return float(box.height / figure.dpi)


def _factored(labels: list[str]) -> tuple[str, list[str]]:
    """A title and the labels. Where long labels list the same params, it names those once."""
    parts = [re.split(r"(?:^| )([^ =]+)=", label) for label in labels]
    names = parts[0][1::2]
    alike = all(not each[0] and each[1::2] == names for each in parts)
    if not (alike and len(labels) > 4 and max(map(len, labels)) > 28):
        return "", labels
    return ", ".join(names), [", ".join(each[2::2]) for each in parts]


def _draw(axes: Any, line: Line, colour: Any, dashes: Any, *, crowded: bool) -> Any:
    curve = line.curve
    if line.raw:
        axes.plot(line.raw.xs, line.raw.drawable(), color=colour, alpha=0.25, lw=0.8, zorder=1.9)
    if line.band:
        low, high = (edge.drawable() for edge in line.band)
        if len(curve.xs) == 1:
            axes.vlines(curve.xs, low, high, color=colour, alpha=0.5)
        axes.fill_between(curve.xs, low, high, color=colour, alpha=0.18, lw=0, zorder=1.8)
    ys = curve.drawable()
    edges = zip(curve.xs, pairwise([0.0, *ys]), strict=True)
    if gaps := [x for x, (before, y) in edges if math.isnan(y) and not math.isnan(before)]:
        foot = axes.get_xaxis_transform()
        axes.plot(gaps, [0] * len(gaps), "x", color=colour, transform=foot, clip_on=False, zorder=3)
    # A point with no neighbour has no line to show it.
    around = [math.nan, *ys, math.nan]
    alone = [n for n in range(len(ys)) if math.isnan(around[n]) and math.isnan(around[n + 2])]
    axes.plot([curve.xs[n] for n in alone], [ys[n] for n in alone], "o", color=colour, ms=4)
    thickness = 1.1 if crowded else 1.8
    if len(ys) > 500:
        thickness = 1.3 if line.raw or line.band else 0.8
    return axes.plot(curve.xs, ys, color=colour, lw=thickness, ls=dashes)[0]


def _mark_cut_points(axes: Any, line: Line, colour: Any) -> None:
    """A triangle on the edge, wherever a line leaves the axis."""
    low, high = map(float, axes.get_ylim())
    curve, edge = line.raw or line.curve, axes.get_xaxis_transform()
    sides = [(y > high) - (y < low) for y in curve.drawable()]
    for side, height, shape in ((-1, 0, "v"), (1, 1, "^")):
        steps = zip(curve.xs, pairwise([0, *sides]), strict=True)
        if xs := [x for x, (before, now) in steps if now == side != before]:
            style = {"color": colour, "ms": 4.5, "transform": edge, "clip_on": False}
            axes.plot(xs, [height] * len(xs), shape, scalex=False, scaley=False, **style)


def _format_axes(axes: Any, panel: Panel, *, log: bool) -> None:
    from matplotlib import ticker

    whole = all(x == int(x) for line in panel.lines for x in line.curve.xs)
    axes.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=whole, steps=[1, 2, 5, 10]))
    start, stop = axes.get_xlim()
    axes.xaxis.set_major_formatter(lambda x, _: _tick(x, short=stop - start >= 1e6))
    log = log and any(math.isfinite(y) for line in panel.lines for y in line.curve.ys)
    remarks = [off_the_axis(panel)]
    if any(line.curve.gaps() for line in panel.lines):
        remarks.append(f"× NaN{', ≤ 0' if log else ''} or ∞")
    if about := "\n".join(filter(None, remarks)):
        axes.set_title(about, loc="right", fontsize=8, fontweight="normal", color="#666666")
    if log:
        axes.set_yscale("log")
    if panel.limits != (None, None):
        _limit(axes, panel, log)
    if log:
        low, high = axes.get_ylim()
        if high < low * 5:
            axes.yaxis.set_major_locator(ticker.AutoLocator())
        elif high < low * 1000:
            axes.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter(lambda y, _: f"{y:g}")
        axes.yaxis.set_minor_locator(ticker.NullLocator())


def _limit(axes: Any, panel: Panel, log: bool) -> None:
    """An end that is left open fits what is shown, and not what was cut off."""
    low, high = panel.limits
    curves = (c for line in panel.lines for c in (line.curve, line.raw, *(line.band or ())) if c)
    floor = low if low is not None else math.ulp(0) if log else -math.inf
    ceiling = math.inf if high is None else high
    shown = [y for curve in curves for y in curve.drawable() if floor <= y <= ceiling]
    shown += (end for end in panel.limits if end is not None)
    least, most = min(shown), max(shown)
    if log:
        margin = (most / least) ** 0.05 if most > least else 2
        least, most = least / margin, most * margin
    else:
        margin = (most - least) / 20 or abs(most) or 1
        least, most = least - margin, most + margin
    axes.set_ylim(least if low is None else low, most if high is None else high)


def _tick(x: float, *, short: bool) -> str:
    """With `short`, as tokens and environment steps are written: 2.5M."""
    for unit, size in (("T", 1e12), ("B", 1e9), ("M", 1e6)):
        if short and size / 10 <= abs(x) < 1e15 and (abs(x) >= size or unit == "M"):
            return f"{x / size:.12g}{unit}"
    return f"{x:,.12g}"


def _short(text: str, most: int) -> str:
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"
