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


def watch(frame: FrameType, on_end: OnEnd) -> Callable[[], None]:
    token, listeners = object(), _watched.setdefault(id(frame), {})
    if (tool := _tool()) is not None:
        listeners[token] = on_end
        _monitoring.set_local_events(tool, frame.f_code, _monitoring.events.PY_RETURN)

    def cancel() -> None:
        listeners.pop(token, None)

    return cancel


@cache
def _tool() -> int | None:
    tool = next((each for each in _TOOL_IDS if _monitoring.get_tool(each) is None), None)
    if tool is not None:
        events = _monitoring.events
        _monitoring.use_tool_id(tool, "mlmetrics")
        _monitoring.register_callback(tool, events.PY_RETURN, _returned)
        _monitoring.register_callback(tool, events.PY_UNWIND, _unwound)
        _monitoring.set_events(tool, events.PY_UNWIND)  # It cannot be set for one function.
    return tool


def _returned(code: CodeType, offset: int, value: object) -> None:
    if _watched and (listeners := _watched.pop(id(sys._getframe(1)), None)):
        _tell(listeners, None)


def _unwound(code: CodeType, offset: int, error: BaseException) -> None:
    if _watched and (listeners := _watched.pop(id(sys._getframe(1)), None)):
        _tell(listeners, error)


def _tell(listeners: dict[object, OnEnd], error: BaseException | None) -> None:
    while listeners:
        listeners.popitem()[1](error)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_watched.clear)
