"""Curves drawn to a PNG or SVG file, by matplotlib."""

from __future__ import annotations

import io
import math
import warnings
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from mlmetrics._util.log import logger, optional
from mlmetrics.cli._render.curves import Line, Panel
from mlmetrics.cli._render.output import printable

FORMATS = ("png", "svg")

# The first six stay apart for colour-blind readers.
_COLOURS = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"),
    *("#7a52a3", "#8c6d31", "#a6b727", "#555555"),
)
# Dashes of different lengths let curves that coincide show through one another.
_DASHES = ("-", (0, (5, 3)), (0, (1.2, 2.2)), (0, (7, 2, 1.5, 2)))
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
    "svg.fonttype": "none",
    "svg.hashsalt": "mlmetrics",
    # A name with dollar signs is not a formula.
    "text.parse_math": False,
    "text.usetex": False,
}


def load() -> Any:
    return optional("matplotlib", "matplotlib", "plotting to a file")


def save(path: Path, panels: Sequence[Panel], *, x_name: str, log: bool) -> None:
    kind, drawn = path.suffix[1:].lower(), io.BytesIO()
    with load().rc_context(_STYLE), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        figure = _figure(panels, x_name, log)
        figure.savefig(drawn, format=kind, dpi=130, metadata={"Date": None})
    if kind == "png" and any("missing from" in str(warning.message) for warning in caught):
        logger.warning("The font lacks some characters of the names. An SVG file keeps them.")
    path.write_bytes(_with_palette(drawn) if kind == "png" else drawn.getvalue())


def _with_palette(png: io.BytesIO) -> bytes:
    """A chart has few colours, and takes a third of the bytes with a palette of them."""
    image, small = import_module("PIL.Image"), io.BytesIO()  # matplotlib requires Pillow.
    image.open(png).convert("RGB").quantize(256).save(small, "png")
    return small.getvalue()


def _figure(panels: Sequence[Panel], x_name: str, log: bool) -> Any:
    from matplotlib.figure import Figure  # Not pyplot, which looks for a display.

    across = 2 if len(panels) == 4 else min(len(panels), 3)
    down = math.ceil(len(panels) / across)
    lines = sorted({line.index: line for panel in panels for line in panel.lines}.items())
    labels = [_short(line.label, 70) for _, line in lines]
    wide, high = (8.0, 4.2) if across == 1 else (4.2 * across, 3.2 * down)
    keys_across = max(1, min(len(lines), int(wide / (0.6 + 0.085 * max(map(len, labels))))))
    foot = 0.15 + 0.21 * math.ceil(len(lines) / keys_across)
    figure = Figure(figsize=(wide, high + foot), layout="constrained")
    figure.get_layout_engine().set(rect=(0, foot / (high + foot), 1, high / (high + foot)))
    handles = {}
    for number, panel in enumerate(panels, 1):
        axes = figure.add_subplot(down, across, number)
        axes.set(title=_short(panel.metric, 80 if across == 1 else 38), xlabel=x_name)
        for line in panel.lines:
            handles[line.index] = _draw(axes, line)
        _format_axes(axes, panel, log=log, whole=x_name == "step")
    legend = figure.legend(
        [handles[index] for index, _ in lines],
        ["run"] * len(lines),
        loc="lower center",
        ncols=keys_across,
        frameon=False,
        handlelength=3,
    )
    # Set afterwards, because matplotlib leaves out a label that starts with an underscore.
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)
    return figure


def _draw(axes: Any, line: Line) -> Any:
    colour, curve = _COLOURS[line.index % len(_COLOURS)], line.curve
    if line.raw:
        axes.plot(line.raw.xs, line.raw.drawable(), color=colour, alpha=0.25, lw=0.8, zorder=1.9)
    if gaps := curve.gaps():
        foot = axes.get_xaxis_transform()
        axes.plot(gaps, [0] * len(gaps), "x", color=colour, transform=foot, clip_on=False, zorder=3)
    ys = curve.drawable()
    # A point with no neighbour has no line to show it.
    around = [math.nan, *ys, math.nan]
    alone = [n for n in range(len(ys)) if math.isnan(around[n]) and math.isnan(around[n + 2])]
    axes.plot([curve.xs[n] for n in alone], [ys[n] for n in alone], "o", color=colour, ms=4)
    if len(ys) > 500:
        return axes.plot(curve.xs, ys, color=colour, lw=1.3 if line.raw else 0.8)[0]
    return axes.plot(curve.xs, ys, color=colour, lw=1.8, ls=_DASHES[line.index % len(_DASHES)])[0]


def _format_axes(axes: Any, panel: Panel, *, log: bool, whole: bool) -> None:
    from matplotlib import ticker

    axes.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=whole, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(lambda x, _: f"{x:,.12g}")
    if any(line.curve.gaps() for line in panel.lines):
        about = f"× NaN{', ≤ 0' if log else ''} or ∞"
        axes.set_title(about, loc="right", fontsize=8, fontweight="normal", color="#666666")
    if log and any(math.isfinite(y) for line in panel.lines for y in line.curve.ys):
        axes.set_yscale("log")
        low, high = axes.get_ylim()
        if high < low * 5:
            axes.yaxis.set_major_locator(ticker.AutoLocator())
        elif high < low * 1000:
            axes.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter(lambda y, _: f"{y:g}")
        axes.yaxis.set_minor_locator(ticker.NullLocator())


def _short(text: str, most: int) -> str:
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"
