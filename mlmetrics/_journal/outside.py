"""Ends, from another process, an attempt whose own process has died."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mlmetrics._journal import files, format
from mlmetrics._journal.journal import pack_error
from mlmetrics._journal.state import JournalState
from mlmetrics._model import RunError, RunInfo
from mlmetrics._util.files import Descriptor, unlock, wait_for_lock


class HeldJournal:
    """A journal whose lock this process holds, so that no attempt begins meanwhile."""

    def __init__(self, directory: Path) -> None:
        self._directory, self._state = directory, JournalState(directory)

    def info(self) -> RunInfo:
        self._state.update()
        return self._state.info()

    def end(self, state: str, error: tuple[str, str] | None, *, now: bool) -> None:
        """End the last attempt: `now`, or else at its last sign of life."""
        run = self.info()
        steps = (each.step for name, each in run.metrics.items() if not name.startswith("system/"))
        notes = pack_error(RunError(*error, max(steps, default=None))) if error else b""
        ended = time.time() if now else run.liveness.heartbeat
        notes += format.pack_note("end", state=state, time=ended)
        # The attempt's own file may end in a torn record, so this is a file as a child has.
        attempt = max(file.attempt for file in self._state.offsets())
        with open(self._directory / files.journal_name(attempt, child=True), "xb") as file:
            file.write(format.header() + format.seal(notes))
        self._state.update()
        self._state.save()


@contextmanager
def held(directory: Path) -> Iterator[HeldJournal | None]:
    """The run's journal, or None if a process has the run open."""
    lock = Descriptor(directory / files.LOCK, os.O_RDWR)
    try:
        yield HeldJournal(directory) if wait_for_lock(lock) else None
    finally:
        unlock(lock)
