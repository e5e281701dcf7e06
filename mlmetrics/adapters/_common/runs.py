"""Which run a training or an evaluation belongs to.

It is the open trial's, else the one given as `run=`, else the current one. If nobody called
`init()`, that run is *implicit*: each model then has a run of its own, and so has each thread.
"""

from __future__ import annotations

import threading

import mlmetrics
from mlmetrics import Run
from mlmetrics._host import calls
from mlmetrics._process import forks
from mlmetrics._util.log import guard
from mlmetrics.adapters._common import core
from mlmetrics.adapters._common.timeline import Restart, Training
from mlmetrics.adapters._common.trainings import Trainings
from mlmetrics.adapters._common.trials import Trial

# Held from the choice of a run until the training is entered in it.
_lock = threading.RLock()
# The implicit runs that a thread may still log to, and those that were finished here to make way
# for another model. A model goes back to either kind, but not to a run that the user finished.
_open: list[Run] = []
_left: list[Run] = []


def current(given: Run | None) -> Run:
    trial = Trial.current()
    if trial and given and given is trial.parent:
        return trial.run
    return given or mlmetrics.current_run()


def of_model(given: Run | None, model: object) -> Run:
    """The run in which `model` is evaluated, or trains on."""
    calls.poll()
    with guard("choosing a model's run"), _lock:
        if _is_implicit(given, run := current(given)):
            _return_to_run_of(model, run)
    return current(given)


def of_new_training(given: Run | None, model: object, prefix: str) -> Run:
    """The run in which `model` will train from step 0, for an adapter that must know early."""
    with _lock:
        run = of_model(given, model)
        with guard("choosing a model's run"):
            if _is_implicit(given, run):
                timeline = Trainings.of(run).timeline(prefix)
                previous = timeline.latest
                is_other = timeline.relation(model, 0, is_implicit=True) == "unrelated"
                # A run can fail before its first step, as in Lightning's sanity check.
                if (is_other and not previous.is_under_way()) if previous else core.failure(run):
                    return _next_run(run, previous, model)
        return run


def enter(
    given: Run | None, new: Training, model: object, restart: Restart | None
) -> tuple[Run, Restart | None, Trial | None]:
    """Enter a training in its run.

    Returns that run, how the training relates to the run's previous one, and the trial that was
    made for it if it began within the training of another model.
    """
    with _lock:
        run, trial = of_model(given, model), None
        with guard("choosing a training's run"):
            timeline, is_implicit = Trainings.of(run).timeline(new.prefix), _is_implicit(given, run)
            if (previous := timeline.latest) is None:
                restart = None
            else:
                restart = restart or timeline.relation(model, new.first, is_implicit=is_implicit)
            if previous and restart == "unrelated" and not is_implicit:
                _warn_of_another_model(run, previous)
            elif previous and restart == "unrelated":
                if previous.is_under_way() and previous.thread is new.thread:
                    trial = Trial()
                run, restart = trial.run if trial else _next_run(run, previous, model), None
            if _is_implicit(given, run):
                core.make_current(run)
                _open[:] = [*(r for r in _open if r is not run and not core.has_ended(r)), run]
            Trainings.of(run).about(model).has_trained = True
            Trainings.of(run).timeline(new.prefix).begin(new, restart)
        return run, restart, trial


def _is_implicit(given: Run | None, run: Run) -> bool:
    return not given and core.is_implicit(run)


def _warn_of_another_model(run: Run, previous: Training) -> None:
    trainings = Trainings.of(run)
    if trainings.has_folds:
        return
    if not previous.is_under_way() and previous.names:
        message = (
            f"Run {run.run_id!r} trains another model, whose steps go on from "
            f"{previous.run_step()}. Its best values are those of all its models. Give each a run "
            "of its own with mlmetrics.init(), or names of its own with prefix=."
        )
    elif previous.is_under_way() and previous.thread is not threading.current_thread():
        message = (
            f"Run {run.run_id!r} trains several models at once, whose points mix. Give each "
            "thread a run of its own with mlmetrics.init(), or names with prefix=."
        )
    else:
        return
    trainings.warnings.warn(message, message)


def _next_run(run: Run, previous: Training | None, model: object) -> Run:
    """Leave `run` and start another, which gets the params that were logged since `previous`."""
    params, earlier = core.params(run), previous.params if previous else {}
    if overwritten := {key: value for key, value in earlier.items() if params.get(key) != value}:
        run.log_params(overwritten)
    _leave(run)
    new = core.start_implicit()
    new.log_params(params)
    known = Trainings.of(run).about(model)
    if values := known.guessed:
        known.guessed = {}
        new.log_many(values, 0)
        message = (
            f"Run {run.run_id!r} holds an evaluation ({', '.join(values)}) of the next model, "
            f"which only now begins to train, in run {new.run_id!r}. That run has it too. To keep "
            "them apart, call mlmetrics.init() before you evaluate a new model."
        )
        Trainings.of(new).warnings.warn(message, message)
    return new


def _return_to_run_of(model: object, run: Run) -> None:
    """If `model` has trained in another implicit run than `run`, make that one current again."""
    _left[:] = [each for each in _left if Trainings.of(each).models()]
    candidates = [run, *(each for each in _open if not core.has_ended(each)), *reversed(_left)]
    own = next((each for each in candidates if _has_trained(model, each)), run)
    if own is run or core.directory(own) != core.directory(run):  # as inside a `capture()`
        return
    going = (each for each in Trainings.of(run).latest() if not (each.closed or each.failure))
    if any(training.thread is threading.current_thread() for training in going):
        return  # It is used within another model's training.
    _leave(run, but=own)
    if own in _left:
        _left.remove(own)
        core.reopen(own)
        Trainings.of(own).watch_end()
        _open.append(own)
    core.make_current(own)


def _has_trained(model: object, run: Run) -> bool:
    return any(k.has_trained and k.reference() is model for k in Trainings.of(run).models())


def _leave(run: Run, *, but: Run | None = None) -> None:
    """Finish it, unless a live thread has trained in it. Those of dead threads end too."""
    for each in [each for each in (*_open, run) if each is not but]:
        others = {t.thread for t in Trainings.of(each).latest()} - {threading.current_thread()}
        is_in_use = any(thread.is_alive() for thread in others)
        if not (is_in_use or core.has_ended(each)) and core.directory(each) == core.directory(run):
            _left.append(each)
            core.finish(each)


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    _open.clear()
    _left.clear()


forks.register("trainings", in_child=_after_fork)
