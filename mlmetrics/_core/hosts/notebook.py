"""Fails a run when an IPython cell that started it or logged to it raises."""

from __future__ import annotations

import sys
from typing import Any

from mlmetrics._core.base_run import BaseRun
from mlmetrics._util.log import guard


def watch_cells(run: BaseRun) -> None:
    """Until the run ends. A later cell that logs and raises nothing takes the failure back."""
    shell = getattr(sys.modules["IPython"], "get_ipython", lambda: None)()
    if shell is None:
        return
    logged: object = None  # as of the previous cell's end
    failure = run.failure

    def after_cell(result: Any) -> None:
        nonlocal logged, failure
        with guard("following a notebook's cells"):
            if (now := run.writer.measurement()) != logged:
                if (error := getattr(result, "error_in_exec", None)) is not None:
                    run.fail(error)
                elif run.failure is failure:  # not one that this cell has caught
                    run.recover()
            logged, failure = now, run.failure

    shell.events.register("post_run_cell", after_cell)
    run.on_end.append(lambda: shell.events.unregister("post_run_cell", after_cell))
