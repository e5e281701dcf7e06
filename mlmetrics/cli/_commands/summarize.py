"""Reduce one run to a few numbers: aggregates, wall time, time to accuracy, peak memory.

The keys of the result, each with a step, a value and a timestamp:
  TAG_final                     the last value, even NaN
  TAG_min, _max, _average, _median
                                over the finite values; null without any
  total_wall_time               seconds from the start to the end, or the last sign of life
  time_to_accuracy              seconds to the first point at or past the threshold; null if never
  peak_host_memory_bytes, peak_gpu_memory_bytes
                                the most that any attempt used, if system metrics were recorded
The times include work that a resume superseded, but not the wait between attempts.

The keys of --config, which flags override:
  default_aggregation_strategies      a list, as for --strategy
  metric_to_aggregation_strategies    such a list for each TAG, in place of the default
  tags_to_ignore                      a list of TAG
  time_to_accuracy                    accuracy_tag, accuracy_threshold, and for a loss "mode": "min"
A TAG may be a pattern such as 'val/*'. An exact name beats a pattern, and an earlier pattern a
later one. An unknown key is an error, and so is a TAG that matches nothing, unless it is a pattern
to ignore. A value reaches the threshold if the two are equal in float32.

examples:
  mlmetrics summarize --strategy final,median --ignore 'system/*'
  mlmetrics summarize --run trial-7 --accuracy-tag val/accuracy --accuracy-threshold 0.9
  mlmetrics summarize logs/fit --config summary.json --json
"""

from __future__ import annotations

import argparse
import math
import time
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

from mlmetrics._model import Point
from mlmetrics._model.names import matching
from mlmetrics.analysis import _summary_config, summarize
from mlmetrics.analysis._summary_config import DEFAULTS, GOAL, IGNORED, PER_TAG, section
from mlmetrics.cli import _options
from mlmetrics.cli._errors import UsageError
from mlmetrics.cli._render.output import print_json
from mlmetrics.cli._render.table import Cell, Column, table
from mlmetrics.cli._render.terminal import DIM, Terminal


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _options.add_location(parser)
    add = parser.add_argument
    add("--config", metavar="FILE", help="a JSON file with the configuration")
    add(
        "--strategy",
        action="append",
        metavar="[TAG=]LIST",
        help=f"any of {','.join(_summary_config.STRATEGIES)}, for TAG or else for every metric; "
        "may be repeated (default: final,min,max)",
    )
    add("--ignore", dest="ignored", action="append", metavar="TAG", help="leave this metric out")
    add_accuracy_options(parser)
    for end in ("start", "stop"):
        about = f"in place of the run's {end}: seconds since the epoch, or an ISO 8601 time"
        add(f"--{end}-time", type=_moment, metavar="TIME", help=about)
    _options.add_json(parser)
    _options.add_event_options(parser, filters=False)


def add_accuracy_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--accuracy-tag", metavar="TAG", help="the metric of time_to_accuracy")
    add("--accuracy-threshold", type=float, metavar="VALUE", help="the value that it must reach")
    add(
        "--accuracy-mode",
        type=str.lower,
        choices=("min", "max"),
        help="min if less is better (default: max)",
    )


def apply_accuracy_options(config: dict[str, Any], args: argparse.Namespace) -> None:
    goal = {
        "accuracy_tag": args.accuracy_tag,
        "accuracy_threshold": args.accuracy_threshold,
        "mode": args.accuracy_mode,
    }
    if given := {key: value for key, value in goal.items() if value is not None}:
        config[GOAL] = given = section(config.get(GOAL), GOAL) | given
        for key in goal.keys() - given.keys() - {"mode"}:
            raise UsageError(f"time to accuracy also needs --{key.replace('_', '-')}")


def run(args: argparse.Namespace) -> int:
    config = _configuration(args)
    view = _options.one_run(_options.open_reader(args), args)
    summary = summarize(view, config, start_time=args.start_time, stop_time=args.stop_time)
    if args.json:
        print_json(summary)
    elif summary:
        rows = [_row(name, point) for name, point in summary.items()]
        headers = ("name", "value", "step", "time")
        columns = [
            Column(header, cells, right=header in ("value", "step"))
            for header, cells in zip(headers, zip(*rows, strict=True), strict=True)
        ]
        print("\n".join(table(replace(Terminal.detect(), columns=None), columns).lines))
    return 0


def _configuration(args: argparse.Namespace) -> dict[str, Any]:
    config = _summary_config.collection(_summary_config.load(args.config))
    flagged: dict[str, list[str]] = {}
    for text in args.strategy or ():
        tag, _, strategies = text.rpartition("=")
        flagged.setdefault(tag, []).append(strategies)
    if "" in flagged:
        config[DEFAULTS] = flagged.pop("")
    # The first pattern that matches counts, but a tag's own entry would beat it.
    from_file = section(config.get(PER_TAG), PER_TAG)
    beaten = {key for pattern in flagged for key in matching(pattern, from_file)}
    config[PER_TAG] = flagged | {k: v for k, v in from_file.items() if k not in beaten}
    if args.ignored:
        config[IGNORED] = args.ignored
    apply_accuracy_options(config, args)
    try:
        _summary_config.parse(config)
    except ValueError as error:
        raise (error if args.config else UsageError(str(error))) from None
    return config


def _row(name: str, point: Point | None) -> list[Cell]:
    if point is None:
        lack = "not reached" if name == "time_to_accuracy" else "none finite"
        return [Cell(name), Cell(lack, DIM), Cell(""), Cell("")]
    value, when = point.value, f"{point.timestamp:g}"
    with suppress(OverflowError, OSError, ValueError):  # An event file can hold any time.
        when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(point.timestamp))
    shown = f"{value:.0f}" if 1e6 <= abs(value) < 1e15 else f"{value:.6g}"
    return [Cell(name), Cell(shown), Cell(str(point.step)), Cell(when)]


def _moment(text: str) -> float:
    with suppress(ValueError):
        if ":" in text or text.count("-") == 2:
            return datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp()
    return _options.number(text, math.isfinite, "seconds since the epoch or an ISO 8601 time")
