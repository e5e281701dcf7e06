"""A live run's side of alerts and timing: what the core, adapters and the user call."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from mlmetrics._journal.journal import Journal
from mlmetrics._model.alerts import Span
from mlmetrics._util.log import guard, short_repr
from mlmetrics.alerts._activity import Activity, Block
from mlmetrics.alerts._detectors import Detector
from mlmetrics.alerts._recorder import Recorder
from mlmetrics.alerts._watch import Watch

_MAX_NAME, _MOST_NAMES = 100, 50


class RunHealth:
    """`append` writes records, and `step` gives the step that the run has reached."""

    def __init__(self, append: Callable[[bytes], object], step: Callable[[], int | None]) -> None:
        self.activity, self.recorder, self._step = Activity(), Recorder(append), step
        self._watch: Watch | None = None
        self._names: set[str] = set()
        self.trainer = threading.get_ident()  # the thread that trains, as far as is known
        self.timed_seconds = 0.0  # in blocks that have ended, so that an adapter can leave them out

    @property
    def is_watched(self) -> bool:
        return self._watch is not None

    def watch(self, journal: Journal, detectors: Sequence[Detector], interval: float) -> None:
        self.stop("terminated")
        if detectors:
            self._watch = Watch(journal, detectors, interval, self.activity, self.recorder)

    def stop(self, state: str) -> None:
        """Judge the last points. The run is ending in `state`."""
        for thread in list(self.activity.blocks):
            while block := self.activity.blocks.get(thread):
                self.end_block(block, thread)
        self.recorder.flush()
        watch, self._watch = self._watch, None
        if watch:
            watch.stop(state)

    def alert(self, message: object, level: object) -> None:
        with guard("recording an alert"):
            self.recorder.record_users(message, level, self._step())

    @contextmanager
    def timed(self, name: object) -> Iterator[None]:
        """See `mlmetrics.timed`."""
        thread = threading.get_ident()
        step = None if thread == self.trainer else self._step()
        block = self.begin_block(self._checked(name))
        try:
            yield
        finally:
            # Work beside the training, such as a checkpoint in the background, costs it no time.
            self.end_block(block, thread, counts=thread == self.trainer or step == self._step())

    def begin_block(self, name: str) -> Block:
        blocks, thread = self.activity.blocks, threading.get_ident()
        block = blocks[thread] = Block(name, blocks.get(thread))
        if thread == self.trainer:
            self.activity.note_progress()
        return block

    def end_block(self, block: Block, thread: int, *, counts: bool = True) -> None:
        activity, seconds = self.activity, time.perf_counter() - block.counter
        if (innermost := activity.blocks.get(thread)) is None:
            return  # The run has ended inside it.
        if innermost is block:
            activity.blocks.pop(thread, None)
            if block.outer:
                activity.blocks[thread] = block.outer
        else:  # Generators and coroutines can end blocks out of order.
            while innermost.outer and innermost.outer is not block:
                innermost = innermost.outer
            innermost.outer = block.outer if innermost.outer else None
        if not counts:
            return
        if block.outer:
            block.outer.inner += seconds
        own = max(seconds - block.inner, 0.0)
        self.timed_seconds += own
        if stalled_since := activity.stalled_since:
            own = min(own, max(stalled_since - block.start, 0.0))
        if thread == self.trainer:
            activity.note_progress()
        self.recorder.add_span(Span(block.name, block.start, block.start + seconds, own))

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
