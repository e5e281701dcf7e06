"""Write the views of `mlmetrics ui` to one HTML file, which opens offline. It needs the ui extra.

It holds results, media, numeric params, the text params that tell configurations apart, and an
error's type and step.

examples:
  mlmetrics report -o report.html
  mlmetrics report --job sweep --where 'lr<0.1' -m val/accuracy -o sweep.html
"""

from __future__ import annotations

import argparse
from pathlib import Path

from mlmetrics._model import where
from mlmetrics._model.objective import check_logged
from mlmetrics.analysis._grouping import group_runs
from mlmetrics.analysis._wording import joined
from mlmetrics.cli import _options, _select
from mlmetrics.cli._commands import _deciding
from mlmetrics.cli._errors import Failure, UsageError
from mlmetrics.cli._render import format
from mlmetrics.cli._render.output import note


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _deciding.add_sweep_options(parser)
    _deciding.add_tasks(parser)
    add = parser.add_argument
    add("-o", "--output", type=Path, required=True, metavar="FILE", help="the .html file to write")
    about = "also keep all params, labels, notes, errors' messages, provenance and locations"
    add("--full-provenance", action="store_true", help=about)
    _options.add_event_options(parser)


def run(args: argparse.Namespace) -> int:
    from mlmetrics.ui._anonymous import left_out
    from mlmetrics.ui._extra import require
    from mlmetrics.ui._report import MEDIA_BYTES, report
    from mlmetrics.ui._scope import Query

    if args.output.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"--output must end in .html, not {args.output.name!r}")
    if not args.output.parent.is_dir():
        raise UsageError(f"there is no directory {args.output.parent} to write the report in")
    require("A report", "plotly")
    reader = _options.open_reader(args)
    if not (runs := _select.runs(reader, args)):
        raise Failure(_options.no_runs(reader, args))
    if args.metric:
        check_logged(runs, args.metric)
    over = _deciding.names(args.over)
    group_runs(runs, over, tasks=args.tasks)  # It raises for an unknown param.
    for name in filter(None, [args.tasks, *(t.name for t in where.parse(args.baseline or ()))]):
        if where.lookup(name, runs)[0] == "label" and not args.full_provenance:
            raise UsageError(f"{name} is a label, which a report holds only with --full-provenance")
    judged = {name: getattr(args, name) for name in ("metric", "mode", "by", "tasks", "baseline")}
    page = report(reader, runs, Query.of({**judged, "over": over}), whole=args.full_provenance)
    args.output.write_text(page, "utf-8")
    note(f"Wrote {args.output}: {format.count(len(runs), 'run')}, {len(page) / 1e6:.1f} MB.")
    if any(run.media for run in runs):
        budget = f"as many steps as fit in a budget of {MEDIA_BYTES // 10**6} MB"
        note(f"It holds the runs' histograms, images, text and tables: {budget}.")
    if not args.full_provenance:
        kinds = left_out(runs, over).items()
        parts = [f"{kind} ({joined(names, 8)})" if names else kind for kind, names in kinds]
        note(f"Left out: {', '.join([*parts, 'the location'])}. --full-provenance keeps all.")
    return 0
