"""What the training is doing beside logging. Its threads write this without locks."""

from __future__ import annotations

import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence

_NOTED_EVERY = 0.02  # seconds
_KNOWN_AFTER = 2  # Blocks of one name that have ended, after which their length has been learnt.


class Block:
    """An open `timed()` block or evaluation. `inner` seconds of it went to blocks inside it."""

    def __init__(self, name: str, thread: int, outer: Block | None) -> None:
        self.name, self.thread, self.outer, self.inner = name, thread, outer, 0.0
        self.start, self.counter = time.time(), time.perf_counter()
        self.is_open, self.has_steps = True, False

    def and_outer(self) -> Iterator[Block]:
        """Those that are open. Generators and coroutines can end blocks out of order."""
        block: Block | None = self
        while block:
            if block.is_open:
                yield block
            block = block.outer


class Activity:
    """The monitor's view of the training between its points."""

    def __init__(self) -> None:
        self.progress: deque[float] = deque(maxlen=10_000)  # when steps and blocks began or ended
        self._noted = 0.0
        self.clock: Callable[[], int] | None = None  # an adapter's step, between its records
        # A metric's name, the steps and values that its next point is the mean of, and the time.
        self.each_step: deque[tuple[str, Sequence[int], Sequence[float], float]] = deque(
            maxlen=100_000
        )
        # A step that an adapter has reached, and the seconds of training since the one before.
        self.paces: deque[tuple[int, float]] = deque(maxlen=10_000)
        self.blocks: dict[int, Block] = {}  # the innermost of each thread
        self._ended: Counter[str] = Counter()
        self.beginnings: deque[float] = deque(maxlen=1000)  # of an adapter's trainings
        self.rests_since: float | None = None
        self.stalled_since: float | None = None  # The monitor sets this.

    @property
    def is_busy(self) -> bool:
        """Whether a block is open of which it is not yet known how long it may take."""
        pauses = (each for each in list(self.blocks.values()) if not each.has_steps)
        return any(self._ended[each.name] < _KNOWN_AFTER for each in pauses)

    def note_progress(self) -> None:
        if (now := time.time()) - self._noted > _NOTED_EVERY:
            self._noted = now
            self.progress.append(now)

    def open(self, name: str) -> Block:
        thread = threading.get_ident()
        block = self.blocks[thread] = Block(name, thread, self.blocks.get(thread))
        return block

    def close(self, block: Block) -> bool:
        """False if it was closed already, as by the run's end."""
        was_open, block.is_open = block.is_open, False
        self._ended[block.name] += was_open
        if innermost := next(self.blocks.get(block.thread, block).and_outer(), None):
            self.blocks[block.thread] = innermost
        else:
            self.blocks.pop(block.thread, None)
        return was_open

    def note_steps(self, since: float) -> None:
        """Steps that began at `since`, by `perf_counter`, have ended."""
        innermost = self.blocks.get(threading.get_ident())
        for block in innermost.and_outer() if innermost else ():
            block.has_steps |= block.counter <= since

    def before_stall(self, start: float, seconds: float) -> float:
        """Of so many seconds from `start` until now, those that the present stall has not taken."""
        since = self.stalled_since
        if since is None or since < start - 2 * _NOTED_EVERY:
            return seconds
        return min(max(since - start, 0.0), seconds)

    def rest(self) -> None:
        """Nothing is being trained now, so no progress is due."""
        self.rests_since = time.time()

    def end_rest(self, since: float) -> None:
        if self.rests_since == since:
            self.rests_since = None
