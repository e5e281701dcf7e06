"""Tells an exception of the program's own signal handler from a fault of the code it interrupted.

A handler runs wherever the main thread happens to be, so its exception, such as a trial's time
limit, can surface inside any `try` of this package. It must reach the program all the same.
"""

from __future__ import annotations

import signal
from functools import partial
from types import FrameType
from typing import Any


def is_interrupt(error: BaseException) -> bool:
    """Whether a signal handler raised `error`."""
    trace = error.__traceback__
    while trace and (inner := trace.tb_next):
        if _is_handler(inner.tb_frame, trace.tb_frame):
            return True
        trace = inner
    return False


def pass_on_interrupt(error: BaseException) -> None:
    """For the first line of an `except` block that can run on the training's thread."""
    if is_interrupt(error):
        raise error


class suppress:  # in lower case, like the one of contextlib
    """`contextlib.suppress`, except that an exception of a signal handler passes."""

    def __init__(self, *kinds: type[BaseException]) -> None:
        self._kinds = kinds

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        return isinstance(error, self._kinds) and not is_interrupt(error)


def _is_handler(frame: FrameType, interrupted: FrameType) -> bool:
    if frame.f_globals.get("__name__", "").startswith("mlmetrics."):
        return False
    # A handler may have removed itself by now, or deleted its arguments, so both are looked at.
    for value in frame.f_locals.values() if frame.f_code.co_name != "<module>" else ():
        arguments = value if type(value) is tuple and len(value) <= 3 else (value,)
        if any(argument is interrupted for argument in arguments):
            return True
    return any(_code(signal.getsignal(number)) is frame.f_code for number in _SIGNALS)


def _code(handler: Any) -> object:
    while isinstance(handler, partial):
        handler = handler.func
    if not callable(handler):
        return None
    return getattr(handler, "__code__", None) or getattr(handler.__call__, "__code__", None)


_SIGNALS = tuple(signal.Signals)
