"""Notices that a framework's function has ended, by finding that it has left its thread's stack."""

from __future__ import annotations

import os
import sys
import threading
import traceback
from collections.abc import Callable
from types import CodeType, FrameType
from typing import NamedTuple

from mlmetrics._host import frames

# A key in the frame's dict of locals tells a call from a later one of the same function. Reading
# that dict copies the locals into it, so watch only a framework's functions, not the user's.
_MARK = "<mlmetrics>"


class _Watch(NamedTuple):
    thread: int
    code: CodeType
    mark: object
    on_end: Callable[[BaseException | None], None]


_watches: dict[object, _Watch] = {}


def watch(frame: FrameType, on_end: Callable[[BaseException | None], None]) -> Callable[[], None]:
    token, mark = object(), frame.f_locals.setdefault(_MARK, object())
    _watches[token] = _Watch(threading.get_ident(), frame.f_code, mark, on_end)

    def cancel() -> None:
        _watches.pop(token, None)

    return cancel


def poll() -> None:
    for token, each in list(_watches.items()):
        calls = (frame for frame in frames.stack(each.thread) if frame.f_code is each.code)
        is_under_way = any(frame.f_locals.get(_MARK) is each.mark for frame in calls)
        if not is_under_way and _watches.pop(token, None) is not None:
            each.on_end(_exception(each))


def _exception(ended: _Watch) -> BaseException | None:
    """What the call raised, if that is still being handled or a prompt has just shown it."""
    handled = sys.exc_info()[1]
    for error in (handled, getattr(sys, "last_value", None)):
        passed = traceback.walk_tb(getattr(error, "__traceback__", None))
        if any(frame.f_code is ended.code for frame, _ in passed):
            return error
    # Keras takes its own frames out of a traceback.
    is_here = ended.thread == threading.get_ident()
    return handled if is_here and isinstance(handled, Exception) else None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_watches.clear)
