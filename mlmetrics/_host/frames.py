"""Finds a framework's function among the callers, for what it knows and does not tell a callback.

Keep no frame: it holds the locals of a training, and with them its model.
"""

from __future__ import annotations

import sys
import threading
import traceback
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any


def stack(thread: int | None = None) -> Iterator[FrameType]:
    """The frames of this thread, or of another, from the innermost that is not of `_host`.

    A frame that held itself in a local would keep all its callers' locals until a collection.
    """
    frame = sys._getframe(1) if thread is None else sys._current_frames().get(thread)
    while frame:
        if not frame.f_globals.get("__name__", "").startswith("mlmetrics._host."):
            yield frame
        frame = frame.f_back


def runs(frame: FrameType | None, package: str, *functions: str) -> bool:
    """Whether `frame` is a call of one of these functions of `package`."""
    if frame is None or frame.f_code.co_name not in functions:
        return False
    return bool(frame.f_globals.get("__name__", "").partition(".")[0] == package)


def caller(package: str, *functions: str) -> FrameType | None:
    """The nearest caller that is one of these functions of `package`."""
    return next((frame for frame in stack() if runs(frame, package, *functions)), None)


def called_by(package: str, *functions: str) -> FrameType | None:
    """The call that `caller()` is making, such as a tuner's call of the user's objective."""
    return next((frame for frame in stack() if runs(frame.f_back, package, *functions)), None)


def caller_locals(package: str, *functions: str, having: str | None = None) -> Mapping[str, Any]:
    """The locals of the nearest such caller that has the local `having`, or an empty mapping."""
    for frame in stack():
        if runs(frame, package, *functions) and (not having or having in frame.f_locals):
            return frame.f_locals
    return {}


def thread_stacks(*, without: str) -> str:
    """Where each thread is, the main one first. Those whose names begin `without` are left out."""
    current, parts = sys._current_frames(), []
    for thread in sorted(threading.enumerate(), key=lambda t: t is not threading.main_thread()):
        if (frame := current.get(thread.ident or 0)) and not thread.name.startswith(without):
            lines = traceback.format_stack(frame)
            calls = "".join([line for line in lines if "<frozen importlib" not in line][-40:])
            parts.append(f"Thread {thread.name} (most recent call last):\n{calls}")
    return "\n".join(parts).rstrip()
