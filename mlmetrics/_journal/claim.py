"""Keeps two processes out of one run where the file system has no locks.

The owner makes a file that names it. Nothing removes that file if the owner is killed, so a claim
also lapses when its process is gone or, seen from another host, when the run's heartbeat ceases.
"""

from __future__ import annotations

import os
import sys
import time
from pathlib import Path

from mlmetrics._host.interrupts import pass_on_interrupt, suppress
from mlmetrics._journal import files
from mlmetrics._journal.state import JournalState
from mlmetrics._model import heartbeat_ceased

_FILE = "owner"
# How long an owner may take from making the file to beginning its attempt.
_STARTING = 10.0
_own: set[tuple[int, Path]] = set()


def take(directory: Path) -> bool:
    """Whether the run was free, and is now this process's."""
    path = directory / _FILE
    with suppress(FileNotFoundError):
        found = path.read_bytes()
        if _holds(directory, found, time.time() - path.stat().st_mtime):
            return False
        if path.read_bytes() == found:  # unless another process has just taken over
            path.unlink()
    try:
        with open(path, "x") as file:
            file.write(f"{files.host()} {os.getpid()}")
    except FileExistsError:
        return False
    _own.add((os.getpid(), directory))
    return True


def release(directory: Path) -> None:
    if (os.getpid(), directory) in _own:
        _own.discard((os.getpid(), directory))
        with suppress(OSError):
            (directory / _FILE).unlink()


def _holds(directory: Path, owner: bytes, age: float) -> bool:
    host, _, pid = owner.decode(errors="replace").partition(" ")
    if host == files.host() and pid.isdecimal() and sys.platform != "win32":
        # A restarted container's process has the id of the one that was killed.
        if int(pid) == os.getpid():
            return (os.getpid(), directory) in _own
        return _is_alive(int(pid))
    state = JournalState(directory)
    state.update()
    run = state.info()
    return age < _STARTING or (run.state == "running" and not heartbeat_ceased(run, time.time()))


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except (ProcessLookupError, OverflowError) as error:
        pass_on_interrupt(error)
        return False
    except PermissionError:
        pass
    return True
