"""Compare configurations over their seeds, and say whether the winner is more than noise.

Runs that differ only in their seed are one configuration. * marks each that cannot be ruled out
as the best, and ? each that has a single run, so that its noise is unknown. The intervals of
several gaps to a baseline are corrected for their number (Bonferroni), so all hold at once.

examples:
  mlmetrics compare --job sweep
  mlmetrics compare -m test/accuracy --at val/loss
  mlmetrics compare --over fold --where 'lr<0.1'
  mlmetrics compare logs --stat iqm --group-by algorithm
  mlmetrics compare --tasks dataset --baseline method=baseline --format latex > table.tex
"""

from __future__ import annotations

import argparse
import math
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from mlmetrics._model.measures import is_bookkeeping
from mlmetrics.analysis import Comparison, Estimate, Group, compare
from mlmetrics.analysis._compare import CONFIDENCE, STATS
from mlmetrics.analysis._overview import interest
from mlmetrics.analysis._paper import FORMATS, runs_that_count
from mlmetrics.analysis._results import LEFT_OUT
from mlmetrics.cli import _options
from mlmetrics.cli._commands import _deciding
from mlmetrics.cli._render import format
from mlmetrics.cli._render.output import note, print_json, safe
from mlmetrics.cli._render.table import Cell, Column, table
from mlmetrics.cli._render.terminal import BOLD, DIM, GREEN, RED, Terminal

_NOTHING = Cell("-", DIM)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _deciding.add_sweep_options(parser)
    add = parser.add_argument
    _deciding.add_group_by(parser)
    _options.add_at(parser)
    about = "the mean, or the interquartile mean, which ignores outliers (default: mean)"
    add("--stat", type=str.lower, choices=STATS, default="mean", help=about)
    about = f"of the intervals, and that the best is among those marked (default: {CONFIDENCE})"
    add("--confidence", type=_confidence, default=CONFIDENCE, metavar="LEVEL", help=about)
    _deciding.add_tasks(parser)
    about = (
        "a fold's test size over its training size, such as 0.25 for five folds "
        "(default: the runs' label test_train_ratio, else for folds a cautious 1)"
    )
    add("--test-train-ratio", type=_ratio, metavar="X", help=about)
    formats = parser.add_mutually_exclusive_group()
    about = "print the table for a paper; the notes and the verdict go to standard error"
    formats.add_argument("--format", type=str.lower, choices=tuple(FORMATS), help=about)
    _options.add_json(formats)
    _options.add_event_options(parser)


def run(args: argparse.Namespace) -> int:
    comparison = compare(
        _deciding.selected(args),
        args.metric,
        args.mode,
        over=_deciding.names(args.over) or "seed",
        group_by=_deciding.names(args.group_by) or None,
        by=args.by,
        stat=args.stat,
        confidence=args.confidence,
        at=args.at,
        tasks=args.tasks,
        baseline=args.baseline,
        test_train_ratio=args.test_train_ratio,
    )
    if args.json:
        print_json({**vars(comparison), "groups": list(map(_data, comparison.groups))})
        return 0
    if args.format:
        paper = FORMATS[args.format](comparison)
        encoding = sys.stdout.encoding or "utf-8"
        print(paper.encode(encoding, "backslashreplace").decode(encoding), end="", flush=True)
        for text in (*comparison.notes, comparison.verdict):
            note(text)
        return 0
    terminal = Terminal.detect()
    print(_heading(terminal, comparison))
    lines, left_out = table(terminal, list(_columns(comparison)))
    print(*lines, sep="\n")
    no_room = [f"No room for {', '.join(filter(None, left_out))}"] if left_out else []
    _deciding.conclude(terminal, [*no_room, *comparison.notes], comparison.verdict)
    return 0


def _data(group: Group) -> dict[str, Any]:
    tasks = {task: _data(each) for task, each in group.tasks.items()}
    return {**vars(group), "runs": list(map(_deciding.identity, group.runs)), "tasks": tasks}


def _heading(terminal: Terminal, comparison: Comparison) -> str:
    objective, at = comparison.objective, comparison.at
    value = f"each run's {objective.by} value"
    if at:
        value = f"at each run's {format.EXTREMES[at.mode]} {at.metric}"
    better = "lower" if objective.mode == "min" else "higher"
    runs = format.count(sum(len(group.runs) for group in comparison.groups), "run")
    over = f" over {', '.join(comparison.over)}" if comparison.over else ""
    over += f" on {format.count(len(comparison.tasks), 'task')}" if comparison.tasks else ""
    counts = f"{runs} of {format.count(len(comparison.groups), 'configuration')}{over}"
    about = terminal.paint(safe(f"({value}; {better} is better)"), DIM)
    return f"{terminal.paint(safe(objective.metric), BOLD)}: {safe(counts)} {about}"


