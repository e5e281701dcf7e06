"""The options that commands share, and the runs that they choose."""

from __future__ import annotations

import argparse
import math
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from mlmetrics._model import NotFound
from mlmetrics._util.env import default_root
from mlmetrics.cli._errors import Failure
from mlmetrics.cli._select import abbreviates
from mlmetrics.readers import Reader, RunView, read
from mlmetrics.readers._base import job_runs
from mlmetrics.readers._open import is_mlflow_uri, is_server_url


def add_location(
    parser: argparse.ArgumentParser, *, source: bool = False, several: bool = False
) -> None:
    """LOCATION, --job and --run.

    With `source`, the location is called SOURCE and is required. With `several`, --run gives a list
    of patterns, for `_select.runs`.
    """
    kinds = "runs, event files or other logs on disk, or the URL of a Pushgateway or Prometheus"
    if source:
        parser.add_argument("location", metavar="SOURCE", help=kinds)
    else:
        default = " (default: MLMETRICS_DIR, else .mlmetrics)"
        parser.add_argument("location", metavar="LOCATION", nargs="?", help=kinds + default)
    parser.add_argument("--job", help="only this job")
    if several:
        about = "only this run, or those that match a pattern; may be repeated"
        parser.add_argument("--run", metavar="RUN_ID", action="append", help=about)
    else:
        parser.add_argument("--run", metavar="RUN_ID", help="only this run")


def add_metric(parser: argparse.ArgumentParser, default: str) -> None:
    about = f"a metric, or a pattern such as 'val/*'; may be repeated (default: {default})"
    parser.add_argument("-m", "--metric", action="append", metavar="NAME", help=about)


def add_mode(parser: argparse.ArgumentParser, subject: str) -> None:
    about = f"whether less or more is better, for {subject} (default: guessed from its name)"
    parser.add_argument("--mode", choices=("min", "max"), help=about)


def add_event_options(parser: argparse.ArgumentParser, *, filters: bool = True) -> None:
    group = parser.add_argument_group("for event files and other tools' logs")
    group.add_argument("--each", action="store_true", help="every child directory is a run")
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
    location = str(default_root()) if args.location is None else args.location
    is_local = "://" not in location and not (is_server_url(location) or is_mlflow_uri(location))
    if must_exist and is_local and not os.path.exists(os.path.expanduser(location)):
        advice = "name a location, or set MLMETRICS_DIR"
        if args.location is not None:
            metric = ", and a metric with -m" if hasattr(args, "metric") else ""
            advice = f"a run is chosen with --run, a job with --job{metric}"
        raise Failure(f"there is no directory {location}; {advice}")
    names = ("each", "canonical", "tags", "ignore")
    given: dict[str, Any] = {name: getattr(args, name, None) for name in names}
    return read(location, **{name: value for name, value in given.items() if value})


def chosen_runs(reader: Reader, args: argparse.Namespace) -> list[RunView]:
    """The runs that --job and --run select, oldest first. A name that matches none is an error."""
    return job_runs(reader, args.job) if args.run is None else [reader.run(args.run, args.job)]


def one_run(reader: Reader, args: argparse.Namespace) -> RunView:
    """The run that --run names, else the one that started last."""
    if args.run is not None:
        try:
            return reader.run(args.run, args.job)
        except NotFound:
            # A narrow table shows only the end of a long id.
            views = [v for v in reader.runs(args.job) if abbreviates(args.run, v.run_id)]
            if len(views) != 1:
                raise
            return views[0]
    if not (views := job_runs(reader, args.job)):
        raise Failure(no_runs(reader, args))
    return views[-1]


def no_runs(reader: Reader, args: argparse.Namespace) -> str:
    if reader._explained:
        return "nothing to read"  # A warning has just said why.
    states = " or ".join(getattr(args, "state", None) or ())
    return f"there are no {states + ' ' if states else ''}runs at {reader.location}"
