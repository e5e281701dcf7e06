"""Where nobody called `init()`: a run for each model, and for each thread that trains."""

from __future__ import annotations

import threading
import weakref

import mlmetrics
from mlmetrics._core import opening, restart
from mlmetrics._core.current import current
from mlmetrics._core.handle import handle_of, live_of
from mlmetrics._process import forks
from mlmetrics.adapters._common.trainings import Training, is_key, trainings_of

# Held from the choice of a run until the training is entered in it.
lock = threading.RLock()
_of_model: weakref.WeakKeyDictionary[object, mlmetrics.Run] = weakref.WeakKeyDictionary()
_open: set[mlmetrics.Run] = set()  # those that a thread has trained in, and may still log to
_left: weakref.WeakSet[mlmetrics.Run] = weakref.WeakSet()  # ended here, and not by the user


def is_implicit(run: mlmetrics.Run) -> bool:
    """Whether a call of `log()` or an adapter started the run, rather than the user."""
    return current.is_implicit(live_of(run))


def claim(run: mlmetrics.Run, model: object) -> None:
    """Make `run` that of this thread and of `model`."""
    current.set(live_of(run))
    _open.difference_update([each for each in _open if live_of(each).outcome.state is not None])
    _open.add(run)
    if is_key(model):
        _of_model[model] = run


def next_run(run: mlmetrics.Run, previous: Training) -> mlmetrics.Run:
    """Leave `run` and start another, which gets the params that were logged since `previous`."""
    params = dict(live_of(run).writer.params)
    if overwritten := {k: v for k, v in previous.params.items() if params.get(k) != v}:
        run.log_params(overwritten)
    _leave(run)
    with current.starting():
        new = handle_of(current.set(opening.implicit_run()))
    new.log_params(params)
    return new


def return_to_run_of(model: object, run: mlmetrics.Run) -> None:
    """If `model` has trained in another run than `run`, make that one current again."""
    own = _of_model.get(model, run) if is_key(model) else run
    if own is run or not (old := live_of(own)).backend.is_owner:
        return
    if (old.outcome.state is not None and own not in _left) or not _share_directory(own, run):
        return
    trainings_of(run).notice_failures(live_of(run))
    going = (t for t in trainings_of(run).latest.values() if not (t.closed or t.has_raised))
    if any(training.thread is threading.current_thread() for training in going):
        return  # It is used within another model's training.
    _leave(run)
    with current.starting():
        if old.outcome.state is not None:
            restart.reopen(old)
            trainings_of(own).watch(old)
        _open.discard(own)
        _left.discard(own)
        current.set(old)


def _leave(run: mlmetrics.Run) -> None:
    """Finish it, unless a live thread has trained in it. Those of dead threads end too."""
    _open.add(run)
    for each in [each for each in _open if _share_directory(each, run)]:
        threads = {training.thread for training in trainings_of(each).latest.values()}
        if not any(thread.is_alive() for thread in threads - {threading.current_thread()}):
            _open.remove(each)
            if live_of(each).outcome.state is None:
                _left.add(each)
                live_of(each).finish(None, None)


def _share_directory(*runs: mlmetrics.Run) -> bool:
    """The runs inside a `capture()` have a directory of their own."""
    impls = map(live_of, runs)
    return len({impl.settings.root if impl.backend.is_owner else None for impl in impls}) == 1


def _after_fork() -> None:
    global lock
    lock = threading.RLock()
    _open.clear()


forks.register("trainings", in_child=_after_fork)
