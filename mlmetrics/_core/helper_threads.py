"""Which `with` block a thread logs to, if it has no run of its own.

Python does not tell which thread has started another, so this goes by when each began.
"""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

from mlmetrics._process import context
from mlmetrics._util.log import WarnOnce

if TYPE_CHECKING:
    from mlmetrics._core.run import Run

_once = WarnOnce(most=20)


def run_of_block(latest: Run | None) -> Run | None:
    """The run for this thread. `latest` is the open one that `init()` has started last."""
    me = threading.current_thread()
    if me is threading.main_thread() or getattr(context.this_thread, "has_had_block", False):
        return latest
    # The innermost block of each thread.
    blocks = {thread: (run, older) for run, (thread, older) in list(context.blocks.items())}
    if len(blocks) == 1:
        [(run, older)] = blocks.values()
        if run is latest or latest is None or me not in older:
            return run
    if blocks:
        target = f"run {latest.run_id!r}" if latest else "a run of its own"
        _once.warn(
            me.name.rstrip("0123456789_-").partition("-")[0],
            f"The thread {me.name!r} is in no `with` block while other threads' runs are, so it "
            f"logs to {target}. To log to a trial's run, call that run's own log(), or start the "
            "thread's work with contextvars.copy_context().run.",
        )
    return latest
