"""The launching process of ddp_spawn and ddp_notebook, which owns the run but gets no hook."""

from __future__ import annotations

import os
from typing import Any

from mlmetrics._util.log import guard
from mlmetrics.adapters._common.picklable import Picklable
from mlmetrics.adapters._common.ranks import torch_distributed
from mlmetrics.adapters._common.tracker import EpochTracker
from mlmetrics.adapters.lightning._packages import locals_of


class Launched(Picklable):
    """A callback or logger. All that shows that ranks are starting is the launcher's pickling or
    its fork."""

    def __getstate__(self) -> dict[str, Any]:
        if trainer := _launching_trainer():
            self.before_launch(trainer)
        return super().__getstate__()

    def before_launch(self, trainer: Any) -> None:
        """Choose the run and the steps here, as only this process knows the earlier models."""
        tracker, module = EpochTracker(**self._options), trainer.lightning_module
        with tracker.guard:
            if trainer.state.fn == "fit":
                tracker.hand_over(module, resumes=bool(locals_of("fit").get("ckpt_path")))
            else:
                tracker.run_for(module)


def _launching_trainer() -> Any:
    # The launcher has just set this variable, and only its ranks have a process group.
    if "MASTER_PORT" not in os.environ or torch_distributed():
        return None
    launch = locals_of("launch")
    # A forked rank has the launcher's frames too.
    is_launcher = "process_args" in launch and not locals_of("_wrapping_function")
    return launch.get("trainer") if is_launcher else None


def _before_fork() -> None:
    with guard("starting Lightning's ranks"):
        if trainer := _launching_trainer():
            for each in (*trainer.callbacks, *trainer.loggers):
                if isinstance(each, Launched):
                    each.before_launch(trainer)


if hasattr(os, "register_at_fork"):  # It runs before the core's hooks, which were registered first.
    os.register_at_fork(before=_before_fork)
