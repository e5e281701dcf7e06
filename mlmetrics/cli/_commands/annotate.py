"""Give a run a name, a note or labels, and change nothing else.

examples:
  mlmetrics annotate --run 3d090a1b2 --name baseline --note "the run in table 2"
  mlmetrics annotate runs/ --run baseline --label keep=yes --label stage=paper
  mlmetrics annotate --run baseline --note "" --label keep=

Empty text removes a name, note or label. The run may be live, and then its sinks get the change.
For one that has ended, `mlmetrics export` sends it.
"""

from __future__ import annotations

import argparse

from mlmetrics.cli import _options
from mlmetrics.cli._errors import UsageError
from mlmetrics.cli._render.output import note, print_json
from mlmetrics.readers._annotation import checked_annotation


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _options.add_location(parser)
    parser.add_argument("--name", help="a name to show for the run")
    parser.add_argument("--note", metavar="TEXT", help="a note, which replaces the one before")
    about = "a label to set; may be repeated"
    parser.add_argument("--label", type=_label, action="append", metavar="KEY=VALUE", help=about)
    _options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    if args.run is None:
        raise UsageError("name the run with --run; `mlmetrics runs` lists them")
    if args.name is None and args.note is None and not args.label:
        raise UsageError("give --name, --note or --label")
    labels = dict(args.label or ())
    try:
        checked_annotation(args.name, args.note, labels)
    except (TypeError, ValueError) as error:
        raise UsageError(str(error)) from None
    reader = _options.open_reader(args)
    view = _options.one_run(reader, args)
    view = reader.annotate(view.run_id, view.job, name=args.name, note=args.note, labels=labels)
    if args.json:
        print_json({key: getattr(view, key) for key in ("job", "run_id", "name", "note", "labels")})
    note(f"Annotated run {view.run_id!r} of job {view.job!r}.")
    return 0


def _label(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE, as in team=vision")
    return key.strip(), value.strip()
