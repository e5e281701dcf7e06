"""Adds a callback to a job that Hydra is running. Only a config can do that in public."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


class _JobEnd:
    def __init__(self) -> None:
        self.listeners: list[Callable[[], None]] = []

    def on_job_end(self, **given: Any) -> None:
        while self.listeners:
            self.listeners.pop()()

    def _ignore(self, **given: Any) -> None:
        return

    on_job_start = on_run_start = on_run_end = on_multirun_start = on_multirun_end = _ignore


def after_callbacks(hydra_callbacks: Any, listener: Callable[[], None]) -> None:
    callbacks = hydra_callbacks.callbacks
    if not callbacks or not isinstance(callbacks[0], _JobEnd):
        callbacks.insert(0, _JobEnd())  # The first is told last, so the user's can still log.
    callbacks[0].listeners.append(listener)
