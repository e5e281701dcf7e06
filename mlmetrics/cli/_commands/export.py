"""Send runs from any source to any sinks.

examples:
  mlmetrics export .mlmetrics --to remote-write=http://prometheus:9090/api/v1/write
  mlmetrics export .mlmetrics --to parquet=points.parquet
  mlmetrics export logs --to scrape=:9400 --follow
  mlmetrics export http://gateway:9091 --run trial-7 --to katib-push --until-end

Each sink has up to four threads, so a dead one delays no other. While following, a run that has
passed --where once is sent to its end, and a slow source is asked less often than --interval. From
Prometheus, the unsent points of up to four runs are held in memory for each sink, 24 bytes each.

The exit status is 1 if anything is left undelivered. While following, SIGTERM or Ctrl-C reads to
the end and delivers; a second one stops at once.
"""

from __future__ import annotations

import argparse
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

from mlmetrics._delivery.pool import Outcome
from mlmetrics._formats.prometheus.query import read_url
from mlmetrics._model.where import select
from mlmetrics._util.env import DEFAULT_INTERVAL, env, positive_seconds
from mlmetrics.cli import _options
from mlmetrics.cli._errors import Failure, UsageError
from mlmetrics.cli._render.format import count
from mlmetrics.cli._render.output import note, print_json
from mlmetrics.cli._render.progress import progress_bar
from mlmetrics.readers import Reader
from mlmetrics.readers._base import ReaderHooks, job_runs
from mlmetrics.readers._folder import journals_of
from mlmetrics.readers._points import write_parquet
from mlmetrics.readers._several import parts
from mlmetrics.sinks import _registry
from mlmetrics.sinks._base import BaseSink, SeriesSink
from mlmetrics.sinks._kubeflow.selection import KatibSink

if TYPE_CHECKING:
    from mlmetrics._delivery.feed import Source

# The seconds for a replacement pod to begin logging, and for a container to restart in its pod.
_RETRY_GRACE, _RESTART_GRACE = 300.0, 30.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _options.add_location(parser, source=True)
    add = parser.add_argument
    add(
        "--to",
        action="append",
        required=True,
        metavar="SINK",
        help=f"kind or kind=target; may be repeated. The kinds: {', '.join(_registry.KINDS)}, "
        "those of installed plug-ins, and parquet=FILE, which writes all the points anew",
    )
    add("--follow", action="store_true", help="go on sending new points and runs until stopped")
    add("--until-end", action="store_true", help="follow until every run has ended or is lost")
    add(
        "--retry-grace",
        type=lambda text: _options.number(text, lambda n: n >= 0, "a number of seconds"),
        metavar="SECONDS",
        help="with --until-end, how long a terminated, lost or failed run may take to start again "
        f"(default: 0; to Katib {_RETRY_GRACE:g}, or {_RESTART_GRACE:g} once it is seen to fail)",
    )
    add("--again", action="store_true", help="also send what a sink has had: for a wiped server")
    add(
        "--interval",
        type=_options.seconds,
        metavar="SECONDS",
        help="between sends while following (default: MLMETRICS_INTERVAL, else 5)",
    )
    add(
        "--timeout",
        type=_options.seconds,
        default=20.0,
        metavar="SECONDS",
        help="give up on a sink that takes nothing for this long, unless following (default: 20)",
    )
    _options.add_json(parser)
    _options.add_event_options(parser)


def run(args: argparse.Namespace) -> int:
    from mlmetrics._delivery.export import End, Export

    follow = args.follow or args.until_end
    if args.retry_grace is not None and not args.until_end:
        raise UsageError("--retry-grace needs --until-end")
    files = _parquet_files(args.to, follow)
    sinks = _sinks([text for text in args.to if _registry.parse_spec(text)[0] != "parquet"], follow)
    reader = _options.open_reader(args, must_exist=not follow)
    for part, sink in product(parts(reader), sinks):
        _refuse_loop(part, sink)
    written = [_write_parquet(reader, args, path) for path in files]
    if not sinks:
        if args.json:
            print_json(written)
        return 0
    _allow_many_files()

    passed: set[tuple[str, str]] = set()

    def find(last: bool) -> list[Source]:
        _options.narrow_to_id(reader, args)
        sources = ReaderHooks(reader).sources(args.job, args.run)
        if args.where:
            # A run that has passed once is sent to its end, even when it passes no longer.
            passed.update(_passing(reader, args, sources, strict=not follow))
            sources = [source for source in sources if (source.job, source.run_id) in passed]
        if last:
            ReaderHooks(reader).finish_export()
        return sources

    interval = args.interval or _default_interval()
    export = Export(
        find, reader.location, sinks, interval=interval, timeout=args.timeout, again=args.again
    )
    try:
        if not follow and not export.scan():
            job_runs(reader, args.job)  # These raise for a job or a run that is not there.
            if args.run is not None and reader.run(args.run, args.job).run_id != args.run:
                raise Failure(f"{args.run!r} is only the end of a run's id; give all of it")
            raise Failure(f"{_options.no_runs(reader, args)}; --follow waits for runs")
        with _on_signals(export.stop):
            if follow:
                export.follow(until=End(*_graces(args, sinks)) if args.until_end else None)
            with progress_bar(hidden=any(map(_prints, sinks))) as show:
                export.deliver(show)
    finally:
        outcomes = export.close()
    for outcome, sink in zip(outcomes, sinks, strict=True):
        note(_describe(outcome, sink))
    if args.json:
        print_json([*written, *outcomes])
    if export.read_error:
        raise Failure(f"the source could not be read to its end: {export.read_error}")
    return int(any(outcome.incomplete_runs for outcome in outcomes))


