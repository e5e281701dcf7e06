"""A run for each trial of a framework's own search."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping
from typing import Any

import mlmetrics
from mlmetrics._core import opening
from mlmetrics._core.handle import Run, existing_run, handle_of, live_of
from mlmetrics._core.template import template_of
from mlmetrics._util.log import guard
from mlmetrics.adapters._common.options import TrackerConfig
from mlmetrics.adapters._common.trainings import trainings_of

_thread = threading.local()


class Trial:
    """A run beside the user's, current on this thread until `end()` or the thread's next trial.

    It has that run's job, directory, labels, sinks and params, and fresh copies of its stop rules.
    """

    def __init__(
        self,
        options: TrackerConfig | None = None,
        params: Any = None,
        *,
        name: str | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> None:
        if previous := open_trial():
            previous.end()
        self.parent = (options and options.run) or existing_run()
        self.run = _run_beside(self.parent, labels or {})
        self.ended = False
        _thread.trial = self
        self.run.__enter__()
        expect_folds(self.run)
        self.run.describe(name=name, params=params)

    def end(self, error: BaseException | None = None) -> None:
        if not self.ended:
            self.ended = True
            self.run.__exit__(None, error, None)

    def __enter__(self) -> Run:
        return self.run

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.end(error)


def open_trial() -> Trial | None:
    """This thread's trial."""
    trial: Trial | None = getattr(_thread, "trial", None)
    if trial and live_of(trial.run).outcome.state is not None:
        trial.end()
    return trial if trial and not trial.ended else None


def expect_folds(run: mlmetrics.Run) -> None:
    """Several models will be trained in this run by design, so that is no cause for a warning."""
    trainings_of(run).has_folds = True


def _run_beside(parent: Run | None, labels: Mapping[str, str]) -> Run:
    if parent is not None:
        with guard("starting a trial's run"):
            template = template_of(live_of(parent))
            labels = {**template.arguments.get("labels", {}), "parent": parent.run_id, **labels}
            return Run(
                run_id=f"{parent.run_id}-{os.urandom(4).hex()}",
                **{**template.arguments, "labels": labels},
                params=template.params,
                sinks=template.sinks,
                stop=template.rules,
            )
    return handle_of(opening.implicit_run(labels))
