"""Remove ended and lost runs from a directory or a Pushgateway.

examples:
  mlmetrics clean --older-than 30d --dry-run
  mlmetrics clean --job sweep --state failed --state lost
  mlmetrics clean http://localhost:9091 --older-than 1h

A running run is never removed, nor is a file or a group that mlmetrics did not make. A run with the
label `keep`, or one that a sink still lacks a part of, is removed only with --force. Removing from
a directory deletes history for good, so it asks first.

The exit status is 1 if a listed run, or one that --run names, is not removed.
"""

from __future__ import annotations

import argparse
import re
import sys
import time
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING

from mlmetrics._model import ENDED, Objective
from mlmetrics._model.measures import mode_from_name
from mlmetrics._model.outcome import is_live, may_lead
from mlmetrics._model.ranking import Ranking
from mlmetrics._model.where import select
from mlmetrics.cli import _options
from mlmetrics.cli._errors import Failure
from mlmetrics.cli._render import format
from mlmetrics.cli._render.output import note, print_json, safe
from mlmetrics.readers import Reader, RunView
from mlmetrics.readers._folder import FolderReader, journals_of
from mlmetrics.readers._several import parts

if TYPE_CHECKING:
    from mlmetrics.readers._removal import Removal


_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_STATES = (*ENDED, "lost")


@dataclass(frozen=True)
class _Result:
    job: str
    run_id: str
    state: str
    removed: bool
    kept_because: str | None = None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _options.add_scope(parser)
    add = parser.add_argument
    add("--run", action="append", help="only the run with this id or name; may be repeated")
    about = "only runs that ended, or were last heard from, this long ago: 90m, 12h, 7d, 2w"
    add("--older-than", type=_age, metavar="AGE", help=about)
    about = "keep terminated, lost and failed runs at least this long, as they may resume"
    add("--retry-grace", type=_age, default=0.0, metavar="AGE", help=about)
    about = "while a job has runs that stay, keep its best run by each loss and score"
    add("--keep-best", action="store_true", help=about)
    add("--state", action="append", choices=_STATES, help="only this state; may be repeated")
    add("--dry-run", action="store_true", help="list what would be removed, and remove nothing")
    add("--force", action="store_true", help="also remove undelivered runs and those labelled keep")
    add("-y", "--yes", action="store_true", help="do not ask")
    _options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    reader = _options.open_reader(args)
    found = _found(reader, args)
    passed = set(map(id, select([each.view for each in found], args.where)))
    chosen = [each for each in found if id(each.view) in passed and _is_chosen(each.view, args)]
    if args.keep_best:
        best = _best_of_ongoing_jobs(found, chosen)
        chosen = [each for each in chosen if id(each.view) not in best]
    reasons = [(each, each.obstacle or _reason_to_spare(each, args)) for each in chosen]
    results = [_kept(each.view, reason) for each, reason in reasons if reason]
    removable = [each for each, reason in reasons if not reason]
    local = any(map(journals_of, parts(reader)))
    for each in removable:
        if not args.json:
            print(safe(_line(each.view)), flush=True)
        elif local and not (args.yes or args.dry_run):
            note(_line(each.view))
    if removable and local and not (args.yes or args.dry_run):
        _confirm(removable, reader)
    outcomes = [_result(each.view, False) if args.dry_run else _remove(each) for each in removable]
    if args.json:
        print_json(results + outcomes)
    count = len(removable) if args.dry_run else sum(each.removed for each in outcomes)
    running = sum(each.view.state == "running" for each in found)
    summary = f"{'Would remove' if args.dry_run else 'Removed'} {count:,}"
    summary += f" of {format.count(len(found), 'run')} at {reader.location}."
    note(f"{summary} Still running: {running:,}." if running else summary)
    refused = args.run is not None and (running or results)
    return int(bool(refused) or count < len(removable))


def _found(reader: Reader, args: argparse.Namespace) -> list[Removal]:
    """The runs that --job and --run select. A name that matches none is an error."""
    found: dict[tuple[int, str, str], Removal] = {}
    for text in args.run or [None]:
        one = argparse.Namespace(job=args.job, run=text)
        _options.narrow_to_id(reader, one)
        named = {
            (number, each.view.job, each.view.run_id): each
            for number, part in enumerate(parts(reader))
            for each in _removals(part, one)
        }
        if not named and text is not None:
            reader.run(text, args.job)
            raise Failure(f"to remove a run, give the whole of its own id, not {text!r}")
        found |= named
    return list(found.values())


