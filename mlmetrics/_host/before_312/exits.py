"""Learns the `SystemExit` that ends the program.

The interpreter reads that exception's `code`, with no Python frame below, to get the exit status.
So the attribute becomes a property that reports such a read. `sys.exit` is wrapped too, since it
leaves a bare status, and no exception object, unless some `try` block lies on its way.
"""

from __future__ import annotations

import gc
import sys
import threading
from collections.abc import Callable
from functools import update_wrapper
from opcode import opname
from types import BuiltinFunctionType, FrameType
from typing import Any

from mlmetrics._host import frames

exit = sys.exit  # Where a pickle finds the original, once `sys.exit` is another object.
_code = vars(SystemExit)["code"]
_on_error: Callable[[BaseException], None] | None = None
_outermost: FrameType | None = None


class _Exit:
    """Stands in for `sys.exit`. A plain function would become a method in a class body."""

    def __init__(self, original: Callable[..., Any]) -> None:
        update_wrapper(self, original, updated=())
        self._original = original

    def __call__(self, *arguments: Any, **options: Any) -> None:
        try:
            self._original(*arguments, **options)
        except SystemExit:  # Catching it makes the exception object.
            raise

    def __reduce__(self) -> str:
        return "exit"

    def __repr__(self) -> str:
        return repr(self._original)


def wrap_exit_if_named() -> None:
    """On import, since `sys.exit(main())` looks the function up before `main` starts a run."""
    script = (frame for frame in _main_stack() if frame.f_globals.get("__name__") == "__main__")
    if any("exit" in frame.f_code.co_names for frame in script):
        _wrap_exit()


def watch(on_error: Callable[[BaseException], None]) -> None:
    global _on_error, _outermost
    if stack := [] if hasattr(sys, "ps1") else _main_stack():
        _on_error, _outermost = on_error, stack[-1]
        _wrap_exit()
        attributes = gc.get_referents(vars(SystemExit))[0]
        attributes["code"] = property(_read_code, _code.__set__, _code.__delete__)
        sys._clear_type_cache()


def report_at_exit() -> bool:
    """Report a multiprocessing target's exception. True if the program has ended by any."""
    global _outermost
    outermost, _outermost = _outermost, None  # It would keep the script's objects alive.
    _, error, trace = sys.exc_info()
    if _on_error and error and trace and trace.tb_frame.f_code.co_name == "_bootstrap":
        _on_error(error)
    if outermost is None or outermost in _main_stack():
        return False
    return not opname[outermost.f_code.co_code[outermost.f_lasti]].startswith("RETURN")


def _read_code(error: SystemExit) -> object:
    if _on_error and sys._getframe().f_back is None:
        _on_error(error)
    return _code.__get__(error)


def _wrap_exit() -> None:
    original = sys.exit
    if isinstance(original, _Exit) or hasattr(sys, "ps1"):
        return
    sys.exit = _Exit(original)  # type: ignore[assignment]
    if isinstance(original, BuiltinFunctionType):
        original.__module__ = __name__
    for frame in _main_stack():
        if frame.f_globals.get("exit") is original and frame.f_globals is not globals():
            frame.f_globals["exit"] = sys.exit  # from sys import exit


def _main_stack() -> list[FrameType]:
    return list(frames.stack(threading.main_thread().ident))
