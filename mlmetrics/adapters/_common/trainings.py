"""How a training that begins relates to the one before it in the same run."""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, Literal

import mlmetrics
from mlmetrics._core import resume
from mlmetrics._core.handle import live_of
from mlmetrics._core.live_run import LiveRun
from mlmetrics.adapters._common.calls import Call

Restart = Literal["continues", "over", "unrelated"]


@dataclass
class Training:
    """One call of a framework's `fit`. Steps and epochs are the framework's own, before offsets."""

    model: Callable[[], object] | None
    call: Call | None
    first: int
    last: int
    epochs: int = 0
    offset: int = 0
    epoch_offset: int = 0
    began: float = field(default_factory=time.time)
    thread: threading.Thread = field(default_factory=threading.current_thread)
    names: set[str] = field(default_factory=set)
    params: dict[str, Any] = field(default_factory=dict)  # the user's, while it trained
    closed: bool = False
    has_raised: bool = False
    failed: bool = False
    child_prefix: str | None = None  # if child processes do it, as under Lightning's ddp_spawn

    @property
    def end(self) -> int:
        return self.last + self.offset

    def trains(self, model: object) -> bool:
        return model is not None and self.model is not None and self.model() is model

    def is_under_way(self, newer: Call | None = None) -> bool:
        if self.closed:
            return False
        if self.call:
            return self.call.is_under_way(newer)
        return self.thread is not threading.current_thread() and self.thread.is_alive()

    def catch_up(self, run: LiveRun) -> None:
        """Learn from the journal how far child processes have got."""
        if (prefix := self.child_prefix) is not None and (state := run.journal_state()):
            metrics = resume.read_past(state).run.metrics
            own = {n: s for n, s in metrics.items() if s.timestamp >= self.began}
            steps = (s.step for name, s in own.items() if name.startswith(prefix + "train/"))
            self.last = max(steps, default=self.end) - self.offset
            if epoch := own.get(prefix + "epoch"):
                self.epochs = int(epoch.last) - self.epoch_offset
            self.names.update(own)
            self.failed = run.outcome.is_failed

    def fail(self, run: LiveRun, error: BaseException | None) -> None:
        run.outcome.fail(error)
        self.call, self.has_raised = None, True
        # After Ctrl-C the weights are as good as before, and training goes on from them.
        self.failed = run.outcome.is_failed


@dataclass
class Trainings:
    """A run's latest training of each prefix."""

    latest: dict[str, Training] = field(default_factory=dict)
    has_folds: bool = False
    # The values of each model that was evaluated at a guessed step.
    evaluated: weakref.WeakKeyDictionary[object, dict[str, Any]] = field(
        default_factory=weakref.WeakKeyDictionary
    )

    def watch(self, run: LiveRun) -> None:
        run.on_end.append(lambda: self.notice_failures(run))

    def notice_failures(self, run: LiveRun, new: Training | None = None) -> None:
        """Fail the run for a training whose framework has left it without a word."""
        newer, model = new.call if new else None, new and new.model and new.model()
        for training in list(self.latest.values()):
            training.catch_up(run)
            if training.trains(model) and training.last == training.first and not training.names:
                continue  # Another callback of the same call has just begun it.
            if not training.closed and training.call and not training.is_under_way(newer):
                training.fail(run, training.call.exception())
                training.closed = True


_of_run: weakref.WeakKeyDictionary[mlmetrics.Run, Trainings] = weakref.WeakKeyDictionary()


def trainings_of(run: mlmetrics.Run) -> Trainings:
    if (found := _of_run.get(run)) is None:
        found = _of_run.setdefault(run, Trainings())
        found.watch(live_of(run))
    return found


def weakly(model: object) -> Callable[[], object] | None:
    try:
        return weakref.ref(model)
    except TypeError:  # as for None
        return None


def is_key(model: object) -> bool:
    """Whether a WeakKeyDictionary takes it."""
    return isinstance(model, Hashable) and weakly(model) is not None


def relation(previous: Training, model: object, step: int, *, implicit: bool) -> Restart:
    """What it means that `model` begins to train at `step`. `implicit`: nobody called init()."""
    same = previous.trains(model)
    if step and (step == previous.last or (same and step > previous.last)):
        return "continues"
    if previous.first < step < previous.last:
        return "over"  # from a checkpoint
    if previous.failed and step <= previous.first and (same or not implicit):
        return "over"
    if same:
        return "over" if step else "continues"
    # A failed training's last step is known only from its last record.
    return "continues" if previous.failed and step > previous.last else "unrelated"
