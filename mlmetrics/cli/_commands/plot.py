"""Draw the curves of several runs, in the terminal or to a PNG or SVG file.

examples:
  mlmetrics plot
  mlmetrics plot --job sweep -m 'val/*' --top 5
  mlmetrics plot -m train/batch_loss --log --smooth 0.9 -x time -o loss.png
"""

from __future__ import annotations

import argparse
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from mlmetrics._model import training_time
from mlmetrics._model.ranking import Ranking
from mlmetrics.cli import _options, _select
from mlmetrics.cli._errors import Failure, UsageError
from mlmetrics.cli._render import chart, format, image
from mlmetrics.cli._render.curves import Curve, Line, Panel, positive, smoothed, thinned
from mlmetrics.cli._render.output import note, print_json, safe
from mlmetrics.cli._render.terminal import Terminal
from mlmetrics.readers import RunView

# More than a picture has pixels across a panel, or a terminal has dots.
_SLICES = 1200
_MOST_PANELS = 24


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _options.add_location(parser, several=True)
    _select.add_state(parser)
    _options.add_metric(parser, "the most informative")
    parser.add_argument(
        "-x",
        "--x",
        choices=("step", "time"),
        default="step",
        help="the x axis: the step, or each run's own training time (default: step)",
    )
    parser.add_argument("--log", action="store_true", help="a logarithmic y axis")
    parser.add_argument(
        "--smooth",
        type=_weight,
        default=0.0,
        metavar="WEIGHT",
        help="a moving average, from 0 (none) to just under 1; the raw curve stays, faintly",
    )
    parser.add_argument(
        "--top",
        type=_at_least_one,
        default=10,
        metavar="N",
        help="at most this many runs, the best by the first metric (default: 10)",
    )
    _options.add_mode(parser, "the first metric")
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("-o", "--output", type=Path, metavar="FILE", help="a .png or .svg file")
    _options.add_json(formats)
    _options.add_event_options(parser)


def _weight(text: str) -> float:
    return _options.number(text, lambda value: 0 <= value < 1, "a weight from 0 to under 1")


def _at_least_one(text: str) -> int:
    return int(_options.number(text, lambda n: n >= 1 and n.is_integer(), "a whole number from 1"))


def run(args: argparse.Namespace) -> int:
    if args.output is not None:
        if args.output.suffix[1:].lower() not in image.FORMATS:
            raise UsageError(f"--output must end in .png or .svg, not {args.output.name!r}")
        image.load()
    reader = _options.open_reader(args)
    if not (views := _select.in_states(_select.runs(reader, args), args.state)):
        raise Failure(_options.no_runs(reader, args))
    metrics = _metrics(views, args)
    views = _best([v for v in views if not v.metrics.keys().isdisjoint(metrics)], metrics[0], args)
    panels = [Panel(name, _lines(views, name, args)) for name in metrics]
    if not (panels := [panel for panel in panels if panel.lines]):
        raise Failure(
            f"{reader.location} has a summary of {metrics[0]!r}, but no history. Read the run's "
            "MLMETRICS_DIR, or a Prometheus that the remote-write sink sends to."
        )
    if args.json:
        print_json([_entry(views[line.index], p, line) for p in panels for line in p.lines])
        return 0
    panels, x_name = (panels, "step") if args.x == "step" else _in_time_units(panels)
    if args.output is not None:
        image.save(args.output, panels, x_name=x_name, log=args.log)
        note(f"Wrote {args.output}.")
    else:
        _print(panels, x_name, args.log)
    return 0


def _metrics(views: Sequence[RunView], args: argparse.Namespace) -> list[str]:
    if args.metric:
        names = _select.chosen("metric", args.metric, _select.metric_names(views), strict=True)
    elif not (names := _select.headline(views, 1 if args.output is None else 2)):
        raise Failure("these runs have logged no metric yet")
    if len(names) > _MOST_PANELS and not args.json:
        note(f"Only the first {_MOST_PANELS} of the {len(names):,} metrics are drawn.")
        return names[:_MOST_PANELS]
    return names


def _best(views: list[RunView], metric: str, args: argparse.Namespace) -> list[RunView]:
    """The top runs in their order of starting, so that a colour does not change with rank."""
    if len(views) <= args.top:
        return views
    mode = args.mode or _select.mode_of(metric)
    order = Ranking(metric, mode).ranked(views) if mode else views[::-1]
    which = f"with the {format.EXTREMES[mode]} {metric}" if mode else "that started last"
    note(f"Of {len(views):,} runs, these are the {args.top} {which}. --top shows more.")
    chosen = set(map(id, order[: args.top]))
    return [view for view in views if id(view) in chosen]


def _lines(views: Sequence[RunView], metric: str, args: argparse.Namespace) -> list[Line]:
    lines = []
    for index, (view, label) in enumerate(zip(views, _labels(views), strict=True)):
        if metric in view.metrics and (history := view.history(metric)):
            raw = Curve(history.steps if args.x == "step" else history.timestamps, history.values)
            curves = [smoothed(raw, args.smooth), raw] if args.smooth else [raw]
            curves = [positive(curve) if args.log else curve for curve in curves]
            curves = [thinned(curve, _SLICES) for curve in curves]
            if args.x == "time":
                elapsed = partial(training_time, view, view.start_time)
                curves = [Curve(list(map(elapsed, c.xs)), c.ys) for c in curves]
            lines.append(Line(index, label, *curves))
    return lines


def _labels(views: Sequence[RunView]) -> list[str]:
    several_jobs = len({view.job for view in views}) > 1
    names, labels = _select.differing_params(views)[:3], []
    for view in views:
        shown = (n for n in names if view.params.get(n, view.run_id) != view.run_id)
        params = (f" {name}={format.param(view.params[name])}" for name in shown)
        run = f"{view.job}/{view.run_id}" if several_jobs else view.run_id
        labels.append(f"{run} {''.join(params)}".rstrip())
    return labels


def _entry(view: RunView, panel: Panel, line: Line) -> dict[str, object]:
    points = {"x": list(line.curve.xs), "y": list(line.curve.ys)}
    return {"job": view.job, "run_id": view.run_id, "metric": panel.metric, **points}


def _in_time_units(panels: list[Panel]) -> tuple[list[Panel], str]:
    longest = max(max(line.curve.xs) for panel in panels for line in panel.lines)
    units = (("days", 86400, 4), ("hours", 3600, 3), ("minutes", 60, 5), ("seconds", 1, -math.inf))
    name, unit = next((name, unit) for name, unit, least in units if longest >= least * unit)

    def scaled(curve: Curve) -> Curve:
        return Curve([x / unit for x in curve.xs], curve.ys)

    def scaled_line(line: Line) -> Line:
        return replace(line, curve=scaled(line.curve), raw=line.raw and scaled(line.raw))

    return [Panel(panel.metric, list(map(scaled_line, panel.lines))) for panel in panels], name


def _print(panels: Sequence[Panel], x_name: str, log: bool) -> None:
    terminal = Terminal.detect()
    labels = {line.index: line.label for panel in panels for line in panel.lines}
    rows = (terminal.rows - len(labels) - 2) // len(panels) - 1 if terminal.columns else 20
    size = terminal.columns or 80, min(max(rows, 12), 30)
    for panel in panels:
        print(*chart.chart(terminal, panel, size, x_name=x_name, log=log), "", sep="\n")
    for index, label in sorted(labels.items()):
        mark = terminal.paint(*chart.key(terminal, index))
        print(terminal.fit(f"{mark} {safe(label)}"))
