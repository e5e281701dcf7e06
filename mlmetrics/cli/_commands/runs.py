"""List runs, with the params that differ and the metrics that matter.

examples:
  mlmetrics runs
  mlmetrics runs --job sweep --sort val/accuracy
  mlmetrics runs --state running -m 'val/*' -p lr
  mlmetrics runs --where 'lr<0.01' --at val/loss
  mlmetrics runs http://localhost:9091 --csv > runs.csv
"""

from __future__ import annotations

import argparse
import csv
import sys
from collections.abc import Sequence
from datetime import datetime, timezone
from typing import Any

from mlmetrics._model.objective import split_mode
from mlmetrics.cli import _options, _select
from mlmetrics.cli._render import format, runs_data, runs_table
from mlmetrics.cli._render.output import note, print_json, safe
from mlmetrics.cli._render.runs_table import RunsTable
from mlmetrics.cli._render.terminal import Terminal
from mlmetrics.readers import RunView
from mlmetrics.readers._frames import TIMES, run_rows


def add_arguments(parser: argparse.ArgumentParser) -> None:
    runs_table.add_arguments(parser)
    _options.add_at(parser)
    formats = parser.add_mutually_exclusive_group()
    _options.add_json(formats)
    formats.add_argument("--csv", action="store_true", help="print CSV")
    _options.add_event_options(parser)


def run(args: argparse.Namespace) -> int:
    reader = _options.open_reader(args)
    views = _select.in_states(_select.runs(reader, args), args.state)
    if views:
        runs_table.check_names(views, args)
    else:
        note(f"mlmetrics runs: {_options.no_runs(reader, args)}")
    if args.json:
        print_json(runs_data.entries(views, args))
    elif args.csv:
        table = RunsTable(views, args)
        _print_csv([runs_data.narrowed(view, args) for view in table.listed()])
    elif views:
        _print_tables(views, args)
    return 0


def _print_tables(views: Sequence[RunView], args: argparse.Namespace) -> None:
    """One for each job, since jobs have their own params and metrics, unless runs are ranked."""
    terminal = Terminal.detect()
    groups: dict[str, list[RunView]] = {}
    for view in views:
        groups.setdefault("" if args.sort else view.job, []).append(view)
    # A job that lacks the metric of --at has nothing to show.
    at = args.at and split_mode(args.at)[0]
    held = (each for each in groups.values() if not at or any(at in v.metrics for v in each))
    tables = (RunsTable(group, args) for group in held)
    texts = ("\n".join([t.heading(terminal), *t.lines(terminal, t.listed())]) for t in tables)
    print("\n\n".join(texts))


def _print_csv(views: Sequence[RunView]) -> None:
    columns, rows = run_rows(views)
    # All text is quoted, so that a spreadsheet that splits at semicolons finds no new cell in it.
    writer = csv.writer(sys.stdout, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_cell, columns))
    for row in rows:
        writer.writerow(
            _time(value) if name in TIMES else _cell(value)
            for name, value in zip(columns, row, strict=True)
        )


def _time(seconds: float | None) -> str:
    return "" if seconds is None else datetime.fromtimestamp(seconds, timezone.utc).isoformat()


def _cell(value: Any) -> Any:
    if value is None or type(value) in (int, float):
        return value
    text = safe(value if isinstance(value, str) else format.param(value))
    # A spreadsheet takes these, also in their wide forms, as the start of a formula.
    return f"'{text}" if text.lstrip().startswith(tuple("=+-@＝＋－＠")) else text
