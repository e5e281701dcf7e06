"""Show what differs between two runs: params, provenance, results, and where the curves part.

examples:
  mlmetrics diff baseline trial-7
  mlmetrics diff monday tuesday /data/runs --job nightly --tolerance 1e-3
"""

from __future__ import annotations

import argparse
import math
from collections.abc import Sequence
from dataclasses import replace

from mlmetrics._model.measures import is_timing
from mlmetrics.analysis import Change, MetricDiff, diff
from mlmetrics.analysis._diff import TOLERANCE
from mlmetrics.analysis._overview import interest
from mlmetrics.cli import _options
from mlmetrics.cli._commands import _deciding
from mlmetrics.cli._render import format
from mlmetrics.cli._render.output import print_json
from mlmetrics.cli._render.table import Cell, Column, table
from mlmetrics.cli._render.terminal import DIM, Terminal

_NOTHING = Cell("-", DIM)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", metavar="RUN", nargs=2, help="a run's id, short id or name")
    _options.add_scope(parser)
    _options.add_by(parser)
    about = f"the relative difference up to which two values are equal (default: {TOLERANCE:g})"
    parser.add_argument("--tolerance", type=_tolerance, default=TOLERANCE, help=about)
    _options.add_json(parser)
    _options.add_event_options(parser)


def run(args: argparse.Namespace) -> int:
    reader = _options.open_reader(args)
    a, b = (_options.named_run(reader, args, text) for text in args.runs)
    result = diff(a, b, by=args.by, tolerance=args.tolerance)
    if args.json:
        print_json({"a": _deciding.identity(a), "b": _deciding.identity(b), **vars(result)})
        return 0
    terminal = Terminal.detect()
    sections = {
        "outcome": result.outcome,
        "param": result.params,
        "label": result.labels,
        "provenance": result.provenance,
    }
    tables = [_changes(title, changes, args.runs) for title, changes in sections.items() if changes]
    if result.metrics:
        tables.append(_metrics(result.metrics, args.runs))
    # Nothing is cut, since the end of a long value may be all that differs.
    whole = replace(terminal, columns=None)
    print("\n\n".join("\n".join(table(whole, columns).lines) for columns in tables))
    _deciding.conclude(terminal, result.notes, result.verdict)
    return 0


def _changes(title: str, changes: Sequence[Change], runs: Sequence[str]) -> list[Column]:
    def cell(change: Change, side: str) -> Cell:
        held = change.only_in in (None, side)
        return Cell(format.param(getattr(change, side), exact=True)) if held else _NOTHING

    return [
        Column(title, [Cell(change.name) for change in changes]),
        *(
            Column(run, [cell(c, side) for c in changes])
            for run, side in zip(runs, "ab", strict=True)
        ),
    ]


def _metrics(metrics: Sequence[MetricDiff], runs: Sequence[str]) -> list[Column]:
    rows = sorted(metrics, key=lambda each: interest(each.metric))

    def values(side: str) -> list[Cell]:
        held = ((row.metric, getattr(row, side)) for row in rows)
        return [_NOTHING if v is None else Cell(format.reading(name, v)) for name, v in held]

    columns = [
        Column("metric", [Cell(row.metric) for row in rows]),
        Column("value", [Cell(row.mode or "last") for row in rows]),
        *(Column(run, values(side), right=True) for run, side in zip(runs, "ab", strict=True)),
        Column("change", [_change(row) for row in rows], right=True),
    ]
    if any(row.shared_steps is not None for row in rows):
        columns.append(Column("curves", [_curves(row) for row in rows]))
    return columns


def _change(row: MetricDiff) -> Cell:
    if row.a is None or row.b is None or not math.isfinite(change := row.b - row.a):
        return _NOTHING
    return Cell(f"{'+' if change > 0 else ''}{format.number(change)}")


def _curves(row: MetricDiff) -> Cell:
    if row.parting:
        return Cell(f"part at step {row.parting.step}")
    if is_timing(row.metric) or row.a is None or row.b is None:
        return _NOTHING
    return Cell("agree" if row.shared_steps else "no step in common", DIM)


def _tolerance(text: str) -> float:
    return _options.number(text, lambda value: 0 <= value < math.inf, "a number from 0")
