"""A live run's side of alerts and timing: what the core, adapters and the user call."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from mlmetrics._journal.journal import Journal, pack_error
from mlmetrics._model import RunError
from mlmetrics._model.alerts import REST, Span
from mlmetrics._model.names import matching
from mlmetrics._process.failure import Failure
from mlmetrics._util.log import guard, short_repr
from mlmetrics.alerts._activity import Activity, Block
from mlmetrics.alerts._detectors import Detector, Spike
from mlmetrics.alerts._recorder import Append, Recorder
from mlmetrics.alerts._watch import Watch

if TYPE_CHECKING:
    from mlmetrics.alerts._other_ranks import OtherRanks

_MAX_NAME, _MOST_NAMES = 100, 50


class RunHealth:
    """`append` writes records, and `step` gives the step that the run has reached.

    `rank` is None in a process that only logs to another's run.
    """

    def __init__(
        self,
        append: Append,
        step: Callable[[], int | None],
        rank: Callable[[], int | None],
        detectors: Sequence[Detector],
    ) -> None:
        self.activity, self.recorder = Activity(), Recorder(append)
        self._step, self._rank, self._detectors = step, rank, detectors
        self._watch: Watch | None = None
        self._ranks: OtherRanks | None = None
        self._names: set[str] = set()
        self._trainer = threading.get_ident()  # the thread that trains, as far as is known
        # In blocks that have ended, and in those named "data", so that adapters can leave them out.
        self.timed_seconds = self.timed_data = 0.0

    def watch(self, journal: Journal, interval: float) -> None:
        if self._detectors:
            self._watch = Watch(journal, self._detectors, interval, self.activity, self.recorder)

    @property
    def is_watched(self) -> bool:
        return self._watch is not None

    def judges(self, name: str) -> bool:
        """Whether the detectors look at this metric's values."""
        from mlmetrics.alerts._roles import role_of

        named = (each.metric for each in self._detectors if isinstance(each, Spike) and each.metric)
        is_named = any(matching(pattern, [name]) for pattern in named)
        return is_named or bool(self._detectors and role_of(name))

    def follow(self, clock: Callable[[], int] | None, *, begins: bool) -> None:
        """An adapter gives the step from now on, or with None no longer. See `Run.drive`."""
        activity, now = self.activity, time.time()
        activity.clock = clock
        if clock is None:
            return activity.rest()
        self.join_ranks()
        if begins:
            self._trainer = threading.get_ident()
            if activity.beginnings:
                self.recorder.add_span(Span(REST, now, now, 0.0))
            activity.paces.clear()  # Another training may have another speed.
            activity.beginnings.append(now)

    def join_ranks(self) -> None:
        if (
            self._ranks is None
            and "torch.distributed" in sys.modules
            and (rank := self._rank()) is not None
        ):
            from mlmetrics.alerts._other_ranks import OtherRanks

            self._ranks = OtherRanks.join(rank, self._note_failure)

    def report(self, failure: Failure | None) -> None:
        """Tell rank 0 of this rank's failure, or with None that it has been made good."""
        with guard("reporting a failure to rank 0"):
            if failure:
                self.join_ranks()
            if self._ranks:
                self._ranks.report(failure)

    def failure_of_ranks(self, own: Failure | None) -> Failure | None:
        """As the run ends: another rank's failure, if that counts in place of this rank's `own`."""
        self.join_ranks()
        return self._ranks.close(own) if self._ranks else None

    def stop(self, state: str) -> None:
        """Judge the last points. The run is ending in `state`."""
        for block in list(self.activity.blocks.values()):
            for each in block.and_outer():
                self.end_block(each)
        self.recorder.flush()
        watch, ranks, self._watch, self._ranks = self._watch, self._ranks, None, None
        if ranks:
            ranks.close(None)
        if watch:
            watch.stop(state)

    def alert(self, message: object, level: object, append: Append) -> None:
        """`append` also reaches the journal from a child process."""
        with guard("recording an alert"):
            self.recorder.record_users(message, level, self._step(), append)

    @contextmanager
    def timed(self, name: object) -> Iterator[None]:
        """See `mlmetrics.timed`."""
        block = self.begin_block(self._checked(name))
        is_trainer = block.thread == self._trainer
        step = None if is_trainer else self._step()
        try:
            yield
        finally:
            # Work beside the training, such as a checkpoint in the background, costs it no time.
            self.end_block(block, counts=is_trainer or step == self._step())

    def begin_block(self, name: str) -> Block:
        block = self.activity.open(name)
        if block.thread == self._trainer:
            self.activity.note_progress()
        return block

    def end_block(self, block: Block, *, counts: bool = True) -> None:
        activity, seconds = self.activity, time.perf_counter() - block.counter
        # A block around an adapter's steps would count their time a second time.
        if not (activity.close(block) and counts) or block.has_steps:
            return
        if block.outer:
            block.outer.inner += seconds
        own = max(seconds - block.inner, 0.0)
        self.timed_seconds += own
        self.timed_data += own if block.name == "data" else 0.0
        own = min(own, activity.before_stall(block.start, seconds))
        if block.thread == self._trainer:
            activity.note_progress()
        self.recorder.add_span(Span(block.name, block.start, block.start + seconds, own))

    def _note_failure(self, failure: Failure | None) -> None:
        """At once, as a launcher may kill this process before it can end the run."""
        error = failure and RunError(failure.type, failure.message, self._step())
        self.recorder.append(pack_error(error))

    def _checked(self, name: object) -> str:
        if not (isinstance(name, str) and 0 < len(name) <= _MAX_NAME and name.isprintable()):
            problem = f"timed() takes a short name, such as 'checkpoint', not {short_repr(name)}"
        elif name not in self._names and len(self._names) >= _MOST_NAMES:
            problem = f"A run has at most {_MOST_NAMES} names of timed(); keep steps out of them"
        else:
            self._names.add(name)
            return name
        self.recorder.once.warn(problem[:10], f"{problem}. The time counts as 'other'.")
        return "other"
