"""Process-wide state that exists from `import mlmetrics` on, and the exit handler."""

from __future__ import annotations

import atexit
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathlib import Path

    from mlmetrics._core.run import Run

# The run of the innermost `with` block of this thread or task.
entered: ContextVar[Run] = ContextVar("mlmetrics_run")

# Inside `testing.capture()`: every run goes to this directory, and to no sink.
captured_to: Path | None = None

# Set once the process has finished its runs on the way out.
exiting = False
on_exit: Callable[[], None] | None = None


def _exit() -> None:
    global exiting
    if on_exit:
        on_exit()
    exiting = True


# Handlers run last to first. Registering now, not with the first run, lets the application's own
# handlers log into a run that is still open.
atexit.register(_exit)
