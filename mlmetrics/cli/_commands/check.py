"""Pass or fail a run against thresholds, its job's earlier runs or a golden run.

A NAME is a metric, or a key of `mlmetrics summarize`, such as val/loss_final, total_wall_time or
time_to_accuracy. A run that failed, was lost or diverged fails, as does a missing value or a NaN.
The exit status is 0 or 1.

examples:
  mlmetrics check --job nightly --require 'val/accuracy>=0.9' --no-worse val/loss
  mlmetrics check --no-worse time_to_accuracy --accuracy-tag val/accuracy --accuracy-threshold 0.9
  mlmetrics check .mlmetrics tests/golden --same-as golden --tolerance 1e-4
  mlmetrics check --config gate.json --junit report.xml
"""

from __future__ import annotations

import argparse
import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from mlmetrics._model.identity import find
from mlmetrics._util.format import printable
from mlmetrics.analysis import Check, CheckReport, _summary_config, check
from mlmetrics.analysis._check import DEVIATIONS, MAX_HISTORY, MIN_HISTORY
from mlmetrics.analysis._diff import TOLERANCE
from mlmetrics.analysis._gate_config import requirements, sections
from mlmetrics.cli import _options
from mlmetrics.cli._commands import _deciding, summarize
from mlmetrics.cli._errors import Failure, UsageError
from mlmetrics.cli._render import format
from mlmetrics.cli._render.output import print_json
from mlmetrics.cli._render.table import Cell, Column, table
from mlmetrics.cli._render.terminal import GREEN, RED, YELLOW, Terminal
from mlmetrics.readers import Reader, RunView

_STYLES = {"passed": GREEN, "failed": RED, "skipped": YELLOW}
_OLD_SECONDS = 3600


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _options.add_location(parser)
    add = parser.add_argument
    about = "a test such as 'val/accuracy>=0.9'; may be repeated"
    add("--require", action="append", default=[], metavar="TEST", help=about)
    about = (
        "must be no worse than in the job's earlier runs; may end in :min or :max, and be repeated"
    )
    add("--no-worse", action="append", default=[], metavar="NAME", help=about)
    _options.add_mode(parser, "the names of --no-worse")
    _options.add_by(parser)
    about = f"how far from the earlier runs' mean is still no worse (default: {DEVIATIONS:g})"
    add("--deviations", type=_from_zero, default=DEVIATIONS, metavar="N", help=about)
    about = f"skip --no-worse until there are so many earlier runs (default: {MIN_HISTORY})"
    add("--min-history", type=_runs, default=MIN_HISTORY, metavar="N", help=about)
    about = f"use only so many of the latest (default: {MAX_HISTORY})"
    add("--max-history", type=_runs, default=MAX_HISTORY, metavar="N", help=about)
    about = "fail at the first step where the curves part from this run's, which may be of any job"
    add("--same-as", metavar="RUN", help=about)
    about = f"with --same-as, the relative difference that counts as equal (default: {TOLERANCE:g})"
    add("--tolerance", type=_from_zero, metavar="X", help=about)
    _options.add_metric(parser, "for --same-as, all but speeds, times and system metrics")
    summarize.add_accuracy_options(parser)
    about = "a JSON file with a regression_test_config and a metric_collection_config"
    add("--config", metavar="FILE", help=about)
    add("--junit", type=Path, metavar="FILE", help="also write the result as JUnit XML")
    _options.add_json(parser)
    _options.add_event_options(parser)


def run(args: argparse.Namespace) -> int:
    try:
        report = _check(args)
    except Exception as error:
        # Else a CI server would show no result, or the last report that passed.
        failure = Check(name="state", status="failed", reason=f"nothing was checked: {error}")
        _write_junit(args.junit, args.job or "mlmetrics", args.run or "", [failure])
        raise
    if args.json:
        print_json({**vars(report), "run": _deciding.identity(report.run)})
    else:
        _print_table(report)
    _write_junit(args.junit, report.run.job, report.run.run_id, report.checks)
    return 0 if report.passed else 1


