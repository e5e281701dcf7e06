"""Ends the runs that a program has left open, and sends their sinks the rest."""

from __future__ import annotations

import os
import pickle
import shlex
import signal
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mlmetrics._delivery.export import Export
from mlmetrics._journal import files
from mlmetrics._journal.outside import held
from mlmetrics._process.failure import HIDDEN_EXIT
from mlmetrics._process.supervisor import OpenRun
from mlmetrics._util.env import DEFAULT_INTERVAL, env, seconds
from mlmetrics.cli._commands.run.child import Ended
from mlmetrics.cli._errors import is_expected
from mlmetrics.cli._render.output import note
from mlmetrics.compat.wandb._recovery import recover
from mlmetrics.readers._base import ReaderHooks
from mlmetrics.readers._directory import DirectoryReader
from mlmetrics.sinks._base import BaseSink

_TIMEOUT = 10.0
_ASKING_TO_END = ("SIGHUP", "SIGINT", "SIGTERM")


class End(NamedTuple):
    """A run's final state, and for a failure the type and message of its error."""

    state: str
    error: tuple[str, str] | None = None


def end_of(ended: Ended, *, is_own: bool) -> End | None:
    """The end of a run that was left open by the command itself, or by a process below it.

    None if that cannot be known: a shell script succeeds whatever became of its earlier lines.
    """
    if ended.status == 0:
        if ended.was_asked_to_end:
            return End("terminated")
        return End("finished") if is_own else None
    # A shell, and most launchers, turn their child's signal into 128 plus its number.
    number = -ended.status if ended.status < 0 else 0 if is_own else ended.status - 128
    killer = signal.Signals(number) if number in set(signal.Signals) else None
    name = killer.name if killer else ""
    whose = "" if is_own else "; the run's process has left no status, so this is the command's"
    if ended.memory_ran_out and (name == "SIGKILL" or not (is_own or killer)):
        return End("failed", ("OutOfMemory", f"killed by the out-of-memory killer{whose}"))
    if name in _ASKING_TO_END or (ended.was_asked_to_end and name in ("", "SIGKILL")):
        return End("terminated")
    if killer:
        return End("failed", (name, f"{signal.strsignal(killer)}{whose}"))
    return End("failed", ("SystemExit", f"exit status {ended.status}{whose}"))


def end_runs(runs: Iterable[OpenRun], ended: Ended) -> None:
    for run in runs:
        try:
            if _end(run, ended) and run.sinks:
                _deliver(run)
        except Exception as error:  # The command's own status must still get through.
            if not is_expected(error):
                raise
            note(f"mlmetrics run: cannot end the run in {run.directory}: {error}")


def _end(run: OpenRun, ended: Ended) -> bool:
    """Whether the run's sinks may lack something."""
    directory, is_own = Path(run.directory), run.pid == ended.pid
    with held(directory) as journal:
        if journal is None:  # Its process has outlived the command.
            return False
        before = journal.info()
        is_hidden = before.error and before.error.message == HIDDEN_EXIT.message
        if is_hidden and is_own and ended.status >= 0:
            # Python has hidden the status from the run, and the C library has not recorded it.
            (directory / files.EXIT_STATUS).write_bytes(bytes([min(ended.status, 255)]))
        if before.state != "running":  # Its sinks may not have had that state.
            return True
        recover(directory)
        if end := end_of(ended, is_own=is_own):
            state = "stopped" if end.state == "finished" and before.stop_reason else end.state
            journal.end(state, end.error, now=is_own)
    if end is None:
        note(f"mlmetrics run: run {before.run_id!r} is lost: its process has left no status.")
    elif end.error:
        note(f"mlmetrics run: run {before.run_id!r} has failed: {': '.join(end.error)}.")
    return True


def _deliver(run: OpenRun) -> None:
    with suppress(OSError):
        os.chdir(run.working_directory)  # A sink's path may be relative.
    sinks = [sink for name, pickled in run.sinks if (sink := _loaded(name, pickled))]
    reader, timeout = DirectoryReader(Path(run.directory)), _TIMEOUT
    with suppress(ValueError):  # The program has said so already.
        timeout = seconds(env("MLMETRICS_EXIT_TIMEOUT") or timeout, "MLMETRICS_EXIT_TIMEOUT")
    export = Export(
        lambda last: ReaderHooks(reader).sources(None, None),
        run.directory,
        sinks,
        interval=DEFAULT_INTERVAL,
        timeout=timeout,
    )
    try:
        export.scan()
        export.deliver()
    finally:
        outcomes = export.close()
    for outcome in outcomes:
        if outcome.incomplete_runs:
            _say_undelivered(run, outcome.sink, str(outcome.error))


def _loaded(name: str, pickled: bytes) -> BaseSink | None:
    """The sink, if it can be sent the rest without being sent any point twice."""
    try:
        sink: BaseSink = pickle.loads(pickled)
    except Exception:
        note(f"mlmetrics run: the sink {name} exists only in the program, so it lacks the rest.")
        return None
    can_go_on = (sink.saves_cursor and sink.spec) or not sink.max_batch_points
    return sink if can_go_on and not sink.is_pull else None


def _say_undelivered(run: OpenRun, sink: str, error: str) -> None:
    command = shlex.join(["mlmetrics", "export", run.directory, "--to", sink])
    note(f"mlmetrics run: {sink} lacks a part of the run ({error}). To send it later: {command}")
