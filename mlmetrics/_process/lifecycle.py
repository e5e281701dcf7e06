"""The process's open runs, and what becomes of them at exit, on SIGTERM and in a fork."""

from __future__ import annotations

import sys
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from mlmetrics._process import children, context, exit_status, forks
from mlmetrics._process.sigterm import SigtermWatch
from mlmetrics._util.log import guard

if TYPE_CHECKING:
    from mlmetrics._process.child_exit import ChildExit


class OpenRun(Protocol):
    address: children.Address
    exit_timeout: float
    # Whether `mlmetrics.log()` in a child process may join it.
    current: bool

    def expect_exit_status(self) -> None: ...
    def flush_soon(self) -> None: ...
    def flush(self, deadline: float) -> bool: ...
    def begin_finish(
        self, state: str | None, deadline: float, error: BaseException | None = None
    ) -> None: ...
    def await_finish(self, deadline: float) -> bool: ...
    def detach_after_fork(self) -> None: ...


_open: list[OpenRun] = []
_lock = threading.RLock()
_child_exit: ChildExit | None = None
# An interactive session or a test runner may have left an exception here before any run began.
_stale_exception = 0


def register(run: OpenRun, *, signals: bool) -> None:
    global _stale_exception, _child_exit
    with _lock:
        if run not in _open:
            _open.append(run)
        _stale_exception = id(getattr(sys, "last_value", None))
        if not _child_exit and children.is_child():
            from mlmetrics._process.child_exit import ChildExit

            _child_exit = ChildExit(_at_exit)
        if not _child_exit:
            exit_status.watch()
        if signals:
            _watch.start()


def unregister(run: OpenRun) -> None:
    with _lock:
        if run in _open:
            _open.remove(run)
            if run.current:
                publish()
            if not _open:
                _watch.stop()


def publish() -> None:
    with _lock:
        children.publish([run.address for run in _open if run.current])


def sigterms() -> int:
    return _watch.seen()


def state_after(error: BaseException | None) -> str | None:
    """The state of a run that `error` ends, or None if that is an ordinary end."""
    if isinstance(error, KeyboardInterrupt):
        return "terminated"
    clean = isinstance(error, SystemExit) and error.code in (None, 0)
    return None if error is None or clean or isinstance(error, GeneratorExit) else "failed"


def open_under(root: Path) -> list[OpenRun]:
    return [run for run in _open if Path(run.address.directory).is_relative_to(root)]


def finish(runs: list[OpenRun], state: str | None, error: BaseException | None = None) -> None:
    """Finish several runs within one deadline."""
    deadline = time.monotonic() + max((run.exit_timeout for run in runs), default=0)
    with guard("finishing at exit"):
        for run in runs:
            run.begin_finish(state, deadline, error)
        for run in runs:
            run.await_finish(deadline)


def _finish_all(state: str | None, error: BaseException | None = None) -> None:
    context.exiting = True
    finish(list(_open), state, error)


def _at_exit() -> None:
    error = _child_exit.error() if _child_exit else None
    uncaught = getattr(sys, "last_value", None)
    if error is None and not hasattr(sys, "ps1"):
        ended_by = False if _child_exit else exit_status.outcome()
        if isinstance(ended_by, SystemExit):
            error = ended_by
        elif uncaught is not None and id(uncaught) != _stale_exception:
            error = uncaught
        elif ended_by:
            for run in _open:
                run.expect_exit_status()
    _finish_all(None, error)


def _flush_all_soon() -> None:
    for run in list(_open):
        run.flush_soon()


def _after_fork() -> None:
    global _lock, _child_exit
    _lock, _child_exit = threading.RLock(), None
    while _open:
        _open.pop().detach_after_fork()


_watch = SigtermWatch(lambda: _finish_all("terminated"), _flush_all_soon)
context.on_exit = _at_exit
forks.register("open runs", in_child=_after_fork)
