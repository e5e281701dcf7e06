"""Give runs a name, a note or labels, and change nothing else.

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

_SHOWN = ("job", "run_id", "name", "note", "labels")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _options.add_scope(parser)
    about = "the run with this id, short id or name; may be repeated"
    parser.add_argument("--run", action="append", help=about)
    parser.add_argument("--name", help="a name to show for the run")
    parser.add_argument("--note", metavar="TEXT", help="a note, which replaces the one before")
    about = "a label to set; may be repeated"
    parser.add_argument("--label", type=_label, action="append", metavar="KEY=VALUE", help=about)
    parser.add_argument(
        "--json", action="store_true", help="print JSON: a list if --run is repeated"
    )


def run(args: argparse.Namespace) -> int:
    if args.run is None:
        raise UsageError("name the run with --run; `mlmetrics runs` lists them")
    if args.name is None and args.note is None and not args.label:
        raise UsageError("give --name, --note or --label")
    labels = dict(args.label or ())
    if twice := [key for key, value in args.label or () if labels[key] != value]:
        raise UsageError(f"--label gives {twice[0]!r} two values")
    try:
        checked_annotation(args.name, args.note, labels)
    except (TypeError, ValueError) as error:
        raise UsageError(str(error)) from None
    reader = _options.open_reader(args)
    results = []
    # All are found first, so that a misspelt name changes nothing.
    for view in [_options.named_run(reader, args, text) for text in args.run]:
        view = reader.annotate(view.run_id, view.job, name=args.name, note=args.note, labels=labels)
        results.append({key: getattr(view, key) for key in _SHOWN})
        note(f"Annotated run {view.run_id!r} of job {view.job!r}.")
    if args.json:
        print_json(results if results[1:] else results[0])
    return 0


def _label(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE, as in team=vision")
    return key.strip(), value.strip()
