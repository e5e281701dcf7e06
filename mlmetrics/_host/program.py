"""How did the program end? Python does not tell exit handlers of a `SystemExit`."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from contextlib import suppress

from mlmetrics._host import calls, frames

if sys.version_info < (3, 12):
    from mlmetrics._host.before_312 import exits


def watch(on_error: Callable[[BaseException], None]) -> None:
    """Report the `SystemExit` that ends the program, or what a multiprocessing target raises.

    `sys.last_value` has any other exception that ends a program. Call this once in a process.
    """
    if sys.version_info < (3, 12):
        exits.watch(on_error)
        return
    stack = list(frames.stack(threading.main_thread().ident))
    targets = [each for each in stack if frames.runs(each.f_back, "multiprocessing", "_bootstrap")]
    is_child = bool(targets)

    def on_end(error: BaseException | None) -> None:
        if isinstance(error, BaseException if is_child else SystemExit):
            on_error(error)

    calls.watch(next(iter(targets or stack[-1:]), None), on_end)


def is_status_hidden() -> bool:
    """At exit: whether an exception that `watch` could not report may have ended the program."""
    return sys.version_info < (3, 12) and exits.report_at_exit()


def keep_keyboard_interrupt() -> None:
    """At exit, after an uncaught KeyboardInterrupt: make sure that Python still dies of SIGINT.

    It remembers only how the last source text that it ran has ended. Importing a module that
    defines a named tuple runs one, and the status would then be 1.
    """
    with suppress(KeyboardInterrupt):
        exec("raise KeyboardInterrupt")
