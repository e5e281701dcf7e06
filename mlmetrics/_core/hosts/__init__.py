"""Follows the programs that catch a training's exception before the run could see it."""

from __future__ import annotations

import sys

from mlmetrics._core.base_run import BaseRun
from mlmetrics._core.hosts import hydra_jobs, notebook, optuna_trials
from mlmetrics._util.log import guard


def watch(run: BaseRun, *, implicit: bool) -> None:
    with guard("following the program that runs the training"):
        if "IPython" in sys.modules:
            notebook.watch_cells(run)
        if "hydra" in sys.modules:
            hydra_jobs.end_with_job(run)
        if "optuna" in sys.modules and not implicit:  # which may last for many trials
            optuna_trials.watch(run)
