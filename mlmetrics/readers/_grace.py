"""When a run that is waited for counts as over, given that a cluster may start it again."""

from __future__ import annotations

import math
import time

from mlmetrics._model import RunInfo
from mlmetrics._util.checks import finite


class RetryGrace:
    """The time counts from when an attempt was first seen to be over, so no other clock matters."""

    def __init__(self, seconds: float) -> None:
        self._seconds = finite(seconds, "retry_grace")
        if self._seconds < 0:
            raise ValueError(f"retry_grace must be 0 or more seconds, not {seconds}")
        self._seen: dict[tuple[str, str], tuple[object, float]] = {}

    def is_over(self, run: RunInfo, deadline: float = math.inf) -> bool:
        """No grace lasts beyond `deadline`, on the monotonic clock."""
        key, now = (run.job, run.run_id), time.monotonic()
        if run.state in ("running", "finished", "stopped"):
            self._seen.pop(key, None)
            return run.state != "running"
        if key not in self._seen or self._seen[key][0] != run.order:
            self._seen[key] = run.order, now
        return now >= min(self._seen[key][1] + self._seconds, deadline)
