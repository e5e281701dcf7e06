"""The table of runs that `runs` prints and `watch` keeps up to date."""

from __future__ import annotations

import argparse
import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from mlmetrics._model import NotFound
from mlmetrics._model.identity import distinct_name
from mlmetrics._model.names import chosen
from mlmetrics._model.objective import check_logged, mode_of, split_mode
from mlmetrics._model.ranking import Ranking, extreme
from mlmetrics.analysis import Divergence, divergence, progress
from mlmetrics.analysis._grouping import Grouping, group_runs
from mlmetrics.analysis._overview import (
    headline,
    luck_note,
    metric_names,
    standings,
    step_of,
    telling_params,
)
from mlmetrics.cli import _options, _select
from mlmetrics.cli._render import format, health
from mlmetrics.cli._render.output import safe
from mlmetrics.cli._render.table import Cell, Column, table
from mlmetrics.cli._render.terminal import BOLD, DIM, GREEN, RED, YELLOW, Terminal, width
from mlmetrics.readers import RunView
from mlmetrics.readers._curves import added

_USUAL_METRICS, _MOST_ERRORS = 4, 5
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
    _options.add_by(parser)
    _options.add_at(parser)


class Divergences:
    """Where runs diverged. Finding that reads a history, which `watch` must not do each frame."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, str, str], tuple[RunView, Divergence | None]] = {}

    def of(self, view: RunView, metric: str | None) -> Divergence | None:
        if (rough := divergence(view, metric, load=False)) is None:
            return None
        key = view.job, view.run_id, rough.metric
        before, known = self._known.get(key, (None, rough))
        with suppress(ConnectionError):  # The poll reports it.
            if before is None or not _has_no_new_finite_value(view, before, rough.metric):
                known = divergence(view, metric)
            self._known[key] = view, known
        return known


def _has_no_new_finite_value(view: RunView, before: RunView, name: str) -> bool:
    def version(run: RunView) -> object:
        summary = run.metrics.get(name)
        return run.start_time, run.stop_reason, summary and (summary.count, summary.timestamp)

    if version(view) == version(before):
        return True
    parts = added(view, before, name) if view.stop_reason == before.stop_reason else None
    return parts is not None and not any(any(map(math.isfinite, part.values)) for part in parts)


class RunsTable:
    """A table of runs: its columns, and the ranking, if the runs or the options give one."""

    def __init__(
        self, views: Sequence[RunView], args: argparse.Namespace, known: Divergences | None = None
    ) -> None:
        self._args, self._divergences = args, known or Divergences()
        asked = chosen("metric", args.metric or (), metric_names(views), strict=False)
        usual = headline(views, _USUAL_METRICS)
        # Of the metrics that a pattern finds, the objective comes first.
        if asked and asked[0] not in args.metric:
            asked.sort(key=lambda name: name != usual[0])
        metric, mode = args.sort or next(iter(asked), None), args.mode
        # Under `watch`, the metric may be yet to come.
        at = args.at if args.at and split_mode(args.at)[0] in metric_names(views) else None
        self._standings = found = standings(views, metric, mode, by=args.by, at=at)
        self._mode_assumed = bool(args.sort) and found.ranking is None
        if self._mode_assumed:
            self._standings = found = standings(views, metric, "min", by=args.by)
        self.views, self.ranking, self.leader = found.runs, found.ranking, found.leader
        self.at = found.at
        # With --at, `views` have only one step's points.
        self._whole = dict(zip(map(id, self.views), views, strict=True))
        first = [each.metric for each in (self.ranking, found.at) if each]
        self.metrics = list(dict.fromkeys([*first, *(asked if args.metric else usual)]))
        if args.param:
            self.params = chosen("param", args.param, param_names(views), strict=False)
        else:
            self.params = telling_params(views, self._grouping)

    @cached_property
    def _grouping(self) -> Grouping:
        return group_runs(list(self._whole.values()))

    def ranked(self) -> list[RunView]:
        return self.ranking.ranked(self.views) if self.ranking else list(self.views)

    def listed(self) -> list[RunView]:
        return self.ranked() if self._args.sort else list(self.views)

    def whole(self, view: RunView) -> RunView:
        return self._whole[id(view)]

    def heading(self, terminal: Terminal) -> str:
        jobs = sorted({view.job for view in self.views})
        states = Counter(view.outcome for view in self._whole.values())
        counts = ", ".join(f"{states[s]:,} {s}" for s in format.STATE_STYLES if s in states)
        title = jobs[0] if len(jobs) == 1 else format.count(len(jobs), "job")
        values = f" (each run's {self._args.by} values)" if self.ranking else ""
        if at := self.at:
            values = safe(f" (values at each run's {format.EXTREMES[at.mode]} {at.metric})")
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
        lines += (terminal.fit(terminal.paint(safe(text), RED)) for text in self._errors)
        lines += (terminal.fit(terminal.paint(safe(text), YELLOW)) for text in self._urgent)
        lines += (terminal.paint(safe(text), DIM) for text in self._notes)
        if self.ranking and self.leader:
            lines.append(self._leader_line(terminal, self.ranking, self.leader))
        if left_out := [name for name in left_out if name in (*self.params, *self.metrics)]:
            text = safe(f"No room for {', '.join(left_out)}")
            lines.append(terminal.fit(terminal.paint(text, DIM)))
        return lines

    @property
    def note_rows(self) -> int:
        return len(self._errors) + len(self._urgent) + len(self._notes)

    @cached_property
    def _urgent(self) -> list[str]:
        return health.urgent_lines(self.views)

    @cached_property
    def _errors(self) -> list[str]:
        """A line for each different error, since in a sweep many runs tend to fail alike."""
        alike: dict[tuple[str, str], list[RunView]] = {}
        for view in self.views:
            if view.error:
                alike.setdefault((view.error.type, view.error.message), []).append(view)
        lines = []
        for first, *others in alike.values():
            more = f", and so did {len(others):,} more" if others else ""
            assert first.error
            error = replace(first.error, message=_brief(first.error.message))
            lines.append(f"{distinct_name(first, self.views)} {first.state}{more}: {error}")
        if len(lines) > _MOST_ERRORS:
            hidden = format.count(len(lines) - _MOST_ERRORS + 1, "more error")
            lines[_MOST_ERRORS - 1 :] = [f"{hidden}; --json has them all"]
        return lines

    @cached_property
    def _notes(self) -> list[str]:
        notes = list(self._standings.notes)
        if self.ranking is None and notes:
            if len(self.views) == 1:
                return []
            notes.append("Give --sort METRIC and --mode, or pass objective= to init().")
        if self.leader and (luck := luck_note(list(self._whole.values()), self._grouping)):
            notes.append(luck)
        return notes

    def _leader_line(self, terminal: Terminal, ranking: Ranking, leader: RunView) -> str:
        value, step = ranking.point(leader)
        assert value is not None
        most = format.EXTREMES[ranking.mode]
        what = f"{most}{' last' if ranking.by == 'last' else ''} {safe(ranking.metric)}"
        run_id = terminal.paint(safe(distinct_name(leader, self.views)), BOLD)
        hint = " (--mode max if more is better)" if self._mode_assumed else ""
        shown = format.reading(ranking.metric, value)
        return f"{run_id} has the {what}: {shown} at step {step}{hint}"

    def _columns(self, rows: Sequence[RunView]) -> Iterator[Column]:
        now = time.time()
        ids = [Cell(view.run_id, BOLD if view is self.leader else "") for view in rows]
        yield Column("run", ids, least=_least_id_width(self.views), keep_end=True)
        if any(view.name for view in self.views):
            names = [Cell(view.name) if view.name else _NOTHING for view in rows]
            yield Column("name", names, rank=1.5, least=12)
        if len({view.job for view in self.views}) > 1:
            yield Column("job", [Cell(view.job) for view in rows], rank=2, least=10)
        outcomes = (self.whole(view).outcome for view in rows)
        yield Column("state", [Cell(each, format.STATE_STYLES[each]) for each in outcomes])
        yield from health.alerts_column(rows)
        steps = [_NOTHING if s is None else Cell(str(s)) for s in map(step_of, rows)]
        yield Column("at step" if self.at else "step", steps, right=True, rank=2)
        yield from _progress_columns([self.whole(view) for view in rows])
        ages = [Cell(format.duration(now - view.start_time)) for view in rows]
        yield Column("age", ages, right=True, rank=3)
        # What was asked for comes first. Of the rest, params and metrics alternate.
        for index, name in enumerate(self.params):
            values = [v.params[name] for v in rows if name in v.params]
            cells = [
                Cell(format.param(v.params[name])) if name in v.params else _NOTHING for v in rows
            ]
            numeric = all(type(value) in (int, float) for value in values)
            rank = 2.5 if self._args.param else 4 + index / 2
            yield Column(name, cells, right=numeric, rank=rank, least=10)
        for index, name in enumerate(self.metrics):
            rank = 1 if index == 0 else 2.5 if self._args.metric else 4.7 + index
            cells = list(self._values(rows, name))
            yield Column(name, cells, right=True, rank=rank, least=14)
            if index == 0:
                trends = [self._trend(self.whole(view)) for view in rows]
                urgent = any(cell.style == RED for cell in trends)
                if urgent or (self.ranking and not self.at):
                    yield Column("trend", trends, rank=2.2 if urgent else 3)

    def _trend(self, view: RunView) -> Cell:
        if diverged := self._divergences.of(view, self.ranking.metric if self.ranking else None):
            return Cell(str(diverged), RED)
        return trend(view, self.ranking) if self.ranking and not self.at else _NOTHING

    def _values(self, rows: Sequence[RunView], name: str) -> Iterator[Cell]:
        ranks = self.ranking if self.ranking and self.ranking.metric == name else None
        usual = ranks.mode if ranks else mode_of(name)
        for view in rows:
            if (summary := view.metrics.get(name)) is None:
                yield _NOTHING
                continue
            mode = mode_of(name, [view]) if view.objective and not ranks else usual
            best = extreme(summary, mode)[0] if mode and self._args.by == "best" else None
            value = summary.last if best is None else best
            style = f"{BOLD};{GREEN}" if ranks and view is self.leader else ""
            yield Cell(format.reading(name, value), style if math.isfinite(value) else RED)


def _brief(message: str) -> str:
    """One short line. `show` has all of it."""
    line = " ".join(message.split())
    return line if len(line) <= 160 else f"{line[:157]}..."


def _progress_columns(rows: Sequence[RunView]) -> Iterator[Column]:
    """Only while a run that knows its total is running."""
    if any(view.total_steps and view.state == "running" for view in rows):
        found = list(map(progress, rows))
        done = [Cell(f"{int(100 * each.fraction + 1e-9)}%") if each else _NOTHING for each in found]
        yield Column("done", done, right=True, rank=2.1)
        seconds = (each.seconds_left if each else None for each in found)
        left = [_NOTHING if each is None else Cell(format.duration(each)) for each in seconds]
        yield Column("left", left, right=True, rank=2.1)


def param_names(views: Sequence[RunView]) -> list[str]:
    return sorted({name for view in views for name in view.params})


def check_names(views: Sequence[RunView], args: argparse.Namespace) -> None:
    """Raise for a metric or a param that was asked for, and that no run has."""
    known = metric_names(views)
    if args.sort is not None and args.sort not in known:
        raise NotFound("metric", args.sort, known)
    if args.at is not None:
        check_logged(views, split_mode(args.at)[0])
    chosen("metric", args.metric or (), known)
    chosen("param", args.param or (), param_names(views))


def trend(view: RunView, ranking: Ranking) -> Cell:
    """Whether the run is still learning, from its summary alone, which a gateway also has."""
    if (summary := view.metrics.get(ranking.metric)) is None:
        return _NOTHING
    step = extreme(summary, ranking.mode)[1]
    if step is None or summary.count == 1:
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
