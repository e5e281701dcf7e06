"""Draw the curves of several runs, in the terminal or to a PNG, SVG or PDF file.

A metric on the x axis is interpolated between its steps, and points outside of those are left out.
With --color-by, more than ten numbers are put into six ranges. --json prints the points that would
be drawn: job, run_id, label, metric, x and y; a mean has runs, low and high.

Each metric has a panel, up to 24. A long curve is cut into 1,200 slices, and each keeps its first,
last, least and greatest point, so a spike of one step is drawn. NaN and infinities break the line,
and are marked on the x axis.

The y axis leaves outliers off if they would take up more than three quarters of its height, or half
with --log. Outliers are the extreme 2% of a curve's points, and a loss that has grown to 20 times
both its start and the other runs' values. The title says how far they go.

With --over, a line is the mean of a configuration's runs that ended well. Runs that log at
different steps are interpolated. A mean ends where its shortest run does, since beyond that it
would show only the runs that lasted.

examples:
  mlmetrics plot
  mlmetrics plot --job sweep -m 'val/*' --top 5
  mlmetrics plot -m train/batch_loss --log --smooth 0.9 -x time -o loss.png
  mlmetrics plot --over seed -x tokens --ylim 2 4 -o figure.pdf
  mlmetrics plot -m val/loss --overlay --top 3
  mlmetrics plot --color-by lr -o sweep.svg
"""

from __future__ import annotations

import argparse
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mlmetrics._model.names import chosen
from mlmetrics.analysis import Chart, Curve, Line, Panel, chart
from mlmetrics.analysis._bands import BANDS
from mlmetrics.analysis._overview import headline, metric_names
from mlmetrics.analysis._phases import without_repeats
from mlmetrics.cli import _options, _select
from mlmetrics.cli._commands import _deciding
from mlmetrics.cli._errors import Failure, UsageError
from mlmetrics.cli._render import chart as text_chart
from mlmetrics.cli._render import image
from mlmetrics.cli._render.output import note, print_json, safe
from mlmetrics.cli._render.terminal import DIM, Terminal
from mlmetrics.readers import RunView

_MOST_PANELS = 24
_TOP, _TOP_BY_COLOUR = 10, 200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _options.add_location(parser, several=True)
    _select.add_state(parser)
    _options.add_metric(parser, "the objective, and the most informative")
    add = parser.add_argument
    about = "the x axis: step, time (each run's training time), or a metric such as epoch or tokens"
    add("-x", "--x", default="step", metavar="AXIS", help=f"{about} (default: step)")
    about = "draw a metric's phases in one panel, such as train/loss with val/loss"
    add("--overlay", action="store_true", help=about)
    add("--log", action="store_true", help="a logarithmic y axis")
    about = "the ends of the y axis; each a number, auto (without spikes) or all (default: auto)"
    add("--ylim", nargs=2, type=_end, default=("auto", "auto"), metavar=("LOW", "HIGH"), help=about)
    about = "a moving average, from 0 (none) to just under 1; the raw curve stays, faintly"
    add("--smooth", type=_weight, default=0.0, metavar="WEIGHT", help=about)
    about = "draw each configuration's mean over this param, such as seed, with a band"
    add("--over", action="append", metavar="PARAM", help=about)
    _deciding.add_group_by(parser)
    about = "the band: a standard deviation, the mean's 95%% interval, or the range (default: sd)"
    add("--band", type=str.lower, choices=BANDS, help=about)
    add("--color-by", metavar="PARAM", help="a colour for each value of this param or label")
    about = (
        "at most this many lines, the best by the first metric "
        f"(default: {_TOP}, or {_TOP_BY_COLOUR} with --color-by)"
    )
    add("--top", type=_at_least_one, metavar="N", help=about)
    _options.add_mode(parser, "the first metric")
    formats = parser.add_mutually_exclusive_group()
    about = "a .png, .svg or .pdf file"
    formats.add_argument("-o", "--output", type=Path, metavar="FILE", help=about)
    _options.add_json(formats)
    _options.add_event_options(parser)


def _weight(text: str) -> float:
    return _options.number(text, lambda value: 0 <= value < 1, "a weight from 0 to under 1")


def _at_least_one(text: str) -> int:
    return int(_options.number(text, lambda n: n >= 1 and n.is_integer(), "a whole number from 1"))


def _end(text: str) -> float | str:
    if text.lower() in ("auto", "all"):
        return text.lower()
    return _options.number(text, lambda value: abs(value) < 1e150, "a number, auto or all")


