"""Whether to wait for the process that has a run open, as a pre-empted pod's replacement must."""

from __future__ import annotations

import time
from pathlib import Path

from mlmetrics._journal import claim
from mlmetrics._journal.state import JournalState
from mlmetrics._util.log import WarnOnce

# In seconds. Grace periods are seldom longer, and a process may ignore SIGTERM for good.
_LONGEST, _SILENTLY = 300.0, 5.0


class Holder:
    """The process that holds the run in `directory`. After its end it has `timeout` seconds."""

    def __init__(self, directory: Path, timeout: float) -> None:
        self._directory, self._timeout = directory, timeout
        self._began = time.monotonic()
        self._heartbeat: float | None = None
        self._once = WarnOnce()

    def may_let_go(self) -> bool:
        state, waited = JournalState(self._directory), time.monotonic() - self._began
        state.update()
        if state.attempts.ending().got_sigterm:
            why = "is ending after a SIGTERM"
        elif not state.is_running():  # It keeps the lock while its sinks take the rest.
            return waited <= self._timeout + 1
        elif claim.is_of_another_host(self._directory) and self._is_silent(state):
            why = "is on another host, and may have been killed"
        else:
            return False
        if waited > _SILENTLY:
            run_id = state.description.run_id
            self._once.warn("", f"Run {run_id!r} waits for its last process, which {why}.")
        return waited <= _LONGEST

    def _is_silent(self, state: JournalState) -> bool:
        """Without locks, only the next heartbeat shows that a process lives."""
        latest = state.info().liveness.heartbeat
        self._heartbeat = self._heartbeat or latest
        return latest == self._heartbeat