def _check(args: argparse.Namespace) -> CheckReport:
    try:
        requirements(args.require)
    except ValueError as error:
        raise UsageError(str(error)) from None
    if args.same_as is None and (args.metric or args.tolerance is not None):
        raise UsageError("--metric and --tolerance need --same-as")
    config = _configuration(args)
    reader = _options.open_reader(args)
    if not (views := _options.passing_runs(reader, args)):
        raise Failure(_options.no_runs(reader, args))
    return check(
        views,
        run=None if args.run is None else _options.one_run(reader, args),
        require=args.require,
        no_worse=args.no_worse,
        config=config,
        mode=args.mode,
        by=args.by,
        deviations=args.deviations,
        min_history=args.min_history,
        max_history=args.max_history,
        same_as=None if args.same_as is None else _golden(reader, args),
        metrics=args.metric or (),
        tolerance=TOLERANCE if args.tolerance is None else args.tolerance,
    )


def _golden(reader: Reader, args: argparse.Namespace) -> RunView:
    """That of the job that is checked, if it has one of that name."""
    of_job = args.job is not None and find(reader.runs(args.job), args.same_as)
    return reader.run(args.same_as, args.job if of_job else None)


def _configuration(args: argparse.Namespace) -> dict[str, Any]:
    collection, regression = sections(_summary_config.load(args.config))
    summarize.apply_accuracy_options(collection, args)
    return {_summary_config.COLLECTION: collection, _summary_config.REGRESSION: regression}


def _print_table(report: CheckReport) -> None:
    terminal, checks = Terminal.detect(), report.checks
    columns = [
        Column("result", [Cell(each.status, _STYLES[each.status]) for each in checks]),
        Column("check", [Cell(each.name) for each in checks]),
        Column("value", [Cell(_shown(each, each.value)) for each in checks], right=True),
        Column("must be", [Cell(_limit(each)) for each in checks]),
        Column("reason", [Cell(each.reason) for each in checks]),
    ]
    print(*table(replace(terminal, columns=None), columns).lines, sep="\n")
    # A training that crashes before init() leaves no run, and the one before it is then the latest.
    age = time.time() - (report.run.end_time or math.inf)
    notes = [f"This run ended {format.duration(age)} ago."] if age > _OLD_SECONDS else []
    _deciding.conclude(terminal, notes, report.verdict, GREEN if report.passed else RED)


def _shown(each: Check, value: float | None) -> str:
    return "" if value is None else format.reading(each.name, value)


def _limit(each: Check) -> str:
    return "" if each.bound is None else f"{each.operator} {_shown(each, each.bound)}"


def _write_junit(path: Path | None, job: str, run_id: str, checks: Sequence[Check]) -> None:
    """A suite for the job, whose cases keep their names from run to run, as CI servers expect."""
    if path is None:
        return
    job, statuses = printable(job), Counter(each.status for each in checks)
    counts = {"tests": len(checks), "failures": statuses["failed"], "errors": 0}
    totals = {name: str(amount) for name, amount in counts.items()}
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(
        root, "testsuite", totals, name=job, skipped=str(statuses["skipped"])
    )
    properties = ElementTree.SubElement(suite, "properties")
    ElementTree.SubElement(properties, "property", name="run", value=printable(run_id))
    seen: Counter[str] = Counter()
    for each in checks:
        seen[each.name] += 1
        name = each.name if seen[each.name] == 1 else f"{each.name} ({seen[each.name]})"
        case = ElementTree.SubElement(suite, "testcase", classname=job, name=printable(name))
        if each.status != "passed":
            tag = "failure" if each.status == "failed" else "skipped"
            reason = printable(each.reason)
            ElementTree.SubElement(case, tag, message=reason).text = reason
    ElementTree.indent(root)
    path.parent.mkdir(parents=True, exist_ok=True)
    ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def _from_zero(text: str) -> float:
    return _options.number(text, lambda value: 0 <= value < math.inf, "a number from 0")


def _runs(text: str) -> int:
    return int(_options.number(text, lambda n: n >= 2 and n.is_integer(), "a whole number from 2"))