def run(args: argparse.Namespace) -> int:
    _check_usage(args)
    reader = _options.open_reader(args)
    if not (views := _select.in_states(_select.runs(reader, args), args.state)):
        raise Failure(_options.no_runs(reader, args))
    metrics = _metrics(views, args)
    drawn = chart(
        views,
        metrics,
        x=args.x,
        over=_deciding.names(args.over) or None,
        group_by=_deciding.names(args.group_by) or None,
        band=args.band or "sd",
        color_by=args.color_by,
        smooth=args.smooth,
        log=args.log,
        top=args.top or (_TOP_BY_COLOUR if args.color_by else _TOP),
        mode=args.mode,
        overlay=args.overlay,
    )
    for text in drawn.notes:
        note(text)
    if drawn.hidden:
        note(f"--top shows the other {drawn.hidden:,}.")
    if not drawn.panels:
        raise Failure(
            "there is no point to draw"
            if drawn.notes[bool(drawn.hidden) :]
            else f"{reader.location} has a summary of {metrics[0]!r}, but no history. Read the "
            "run's MLMETRICS_DIR, or a Prometheus that the remote-write sink sends to."
        )
    if args.json:
        averaged = bool(args.over or args.group_by)
        print_json([_entry(line, averaged) for p in drawn.panels for line in p.lines])
        return 0
    drawn = replace(drawn, panels=tuple(_limited(panel, args.ylim) for panel in drawn.panels))
    drawn = _in_time_units(drawn) if drawn.x == "time" else drawn
    if args.output is not None:
        image.save(args.output, drawn)
        note(f"Wrote {args.output}.")
    else:
        _print(drawn)
    return 0


def _check_usage(args: argparse.Namespace) -> None:
    ends = [end for end in args.ylim if isinstance(end, float)]
    if ends[1:] and ends[0] >= ends[1]:
        raise UsageError("--ylim takes the lower end first, and then a higher one")
    if args.log and min(ends, default=1) <= 0:
        raise UsageError("with --log, the ends of --ylim must be above 0")
    if args.band and not (args.over or args.group_by):
        raise UsageError("--band is the spread of several runs, so it needs --over seed")
    if args.output is not None:
        if args.output.suffix[1:].lower() not in image.FORMATS:
            raise UsageError(f"--output must end in .png, .svg or .pdf, not {args.output.name!r}")
        image.load()


def _metrics(views: Sequence[RunView], args: argparse.Namespace) -> list[str]:
    if args.metric:
        names = chosen("metric", args.metric, metric_names(views))
        # What a pattern found twice is drawn once. A metric that was named is always drawn.
        distinct = names if args.json else without_repeats(names, views)
        if repeated := [name for name in names if name not in (*distinct, *args.metric)]:
            note(f"Left out, as the same curve as the epochs' means: {', '.join(repeated)}.")
        names = [name for name in names if name not in repeated]
    else:
        names = [name for name in without_repeats(headline(views, 5), views) if name != args.x]
        if not (names := names[: 1 if args.output is None else 2]):
            raise Failure("these runs have logged no metric yet")
    if len(names) > _MOST_PANELS and not args.json:
        note(f"Only the first {_MOST_PANELS} of the {len(names):,} metrics are drawn.")
        return names[:_MOST_PANELS]
    return names


def _entry(line: Line, averaged: bool) -> dict[str, object]:
    entry: dict[str, object] = {"job": line.runs[0].job, "run_id": line.runs[0].run_id}
    if averaged:
        entry = {"runs": list(map(_deciding.identity, line.runs))}
    entry |= {"label": line.label, "metric": line.metric}
    entry |= {"x": list(line.curve.xs), "y": list(line.curve.ys)}
    if averaged:
        entry["low"], entry["high"] = (c and list(c.ys) for c in line.band or (None, None))
    return entry


def _limited(panel: Panel, ylim: Sequence[float | str]) -> Panel:
    low, high = (
        end if isinstance(end, float) else None if end == "all" else auto
        for end, auto in zip(ylim, panel.limits, strict=True)
    )
    if low is not None and high is not None and low >= high:  # The end that was given wins.
        low, high = (end if isinstance(end, float) else None for end in ylim)
    return replace(panel, limits=(low, high))


def _in_time_units(drawn: Chart) -> Chart:
    longest = max(max(line.curve.xs) for panel in drawn.panels for line in panel.lines)
    units = (("days", 86400, 4), ("hours", 3600, 3), ("minutes", 60, 5), ("seconds", 1, -math.inf))
    name, unit = next((name, unit) for name, unit, least in units if longest >= least * unit)

    def scaled(curve: Curve) -> Curve:
        return Curve([x / unit for x in curve.xs], curve.ys)

    def scaled_line(line: Line) -> Line:
        band = line.band and (scaled(line.band[0]), scaled(line.band[1]))
        return replace(line, curve=scaled(line.curve), raw=line.raw and scaled(line.raw), band=band)

    panels = (replace(panel, lines=list(map(scaled_line, panel.lines))) for panel in drawn.panels)
    return replace(drawn, panels=tuple(panels), x=name)


def _print(drawn: Chart) -> None:
    terminal, panels = Terminal.detect(), drawn.panels
    labels = {line.index: line.label for panel in panels for line in panel.lines}
    rows = (terminal.rows - len(labels) - 2) // len(panels) - 1 if terminal.columns else 20
    size = terminal.columns or 80, min(max(rows, 12), 30)
    for panel in panels:
        lines = text_chart.chart(terminal, panel, size, x_name=safe(drawn.x), log=drawn.log)
        print(*lines, "", sep="\n")
    if drawn.caption:
        print(terminal.fit(terminal.paint(safe(drawn.caption), DIM)))
    for index, label in sorted(labels.items()):
        mark = terminal.paint(*text_chart.key(terminal, index))
        print(terminal.fit(f"{mark} {safe(label)}"))
