"""Show one run: its state, metrics and their curves, media, alerts, time spent and params.

In a curve, ! marks NaN or an infinity.

examples:
  mlmetrics show                  the run that started last
  mlmetrics show --run trial-7 -m 'val/*'
  mlmetrics show logs/fit --canonical
"""

from __future__ import annotations

import argparse
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from mlmetrics._model import Summary
from mlmetrics._model.attempts import Unknown
from mlmetrics._model.measures import is_bookkeeping
from mlmetrics._model.names import chosen
from mlmetrics._model.objective import mode_of
from mlmetrics._model.progress import last_logged
from mlmetrics._model.ranking import extreme
from mlmetrics.analysis import divergence, progress
from mlmetrics.analysis._overview import is_moment, metric_names
from mlmetrics.cli import _options
from mlmetrics.cli._render import format, health, media, runs_data
from mlmetrics.cli._render.attempts import attempts_table
from mlmetrics.cli._render.output import note, print_json, safe
from mlmetrics.cli._render.sparklines import sparklines
from mlmetrics.cli._render.table import Cell, Column, natural_width, table
from mlmetrics.cli._render.terminal import BOLD, CYAN, DIM, RED, Terminal
from mlmetrics.readers import History, NoHistory, RunView
from mlmetrics.readers._curves import expected_counts
from mlmetrics.readers._view import chunks


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _options.add_location(parser)
    _options.add_metric(parser, "all")
    _options.add_mode(parser, "the metrics chosen with -m, or else those of unknown kind")
    about = "also show the commit, command line, versions and host"
    parser.add_argument("--provenance", action="store_true", help=about)
    _options.add_json(parser)
    _options.add_event_options(parser)


def run(args: argparse.Namespace) -> int:
    view = _options.one_run(_options.open_reader(args), args)
    names = metric_names([view])
    logged = list(view.media)
    if args.metric:
        wanted = chosen("metric", args.metric, [*dict.fromkeys(names + logged)])
        names, logged = ([n for n in wanted if n in held] for held in (view.metrics, view.media))
    if args.json:
        shown = replace(view, metrics={name: view.metrics[name] for name in names})
        print_json(runs_data.entry(view, shown))
        return 0
    if not args.metric:  # The rows of the histograms have these.
        names = [name for name in names if not is_moment(view, name)]
    try:
        parts, lack = chunks(view, names), ""
    except NoHistory as error:
        parts, lack = iter(()), str(error)
    terminal = Terminal.detect()
    nothing = [] if logged else ["No metrics yet."]
    sections = [
        list(_heading(terminal, view)),
        _metrics(terminal, view, names, parts, args) if names else nothing,
        *media.sections(terminal, view, logged, whole=bool(args.metric)),
        health.alerts_table(terminal, view),
        health.time_table(terminal, view),
        attempts_table(terminal, view),
        _pairs(terminal, "params", view.params),
        _pairs(terminal, "labels", view.labels),
        _pairs(terminal, "provenance", (args.provenance and view.provenance) or {}),
    ]
    print("\n\n".join("\n".join(lines) for lines in sections if lines), flush=True)
    if lack:
        note(f"No curves: {lack}")
    return 0


def _heading(terminal: Terminal, view: RunView) -> Iterator[str]:
    state = terminal.paint(view.outcome, format.STATE_STYLES[view.outcome])
    title = f"{view.name} ({view.run_id})" if view.name else view.run_id
    yield f"{terminal.paint(safe(title), BOLD)} of job {safe(view.job)}: {state}"
    if view.error:
        lines = f"Error: {view.error}".split("\n")
        yield "\n  ".join(terminal.paint(safe(line), RED) for line in lines)
    if diverged := divergence(view):
        yield terminal.paint(safe(f"Its {diverged.metric} {diverged}"), RED)
    if view.note:
        yield f"Note: {safe(view.note)}"
    if view.objective:
        yield f"Objective: {format.EXTREMES[view.objective[1]]} {safe(view.objective[0])}"
    if (done := progress(view)) and view.state != "finished":
        seconds, silent = done.seconds_left, time.time() - (last_logged(view) or 0)
        is_overdue = seconds is None or silent > max(2 * seconds, 10)
        left = "" if is_overdue else f", {format.duration(seconds or 0)} left"
        yield f"Progress: step {done.step} of {done.total_steps}{left}"
    if view.stop_reason:
        yield f"Stop reason: {safe(view.stop_reason)}"
    if view.partial:
        is_exact = view.unknown == Unknown()
        lack = (
            "its history lacks points" if is_exact else "its counts and best values may lack points"
        )
        yield f"Partial: it resumed on another disk, so {lack}."
    if parent := view.parent:
        job = "" if parent.job == view.job else f" of job {parent.job}"
        yield safe(f"Branch of {parent.run_id}{job} from step {parent.step}")
    now = time.time()
    started = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(view.start_time))
    facts = [f"Started {started} ({format.duration(now - view.start_time)} ago)"]
    if view.end_time is not None:
        facts.append(f"ended {format.duration(view.end_time - view.start_time)} later")
    elif latest := last_logged(view):
        facts.append(f"last logged {format.duration(now - latest)} ago")
    if len(view.attempts) > 1:
        facts.append(format.count(len(view.attempts), "attempt"))
    yield ", ".join(facts)


def _metrics(
    terminal: Terminal,
    view: RunView,
    names: Sequence[str],
    parts: Iterator[Mapping[str, History]],
    args: argparse.Namespace,
) -> list[str]:
    rows: list[list[Cell]] = []
    blank = Cell("")
    for name in names:
        summary = view.metrics[name]
        last = Cell(format.reading(name, summary.last), "" if math.isfinite(summary.last) else RED)
        bests = [_best(name, summary, mode) for mode in _modes(name, view, args)]
        first, *more = bests or [[blank] * 2]
        rows.append([Cell(name), last, Cell(str(summary.step)), *first])
        rows += [[blank] * 3 + cells for cells in more]
    headers = ("metric", "last", "step", "best", "at step")
    columns = [
        Column(header, cells, right=header != "metric", least=24 if header == "metric" else None)
        for header, cells in zip(headers, zip(*rows, strict=True), strict=True)
    ]
    cells = min(max((terminal.columns or 80) - natural_width(columns) - 2, 12), 60)
    if drawn := sparklines(terminal, parts, expected_counts(view), cells):
        curves = [Cell(drawn.get(row[0].text, ""), CYAN) for row in rows]
        columns.append(Column("curve", curves, rank=1))
    return table(terminal, columns).lines


def _modes(name: str, view: RunView, args: argparse.Namespace) -> tuple[str, ...]:
    """Where nothing says which extreme is the best, both are shown."""
    if args.mode and args.metric:
        return (args.mode,)
    if not (mode := mode_of(name, [view])) and is_bookkeeping(name):
        return ()
    mode = mode or args.mode
    return (mode,) if mode else ("min", "max")


def _best(name: str, summary: Summary, mode: str) -> list[Cell]:
    value, step = extreme(summary, mode)
    if value is None:
        return [Cell("-", DIM)] * 2
    return [Cell(f"{format.reading(name, value)} {mode}"), Cell(str(step))]


def _pairs(terminal: Terminal, title: str, values: Mapping[str, object]) -> list[str]:
    """A long value wraps rather than being cut, since this is the place to read it whole."""
    names = sorted(values)
    columns = [
        Column(title, [Cell(name) for name in names]),
        Column("", [Cell(format.param(values[name], exact=True)) for name in names]),
    ]
    return table(replace(terminal, columns=None), columns).lines if names else []
