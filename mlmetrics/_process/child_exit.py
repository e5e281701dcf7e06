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


class ChildExit:
    """Calls `finish` as this process exits, and can then tell what its target raised."""

    def __init__(self, finish: Callable[[], None]) -> None:
        self._exit_code = 0
        Finalize(None, finish, exitpriority=-1000)
        with suppress(AttributeError, RuntimeError):
            threading._register_atexit(self._read_exit_code)  # type: ignore[attr-defined]

    def error(self) -> BaseException | None:
        if self._exit_code:
            return SystemExit(self._exit_code)
        # Before Python 3.12.4, finalizers run while the target's exception is still being raised.
        _, error, trace = sys.exc_info()
        return error if trace and trace.tb_frame.f_code.co_name == "_bootstrap" else None

    def _read_exit_code(self) -> None:
        """From Python 3.12.4, threading's exit hook is the last moment at which a failure shows."""
        for frame, _ in traceback.walk_stack(None):
            where = frame.f_globals.get("__name__"), frame.f_code.co_name
            if where == ("multiprocessing.process", "_bootstrap"):
                self._exit_code = frame.f_locals.get("exitcode", 0)
                return
