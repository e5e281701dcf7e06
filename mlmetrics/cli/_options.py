"""The options that commands share, and the runs that they choose."""

from __future__ import annotations

import argparse
import math
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from mlmetrics._model import where
from mlmetrics._model.identity import find
from mlmetrics._util.env import default_root
from mlmetrics.cli._errors import Failure
from mlmetrics.readers import Reader, RunView, read
from mlmetrics.readers._base import ReaderHooks, job_runs, only
from mlmetrics.readers._open import is_mlflow_uri, is_server_url


def add_location(
    parser: argparse.ArgumentParser, *, source: bool = False, several: bool = False
) -> None:
    """Any number of LOCATION, and --job, --where and --run.

    With `source`, a location is called SOURCE and is required. With `several`, --run gives a list
    of patterns, for `_select.runs`.
    """
    add_scope(parser, source=source)
    about = "only the run with this id, short id or name"
    if several:
        about += ", or those that match a pattern; may be repeated"
    parser.add_argument("--run", action="append" if several else "store", help=about)


def add_scope(parser: argparse.ArgumentParser, *, source: bool = False) -> None:
    kinds = "runs, event files or other logs on disk, or the URL of a Pushgateway or Prometheus"
    if source:
        parser.add_argument("location", metavar="SOURCE", nargs="+", help=kinds)
    else:
        default = " (default: MLMETRICS_DIR, else .mlmetrics)"
        parser.add_argument("location", metavar="LOCATION", nargs="*", help=kinds + default)
    parser.add_argument("--job", help="only this job")
    about = "only runs that pass a test such as 'lr<0.01' or state=finished; may be repeated"
    parser.add_argument(
        "--where", action="append", default=[], type=_test, metavar="TEST", help=about
    )


def _test(text: str) -> where.Test:
    try:
        return where.parse(text)[0]
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def add_metric(parser: argparse.ArgumentParser, default: str) -> None:
    about = f"a metric, or a pattern such as 'val/*'; may be repeated (default: {default})"
    parser.add_argument("-m", "--metric", action="append", metavar="NAME", help=about)


def add_mode(parser: argparse.ArgumentParser, subject: str) -> None:
    about = f"whether less or more is better, for {subject} (default: as declared, or by its name)"
    parser.add_argument("--mode", type=str.lower, choices=("min", "max"), help=about)


def add_by(parser: argparse.ArgumentParser) -> None:
    about = "take a run's best value of a metric, or its last (default: best)"
    parser.add_argument(
        "--by", type=str.lower, choices=("best", "last"), default="best", help=about
    )


def add_at(parser: argparse.ArgumentParser) -> None:
    about = "take every metric at the step where this one was best; may end in :min or :max"
    parser.add_argument("--at", metavar="METRIC", help=about)


def add_event_options(parser: argparse.ArgumentParser, *, filters: bool = True) -> None:
    group = parser.add_argument_group("for event files and other tools' logs")
    group.add_argument(
        "--each",
        action="store_true",
        help="read all the event files in a child directory as one run",
    )
    group.add_argument(
        "--canonical", action="store_true", help="give tags the names that the adapters use"
    )
    if not filters:
        return
    group.add_argument(
        "--tag", dest="tags", action="append", metavar="PATTERN", help="read only these tags"
    )
    group.add_argument("--ignore", action="append", metavar="PATTERN", help="leave these tags out")


def add_json(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def seconds(text: str) -> float:
    """An argparse type: a number above zero."""
    return number(text, lambda value: 0 < value < math.inf, "a number of seconds above 0")


def number(text: str, allowed: Callable[[float], bool], kind: str) -> float:
    with suppress(ValueError):
        if allowed(value := float(text)):
            return value
    raise argparse.ArgumentTypeError(f"{text!r} is not {kind}")


def open_reader(args: argparse.Namespace, *, must_exist: bool = True) -> Reader:
    """A command that waits for runs passes `must_exist=False`. To the others it is a typo."""
    locations = args.location or [str(default_root())]
    for location in locations if must_exist else ():
        is_url = "://" in location or is_server_url(location) or is_mlflow_uri(location)
        if not (is_url or os.path.exists(os.path.expanduser(location))):
            advice = "name a location, or set MLMETRICS_DIR"
            if args.location:
                metric = ", and a metric with -m" if hasattr(args, "metric") else ""
                advice = f"a run is chosen with --run, a job with --job{metric}"
            raise Failure(f"there is no directory {location}; {advice}")
    names = ("each", "canonical", "tags", "ignore")
    given: dict[str, Any] = {name: getattr(args, name, None) for name in names}
    return read(locations, **{name: value for name, value in given.items() if value})


def passing_runs(reader: Reader, args: argparse.Namespace) -> list[RunView]:
    """The runs that --job and --where select, oldest first."""
    return where.select(job_runs(reader, args.job), args.where)


def named_run(reader: Reader, args: argparse.Namespace, text: str) -> RunView:
    """The run that `text` names, among those that --job and --where select."""
    if not args.where:
        return reader.run(text, args.job)
    if found := find(passing_runs(reader, args), text):
        return only(found, text)
    run_id = reader.run(text, args.job).run_id
    raise Failure(f"run {run_id!r} is not one{_conditions(args)}")


def one_run(reader: Reader, args: argparse.Namespace) -> RunView:
    """The run that --run names, else the one that started last."""
    if args.run is not None:
        return named_run(reader, args, args.run)
    if not (views := passing_runs(reader, args)):
        raise Failure(no_runs(reader, args))
    return views[-1]


def narrow_to_id(reader: Reader, args: argparse.Namespace) -> None:
    """Turn a name in --run into an id and a job. The run may have gone, or be still to come."""
    if args.run is None or any(v.run_id == args.run for v in reader.find_runs(args.job, args.run)):
        return
    views = [view for view in reader.find_runs(args.job, None) if args.job in (None, view.job)]
    if found := find(views, args.run, loose=False):
        view = only(found, args.run)
        args.job, args.run = view.job, view.run_id


def no_runs(reader: Reader, args: argparse.Namespace) -> str:
    if ReaderHooks(reader).has_explained:
        return "nothing to read"  # A warning has just said why.
    states = " or ".join(getattr(args, "state", None) or ())
    which = f"{states + ' ' if states else ''}runs{_conditions(args)}"
    return f"there are no {which} at {reader.location}"


def _conditions(args: argparse.Namespace) -> str:
    return f" where {' and '.join(map(str, args.where))}" if args.where else ""
