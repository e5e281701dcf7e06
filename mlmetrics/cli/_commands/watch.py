"""Follow runs live: the best first, with their curves.

In a terminal, q quits. In a pipe, the table is printed again whenever it changes, and with --json
each change is one line. Without --run, --where, --state or --sort it shows the jobs that have had a
live run since it started, or else the latest job.

examples:
  mlmetrics watch
  mlmetrics watch --job sweep --sort val/accuracy
  mlmetrics watch http://localhost:9091 --until-done --json
"""

from __future__ import annotations

import argparse
import math
import time
from collections.abc import Sequence

from mlmetrics._model import listing
from mlmetrics._model.names import chosen
from mlmetrics._model.objective import split_mode
from mlmetrics._util.errors import is_permanent
from mlmetrics._util.log import logger
from mlmetrics.analysis._curves import Line, Panel, positive
from mlmetrics.analysis._limits import limits_without_spikes
from mlmetrics.analysis._overview import metric_names
from mlmetrics.cli import _options, _select
from mlmetrics.cli._errors import UsageError
from mlmetrics.cli._render import chart, format, runs_data, runs_table
from mlmetrics.cli._render.curve_cache import CurveCache
from mlmetrics.cli._render.output import held_warnings, note, print_json, safe
from mlmetrics.cli._render.runs_table import RunsTable
from mlmetrics.cli._render.screen import Screen
from mlmetrics.cli._render.sparklines import sparkline
from mlmetrics.cli._render.table import Cell, Column
from mlmetrics.cli._render.terminal import DIM, RED, Terminal
from mlmetrics.readers import Reader, RunView
from mlmetrics.readers._grace import RetryGrace

_CHARTED = 6
_CHART_ROWS = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    runs_table.add_arguments(parser)
    parser.add_argument(
        "--interval",
        type=_options.seconds,
        default=2.0,
        metavar="SECONDS",
        help="the time between updates (default: 2)",
    )
    parser.add_argument("--log", action="store_true", help="a logarithmic y axis")
    parser.add_argument(
        "--until-done", action="store_true", help="exit once there are runs and none is running"
    )
    parser.add_argument(
        "--retry-grace",
        type=_options.seconds,
        metavar="SECONDS",
        help="with --until-done, give a terminated, lost or failed run this long to start again",
    )
    _options.add_json(parser)
    _options.add_event_options(parser)


def run(args: argparse.Namespace) -> int:
    if args.retry_grace and not args.until_done:
        raise UsageError("--retry-grace needs --until-done")
    watch = _Watch(_options.open_reader(args, must_exist=False), args)
    if args.json or not Terminal.detect().redraws:
        _print_changes(watch, args)
    else:
        _keep_screen(watch)
    return 0


