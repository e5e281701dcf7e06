"""A run for each trial of a framework's own search."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import Any

from mlmetrics import Run
from mlmetrics.adapters._common import core
from mlmetrics.adapters._common.trainings import Trainings

_thread = threading.local()


class Trial:
    """A run for one trial of a search, current on this thread until `end()` or its next trial.

    It has the job, directory, labels, sinks and params of `parent`, by default the current run, and
    fresh copies of its stop rules. `params` and `labels` add to those.
    """

    def __init__(
        self,
        params: Any = None,
        *,
        parent: Run | None = None,
        name: str | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> None:
        if previous := Trial.current():
            previous.end()
        self.parent = parent or core.existing_run(for_trial=True)
        self.run = core.start_beside(self.parent, labels or {})
        _thread.trial = self
        core.enter_trial(self.run)
        expect_folds(self.run)
        self.run.describe(name=name, params=params)

    @staticmethod
    def current() -> Trial | None:
        """This thread's open trial."""
        trial: Trial | None = getattr(_thread, "trial", None)
        if trial and core.has_ended(trial.run):
            trial.end()
            return None
        return trial

    @property
    def step(self) -> int:
        """The last step that has been trained in the trial."""
        return max((each.run_step() for each in Trainings.of(self.run).latest()), default=0)

    def end(self, error: BaseException | str | None = None) -> None:
        """Finish the run. `error` fails it: an exception, or a traceback that is kept as text."""
        if error is not None:
            core.fail(self.run, error)
        if getattr(_thread, "trial", None) is self:
            _thread.trial = None
            self.run.__exit__(None, None, None)
        else:  # Only the trial's own thread can leave its block.
            core.finish(self.run)


def expect_folds(run: Run) -> None:
    """Several models will be trained in this run by design, so that is no cause for a warning."""
    Trainings.of(run).has_folds = True


def inherited_arguments() -> dict[str, Any]:
    """The current run's job, directory, labels, sinks and params, as arguments of `init()`."""
    outer = core.template(core.existing_run())
    arguments = {key: outer.arguments.get(key) for key in ("job", "dir", "labels")}
    return {**arguments, "sinks": outer.sinks, "params": outer.params}
