"""What compare, importance, diff and check share."""

from __future__ import annotations

import argparse
from collections.abc import Iterable

from mlmetrics._model import where
from mlmetrics.cli import _options, _select
from mlmetrics.cli._errors import Failure
from mlmetrics.cli._render.output import safe
from mlmetrics.cli._render.terminal import BOLD, DIM, Terminal
from mlmetrics.readers import RunView


def add_sweep_options(parser: argparse.ArgumentParser) -> None:
    _options.add_location(parser, several=True)
    about = "the metric to judge by (default: the runs' objective)"
    parser.add_argument("-m", "--metric", metavar="NAME", help=about)
    _options.add_mode(parser, "that metric")
    _options.add_by(parser)
    about = "the param that a configuration is repeated over; may be repeated (default: seed)"
    parser.add_argument("--over", action="append", metavar="PARAM", help=about)


def add_group_by(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--group-by",
        action="append",
        metavar="PARAM",
        help="a param or label that makes a configuration; may be repeated "
        "(default: the params that differ, but for seeds and those that only name a run)",
    )


def add_tasks(parser: argparse.ArgumentParser) -> None:
    about = "the param or label, or `job`, that names a run's task; compares on each, and over all"
    parser.add_argument("--tasks", metavar="PARAM", help=about)
    about = "give gaps to the configuration that passes a test such as method=a; may be repeated"
    parser.add_argument("--baseline", action="append", type=_test, metavar="TEST", help=about)


def _test(text: str) -> str:
    try:
        where.parse(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return text


def selected(args: argparse.Namespace) -> list[RunView]:
    reader = _options.open_reader(args)
    if not (views := _select.runs(reader, args)):
        raise Failure(_options.no_runs(reader, args))
    return views


def names(given: Iterable[str] | None) -> list[str]:
    """The names of a repeated option, each of which may be a list with commas."""
    return [name.strip() for text in given or () for name in text.split(",") if name.strip()]


def identity(view: RunView) -> dict[str, str | None]:
    """A run in JSON."""
    return {name: getattr(view, name) for name in ("job", "run_id", "name", "state", "outcome")}


def conclude(terminal: Terminal, notes: Iterable[str], verdict: str, style: str = BOLD) -> None:
    print()
    for note in notes:
        print(terminal.paint(safe(note), DIM))
    print(terminal.paint(safe(verdict), style))
