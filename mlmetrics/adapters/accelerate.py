"""A tracker for Hugging Face Accelerate. After this import, `log_with="mlmetrics"` works."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Mapping
from typing import Any

import mlmetrics
from mlmetrics._util.log import logger, needs
from mlmetrics.adapters._common.tracker import EpochTracker
from mlmetrics.adapters._common.versions import warn_if_old

with needs("accelerate", "accelerate", __name__):
    import accelerate
    from accelerate import tracking

__all__ = ["MetricsTracker"]

warn_if_old(accelerate)

_started: weakref.WeakSet[mlmetrics.Run] = weakref.WeakSet()  # by a tracker, not by the user


class MetricsTracker(tracking.GeneralTracker):
    """Records `accelerator.log()` as `mlmetrics.log()` would, and the config as params.

    It uses the run of your own `init()`, unless there are `init_arguments`. Otherwise it starts
    one, whose job is the project of `init_trackers`, and finishes it at `end_training`.

    `end_training` in a `finally` block after an exception finishes the run as `failed`.
    """

    name = "mlmetrics"
    requires_logging_directory = False

    def __init__(self, job: str | None = None, **init_arguments: Any) -> None:
        super().__init__()
        self._job, self._init_arguments = job, init_arguments
        self._run: mlmetrics.Run | None = None

    @property
    def tracker(self) -> mlmetrics.Run:
        """The run, which `get_tracker("mlmetrics", unwrap=True)` returns."""
        return self._run or self.start()

    def start(self) -> mlmetrics.Run:
        run = EpochTracker().existing_run
        if run is not None and run in _started:
            logger.warning(
                "Run %r had no end_training(), and is recorded as finished. If an exception ended "
                "it, call accelerator.end_training() in a finally block to have it marked failed.",
                run.run_id,
            )
        if run is None or run in _started or self._init_arguments:
            _started.add(run := mlmetrics.init(self._job, **self._init_arguments))
        self._run = run
        return run

    def store_init_configuration(self, values: Mapping[str, Any]) -> None:
        is_only_source = self.tracker in _started and "params" not in self._init_arguments
        self.tracker.describe(params=values, default=not is_only_source)

    def log(self, values: Mapping[str, Any], step: int | None = None, **_: Any) -> None:
        self.tracker.log_many(values, step)

    def finish(self) -> None:
        run, self._run = self._run, None
        if run and run in _started:
            if error := sys.exc_info()[1]:  # `end_training` is in a `finally` or an `except`
                EpochTracker(run=run).fail(error)
            run.finish()


if hasattr(tracking, "register_tracker_class"):
    tracking.register_tracker_class(MetricsTracker)
