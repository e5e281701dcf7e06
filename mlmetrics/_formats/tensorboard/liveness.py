"""Whether a run is still being written. Event files do not say, so it is inferred."""

from __future__ import annotations

import os
import re
import socket
import sys
from collections.abc import Sequence
from pathlib import Path

from mlmetrics._formats.tensorboard.file_state import EventFileState
from mlmetrics._util.env import env, seconds

# Writers flush every two minutes.
_IDLE = 300.0
# While the writing process is alive: it may be in a long epoch, or only an idle notebook.
_IDLE_WHILE_ALIVE = 3600.0
_IDLE_AT_MOST = 6 * 3600.0


def idle_timeout() -> float:
    """The seconds after its last change at which a file counts as no longer written."""
    given = env("MLMETRICS_IDLE_TIMEOUT")
    return _IDLE if given is None else seconds(given, "MLMETRICS_IDLE_TIMEOUT")


class Liveness:
    def __init__(self, *, local: bool) -> None:
        self._idle = None if env("MLMETRICS_IDLE_TIMEOUT") is None else idle_timeout()
        self._local = local and sys.platform == "linux"
        self._seen_alive: set[int] = set()
        self._gone_since: dict[int, float] = {}

    def is_running(self, files: Sequence[EventFileState], now: float) -> bool:
        idle = self._idle
        if idle is None:
            slowest = max(file.slowest_interval() for file in files)
            idle = min(max(_IDLE, 3 * slowest), _IDLE_AT_MOST)
        return any(self._is_open(file, idle, now) for file in files)

    def _is_open(self, file: EventFileState, idle: float, now: float) -> bool:
        if file.end_state is not None or file.other_kind:
            return False
        # A copy of an old file is new to the file system, but its events are old.
        dated = file.last_time if file.last_time > 0 else now
        if not file.entry.size:
            dated = file.entry.created or now
        silent = now - max(min(file.changed, dated), file.grew)
        pid = self._writer(file.entry.name) if silent < _IDLE_AT_MOST else None
        if pid and _is_alive(pid):
            self._seen_alive.add(pid)
            if self._idle is None:
                idle = max(idle, _IDLE_WHILE_ALIVE)
        elif pid and self._has_exited(pid, file, now):
            return False
        return silent < idle

    def _has_exited(self, pid: int, file: EventFileState, now: float) -> bool:
        """Whether a process that is not in /proc has ended, or only cannot be seen from here."""
        # The containers of a pod share a host name, but may not see each other's processes.
        if pid not in self._seen_alive and env("KUBERNETES_SERVICE_HOST"):
            return False
        return file.grew <= self._gone_since.setdefault(pid, now) + 1

    def _writer(self, name: str) -> int | None:
        """The id of the writing process, if the file's name shows another one on this host."""
        match = re.search(r"tfevents\.\d+\.([^/]+?)\.(\d+)\.\d+(\.[^/]*)?$", name)
        if self._local and match and match[1] == socket.gethostname():
            return int(match[2]) if int(match[2]) != os.getpid() else None
        return None


def _is_alive(pid: int) -> bool:
    try:
        status = Path(f"/proc/{pid}/stat").read_bytes()
    except OSError:
        return False
    # A trial that its tuner has not reaped yet has ended all the same.
    return not status.rpartition(b") ")[2].startswith((b"Z", b"X"))
