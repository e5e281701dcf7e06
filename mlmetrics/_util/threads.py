"""Background threads that a signal handler may wake and wait for.

`threading.Event` takes a lock that the interrupted code may hold, so a handler that used one could
hang for good. `SimpleQueue.put` is reentrant, and waiting by polling takes no lock.
"""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import TypeVar

from mlmetrics._host.interrupts import pass_on_interrupt, suppress
from mlmetrics._util.log import guard

T = TypeVar("T")


class Worker:
    """A thread that calls `tick()` in a loop. That returns seconds to sleep, or None to end."""

    def __init__(self, name: str, tick: Callable[[], float | None]) -> None:
        self._name = name
        self._tick: Callable[[], float | None] | None = tick
        self._wakeups: SimpleQueue[None] = SimpleQueue()
        self._thread: threading.Thread | None = None
        self._due = 0.0

    def start(self) -> None:
        if self._thread:
            return
        thread = threading.Thread(target=self._run, name=f"mlmetrics-{self._name}", daemon=True)
        # Python 3.12 starts no thread once the main thread has returned. Waiters then do the work.
        try:
            self._thread = thread
            thread.start()
        except RuntimeError as error:
            pass_on_interrupt(error)
            self._thread = None

    def wake(self) -> None:
        self._due = 0.0
        self._wakeups.put(None)

    @property
    def done(self) -> bool:
        return self._tick is None

    def run_inline(self) -> None:
        """If the thread could not start (at interpreter shutdown), run one tick here."""
        if self._thread is None and time.monotonic() >= self._due:
            self._due = time.monotonic() + self._run_tick()

    def join(self) -> None:
        """Wait for a thread that is done to exit, so that none outlives its run."""
        if self.done and self._thread and self._thread is not threading.current_thread():
            self._thread.join(1)

    def _run_tick(self) -> float:
        delay: float | None = 1.0
        with guard(f"working in the background ({self._name})"):
            delay = self._tick() if self._tick else None
        if delay is None:
            self._tick = None
        return min(max(delay or 0.0, 0.0), 3600.0)

    def _run(self) -> None:
        while True:
            delay = self._run_tick()
            if self.done:
                return
            with suppress(Empty):
                self._wakeups.get(timeout=delay)
                while True:
                    self._wakeups.get_nowait()


def run_in_thread(work: Callable[[], T]) -> T:
    """The result of `work()`, done on another thread.

    Ctrl-C then cannot leave it half done, and a signal handler never finds its locks held by the
    code that it has interrupted.
    """
    results: list[T] = []
    errors: list[BaseException] = []

    def tick() -> None:
        try:
            results.append(work())
        except BaseException as error:
            errors.append(error)

    worker = Worker("task", tick)
    worker.start()
    worker.run_inline()
    wait_until(lambda: worker.done, math.inf)
    worker.join()
    if errors:
        raise errors.pop()
    return results[0]


def wait_until(condition: Callable[[], bool], deadline: float) -> bool:
    """Whether `condition()` came true by `deadline`, on the monotonic clock."""
    pause = 0.0002
    while not condition():
        left = deadline - time.monotonic()
        if left <= 0:
            return False
        time.sleep(min(pause, left))
        pause = min(pause * 1.5, 0.02)
    return True
