"""What the training is doing beside logging. Its threads write this without locks."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Sequence


class Block:
    """An open `timed()` block. `inner` seconds of it went to blocks inside it."""

    def __init__(self, name: str, outer: Block | None) -> None:
        self.name, self.outer, self.inner = name, outer, 0.0
        self.start, self.counter = time.time(), time.perf_counter()


class Activity:
    """The monitor's view of the training between its points."""

    def __init__(self) -> None:
        self.progress: deque[float] = deque(maxlen=10_000)  # when steps and blocks began or ended
        self._noted = 0.0
        self.step: int | None = None  # as an adapter has it, between its records
        # A metric's name, the steps and values that its next point is the mean of, and the time.
        self.each_step: deque[tuple[str, Sequence[int], Sequence[float], float]] = deque(
            maxlen=10_000
        )
        self.blocks: dict[int, Block] = {}  # the innermost of each thread
        self.beginnings: deque[float] = deque(maxlen=1000)  # of an adapter's trainings
        self.rests_since: float | None = None
        self.stalled_since: float | None = None  # The monitor sets this.

    def note_progress(self) -> None:
        if (now := time.time()) - self._noted > 0.02:
            self._noted = now
            self.progress.append(now)

    def rest(self) -> None:
        """Nothing is being trained now, so no progress is due."""
        self.rests_since = time.time()

    def end_rest(self, since: float) -> None:
        if self.rests_since == since:
            self.rests_since = None