def _parquet_files(descriptions: list[str], follow: bool) -> list[Path]:
    """Parquet cannot be appended to, so it is no sink: the file is written whole."""
    targets = [t for kind, t in map(_registry.parse_spec, descriptions) if kind == "parquet"]
    if not all(targets):
        raise UsageError("--to: parquet needs a file, as in parquet=points.parquet")
    if targets and follow:
        raise UsageError("a Parquet file is written once, so it cannot follow; jsonl=FILE can")
    return [Path(target).expanduser() for target in dict.fromkeys(targets)]


def _write_parquet(reader: Reader, args: argparse.Namespace, path: Path) -> Outcome:
    runs = [_options.one_run(reader, args)] if args.run else _options.passing_runs(reader, args)
    if not runs:
        raise Failure(_options.no_runs(reader, args))
    points = write_parquet(runs, path)
    note(f"Wrote {count(points, 'point')} of {count(len(runs), 'run')} to {path}.")
    return Outcome(
        sink=f"parquet={path}",
        runs=len(runs),
        delivered=points,
        undelivered=0,
        incomplete_runs=0,
        error=None,
    )


def _graces(args: argparse.Namespace, sinks: list[BaseSink]) -> tuple[float, float]:
    if args.retry_grace is not None:
        return args.retry_grace, args.retry_grace
    is_collector = any(isinstance(sink, KatibSink) for sink in sinks)
    return (_RETRY_GRACE, _RESTART_GRACE) if is_collector else (0.0, 0.0)


def _passing(
    reader: Reader, args: argparse.Namespace, sources: list[Source], *, strict: bool
) -> Iterator[tuple[str, str]]:
    """The job and id of each run that passes --where, as the sinks get them."""
    known = {(source.job, source.run_id) for source in sources}
    for view in select(reader.runs(args.job), args.where, strict=strict):
        if (view.job, view.run_id) in known:
            yield view.job, view.run_id
        elif args.run is None or len(known) == 1:  # MLMETRICS_JOB may rename another tool's run.
            yield from (
                (each.job, each.run_id)
                for each in ReaderHooks(reader).sources(view.job, view.run_id)
            )


def _sinks(descriptions: list[str], follow: bool) -> list[BaseSink]:
    sinks = {sink.spec: sink for sink in map(_sink, descriptions)}
    for sink in sinks.values():
        if sink.is_pull and not follow:
            raise UsageError(f"{sink.spec} serves only while the export runs; add --follow")
    return list(sinks.values())


def _sink(description: str) -> BaseSink:
    try:
        return _registry.make(description, "--to")
    except ValueError as error:
        kind = _registry.parse_spec(description)[0]
        if kind in _registry.KINDS or kind in _registry.plugin_kinds():
            raise UsageError(error) from None
        # The error lists the kinds of sink, and only this command also writes Parquet.
        raise UsageError(f"{error}, or parquet=FILE") from None


def _refuse_loop(reader: Reader, sink: BaseSink) -> None:
    """An export that reads what it writes would go round for ever, or undo a live run's pushes."""
    kind, target = _registry.parse_spec(sink.spec)
    source = reader.location
    if kind == "tensorboard":
        board, logs = Path(target).resolve(), Path(source).expanduser().resolve()
        # The sink writes to <job>/<run id>, which are the last names of a run's own path.
        inside = board.is_relative_to(logs) or board.parts == logs.parts[: -2 - logs.is_file()]
        if board == logs.parent and not logs.is_file():
            jobs = {view.job for view in reader.find_runs(None, None)}
            inside = not jobs or logs.name in jobs
        # A copy of a run that has its journal there is not read as another run.
        loops = inside and not journals_of(reader)
    elif kind in ("jsonl", "mlflow"):
        loops = ReaderHooks(reader).reads(target or "")
    else:
        loops = kind in ("pushgateway", "remote-write") and ((read_url(target) or target) == source)
    if loops:
        raise UsageError(f"{sink.spec} writes into the source; give another destination")


def _default_interval() -> float:
    text = env("MLMETRICS_INTERVAL")
    return positive_seconds(text or DEFAULT_INTERVAL, "MLMETRICS_INTERVAL")


def _prints(sink: BaseSink) -> bool:
    return sink.spec in ("console", "katib")


def _describe(outcome: Outcome, sink: BaseSink) -> str:
    text = f"Sent {count(outcome.delivered, 'point')} of {count(outcome.runs, 'run')}"
    text += f" to {outcome.sink}."
    if outcome.incomplete_runs:
        points = f" (at least {count(outcome.undelivered, 'point')})" if outcome.undelivered else ""
        text += f" Not all of {count(outcome.incomplete_runs, 'run')} was delivered{points}:"
        text += f" {outcome.error}. The same command tries again."
    elif sink.saves_cursor and outcome.runs and not outcome.delivered:
        is_checked = type(sink).still_has is not BaseSink.still_has
        is_checked &= not isinstance(sink, SeriesSink)  # Not every store can tell.
        advice = "" if is_checked else "; if it has lost what it had, add --again"
        text += f" Nothing is new to it{advice}."
    return text


def _allow_many_files() -> None:
    """Each live run keeps a connection to each sink, and the usual limit is 1,024."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        for wanted in (hard, 10_240):  # macOS reports no hard limit, but has one.
            with suppress(OSError, ValueError):
                if wanted > soft:
                    resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                    return


@contextmanager
def _on_signals(stop: Callable[[], None]) -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    before = {number: signal.signal(number, lambda *_: stop()) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
