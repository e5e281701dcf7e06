"""Learns whether an exception is passing through a frame, by tracing it for one line."""

from __future__ import annotations

import dis
import sys
import threading
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any

_thread = threading.local()


def at_next_instruction(frame: FrameType, report: Callable[[BaseException | None], None]) -> bool:
    """As in `monitoring`. Returns False under a debugger or a coverage tool, which must stay."""
    if sys.gettrace() is _ignore:
        _thread.reports.append(report)
        return True
    if sys.gettrace():
        return False
    reports = _thread.reports = [report]
    traced = [each for each, _ in traceback.walk_stack(frame)]

    def trace(at: FrameType, event: str, argument: Any) -> Any:
        operation = dis.opname[at.f_code.co_code[at.f_lasti]]
        if event == "return" and operation != "RETURN_VALUE":
            return trace  # It raises, and its caller is shown the exception.
        at.f_trace_opcodes = operation == "PUSH_EXC_INFO"
        if at.f_trace_opcodes:
            return trace  # A `with` block is about to be shown it.
        sys.settrace(None)
        error, trail = argument[1:] if event == "exception" else sys.exc_info()[1:]
        has_passed = traced[0] in (each for each, _ in traceback.walk_tb(trail))
        while traced:
            traced.pop().f_trace = None
        while reports:
            reports.pop(0)(error if has_passed else None)
        return None

    for each in traced:
        each.f_trace = trace
    sys.settrace(_ignore)
    return True


def _ignore(*_: object) -> None:
    """Python calls a frame's own trace function only while its thread has one too."""
