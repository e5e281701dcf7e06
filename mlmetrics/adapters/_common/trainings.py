"""What a run knows of the trainings in it."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

from mlmetrics import Run
from mlmetrics._host import calls
from mlmetrics._util.log import WarnOnce
from mlmetrics.adapters._common import core
from mlmetrics.adapters._common.timeline import Timeline, Training, weakly


@dataclass
class KnownModel:
    """A model that has trained or been evaluated in the run."""

    reference: Callable[[], object]
    has_trained: bool = False
    guessed: dict[str, Any] = field(default_factory=dict)  # values recorded at a guessed step
    notes: dict[str, dict[str, Any]] = field(default_factory=dict)  # the adapters', by prefix


class Trainings:
    """A run's timelines and models, and the training that gives `log()` its default step."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.timelines: dict[str, Timeline] = {}
        self.weights: dict[Hashable, int] = {}  # the run's step for each fingerprint
        self.warnings = WarnOnce()
        self.has_folds = False  # Several models train in it by design.
        self._models: list[KnownModel] = []
        # The last gives the step, so an evaluation in the middle of a training hands back to it.
        self._open: list[Training] = []
        self.watch_end()

    @staticmethod
    def of(run: Run) -> Trainings:
        return core.held_by(run, Trainings)

    def watch_end(self) -> None:
        """Have the run's end notice the trainings that an exception has left without a word."""
        core.at_end(self._run, calls.poll)

    def timeline(self, prefix: str) -> Timeline:
        return self.timelines.setdefault(prefix, Timeline(self._run, prefix))

    def latest(self) -> list[Training]:
        """The latest training of each prefix."""
        return [each for timeline in list(self.timelines.values()) if (each := timeline.latest)]

    def models(self) -> list[KnownModel]:
        """Those that are still alive."""
        self._models = [known for known in self._models if known.reference() is not None]
        return self._models

    def about(self, model: object) -> KnownModel:
        known = next((each for each in self.models() if each.reference() is model), None)
        if known is None:
            self._models.append(known := KnownModel(weakly(model)))
        return known

    def drive(self, training: Training, *, begins: bool = False) -> None:
        """Make `training` give the default step. `begins` declares that training begins there."""
        self._drive([*self._others(training), training], begins=begins)

    def release(self, training: Training) -> None:
        others = self._others(training)
        if not training.is_evaluation:
            # One that is between epochs, or writes the same names, has ended without closing.
            others = [o for o in others if o.prefix != training.prefix and _is_in_epoch(o)]
        self._drive(others)

    def _others(self, training: Training) -> list[Training]:
        return [other for other in self._open if other is not training and other.tracker()]

    def _drive(self, trainings: list[Training], *, begins: bool = False) -> None:
        self._open = trainings
        clock = trainings[-1].run_step if trainings else None
        self._run.drive(clock, training=begins, on_finish=self._take_last_records)

    def _take_last_records(self) -> None:
        for training in self._open:
            training.last_record()


def _is_in_epoch(training: Training) -> bool:
    return bool((tracker := training.tracker()) and tracker.in_epoch)
