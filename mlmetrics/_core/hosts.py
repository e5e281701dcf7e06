"""Tells a run's outcome of the exceptions that a notebook, Hydra, Ray or Optuna catches."""

from __future__ import annotations

import sys
from typing import Any

from mlmetrics._core.live_run import LiveRun
from mlmetrics._host import calls, frames, hydra_jobs, ray_workers
from mlmetrics._host.interrupts import suppress
from mlmetrics._process.failure import PRUNED, Failure, failure_of
from mlmetrics._util.log import guard

_FOLLOWING = "following the program that runs the training"
_TRIAL_ENDS = {
    "PRUNED": PRUNED,
    "FAIL": Failure("failed", "Exception", "its Optuna trial has failed"),
}


def follow(run: LiveRun) -> None:
    with guard(_FOLLOWING):
        if "IPython" in sys.modules:
            _follow_cells(run)
        if "hydra" in sys.modules:
            _end_with_hydra_job(run)
        if "ray.train" in sys.modules:
            _end_with_ray_worker(run)
        if "optuna" in sys.modules and not run.settings.implicit:  # which may span many trials
            _follow_trial(run)


def _follow_cells(run: LiveRun) -> None:
    """A cell that starts the run or logs to it fails it by raising. A later one takes that back."""
    shell = getattr(sys.modules["IPython"], "get_ipython", lambda: None)()
    if shell is None:
        return
    logged: object = None  # as of the previous cell's end
    failure = run.outcome.failure

    def after_cell(result: Any) -> None:
        nonlocal logged, failure
        with guard(_FOLLOWING):
            if (now := run.writer.measurement()) != logged:
                if (error := getattr(result, "error_in_exec", None)) is not None:
                    run.outcome.fail(error)
                elif run.outcome.failure is failure:  # not one that this cell has caught
                    run.outcome.recover()
            logged, failure = now, run.outcome.failure
            run.health.activity.rest()

    shell.events.register("post_run_cell", after_cell)
    run.on_end.append(lambda: shell.events.unregister("post_run_cell", after_cell))


def _end_with_hydra_job(run: LiveRun) -> None:
    def finish(error: BaseException | None) -> None:
        with guard(_FOLLOWING):
            run.finish(failure=failure_of(error))

    hydra_jobs.watch(finish)


def _end_with_ray_worker(run: LiveRun) -> None:
    def finish(error: BaseException | None, is_cut_short: bool) -> None:
        with guard(_FOLLOWING):
            run.finish(
                "terminated" if is_cut_short and not error else None, None, failure_of(error)
            )

    ray_workers.on_train_end(finish)


def _follow_trial(run: LiveRun) -> None:
    """A run that an objective starts, and leaves open, gets the state of its trial."""
    if (trial := _calling_trial()) is None:
        return

    def take_exception(error: BaseException | None) -> None:
        with guard(_FOLLOWING):
            if error:
                run.outcome.fail(error)

    def take_state() -> None:  # A trial also fails without an exception, as by returning NaN.
        if _calling_trial() is not trial and not run.outcome.failure:
            with suppress(Exception):  # The study's database may be gone by now.
                state = trial.study.get_trials(deepcopy=False)[trial.number].state.name
                run.outcome.record(_TRIAL_ENDS.get(state))

    if calls.EXACT:
        calls.watch(frames.called_by("optuna", "_run_trial"), take_exception)
    run.on_end.append(take_state)


def _calling_trial() -> Any:
    return frames.caller_locals("optuna", "_run_trial").get("trial")
