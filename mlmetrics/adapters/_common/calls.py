"""Tells that a framework's function has raised, where no hook says so: it has left the stack.

No frame is kept, since that would keep a failed training's model and batch in memory.
"""

from __future__ import annotations

import sys
import threading
import traceback
from dataclasses import dataclass
from types import CodeType, FrameType


@dataclass(frozen=True)
class Call:
    """A call of `code` on a thread. `depth` counts it and the calls of the same code around it."""

    thread: int
    code: CodeType
    depth: int

    @classmethod
    def named(cls, name: str) -> Call | None:
        """The innermost caller with this name."""
        codes = _codes(sys._getframe())
        code = next((code for code in codes if code.co_name == name), None)
        return code and cls(threading.get_ident(), code, _count(code, codes))

    def is_under_way(self, newer: Call | None = None) -> bool:
        """`newer` is a call that began later, and may have taken this one's place on the stack."""
        depth = _count(self.code, _codes(sys._current_frames().get(self.thread)))
        if newer and newer.thread == self.thread and newer.code is self.code:
            depth -= 1
        return depth >= self.depth

    def exception(self) -> BaseException | None:
        """What the call raised, if that is still being handled or a prompt has just shown it."""
        for error in (sys.exc_info()[1], getattr(sys, "last_value", None)):
            frames = traceback.walk_tb(getattr(error, "__traceback__", None))
            if any(frame.f_code is self.code for frame, _ in frames):
                return error
        error = sys.exc_info()[1]  # Keras takes its own frames out of a traceback.
        return error if isinstance(error, Exception) else None


def _codes(frame: FrameType | None) -> list[CodeType]:
    return [each.f_code for each, _ in traceback.walk_stack(frame)] if frame else []


def _count(code: CodeType, codes: list[CodeType]) -> int:
    return sum(each is code for each in codes)