class _Watch:
    """The runs as last read, and the frames that show them."""

    def __init__(self, reader: Reader, args: argparse.Namespace) -> None:
        self._reader, self._args = reader, args
        self._curves = CurveCache()
        self._divergences = runs_table.Divergences()
        self._live_jobs: set[str] = set()
        self._grace = RetryGrace(args.retry_grace or 0.0)
        self._polled = False
        self.views: list[RunView] = []
        self.problem = ""
        self.done = False

    def poll(self) -> None:
        try:
            views = _select.runs(self._reader, self._args, strict=False)
        except ConnectionError as error:
            # A server may restart under a watch. One that never answered is more likely a typo.
            if not self._polled or is_permanent(error):
                raise
            self.problem = f"Not up to date: {error}"
            return
        self._polled, self.problem = True, ""
        self.views = _select.in_states(views, self._args.state)
        running = {view.job for view in views if view.state == "running"}
        self._live_jobs |= running
        over = [self._grace.is_over(view) for view in views]
        self.done = bool(self._args.until_done and views and all(over))

    def pause(self, began: float) -> float:
        """The seconds until the next poll. A slow source is asked less often."""
        return float(max(self._args.interval, 2 * (time.monotonic() - began)))

    def frame(self, terminal: Terminal, height: float = math.inf) -> list[str]:
        views, notes = self._current()
        if not views:
            return [safe(f"Waiting for runs at {self._reader.location} ...")]
        table = RunsTable(views, self._args, self._divergences)
        known = metric_names(views)
        at = self._args.at and split_mode(self._args.at)[0]
        for name in [self._args.sort, at, *(self._args.metric or ())]:
            if name and not chosen("metric", [name], known, strict=False):
                notes.append(f"No {name!r} yet; {listing('metric', name, known, most=8)}")
        spare = height - len(notes) - table.note_rows - 5
        charted = bool(table.metrics) and terminal.redraws and spare >= _CHART_ROWS + 3
        ranked = table.ranked()
        rows = [ranked[n] for n in _rows_that_fit(ranked, spare - (_CHART_ROWS if charted else 0))]
        if len(rows) < len(views):
            notes.append(f"{format.count(len(views) - len(rows), 'more run')} not shown")
        lines = [table.heading(terminal)]
        if not table.metrics:
            return lines + table.lines(terminal, rows)
        curves = self._curves.of(list(map(table.whole, rows)), table.metrics[0])
        sparklines = [Cell(sparkline(terminal, curve.ys, 16)) for curve in curves]
        extra = [Column("curve", sparklines, rank=5 if charted else 3.5)]
        drawn = [n for n in _rows_that_fit(rows, _CHARTED) if charted and curves[n].xs]
        keys = {n: Cell(*chart.key(terminal, index)) for index, n in enumerate(drawn)}
        marks = [keys.get(n, Cell("")) for n in range(len(rows))] if drawn else None
        lines += table.lines(terminal, rows, extra, marks)
        lines += [terminal.paint(safe(text), DIM) for text in notes]
        if drawn:
            scaled = [positive(c) if self._args.log else c for c in curves]
            title = table.metrics[0] + (" since this watch began" if self._curves.sampled else "")
            mode = table.ranking.mode if table.ranking else None
            limits = limits_without_spikes(
                [scaled[n] for n in drawn], log=self._args.log, mode=mode
            )
            panel = Panel(
                title,
                [Line(i, "", scaled[n], runs=(rows[n],)) for i, n in enumerate(drawn)],
                limits,
            )
            size = terminal.columns or 80, int(min(height - len(lines) - 1, 30))
            lines += ["", *chart.chart(terminal, panel, size, x_name="step", log=self._args.log)]
        return lines

    def _current(self) -> tuple[list[RunView], list[str]]:
        """The runs to show, and notes. By default, jobs that ended earlier are left out."""
        args = self._args
        if args.run or args.sort or args.state or args.where or not self.views:
            return self.views, []
        jobs = self._live_jobs & {view.job for view in self.views} or {self.views[-1].job}
        others = sorted({view.job for view in self.views} - jobs)
        notes = [f"Other jobs, for --job: {', '.join(others)}"] if others else []
        return [view for view in self.views if view.job in jobs], notes


def _rows_that_fit(ranked: Sequence[RunView], room: float) -> list[int]:
    """The positions of those that fit: the best three, then the live ones, then the next best."""
    order = sorted(range(len(ranked)), key=lambda n: n >= 3 and 1 + (ranked[n].state != "running"))
    return sorted(order[: int(max(min(room, len(order)), 1))])


def _print_changes(watch: _Watch, args: argparse.Namespace) -> None:
    printed, reported = None, ""
    while True:
        began = time.monotonic()
        watch.poll()
        if watch.problem and watch.problem != reported:
            note(watch.problem)
        reported = watch.problem
        if (state := _fingerprint(watch.views)) != printed:
            printed = state
            if args.json:
                print_json(runs_data.entries(watch.views, args), indent=None)
            else:
                print(*watch.frame(Terminal.detect()), "", sep="\n", flush=True)
        if watch.done:
            return
        time.sleep(watch.pause(began))


def _fingerprint(views: Sequence[RunView]) -> list[object]:
    return [
        (
            (v.job, v.run_id, v.state, v.stalled, [a.time for a in v.alerts], repr(v.params)),
            [(s.count, s.step) for s in v.metrics.values()],
        )
        for v in views
    ]


def _keep_screen(watch: _Watch) -> None:
    screen, frame = Screen(), []
    try:
        with held_warnings() as held, screen.taken():
            while True:
                began = time.monotonic()
                watch.poll()
                terminal = Terminal.detect()
                frame = list(map(terminal.fit, watch.frame(terminal, terminal.rows - 1)))
                quits = "q" if screen.has_keys else "Ctrl-C"
                status = terminal.paint(f"{time.strftime('%H:%M:%S')}  {quits} quits", DIM)
                problem = terminal.paint(safe(watch.problem), RED)
                screen.draw([*frame[: terminal.rows - 1], terminal.fit(f"{status}  {problem}")])
                if watch.done or not screen.wait(watch.pause(began)):
                    return
    finally:
        # The last picture stays, as the output of other commands does.
        for line in frame:
            print(line)
        for record in held:  # The next frame would have wiped them.
            logger.handle(record)
