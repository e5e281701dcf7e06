"""What Lightning shows of where a step's time goes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from mlmetrics._host.patches import MethodPatch
from mlmetrics.adapters._common.tracker import EpochTracker
from mlmetrics.alerts._gradients import time_gradients


def time_fit(tracker: EpochTracker, trainer: Any, module: Any) -> None:
    """Only the profiler is told of the wait for a batch. Between two batches' hooks, loggers and
    progress bars also wait for the device."""
    timer = tracker.timer

    def on_fetch(function: Callable[[], None]) -> Callable[..., None]:
        def listen(_: None, action_name: str) -> None:
            if action_name.endswith("train_dataloader_next"):
                function()

        return listen

    for owner, name, listen in (
        (trainer.profiler, "start", on_fetch(timer.begin_fetch)),
        (trainer.profiler, "stop", on_fetch(timer.end_fetch)),
        (trainer, "save_checkpoint", lambda *_, **__: timer.exclude()),
    ):
        tracker.at_close(MethodPatch(owner, name, listen, compiled=False).remove)
    if trainer.world_size > 1:
        tracker.at_close(time_gradients(timer, module.parameters()))
