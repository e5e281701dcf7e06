"""The runs of `init(defer=True)`: whatever needs the points so far first waits for the device."""

from __future__ import annotations

import atexit
import math
import sys
import time
from typing import Any

from mlmetrics._core.base_run import Error, Stats
from mlmetrics._core.deferred_writer import DeferredWriter
from mlmetrics._core.owned_run import OwnedRun, RecordedRun
from mlmetrics._core.point_writer import NullOutput
from mlmetrics._journal.state import JournalState
from mlmetrics._process import lifecycle


class DeferredRun(OwnedRun):
    writer: DeferredWriter

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        output = self.writer.output or NullOutput()
        self.writer = DeferredWriter(output, strict=self.settings.strict, observers=self._observers)
        self._give_up_at = math.inf

    def begin(self, params: object) -> None:
        # It runs before the package's own handler, so the wait leaves the sinks all of their time.
        atexit.register(self._before_exit)
        super().begin(params)

    def journal_state(self) -> JournalState | None:
        self.writer.wait(self._give_up_at)
        return super().journal_state()

    def apply_rules(self) -> None:
        # So that training stops at the step at which it would without `defer`, on every rank.
        self.writer.wait_for_watched()
        super().apply_rules()

    def flush(self, timeout: float | None) -> bool:
        deadline = time.monotonic() + (self.settings.exit_timeout if timeout is None else timeout)
        arrived = self.writer.wait(deadline)
        return super().flush(max(deadline - time.monotonic(), 0)) and arrived

    def stats(self) -> Stats:
        self.writer.wait(self._give_up_at)
        return super().stats()

    def finish(self, state: str | None, timeout: float | None, error: Error = None) -> bool:
        self._wait_before_end(state, error)
        return super().finish(state, timeout, error)

    def _end(self, state: str | None, error: Error) -> str:
        self._wait_before_end(state, error)
        return super()._end(state, error)

    def _close(self) -> None:
        self.writer.wait(self._give_up_at)  # for an adapter's last record
        atexit.unregister(self._before_exit)
        super()._close()

    def _before_exit(self) -> None:
        self._wait_before_end(None, getattr(sys, "last_value", None))

    def _wait_before_end(self, state: str | None, error: Error) -> None:
        """A run that ends badly may do so because its device hangs, so that wait has an end."""
        badly = state in ("failed", "terminated") or lifecycle.state_after(error)
        if badly or self.failure or self.got_sigterm():
            latest = time.monotonic() + self.settings.exit_timeout / 2
            self._give_up_at = min(self._give_up_at, latest)
        try:
            self.writer.wait(self._give_up_at)
        except KeyboardInterrupt:
            self._give_up_at = 0.0
            raise


class DeferredRecordedRun(DeferredRun, RecordedRun):  # type: ignore[misc]
    pass
