"""How did a `for` loop over a generator end: by `break`, or by an exception?

Python closes the generator in the same way for both, and shows the exception only afterwards. So
the answer comes just before the function with the loop goes on.
"""

from __future__ import annotations

import dis
import sys
from collections.abc import Callable
from inspect import CO_ASYNC_GENERATOR, CO_GENERATOR
from types import FrameType

if sys.version_info >= (3, 12):
    from mlmetrics._host.monitoring import at_next_instruction
else:
    from mlmetrics._host.before_312.tracing import at_next_instruction

# A `break` drops its iterator with one of the first two, and `islice` ends within the third.
_CLEAN_ENDS = ("POP_TOP", "POP_ITER", "FOR_ITER")


class ForLoop:
    """A `with` block around a generator's work. If that is cut short, `report(is_clean, error)`.

    A `break` is clean. Where it cannot be known how the loop ended, that is `report(False, None)`.
    """

    def __init__(self, report: Callable[[bool, BaseException | None], None]) -> None:
        self._report, self._handled = report, id(sys.exc_info()[1])

    def __enter__(self) -> None:
        frame = _consumer()
        self._frame = frame and (id(frame), frame.f_code)
        self._call = _position(frame and frame.f_back)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            return
        if not isinstance(error, GeneratorExit):
            self._report(False, error)
        elif (frame := _consumer()) is None or sys.is_finalizing():
            self._report(False, None)
        elif (id(frame), frame.f_code) != self._frame:
            # A variable held the generator. Unless its function is returning, a traceback did too.
            self._report(_position(frame) == self._call, None)
        elif not at_next_instruction(frame, self._tell):
            self._report(dis.opname[frame.f_code.co_code[frame.f_lasti]] in _CLEAN_ENDS, None)

    def _tell(self, error: BaseException | None) -> None:
        if id(error) == self._handled or isinstance(error, StopIteration):
            error = None
        self._report(error is None, error)


def _consumer() -> FrameType | None:
    """The nearest caller of the generator that is none itself, as a progress bar is."""
    frame: FrameType | None = sys._getframe(2)
    while frame and frame.f_code.co_flags & (CO_GENERATOR | CO_ASYNC_GENERATOR):
        frame = frame.f_back
    return frame


def _position(frame: FrameType | None) -> tuple[int, int] | None:
    return frame and (id(frame), frame.f_lasti)
