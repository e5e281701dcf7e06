"""Notices that a framework's function has ended, by a mark in its frame's dict of locals.

The mark alone holds the listeners, so they keep a failed training's model no longer than its frame
does. It is freed with the frame: at the return, or at the end of the `except` block. While a
traceback keeps the frame, `poll()` finds that it has left its thread's stack.

Reading that dict copies the locals into it, so watch only a framework's functions, not the user's.
"""

from __future__ import annotations

import os
import sys
import threading
import traceback
import weakref
from collections.abc import Callable
from types import FrameType

from mlmetrics._host import frames

OnEnd = Callable[[BaseException | None], None]
_KEY = "<mlmetrics>"


class _Mark:
    def __init__(self, frame: FrameType) -> None:
        self.listeners: dict[object, OnEnd] = {}
        self._frame, self._code, self._thread = id(frame), frame.f_code, threading.get_ident()

    def __del__(self) -> None:
        if not self.listeners or sys.is_finalizing():
            return
        if self._thread != threading.get_ident():
            _freed_elsewhere.append(self)  # The collector may be running on a thread of ours.
        elif sys._getframe().f_back is None:
            self.tell(SystemExit())  # Only that leaves the program and has its traceback freed.
        else:
            self.tell(self.exception())

    def is_under_way(self) -> bool:
        # Someone may hold the locals of a frame that is gone, and a new frame may have its id.
        alike = (frame for frame in frames.stack(self._thread) if id(frame) == self._frame)
        return any(each.f_code is self._code and each.f_locals.get(_KEY) is self for each in alike)

    def tell(self, error: BaseException | None) -> None:
        listeners, self.listeners = self.listeners, {}
        while listeners:
            listeners.popitem()[1](error)

    def exception(self) -> BaseException | None:
        """What the call raised, if that is still being handled or a prompt has just shown it."""
        handled = sys.exc_info()[1]
        for error in (handled, getattr(sys, "last_value", None)):
            passed = traceback.walk_tb(getattr(error, "__traceback__", None))
            if any(frame.f_code is self._code for frame, _ in passed):
                return error
        # Keras takes its own frames out of a traceback.
        is_here = self._thread == threading.get_ident()
        return handled if is_here and isinstance(handled, Exception) else None


_marks: weakref.WeakValueDictionary[int, _Mark] = weakref.WeakValueDictionary()
_freed_elsewhere: list[_Mark] = []


def watch(frame: FrameType, on_end: OnEnd) -> Callable[[], None]:
    mark = frame.f_locals.get(_KEY) or _Mark(frame)
    _marks[id(mark)] = mark
    frame.f_locals[_KEY], token, reference = mark, object(), weakref.ref(mark)
    mark.listeners[token] = on_end

    def cancel() -> None:
        if mark := reference():
            mark.listeners.pop(token, None)

    return cancel


def poll() -> None:
    marks = (reference() for reference in _marks.valuerefs())
    ended = [mark for mark in marks if mark and mark.listeners and not mark.is_under_way()]
    while _freed_elsewhere:
        ended.append(_freed_elsewhere.pop())
    for mark in ended:
        mark.tell(mark.exception())


def _forget() -> None:
    for mark in [*_marks.values(), *_freed_elsewhere]:
        mark.listeners.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
