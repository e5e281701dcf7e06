"""Process-wide state that exists from `import mlmetrics` on, and the exit handler."""

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from pathlib import Path


class NamedRun(Protocol):
    @property
    def job(self) -> str: ...
    @property
    def run_id(self) -> str: ...
    @property
    def params(self) -> Mapping[str, object]: ...


# The run of the innermost `with` block of this thread or task.
entered: ContextVar[NamedRun] = ContextVar("mlmetrics_run")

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
if sys.version_info < (3, 12) and os.environ.get("MLMETRICS_DISABLED", "0") == "0":
    from mlmetrics._host.before_312 import exits

    exits.wrap_exit_if_named()
