"""The current run, and the functions that use it. The rest loads with the first run."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, cast

from mlmetrics._process import context

if TYPE_CHECKING:
    from mlmetrics._core.run import Run
    from mlmetrics.sinks import Sink
    from mlmetrics.stop import Rule


class _NoRun:
    """Stands in for a run and its recorder, so that the hot path need not test for one."""

    _is_guest = False

    def __init__(self) -> None:
        self._writer = self

    def _is_open(self) -> bool:
        return False

    def log(self, *arguments: object) -> bool:
        return True

    log_many = log_params = log


_NO_RUN = cast("Run", _NoRun())
_latest = _NO_RUN
_entered = context.entered.get
# Held while a run is being started, so that threads which log at once share one.
_starting = threading.RLock()
# What a signal handler logs while its own thread is starting the run.
_deferred: list[tuple[str, tuple[Any, ...]]] | None = None
_thread = threading.local()
# In a child process, the run of its parent that it last logged to.
_joined = _NO_RUN


def log(name: str, value: Any, step: Any = None) -> None:
    """Record one value in the current run, starting one from the environment if there is none.

    `value` is a number, or any framework's scalar or one-element array. Without `step`, it is the
    adapter's current step, else this name's previous step plus one. A bad argument warns, once.
    """
    if _entered(_latest)._writer.log(name, value, step):
        _call("log", name, value, step)


def log_many(values: Mapping[str, Any], step: Any = None) -> None:
    """Record several values as one measurement. Nested mappings flatten with "/"."""
    if _entered(_latest)._writer.log_many(values, step):
        _call("log_many", values, step)


def log_params(params: Mapping[str, Any]) -> None:
    """Record hyper-parameters. Nested mappings flatten with ".", and secrets are redacted."""
    if _entered(_latest)._writer.log_params(params):
        _call("log_params", params)


def init(
    job: str | None = None,
    run_id: str | None = None,
    *,
    params: Mapping[str, Any] | None = None,
    labels: Mapping[str, str] | None = None,
    dir: str | os.PathLike[str] | None = None,
    pushgateway: str | None = None,
    sinks: Iterable[str | Sink] = (),
    stop: Iterable[Rule] = (),
    resume_step: int | None = None,
    rank: int | None = None,
    system: bool = False,
    strict: bool | None = None,
) -> Run:
    """Start a run and make it the current one. The same `job` and `run_id` resume a run.

    This thread's previous run is finished first, unless it is in a `with` block. `pushgateway` and
    `sinks` add to the sinks of the environment. `resume_step` supersedes earlier attempts' points
    beyond that step. With `strict`, a bad argument to `log()` raises.
    """
    previous = getattr(_thread, "run", None)
    if previous is not None and not previous._tokens:
        previous.finish()
    with _start():
        from mlmetrics._core.run import Run

        return _make_current(
            Run(
                job,
                run_id,
                params=params,
                labels=labels,
                dir=dir,
                pushgateway=pushgateway,
                sinks=sinks,
                stop=stop,
                resume_step=resume_step,
                rank=rank,
                system=system,
                strict=strict,
            )
        )


def current_run() -> Run:
    """The run that `log()` would use, started from the environment if there is none."""
    if run := _own():
        return run
    with _start():
        from mlmetrics._core.run import implicit

        return _own() or _parents() or _make_current(implicit())


def flush(timeout: float | None = None) -> bool:
    """Send now. True once every sink has all that was logged so far."""
    run = _own()
    return run.flush(timeout) if run else True


def finish(state: str | None = None, *, timeout: float | None = None) -> bool:
    """End the current run, as exit would. True if every sink has all of it."""
    run = _own()
    return run.finish(state, timeout=timeout) if run else True


def should_stop() -> bool:
    """Whether a stop rule of the current run has fired. Once true, it stays true for that run."""
    run = _own()
    return run.should_stop() if run else False


def _own() -> Run | None:
    """The current run, if this process has one. On the way out, that is the one it had last."""
    entered = _entered(_NO_RUN)
    # A block that has finished its run must not spill into that of another thread's trial.
    latest = _latest if entered is _NO_RUN or entered._is_guest else _NO_RUN
    for run in (entered, latest, getattr(_thread, "run", None) or _NO_RUN):
        if run._is_open():
            return run
    last = _entered(_latest)
    return last if context.exiting and last is not _NO_RUN and not last._is_guest else None


def _parents() -> Run | None:
    """In a child process, a handle on the parent's current run."""
    global _joined
    from mlmetrics._core.run import handle_on
    from mlmetrics._process import children

    addresses = children.inherited()
    for run in (_entered(_NO_RUN), _latest):
        if run._is_guest and run._state is None and (not addresses or run._address in addresses):
            return run
    if addresses and (_joined is _NO_RUN or _joined._address != addresses[-1]):
        _joined = handle_on(addresses[-1])
    # When the parent's run has ended, a straggler still adds to that, and starts no stray one.
    return None if _joined is _NO_RUN else _joined


def _call(method: str, *arguments: Any) -> None:
    if (run := _own()) is None:
        if sys.is_finalizing():
            return  # Nothing can be imported any more, so no run can start.
        with _starting:
            if _deferred is not None:
                return _deferred.append((method, arguments))
            run = current_run()
    getattr(run, method)(*arguments)
    if context.exiting and run._is_open():
        run.finish()  # It began after the exit handler, so nobody else will finish it.


def _make_current(run: Run) -> Run:
    global _latest
    _latest = _thread.run = run
    run._announce()
    return run


@contextmanager
def _start() -> Iterator[None]:
    global _deferred
    with _starting:
        outer, _deferred = _deferred, []
        try:
            yield
        finally:
            calls, _deferred = _deferred, outer
    for method, arguments in calls:
        _call(method, *arguments)


@contextmanager
def set_aside() -> Iterator[None]:
    """Run a block as if no run had been started, and bring the current one back afterwards."""
    global _latest
    saved = _latest, getattr(_thread, "run", None)
    token = context.entered.set(_NO_RUN)
    _latest, _thread.run = _NO_RUN, None
    try:
        yield
    finally:
        _latest, _thread.run = saved
        context.entered.reset(token)


def _after_fork() -> None:
    global _starting, _deferred
    _starting, _deferred = threading.RLock(), None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
