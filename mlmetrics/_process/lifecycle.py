"""The process's open runs, and what becomes of them at exit, on SIGTERM and in a fork."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from mlmetrics._host import program
from mlmetrics._process import children, context, forks, supervisor
from mlmetrics._process.failure import HIDDEN_EXIT, Failure, failure_of
from mlmetrics._process.sigterm import SigtermWatch
from mlmetrics._util.log import guard


class OpenRun(Protocol):
    is_published: bool

    @property
    def address(self) -> children.Address: ...
    @property
    def exit_timeout(self) -> float: ...
    def on_sigterm(self) -> None: ...
    def flush(self, timeout: float | None) -> bool: ...
    def await_values(self, state: str | None, failure: Failure | None) -> None: ...
    def begin_finish(self, state: str | None, deadline: float, failure: Failure | None) -> None: ...
    def await_finish(self, deadline: float) -> bool: ...
    def detach_after_fork(self) -> None: ...


class _ProgramEnd:
    """Learns how this process ends, from its first run on."""

    def __init__(self) -> None:
        self._reported: list[Failure | None] = []
        self.ignore_last_exception()
        program.watch(lambda error: self._reported.append(failure_of(error)))
        if children.is_child():
            from multiprocessing.util import Finalize

            Finalize(None, _at_exit, exitpriority=-1000)  # A child skips `atexit`.

    def ignore_last_exception(self) -> None:
        """An interactive session or a test runner may have left one before the run began."""
        self._stale = id(getattr(sys, "last_value", None))

    def failure(self) -> Failure | None:
        is_hidden = program.is_status_hidden()
        if hasattr(sys, "ps1"):
            return None
        if self._reported:
            return self._reported[-1]
        if (uncaught := self.uncaught()) is not None:
            return failure_of(uncaught)
        return HIDDEN_EXIT if is_hidden else None

    def uncaught(self) -> BaseException | None:
        error = getattr(sys, "last_value", None)
        return None if hasattr(sys, "ps1") or id(error) == self._stale else error


_open: list[OpenRun] = []
_lock = threading.RLock()
_program_end: _ProgramEnd | None = None
on_change: Callable[[], None] | None = None  # Called when a run has opened or closed.


def register(run: OpenRun, *, signals: bool) -> None:
    global _program_end
    with _lock:
        if run not in _open:
            _open.append(run)
        _program_end = _program_end or _ProgramEnd()
        _program_end.ignore_last_exception()
        if signals:
            _watch.start()
        if on_change:
            on_change()


def unregister(run: OpenRun) -> None:
    with _lock:
        if run in _open:
            _open.remove(run)
            supervisor.report_end(run.address.directory)
            if run.is_published:
                publish()
            if not _open:
                _watch.stop()
            if on_change:
                on_change()


def publish() -> None:
    with _lock:
        children.publish([run.address for run in _open if run.is_published])


def sigterms() -> int:
    return _watch.seen()


def open_runs() -> list[OpenRun]:
    return list(_open)


def open_under(root: Path) -> list[OpenRun]:
    return [run for run in _open if Path(run.address.directory).is_relative_to(root)]


def finish(runs: list[OpenRun], state: str | None, failure: Failure | None = None) -> None:
    """Finish several runs within one deadline."""
    began = time.monotonic()
    with guard("finishing at exit"):
        for run in runs:
            run.await_values(state, failure)
        # Waiting for a device leaves the sinks all of their time, unless a SIGKILL is coming.
        began = began if state == "terminated" else time.monotonic()
        deadline = began + max((run.exit_timeout for run in runs), default=0)
        for run in runs:
            run.begin_finish(state, deadline, failure)
        for run in runs:
            run.await_finish(deadline)


def _finish_all(state: str | None, failure: Failure | None = None) -> None:
    context.exiting = True
    finish(open_runs(), state, failure)


def _at_exit() -> None:
    _finish_all(None, _program_end.failure() if _program_end else None)
    if _program_end and type(_program_end.uncaught()) is KeyboardInterrupt:
        program.keep_keyboard_interrupt()


def _at_sigterm() -> None:
    """A launcher also sends it to a rank that is already dying of an exception."""
    failure = failure_of(_program_end.uncaught()) if _program_end else None
    _finish_all(None if failure else "terminated", failure)


def _tell_of_sigterm() -> None:
    for run in open_runs():
        run.on_sigterm()


def _after_fork() -> None:
    global _lock, _program_end
    _lock, _program_end = threading.RLock(), None
    while _open:
        _open.pop().detach_after_fork()


_watch = SigtermWatch(_at_sigterm, _tell_of_sigterm)
context.on_exit = _at_exit
forks.register("open runs", in_child=_after_fork)
