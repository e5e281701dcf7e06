"""The launching process of ddp_spawn and ddp_notebook, which owns the run but gets no hook."""

from __future__ import annotations

import os
from multiprocessing.context import get_spawning_popen
from typing import Any

import mlmetrics
from mlmetrics._core.handle import live_of
from mlmetrics._util.log import guard
from mlmetrics.adapters._common.options import TrackerConfig
from mlmetrics.adapters._common.tracker import EpochTracker
from mlmetrics.adapters.lightning._packages import locals_of


class Launched:
    """A callback or logger. Being pickled, or a fork, is all that shows that ranks are starting."""

    _options: TrackerConfig

    def _before_spawn(self) -> None:
        if get_spawning_popen():
            self._before_launch()
            if not self._options.run:
                mlmetrics.current_run()

    def _before_launch(self) -> None:
        """Choose the run and the steps here, as only this process knows the earlier models."""
        if trainer := _launching_trainer():
            binding = EpochTracker(**vars(self._options)).binding
            module = trainer.lightning_module
            with binding.guard:
                run = binding.run_of(module)
                if trainer.state.fn != "fit":
                    return
                if locals_of("fit").get("ckpt_path"):
                    live_of(run).outcome.recover()
                else:
                    binding.begin_training(0, 0, module, None, None, None)
                    binding.leave_to_children()


def _launching_trainer() -> Any:
    launch = locals_of("launch")
    # A forked rank has the launcher's frames too.
    is_launcher = "process_args" in launch and not locals_of("_wrapping_function")
    return launch.get("trainer") if is_launcher else None


def _before_fork() -> None:
    with guard("starting Lightning's ranks"):
        if trainer := _launching_trainer():
            for each in (*trainer.callbacks, *trainer.loggers):
                if isinstance(each, Launched):
                    each._before_launch()


if hasattr(os, "register_at_fork"):  # It runs before the core's hooks, which were registered first.
    os.register_at_fork(before=_before_fork)
