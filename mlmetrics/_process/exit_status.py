"""Learns whether the process ends by `sys.exit(1)`, which Python hides from exit handlers.

`sys.exit` and `exit` are wrapped to note their argument. The outermost frame then tells whether
that call has ended the program or was caught.
"""

from __future__ import annotations

import builtins
import marshal
import sys
import threading
import traceback
from collections.abc import Callable
from functools import update_wrapper
from opcode import opname
from types import CodeType, FrameType
from typing import Any

_outermost: FrameType | None = None
# The latest call's exception, the outermost frame's position then, and the code on the stack.
_latest: tuple[SystemExit, int, list[CodeType]] | None = None


class _Exit:
    """Stands in for an exit function. A plain function would become a method in a class body."""

    def __init__(self, original: Callable[..., Any]) -> None:
        update_wrapper(self, original, updated=())
        self._original = original

    def __call__(self, *arguments: Any, **options: Any) -> None:
        global _latest
        if _outermost and threading.current_thread() is threading.main_thread():
            error = SystemExit(*arguments, *options.values())
            error.__context__ = sys.exc_info()[1]
            _latest = error, _outermost.f_lasti, [frame.f_code for frame in _stack()]
        self._original(*arguments, **options)

    def __reduce__(self) -> str | tuple[Any, ...]:
        return "exit" if self is sys.exit else self._original.__reduce__()

    def __repr__(self) -> str:
        return repr(self._original)


def watch(*, if_named: bool = False) -> None:
    """Start watching, or with `if_named` only if the script's top level names a way to exit."""
    global _outermost
    frames = [] if _outermost or isinstance(sys.exit, _Exit) or hasattr(sys, "ps1") else _stack()
    script = [frame for frame in frames if frame.f_globals.get("__name__") == "__main__"]
    names = {name for frame in script for name in frame.f_code.co_names}
    if frames and (not if_named or names & {"exit", "SystemExit"}):
        _outermost, original = frames[-1], sys.exit
        for module in (sys, builtins):
            if function := vars(module).get("exit"):
                vars(module)["exit"] = _Exit(function)
        for frame in frames:
            if frame.f_globals.get("exit") is original:  # from sys import exit
                frame.f_globals["exit"] = sys.exit
        if script and b"SystemExit" in marshal.dumps(script[-1].f_code):
            from mlmetrics._process.raised_exit import route_through_exit

            route_through_exit(script[-1])


def outcome() -> SystemExit | bool:
    """At exit: the call that has ended the program, or else whether some exception has."""
    if _outermost is None:
        return False
    operation = opname[_outermost.f_code.co_code[_outermost.f_lasti]]
    if operation.startswith("RETURN") or _outermost in _stack():
        return False
    # Leaving a `with` or `finally` block raises an exception again.
    is_its = _latest and (_latest[1] == _outermost.f_lasti or operation == "RERAISE")
    return _latest[0] if _latest and is_its else True


def release() -> None:
    """Let go of the script's frame, which would keep its objects from being finalized."""
    global _outermost, _latest
    _outermost = _latest = None


def was_called_in(code: CodeType) -> bool:
    return _latest is not None and code in _latest[2]


def _stack() -> list[FrameType]:
    """The main thread's frames, the outermost last."""
    top = sys._current_frames().get(threading.main_thread().ident or 0)
    return [frame for frame, _ in traceback.walk_stack(top)] if top else []
