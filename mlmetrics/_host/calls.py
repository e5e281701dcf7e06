"""How did a call end? For functions that skip their end hook, or catch what the user's code raises.

From Python 3.12 `sys.monitoring` reports the end as it happens. Before that it is noticed once the
frame is freed, or by `poll()`, and a return looks like an exception: cancel the watch in the end
hook.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType

from mlmetrics._host import frames

if sys.version_info >= (3, 12):
    from mlmetrics._host import monitoring as _backend
else:
    from mlmetrics._host.before_312 import calls as _backend

# Whether a call's end is reported at once, and with its exception.
EXACT = sys.version_info >= (3, 12)


def watch(
    frame: FrameType | None, on_end: Callable[[BaseException | None], None]
) -> Callable[[], None]:
    """Call `on_end` once when the call of `frame` ends. Returns the function that cancels this.

    `on_end` gets the exception, which it must not keep. None means that the call has returned, or
    unless `EXACT` that its exception was not seen. With no frame, nothing is watched.
    """
    return _backend.watch(frame, on_end) if frame else lambda: None


def watch_caller(
    name: str, on_end: Callable[[BaseException | None], None]
) -> Callable[[], None] | None:
    """As `watch`, for the nearest calling function with this name. None if there is none."""
    frame = next((frame for frame in frames.stack() if frame.f_code.co_name == name), None)
    return frame and watch(frame, on_end)


def poll() -> None:
    """Report the watched calls that have ended unnoticed. From Python 3.12 there are none."""
    if sys.version_info < (3, 12):
        _backend.poll()
