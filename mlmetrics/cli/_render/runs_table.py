"""The table of runs that `runs` prints and `watch` keeps up to date."""

from __future__ import annotations

import argparse
import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from mlmetrics._model import NotFound
from mlmetrics._model.ranking import Ranking, extreme
from mlmetrics.cli import _options, _select
from mlmetrics.cli._render import format
from mlmetrics.cli._render.output import safe
from mlmetrics.cli._render.table import Cell, Column, table
from mlmetrics.cli._render.terminal import BOLD, DIM, GREEN, RED, Terminal, width
from mlmetrics.readers import RunView

_USUAL_METRICS = 4
_NOTHING = Cell("-", DIM)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _options.add_location(parser, several=True)
    _select.add_state(parser)
    _options.add_metric(parser, "the most informative few")
    parser.add_argument(
        "-p",
        "--param",
        action="append",
        metavar="NAME",
        help="a param to show, or a pattern; may be repeated (default: those that differ)",
    )
    parser.add_argument("--sort", metavar="METRIC", help="rank the runs by this metric, best first")
    _options.add_mode(parser, "the metric that ranks the runs")
    parser.add_argument(
        "--by",
        choices=("best", "last"),
        default="best",
        help="show and compare each run's best value or its last (default: best)",
    )


class RunsTable:
    """A table of runs: its columns, and the ranking, if the metrics suggest one."""

    def __init__(self, views: Sequence[RunView], args: argparse.Namespace) -> None:
        self.views, self._by = views, args.by
        known = _select.metric_names(views)
        self._asked = bool(args.metric)
        if args.metric:
            names = _select.chosen("metric", args.metric, known, strict=False)
        else:
            names = _select.headline(views, _USUAL_METRICS)
        self.metrics = list(dict.fromkeys([args.sort, *names] if args.sort else names))
        self._params_asked = bool(args.param)
        if args.param:
            self.params = _select.chosen("param", args.param, param_names(views), strict=False)
        else:
            self.params = _select.differing_params(views)
        self.ranking = self.leader = None
        self._mode_assumed = False
        if self.metrics:
            mode = args.mode or _select.mode_of(self.metrics[0])
            self._mode_assumed = mode is None
            if mode or args.sort:
                self.ranking = Ranking(self.metrics[0], mode or "min", args.by)
                self.leader = self.ranking.best(views)

    def ranked(self) -> list[RunView]:
        return self.ranking.ranked(self.views) if self.ranking else list(self.views)

    def heading(self, terminal: Terminal) -> str:
        jobs = sorted({view.job for view in self.views})
        states = Counter(view.state for view in self.views)
        counts = ", ".join(f"{states[s]:,} {s}" for s in format.STATE_STYLES if s in states)
        title = jobs[0] if len(jobs) == 1 else format.count(len(jobs), "job")
        values = f" (each run's {self._by} values)" if self.ranking else ""
        return f"{terminal.paint(safe(title), BOLD)}: {counts}{terminal.paint(values, DIM)}"

    def lines(
        self,
        terminal: Terminal,
        rows: Sequence[RunView],
        extra: Sequence[Column] = (),
        marks: Sequence[Cell] | None = None,
    ) -> list[str]:
        """The table of `rows`, which are some of the runs, and the notes under it.

        `marks` come before the rows, in place of the leader's star.
        """
        if marks is None and self.leader:
            marks = [Cell("*" if view is self.leader else "", GREEN) for view in rows]
        front = [Column("", marks)] if marks else []
        lines, left_out = table(terminal, [*front, *self._columns(rows), *extra])
        if self.ranking and self.leader:
            lines.append(self._leader_line(terminal, self.ranking, self.leader))
        if left_out := [name for name in left_out if name in (*self.params, *self.metrics)]:
            text = safe(f"No room for {', '.join(left_out)}")
            lines.append(terminal.fit(terminal.paint(text, DIM)))
        return lines

    def _leader_line(self, terminal: Terminal, ranking: Ranking, leader: RunView) -> str:
        value, step = ranking.point(leader)
        assert value is not None
        most = format.EXTREMES[ranking.mode]
        what = f"{most}{' last' if ranking.by == 'last' else ''} {safe(ranking.metric)}"
        run_id = terminal.paint(safe(leader.run_id), BOLD)
        hint = " (--mode max if more is better)" if self._mode_assumed else ""
        shown = format.reading(ranking.metric, value)
        return f"{run_id} has the {what}: {shown} at step {step}{hint}"

    def _columns(self, rows: Sequence[RunView]) -> Iterator[Column]:
        now = time.time()
        ids = [Cell(view.run_id, BOLD if view is self.leader else "") for view in rows]
        yield Column("run", ids, least=_least_id_width(self.views), keep_end=True)
        if len({view.job for view in self.views}) > 1:
            yield Column("job", [Cell(view.job) for view in rows], rank=2, least=10)
        yield Column("state", [Cell(v.state, format.STATE_STYLES.get(v.state, "")) for v in rows])
        steps = [_NOTHING if s is None else Cell(str(s)) for s in map(_select.step_of, rows)]
        yield Column("step", steps, right=True, rank=2)
        ages = [Cell(format.duration(now - view.start_time)) for view in rows]
        yield Column("age", ages, right=True, rank=3)
        # What was asked for comes first. Of the rest, params and metrics alternate.
        for index, name in enumerate(self.params):
            values = [v.params[name] for v in rows if name in v.params]
            cells = [
                Cell(format.param(v.params[name])) if name in v.params else _NOTHING for v in rows
            ]
            numeric = all(type(value) in (int, float) for value in values)
            rank = 2.5 if self._params_asked else 4 + index / 2
            yield Column(name, cells, right=numeric, rank=rank, least=10)
        for index, name in enumerate(self.metrics):
            rank = 1 if index == 0 else 2.5 if self._asked else 4.7 + index
            cells = [self._value(view, name) for view in rows]
            yield Column(name, cells, right=True, rank=rank, least=14)
            if index == 0 and self.ranking:
                yield Column("trend", [trend(v, self.ranking) for v in rows], rank=3)

    def _value(self, view: RunView, name: str) -> Cell:
        if (summary := view.metrics.get(name)) is None:
            return _NOTHING
        ranks = self.ranking if self.ranking and self.ranking.metric == name else None
        mode = ranks.mode if ranks else _select.mode_of(name)
        best = extreme(summary, mode)[0] if mode and self._by == "best" else None
        value = summary.last if best is None else best
        style = f"{BOLD};{GREEN}" if ranks and view is self.leader else ""
        return Cell(format.reading(name, value), style if math.isfinite(value) else RED)


