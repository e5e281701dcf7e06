"""Lays the trainings of one run and prefix end to end, so that they make one curve."""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from mlmetrics import Run
from mlmetrics.adapters._common import core

Restart = Literal["continues", "over", "unrelated"]


class Tracker(Protocol):
    step: int
    epoch: int
    in_epoch: bool


@dataclass(eq=False, kw_only=True)
class Training:
    """One call of a framework's `fit`, or an evaluation outside any.

    Its steps and epochs are the framework's own, and the run's are those plus the offsets. The run
    holds it, so it refers to the model and the tracker only weakly.
    """

    tracker: Callable[[], Tracker | None] = lambda: None
    last_record: Callable[[], None] = lambda: None  # for the run's end
    model: Callable[[], object] = lambda: None
    prefix: str = ""
    is_evaluation: bool = False
    first: int = 0
    last: int = 0
    epochs: int = 0
    offset: int = 0
    epoch_offset: int = 0
    began: float = field(default_factory=time.time)
    thread: threading.Thread = field(default_factory=threading.current_thread)
    names: set[str] = field(default_factory=set)
    params: dict[str, Any] = field(default_factory=dict)  # the user's, while it trained
    is_watched: bool = False  # the end of its call will close it
    in_children: bool = False  # child processes do it, as under Lightning's ddp_spawn
    closed: bool = False
    # The state that its exception gave the run. After Ctrl-C, "terminated", the weights are sound.
    failure: str | None = None

    def run_step(self) -> int:
        if not self.closed and (tracker := self.tracker()):
            self.last = tracker.step
        return self.last + self.offset

    def trains(self, model: object) -> bool:
        return model is not None and self.model() is model

    def is_under_way(self) -> bool:
        is_elsewhere = self.thread is not threading.current_thread() and self.thread.is_alive()
        return not self.closed and (self.is_watched or is_elsewhere)


class Timeline:
    """Gives each training that begins its offsets, and each evaluation its step."""

    def __init__(self, run: Run, prefix: str) -> None:
        self.run, self._prefix = run, prefix
        self._latest: Training | None = None

    @property
    def latest(self) -> Training | None:
        """The latest training, as far as it has got."""
        if training := self._latest:
            training.run_step()
            if training.in_children:
                self._catch_up(training)
        return training

    def relation(self, model: object, step: int, *, is_implicit: bool) -> Restart | None:
        """What it means that `model` begins to train at `step`. None if it is the first to."""
        if (previous := self.latest) is None or model is None:
            return None
        same, failed = previous.trains(model), previous.failure == "failed"
        if step and (step == previous.last or (same and step > previous.last)):
            return "continues"
        if previous.first < step < previous.last:
            return "over"  # from a checkpoint
        if failed and step <= previous.first and (same or not is_implicit):
            return "over"
        if same:
            return "over" if step else "continues"
        # A step's checkpoint may have been saved before the adapter was told of that step.
        return "continues" if failed and step > previous.last else "unrelated"

    def begin(self, new: Training, restart: Restart | None) -> None:
        """Set the offsets of `new`. If it starts over, the run begins a new attempt."""
        previous = self.latest
        if (reached := core.train_for_parent(self.run, self._prefix)) and new.first == 0:
            new.offset, new.epoch_offset = reached
        if previous and restart and not previous.is_under_way():
            self._follow(previous, new, restart)
        new.params = core.params(self.run)
        self._latest = new

    def end(self, training: Training) -> None:
        training.closed, training.params = True, core.params(self.run)

    def evaluation_step(self, model: object, step: int | None) -> int:
        """The run's step for weights at the framework's `step`, or for None the likeliest one."""
        previous = self.latest
        if previous and not step:  # where the next training will begin
            return previous.run_step()
        if step is None:
            return max((each.step for each in core.summaries(self.run).values()), default=0)
        is_its = previous and (previous.trains(model) or previous.first < step <= previous.last)
        return step + (previous.offset if previous and is_its else 0)

    def _follow(self, previous: Training, new: Training, restart: Restart) -> None:
        counts_on = restart == "continues" and new.first > 0 and new.first >= previous.last
        if restart == "over" or counts_on:
            new.offset, new.epoch_offset = previous.offset, previous.epoch_offset
        else:
            new.offset = max(previous.run_step() - new.first, 0)
            new.epoch_offset = max(previous.epochs + previous.epoch_offset - new.epochs, 0)
        if restart == "unrelated":
            core.start_fold(self.run)
        else:
            new.names |= previous.names
        if restart == "over":
            core.start_over(self.run, new.first + new.offset, previous.began, previous.names)

    def _catch_up(self, training: Training) -> None:
        """Learn from the journal how far child processes have got."""
        own = {n: s for n, s in core.summaries(self.run).items() if s.timestamp >= training.began}
        steps = (s.step for name, s in own.items() if name.startswith(self._prefix + "train/"))
        training.last = max(steps, default=training.run_step()) - training.offset
        if epoch := own.get(self._prefix + "epoch"):
            training.epochs = int(epoch.last) - training.epoch_offset
        training.names.update(own)
        training.failure = core.failure(self.run)


def weakly(model: object) -> Callable[[], object]:
    """A weak reference, or for an object that can have none, a function that gives None."""
    try:
        return weakref.ref(model)
    except TypeError:
        return lambda: None
