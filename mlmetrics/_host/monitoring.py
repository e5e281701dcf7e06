"""Reports the end of a call through `sys.monitoring`, which Python has from 3.12."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from functools import cache
from types import CodeType, FrameType
from typing import Any

_monitoring: Any = vars(sys)["monitoring"]
# The other ids are reserved for debuggers, coverage, profilers and optimizers.
_TOOL_IDS = 4, 3, 2

OnEnd = Callable[[BaseException | None], None]
# By the id of the frame, which lives as long as its call. Holding the frame would hold its locals.
_watched: dict[int, dict[object, OnEnd]] = {}
_waiting: dict[int, list[OnEnd]] = {}


def watch(frame: FrameType, on_end: OnEnd) -> Callable[[], None]:
    token, listeners = object(), _watched.setdefault(id(frame), {})
    if (tool := _tool()) is not None:
        listeners[token] = on_end
        _monitoring.set_local_events(tool, frame.f_code, _monitoring.events.PY_RETURN)

    def cancel() -> None:
        listeners.pop(token, None)

    return cancel


def at_next_instruction(frame: FrameType, report: OnEnd) -> bool:
    """Before `frame` goes on, report the exception that is passing through it, or None.

    Returns False if that cannot be done.
    """
    if (tool := _tool()) is None:
        return False
    events = _monitoring.events
    _waiting.setdefault(id(frame), []).append(report)
    _monitoring.set_events(tool, events.PY_UNWIND | events.EXCEPTION_HANDLED)
    local = _monitoring.get_local_events(tool, frame.f_code)
    _monitoring.set_local_events(tool, frame.f_code, local | events.INSTRUCTION)
    return True


def _went_on(frame: FrameType, error: BaseException | None) -> None:
    if reports := _waiting.pop(id(frame), None):
        tool, events, code = _tool(), _monitoring.events, frame.f_code
        if not _waiting:  # Another thread may be waiting in the same code.
            _monitoring.set_events(tool, events.PY_UNWIND)
            local = _monitoring.get_local_events(tool, code)
            _monitoring.set_local_events(tool, code, local & ~events.INSTRUCTION)
        for report in reports:
            report(error)


def _instruction(code: CodeType, offset: int) -> None:
    _went_on(sys._getframe(1), None)


def _handled(code: CodeType, offset: int, error: BaseException) -> None:
    _went_on(sys._getframe(1), error)


@cache
def _tool() -> int | None:
    tool = next((each for each in _TOOL_IDS if _monitoring.get_tool(each) is None), None)
    if tool is not None:
        events = _monitoring.events
        _monitoring.use_tool_id(tool, "mlmetrics")
        _monitoring.register_callback(tool, events.PY_RETURN, _returned)
        _monitoring.register_callback(tool, events.PY_UNWIND, _unwound)
        _monitoring.register_callback(tool, events.INSTRUCTION, _instruction)
        _monitoring.register_callback(tool, events.EXCEPTION_HANDLED, _handled)
        _monitoring.set_events(tool, events.PY_UNWIND)  # It cannot be set for one function.
    return tool


def _returned(code: CodeType, offset: int, value: object) -> None:
    if _watched and (listeners := _watched.pop(id(sys._getframe(1)), None)):
        _tell(listeners, None)


def _unwound(code: CodeType, offset: int, error: BaseException) -> None:
    if _waiting:
        _went_on(sys._getframe(1), error)
    if _watched and (listeners := _watched.pop(id(sys._getframe(1)), None)):
        _tell(listeners, error)


def _tell(listeners: dict[object, OnEnd], error: BaseException | None) -> None:
    while listeners:
        listeners.popitem()[1](error)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_watched.clear)
