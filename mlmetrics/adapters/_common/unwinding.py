"""Tells a generator which exception, if any, made its `for` loop end.

Python closes the generator in the same way after a `break`, and shows an exception only once a
handler has it. So a trace function waits for the very next line, and then removes itself.
"""

from __future__ import annotations

import inspect
import sys
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any

_ITERATORS = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR


def on_exception(report: Callable[[BaseException], None], earlier: BaseException | None) -> None:
    """Call from a generator that is being closed. `earlier` was being handled when it began."""
    if sys.gettrace() or sys.is_finalizing():  # A debugger's or a coverage tool's must stay.
        return
    callers = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
    frames = [frame for frame in callers if not frame.f_code.co_flags & _ITERATORS]
    if not frames:
        return

    def trace(frame: FrameType, event: str, argument: Any) -> Any:
        if event == "return":
            return trace
        sys.settrace(None)
        for each in frames:
            each.f_trace = None
        error, trail = argument[1:] if event == "exception" else sys.exc_info()[1:]
        passed = frames[0] in (each for each, _ in traceback.walk_tb(trail))
        frames.clear()
        if (
            passed
            and error is not None
            and error is not earlier
            and not isinstance(error, StopIteration)
        ):
            report(error)
        return None

    for frame in frames:
        frame.f_trace = trace
    sys.settrace(lambda *_: None)
