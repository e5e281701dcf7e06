"""`wandb.alert()`, as an alert of the run."""

from __future__ import annotations

import math
import time
from datetime import timedelta
from enum import Enum

import mlmetrics


class AlertLevel(Enum):
    INFO = "INFO"
    WARN = "WARN"
    ERROR = "ERROR"


AlertLevel.__module__ = "mlmetrics.compat.wandb"  # as pickles name it


class Alerts:
    """One run's alerts. As in wandb, a title is not used again until its wait is over."""

    def __init__(self, run: mlmetrics.Run | None) -> None:
        self._run = run
        self._quiet_until: dict[str, float] = {}

    def send(
        self, title: str, text: str, level: str | AlertLevel | None, wait: float | timedelta | None
    ) -> None:
        level = level.value if isinstance(level, AlertLevel) else level or "INFO"
        seconds = wait.total_seconds() if isinstance(wait, timedelta) else wait or 60
        if self._run and time.monotonic() >= self._quiet_until.get(title, -math.inf):
            self._quiet_until[title] = time.monotonic() + seconds
            self._run.alert(": ".join(str(part) for part in (title, text) if part), level=level)