def _removals(reader: Reader, args: argparse.Namespace) -> list[Removal]:
    from mlmetrics.readers._gateway import GatewayReader
    from mlmetrics.readers._lazy import LazyReader
    from mlmetrics.readers._prometheus import PrometheusReader
    from mlmetrics.readers._removal import in_directory

    if journals := journals_of(reader):
        return in_directory(journals, args.job, args.run)
    actual = reader.resolve() if isinstance(reader, LazyReader) else reader
    if isinstance(actual, GatewayReader):
        return actual._removals(args.job, args.run)
    if isinstance(actual, PrometheusReader):
        raise Failure(f"{reader.location} is a Prometheus, whose retention time removes old runs")
    if any(reader.find_runs(None, None)):
        kinds = actual.others.kinds() if isinstance(actual, FolderReader) else ()
        held = " and ".join(sorted(kinds)) or "runs"
        raise Failure(f"{reader.location} holds {held}, which are another program's")
    return []


def _is_chosen(view: RunView, args: argparse.Namespace) -> bool:
    ages = [args.older_than, None if view.state in ("finished", "stopped") else args.retry_grace]
    old = all(_silence(view) >= age for age in ages if age)
    return old and view.state in (args.state or _STATES)


def _best_of_ongoing_jobs(found: list[Removal], chosen: list[Removal]) -> set[int]:
    """The `id` of each view that `best()` could give, in the jobs that are not chosen whole."""
    going = {id(each.view) for each in chosen}
    best = set()
    for job in {each.view.job for each in found if id(each.view) not in going}:
        views = [each.view for each in found if each.view.job == job]
        goals = {view.objective for view in views if view.objective}
        names = {name for view in views for name in view.metrics}
        goals |= {Objective(name, mode) for name in names if (mode := mode_from_name(name))}
        for (metric, mode), by in product(goals, ("best", "last")):
            entered = [view for view in views if may_lead(view, metric) and not is_live(view)]
            best.add(id(Ranking(metric, mode, by).best(entered)))
    return best


def _reason_to_spare(removal: Removal, args: argparse.Namespace) -> str | None:
    if args.force:
        return None
    labels = {name.lower(): text.lower() for name, text in removal.view.labels.items()}
    if labels.get("keep", "no") not in ("no", "false", "0", "off"):
        return "it has the label keep (--force removes it)"
    if removal.unsent_to:
        sinks = " and ".join(removal.unsent_to)
        return f"it is not yet delivered to {sinks} (export it, or --force removes it)"
    return None


def _silence(view: RunView) -> float:
    return time.time() - (view.liveness.heartbeat if view.end_time is None else view.end_time)


def _line(view: RunView) -> str:
    return f"{view.job}  {view.run_id}  {view.state} {format.duration(_silence(view))} ago"


def _confirm(removable: list[Removal], reader: Reader) -> None:
    size = sum(each.size or 0 for each in removable) / 1e6
    what = f"{format.count(len(removable), 'run')} ({size:,.1f} MB) in {reader.location}"
    question = f"Delete the history of {what} for good? [y/N] "
    print(safe(question, sys.stderr), end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline() if sys.stdin else ""
    if not answer:
        note("")
        raise Failure("there was no answer, so nothing is removed; in a script, add --yes")
    if answer.strip().lower() not in ("y", "yes"):
        raise Failure("nothing is removed")


def _remove(removal: Removal) -> _Result:
    try:
        removal.remove()
    except ConnectionError:
        raise  # The next run would fare no better.
    except OSError as error:
        return _kept(removal.view, error.strerror or str(error))
    return _result(removal.view, True)


def _kept(view: RunView, reason: str | None) -> _Result:
    note(f"Run {view.run_id!r} of job {view.job!r} is kept: {reason}.")
    return _result(view, False, reason)


def _result(view: RunView, removed: bool, reason: str | None = None) -> _Result:
    return _Result(view.job, view.run_id, view.state, removed, reason)


def _age(text: str) -> float:
    if match := re.fullmatch(r"(\d+(?:\.\d+)?)([smhdw])", text.strip()):
        return float(match[1]) * _UNITS[match[2]]
    raise argparse.ArgumentTypeError(f"{text!r} is not an age; give a unit, as in 90m, 12h or 7d")
