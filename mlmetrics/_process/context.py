"""Process-wide state that exists from `import mlmetrics` on, and the exit handler."""

from __future__ import annotations

import atexit
import os
import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING

from mlmetrics._process import exit_status

if TYPE_CHECKING:
    from pathlib import Path

    from mlmetrics._core.run import Run

# The run of the innermost `with` block of this thread or task.
entered: ContextVar[Run] = ContextVar("mlmetrics_run")

# For each run that is in a `with` block: its thread, and the threads that were there before it.
blocks: dict[Run, tuple[threading.Thread, list[threading.Thread]]] = {}
this_thread = threading.local()
on_change: Callable[[], None] = lambda: None  # noqa: E731

# Inside `testing.capture()`: every run goes to this directory, and to no sink.
captured_to: Path | None = None

# Set once the process has finished its runs on the way out.
exiting = False
on_exit: Callable[[], None] | None = None


def enter_block(run: Run) -> None:
    blocks.setdefault(run, (threading.current_thread(), threading.enumerate()))
    this_thread.has_had_block = True
    on_change()


def leave_block(run: Run) -> None:
    blocks.pop(run, None)
    on_change()


def _exit() -> None:
    global exiting
    if on_exit:
        on_exit()
    exiting = True
    exit_status.release()


# Handlers run last to first. Registering now, not with the first run, lets the application's own
# handlers log into a run that is still open.
atexit.register(_exit)
# `sys.exit(main())` looks the function up before `main` can start a run.
if os.environ.get("MLMETRICS_DISABLED", "0") == "0":
    exit_status.watch(if_named=True)
