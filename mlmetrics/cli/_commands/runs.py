"""List runs, with the params that differ and the metrics that matter.

Each job has a table, oldest run first, with up to four metrics, the objective first. A metric shows
its best value, or its last if nothing says which way is better. * marks the best run. The trend is
`improving` if the first metric's best value lies in the last tenth of the steps. For a running run
with total_steps, `done` and `left` give its progress, at the pace since this attempt's first point.
--json and --csv hold every metric and param, unless -m or -p narrows them.

examples:
  mlmetrics runs
  mlmetrics runs --job sweep --sort val/accuracy
  mlmetrics runs --state running -m 'val/*' -p lr
  mlmetrics runs --where 'lr<0.01' --at val/loss
  mlmetrics runs http://localhost:9091 --csv > runs.csv
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from mlmetrics._model.objective import split_mode
from mlmetrics.cli import _options, _select
from mlmetrics.cli._render import runs_data, runs_table
from mlmetrics.cli._render.output import note, print_json, safe
from mlmetrics.cli._render.runs_table import RunsTable
from mlmetrics.cli._render.terminal import Terminal
from mlmetrics.readers import RunView
from mlmetrics.readers._csv import csv_lines


def add_arguments(parser: argparse.ArgumentParser) -> None:
    runs_table.add_arguments(parser)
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
        listed = table.listed()
        shown = [runs_data.narrowed(view, args) for view in listed]
        sys.stdout.writelines(csv_lines(shown, safe, list(map(table.whole, listed))))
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
