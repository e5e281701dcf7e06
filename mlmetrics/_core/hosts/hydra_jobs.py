"""Ends a run with the job of Hydra's `--multirun` that started it.

Hydra catches a job's exception and raises it after the last job, when another run is the open one.
Its callbacks are told in time, but only a config can name them, so this adds one through the
locals of the calling `run_job`.
"""

from __future__ import annotations

import traceback
from contextlib import suppress
from typing import Any

from mlmetrics._core.base_run import BaseRun


class _JobEnd:
    def __init__(self) -> None:
        self.runs: list[BaseRun] = []

    def on_job_end(self, *, job_return: Any, **given: Any) -> None:
        result = vars(job_return).get("_return_value")  # The property prints and raises.
        while self.runs:
            self.runs.pop().finish(None, None, result if isinstance(result, Exception) else None)

    def _ignore(self, **given: Any) -> None:
        return

    on_job_start = on_run_start = on_run_end = on_multirun_start = on_multirun_end = _ignore


def end_with_job(run: BaseRun) -> None:
    for frame, _ in traceback.walk_stack(None):
        if (frame.f_globals.get("__name__"), frame.f_code.co_name) == (
            "hydra.core.utils",
            "run_job",
        ):
            with suppress(AttributeError, KeyError):
                if frame.f_locals["job_subdir_key"] is not None:  # as only in a multirun
                    _listener(frame.f_locals["callbacks"].callbacks).runs.append(run)
            return


def _listener(callbacks: list[Any]) -> _JobEnd:
    if not callbacks or not isinstance(callbacks[0], _JobEnd):
        callbacks.insert(0, _JobEnd())  # The first is told last, so the user's can still log.
    listener: _JobEnd = callbacks[0]
    return listener