def param_names(views: Sequence[RunView]) -> list[str]:
    return sorted({name for view in views for name in view.params})


def check_names(views: Sequence[RunView], args: argparse.Namespace) -> None:
    """Raise for a metric or a param that was asked for, and that no run has."""
    known = _select.metric_names(views)
    if args.sort is not None and args.sort not in known:
        raise NotFound("metric", args.sort, known)
    _select.chosen("metric", args.metric or (), known, strict=True)
    _select.chosen("param", args.param or (), param_names(views), strict=True)


def trend(view: RunView, ranking: Ranking) -> Cell:
    """Whether the run is still learning, from its summary alone, which a gateway also has."""
    if (summary := view.metrics.get(ranking.metric)) is None:
        return _NOTHING
    step = extreme(summary, ranking.mode)[1]
    if step is None or not math.isfinite(summary.last):
        return Cell("diverged", RED)
    if summary.count == 1:
        return _NOTHING
    if summary.min != summary.max and abs(summary.step - step) <= abs(summary.step) / 10:
        return Cell("improving", GREEN)
    return Cell(f"best at {step}")


def _least_id_width(views: Sequence[RunView]) -> int:
    """How far run ids can be cut, from the front, and still be told apart."""
    ids = {view.run_id for view in views}
    length = 9
    while len({run_id[-length:] for run_id in ids}) < len(ids):
        length += 1
    return max(width(safe(run_id[-length:])) for run_id in ids) + 2


def narrowed(views: Sequence[RunView], args: argparse.Namespace) -> list[RunView]:
    """The runs with only the metrics and params asked for, if any are: for JSON and CSV."""

    def some(kind: str, patterns: list[str] | None, held: Mapping[str, Any]) -> Mapping[str, Any]:
        names = _select.chosen(kind, patterns, list(held), strict=False) if patterns else held
        return {name: held[name] for name in names}

    return [
        replace(
            view,
            metrics=some("metric", args.metric, view.metrics),
            params=some("param", args.param, view.params),
        )
        for view in views
    ]
