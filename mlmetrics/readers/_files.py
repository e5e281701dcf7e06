"""What the readers of other tools' files share: noticing changes, warnings, and a run's state."""

from __future__ import annotations

import os
import time
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path

from mlmetrics._formats.tensorboard.liveness import idle_timeout
from mlmetrics._model import with_liveness
from mlmetrics._util.log import WarnOnce
from mlmetrics.readers._view import RunView


def stamp_of(status: os.stat_result) -> object:
    """Differs whenever the file's content may."""
    return status.st_ino, status.st_size, status.st_mtime_ns


class Files:
    """The files below `root`, which the user has named as `location`."""

    def __init__(self, root: Path, location: str, once: WarnOnce) -> None:
        self.root, self._location, self._once = root, location, once
        self.is_one_file, self.idle = root.is_file(), idle_timeout()
        #: Why a file was last refused.
        self.refusal: str | None = None
        self._warned: dict[Path, set[Hashable]] = defaultdict(set)

    def warn(self, path: Path, key: Hashable, problem: str) -> None:
        """`problem` is a clause that follows the file's name."""
        self._warned[path].add(key)
        self._once.warn(key, f"{self._shown(path)} {problem}.")

    def refuse(self, path: Path, error: Exception, *, quietly: bool = False) -> None:
        self.refusal = f"{self._shown(path)} {cause_of(error)}"
        if not quietly:
            self.warn(path, self.refusal, cause_of(error))

    def withdraw_warnings(self, path: Path) -> None:
        """The file has been read anew, and those that still hold will be given again."""
        for key in self._warned.pop(path, ()):
            self._once.withdraw(key)

    def as_of_now(self, view: RunView, modified: float) -> RunView:
        """Most logs have no end marker, so a run has finished when its files have been idle."""
        if view.state != "running":
            return view
        now = time.time()
        # A copy of an old file is new to the file system, but its times, if it has any, are old.
        last = last_time(view)
        if now - min(last, modified) < self.idle:
            return with_liveness(view, heartbeat=now)
        state = "finished" if view.liveness.may_have_ended else "lost"
        return replace(view, state=state, end_time=last if state == "finished" else None)

    def _shown(self, path: Path) -> str:
        is_below = path.is_relative_to(self.root)
        return str(self._location / path.relative_to(self.root) if is_below else path)


def cause_of(error: Exception) -> str:
    if isinstance(error, OSError | ImportError):
        return f"cannot be read ({getattr(error, 'strerror', None) or error})"
    return str(error)


def last_time(view: RunView) -> float:
    return max((each.timestamp for each in view.metrics.values()), default=view.start_time)