def _columns(comparison: Comparison) -> Iterator[Column]:
    groups = comparison.groups
    if len(groups) > 1 and any(group.contender for group in groups):
        yield Column("", [_mark(group) for group in groups])
    for index, name in enumerate(comparison.group_by):
        values = [group.params[name] for group in groups if name in group.params]
        # Two learning rates must not look alike.
        exact = len(set(map(format.param, values))) < len(set(map(repr, values)))
        cells = [
            Cell(format.param(g.params[name], exact=exact)) if name in g.params else _NOTHING
            for g in groups
        ]
        numeric = all(type(value) in (int, float) for value in values)
        yield Column(name, cells, right=numeric, rank=1 + index / 10, least=10)
    yield Column("n", [Cell(runs_that_count(group)) for group in groups], right=True)
    for index, task in enumerate(comparison.tasks):
        cells = [_on_task(group.tasks[task]) for group in groups]
        yield Column(task, cells, right=True, rank=1.9 + index / 1000, least=10)
    heading = "mean" if comparison.tasks else comparison.stat
    yield Column(heading, [_number(g.mean, g.sd) for g in groups], right=True)
    if any(group.sd is not None for group in groups):
        yield Column("sd", [_deviation(group.sd) for group in groups], right=True, rank=2)
    if any(group.interval for group in groups):
        header = f"{100 * comparison.confidence:g}% interval"
        yield Column(header, [_interval(group) for group in groups], right=True, rank=3)
    if comparison.baseline:
        yield Column("gap", list(map(_gap, groups)), right=True, rank=0.6)
        if any(group.gap_interval for group in groups):
            header = f"{100 * comparison.confidence:g}% interval of gap"
            yield Column(header, list(map(_gap_interval, groups)), right=True, rank=1.8)
    for reason in LEFT_OUT:
        if any(counts := [getattr(group, reason) for group in groups]):
            style = RED if reason in ("failed", "diverged") else ""
            cells = [Cell(str(amount), style) if amount else _NOTHING for amount in counts]
            yield Column(reason, cells, right=True, rank=0.5)
    for index, name in enumerate(_other_metrics(groups) if comparison.at else ()):
        cells = [_estimate(group.others.get(name), group.n) for group in groups]
        yield Column(name, cells, right=True, rank=2.5 + index)


def _other_metrics(groups: Sequence[Group]) -> list[str]:
    names = {name for group in groups for name in group.others if not is_bookkeeping(name)}
    return sorted(names, key=interest)


def _mark(group: Group) -> Cell:
    return Cell("" if not group.contender else "*" if group.interval else "?", GREEN)


def _on_task(group: Group) -> Cell:
    """A task's contenders are marked too."""
    mark = "*" if group.contender and group.interval else " "
    return Cell(f"{_number(group.mean, group.sd).text}{mark}")


def _gap(group: Group) -> Cell:
    if group.gap is None:
        return Cell("baseline", DIM) if group.is_baseline else _NOTHING
    return Cell(_signed(group.gap))


def _gap_interval(group: Group) -> Cell:
    return Cell(" to ".join(map(_signed, group.gap_interval))) if group.gap_interval else _NOTHING


def _signed(value: float) -> str:
    return f"{'+' if value > 0 else ''}{format.number(value)}"


def _number(value: float | None, sd: float | None = None) -> Cell:
    """With more digits than usual where the noise is below the last of them."""
    if value is None:
        return _NOTHING
    if value and sd and sd < abs(value) / 1000:
        return Cell(f"{value:#.{min(math.ceil(math.log10(abs(value) / sd)) + 1, 12)}g}")
    return Cell(format.number(value))


def _deviation(sd: float | None) -> Cell:
    return _NOTHING if sd is None else Cell(f"{sd:#.2g}" if 0 < sd < 9.95 else format.number(sd))


def _interval(group: Group) -> Cell:
    if group.interval is None:
        return _NOTHING
    return Cell(" to ".join(_number(end, group.sd).text for end in group.interval))


def _estimate(estimate: Estimate | None, runs: int) -> Cell:
    if estimate is None:
        return _NOTHING
    spread = "" if estimate.sd is None else f" (sd {_deviation(estimate.sd).text})"
    fewer = f", {estimate.n} of {runs} runs" if estimate.n < runs else ""
    return Cell(f"{_number(estimate.mean, estimate.sd).text}{spread}{fewer}")


def _ratio(text: str) -> float:
    return _options.number(text, lambda value: 0 < value < math.inf, "above 0, as 0.25 is")


def _confidence(text: str) -> float:
    return _options.number(text, lambda value: 0.5 <= value < 1, "from 0.5 to below 1, as 0.95 is")
