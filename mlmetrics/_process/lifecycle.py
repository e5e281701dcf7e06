"""The process's open runs, and what becomes of them at exit, on SIGTERM and in a fork."""

from __future__ import annotations

import os
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from mlmetrics._process import children, context
from mlmetrics._process.sigterm import Watch
from mlmetrics._util.log import guard


class OpenRun(Protocol):
    address: children.Address
    exit_timeout: float
    # Whether a child that calls the module's functions may join it.
    current: bool

    def flush_soon(self) -> None: ...
    def flush(self, deadline: float) -> bool: ...
    def begin_finish(self, state: str | None, deadline: float) -> None: ...
    def await_finish(self, deadline: float) -> bool: ...
    def detach_after_fork(self) -> None: ...


_open: list[OpenRun] = []
_lock = threading.RLock()
_finalizer_for = 0
_child_failed = False
# An interactive session or a test runner may have left an exception here before any run began.
_stale_exception = 0


def register(run: OpenRun, *, signals: bool) -> None:
    global _stale_exception
    with _lock:
        if run not in _open:
            _open.append(run)
        _stale_exception = id(getattr(sys, "last_value", None))
        _finish_with_child()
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


def finish(runs: list[OpenRun], state: str | None) -> None:
    """Finish several runs within one deadline."""
    deadline = time.monotonic() + max((run.exit_timeout for run in runs), default=0)
    with guard("finishing at exit"):
        for run in runs:
            run.begin_finish(state, deadline)
        for run in runs:
            run.await_finish(deadline)


def _finish_all(state: str | None) -> None:
    context.exiting = True
    finish(list(_open), state)


def _at_exit() -> None:
    error = getattr(sys, "last_value", None)
    if id(error) == _stale_exception or hasattr(sys, "ps1"):
        error = None
    # Before Python 3.12.4, a child's finalizers run while its target's exception is in flight.
    _, flying, trace = sys.exc_info()
    if trace and trace.tb_frame.f_code.co_name == "_bootstrap":
        error = flying
    _finish_all("failed" if _child_failed else state_after(error))


def _finish_with_child() -> None:
    """A multiprocessing child leaves by os._exit, which runs finalizers but not atexit."""
    global _finalizer_for
    if children.is_child() and _finalizer_for != os.getpid():
        from multiprocessing.util import Finalize

        _finalizer_for = os.getpid()
        Finalize(None, _at_exit, exitpriority=-1000)
        with suppress(AttributeError, RuntimeError):
            threading._register_atexit(_note_exit_code)  # type: ignore[attr-defined]


def _note_exit_code() -> None:
    """From Python 3.12.4, this hook is the last moment at which a child's failure can be seen."""
    global _child_failed
    for frame, _ in traceback.walk_stack(None):
        if frame.f_globals.get("__name__") == "multiprocessing.process":  # noqa: SIM102
            if frame.f_code.co_name == "_bootstrap":
                _child_failed = bool(frame.f_locals.get("exitcode"))
                return


def _hurry() -> None:
    for run in list(_open):
        run.flush_soon()


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    while _open:
        _open.pop().detach_after_fork()


_watch = Watch(lambda: _finish_all("terminated"), _hurry)
context.on_exit = _at_exit
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
