"""Finishes the runs of a multiprocessing child. Only a child that starts a run imports this.

Such a child leaves by `os._exit`, which skips `atexit`, and no public API tells it whether its
target raised. So this looks at multiprocessing's `_bootstrap` frame. If that ever changes, a failed
child's run ends as "finished", unless it is in a `with` block.
"""

from __future__ import annotations

import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.util import Finalize


def on_exit(finish: Callable[[BaseException | None], None]) -> None:
    """Call `finish` as this process exits, with the error that its target ended in."""
    exit_code = None

    def read_exit_code() -> None:
        # From Python 3.12.4, threading's exit hook is the last moment at which a failure shows.
        nonlocal exit_code
        for frame, _ in traceback.walk_stack(None):
            where = frame.f_globals.get("__name__"), frame.f_code.co_name
            if where == ("multiprocessing.process", "_bootstrap"):
                exit_code = frame.f_locals.get("exitcode")
                return

    def finalize() -> None:
        # Before that, finalizers run while the target's exception is still being raised.
        _, error, trace = sys.exc_info()
        raised = trace and trace.tb_frame.f_code.co_name == "_bootstrap"
        finish(SystemExit(exit_code) if exit_code else error if raised else None)

    Finalize(None, finalize, exitpriority=-1000)
    with suppress(AttributeError, RuntimeError):
        threading._register_atexit(read_exit_code)  # type: ignore[attr-defined]
