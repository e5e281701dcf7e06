"""Plotly figures of curves and of a comparison, for `.plot()`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from html import escape
from typing import TYPE_CHECKING, Any

from mlmetrics._util.format import printable
from mlmetrics._util.log import logger
from mlmetrics.analysis import Comparison
from mlmetrics.analysis._chart import Chart, chart
from mlmetrics.analysis._curves import Curve, Line
from mlmetrics.analysis._legend import param_labels
from mlmetrics.analysis._overview import headline
from mlmetrics.analysis._phases import without_repeats
from mlmetrics.analysis._wording import configuration
from mlmetrics.readers import RunView
from mlmetrics.ui._extra import require
from mlmetrics.ui._table import PALETTE

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_MOST_PANELS, _MOST_GROUPS = 24, 30
_LONGEST_LABEL, _LONGEST_BESIDE = 72, 24
_DASHES = ("solid", "dash", "dot", "dashdot")
_LAYOUT = {"template": "plotly_white", "margin": {"l": 60, "r": 20, "t": 40, "b": 50}}


def of_runs(runs: Iterable[RunView], metrics: str | Iterable[str] | None, **options: Any) -> Figure:
    """`options` are those of `chart`. What it left out is a warning."""
    require("plot()", "plotly")
    views = list(runs)
    names = [metrics] if isinstance(metrics, str) else list(metrics or ())
    for name in names:
        if any(name in v.media for v in views) and not any(name in v.metrics for v in views):
            raise LookupError(f"{name!r} is not a number; mlmetrics.ui.show_media() shows it")
    if len(names) > _MOST_PANELS:
        raise ValueError(f"a figure has at most {_MOST_PANELS} metrics, not {len(names):,}")
    names = names or without_repeats(headline(views, 8), views)[: 1 if views[1:] else 4]
    drawn = chart(views, names, **options)
    for note in drawn.notes:
        logger.warning("%s", note)
    return of_chart(drawn)


def of_chart(drawn: Chart) -> Figure:
    from plotly.subplots import make_subplots

    if not drawn.panels:
        raise LookupError("these runs have no points to draw")
    columns = min(len(drawn.panels), 2)
    rows = math.ceil(len(drawn.panels) / columns)
    titles = [_text(panel.metric) for panel in drawn.panels]
    figure = make_subplots(rows, columns, subplot_titles=titles, vertical_spacing=0.35 / rows)
    listed: set[int] = set()
    for index, panel in enumerate(drawn.panels):
        values = (y for line in panel.lines for y in line.curve.drawable() if not math.isnan(y))
        top = max(values, default=1.0)
        for line in panel.lines:
            for trace in _traces(line, line.index not in listed, top):
                figure.add_scatter(**trace, row=index // columns + 1, col=index % columns + 1)
            listed.add(line.index)
    figure.update_xaxes(title="training seconds" if drawn.x == "time" else _text(drawn.x))
    scale = {"type": "log", "tickformat": ".4~g"} if drawn.log else {"exponentformat": "e"}
    figure.update_yaxes(**scale)
    figure.update_annotations(font_size=13)
    caption = {"text": _text(drawn.caption).replace("; ", ";<br>"), "font_size": 11}
    legend = {"showlegend": len(listed) > 1, "legend_title": caption}
    height = 100 + 280 * rows
    labels = (line.label for panel in drawn.panels for line in panel.lines)
    if len(listed) > 1 and max(map(len, labels)) > _LONGEST_BESIDE:
        # Beside the curves, it would take half of a notebook's width.
        below = {"orientation": "h", "x": 0, "y": -55 / (height - 90), "yanchor": "top"}
        figure.update_layout(legend={**below, "title_side": "top", "tracegroupgap": 0})
        height += 20 * min(len(listed), 8)
    # `uirevision` keeps the zoom when a live figure is replaced.
    layout = {"height": height, "hovermode": "x unified", "uirevision": "kept"}
    return figure.update_layout(**_LAYOUT, **layout, **legend, hoverlabel_namelength=-1)


def _traces(line: Line, in_legend: bool, top: float) -> Iterator[dict[str, Any]]:
    turn, place = divmod(line.index if line.colour is None else line.colour, len(PALETTE))
    turn = turn if line.dashes is None else line.dashes
    stroke = {"color": PALETTE[place], "dash": _DASHES[turn % len(_DASHES)], "width": 2}
    shared = {"name": _label(line.label), "legendgroup": str(line.index), "mode": "lines"}
    behind = {**shared, "showlegend": False, "hoverinfo": "skip"}
    if line.raw:
        yield {**behind, **_points(line.raw), "line": {**stroke, "width": 1}, "opacity": 0.2}
    if line.band:
        low, high = map(_points, line.band)
        outline = {name: high[name] + low[name][::-1] for name in "xy"}
        area = {"mode": "none", "fill": "toself", "fillcolor": stroke["color"], "opacity": 0.2}
        yield {**behind, **outline, **area}
    mode = "lines" if len(line.curve.xs) > 1 else "markers"
    yield {**shared, **_points(line.curve), "mode": mode, "line": stroke, "showlegend": in_legend}
    if marks := _gap_marks(line.curve, top):
        style = {"marker": {"symbol": "x", "color": stroke["color"]}, "showlegend": False}
        yield {**shared, **marks, **style, "hovertemplate": "NaN or infinite"}


def _gap_marks(curve: Curve, top: float) -> dict[str, Any]:
    """At the ends of each stretch of NaNs. A mark on every one would look like a flat curve."""
    gap = [False, *map(math.isnan, curve.drawable()), False]
    xs = [x for i, x in enumerate(curve.xs) if gap[i + 1] and not (gap[i] and gap[i + 2])]
    text = {"text": [" NaN or infinite"], "textposition": "middle right", "cliponaxis": False}
    return {"x": xs, "y": [top] * len(xs), "mode": "markers+text", **text} if xs else {}


def _points(curve: Curve) -> dict[str, list[float]]:
    return {"x": list(curve.xs), "y": curve.drawable()}


def of_comparison(comparison: Comparison) -> Figure:
    """Each configuration's centre and interval, and its runs' values, with the best at the top."""
    require("plot()", "plotly")
    from plotly.graph_objects import Figure

    counted = comparison.ranked
    groups, figure = counted[:_MOST_GROUPS], Figure()
    params = [group.params for group in groups]
    names = [_text(configuration(each)) for each in params]
    for place, (group, name) in enumerate(zip(groups, names, strict=True)):
        assert group.mean is not None
        colour = PALETTE[0] if group.contender else PALETTE[-1]
        low, high = group.interval or (group.mean, group.mean)
        bar = {"array": [high - group.mean], "arrayminus": [group.mean - low], "color": colour}
        shared = {"name": name, "mode": "markers", "marker_color": colour, "hoverinfo": "x+name"}
        figure.add_scatter(x=[group.mean], y=[place], error_x=bar, marker_size=10, **shared)
        if not group.tasks:  # Runs on different tasks share no scale.
            figure.add_scatter(x=group.values, y=[place] * group.n, opacity=0.4, **shared)
    better = "lower" if comparison.objective.mode == "min" else "higher"
    title = f"{comparison.objective.metric}, {better} is better: {comparison.stat}"
    title += f" and {100 * comparison.confidence:g}% interval. Blue could be the best."
    if len(groups) < len(counted):
        title += f" The first {len(groups)} of {len(counted):,}."
    figure.update_xaxes(title=_text(title), exponentformat="e")
    ticks = [_label(label or "the rest") for label in param_labels(params, comparison.group_by)]
    figure.update_yaxes(tickvals=list(range(len(groups))), ticktext=ticks, zeroline=False)
    layout = {"height": 130 + 28 * len(groups), "yaxis_range": [len(groups) - 0.5, -0.5]}
    return figure.update_layout(**_LAYOUT, **layout, showlegend=False, hoverlabel_namelength=-1)


def _label(text: str) -> str:
    """A long one would leave no room for the plot. Names differ at either end, so both stay."""
    half = _LONGEST_LABEL // 2
    return _text(text if len(text) <= _LONGEST_LABEL else f"{text[:half]}…{text[1 - half :]}")


def _text(text: str) -> str:
    """Plotly would read markup in it, and a formula between dollar signs."""
    return escape(printable(text), quote=False).replace("$", "&#36;")
