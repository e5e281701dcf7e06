"""Gives a run that an Optuna objective starts, and leaves open, the state of that trial.

Optuna catches the objective's exception, so the run would end as `finished` at the next `init()`.
The trial is a local of the calling `_run_trial`.
"""

from __future__ import annotations

import traceback
from contextlib import suppress
from typing import Any

from mlmetrics._core.base_run import BaseRun
from mlmetrics._core.failure import Failure, step_reached
from mlmetrics._model import RunError


def watch(run: BaseRun) -> None:
    if (trial := _calling_trial()) is None:
        return

    def take_state() -> None:
        if _calling_trial() is trial or run.failure:
            return
        with suppress(Exception):  # The study's database may be gone by now.
            state = trial.study.get_trials(deepcopy=False)[trial.number].state.name
            if state == "PRUNED":
                run.stop("Optuna: pruned")
            elif state == "FAIL":
                error = RunError("Exception", "its Optuna trial has failed", step_reached(run))
                run.failure = Failure("failed", error)

    run.on_end.append(take_state)


def _calling_trial() -> Any:
    for frame, _ in traceback.walk_stack(None):
        where = frame.f_globals.get("__name__"), frame.f_code.co_name
        if where == ("optuna.study._optimize", "_run_trial"):
            return frame.f_locals.get("trial")
    return None
