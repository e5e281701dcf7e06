"""Keeps two processes out of one run where the file system has no locks.

The owner makes a file that names it. Nothing removes that file if the owner is killed, so a claim
also lapses when its process is gone or, seen from another host, when the run's heartbeat ceases.
The owner keeps the file open, since Windows then refuses to remove it.
"""

from __future__ import annotations

import os
import time
from pathlib import Path
from typing import IO

from mlmetrics._host.interrupts import pass_on_interrupt, suppress
from mlmetrics._journal import files
from mlmetrics._journal.state import JournalState
from mlmetrics._model import heartbeat_ceased

_FILE = "owner"
# How long an owner may take from making the file to beginning its attempt.
_STARTING = 10.0
_own: dict[tuple[int, Path], IO[bytes]] = {}


def take(directory: Path) -> bool:
    """Whether the run was free, and is now this process's."""
    path = directory / _FILE
    with suppress(FileNotFoundError):
        found = path.read_bytes()
        if _holds(directory, found, time.time() - path.stat().st_mtime):
            return False
        if path.read_bytes() == found:  # unless another process has just taken over
            try:
                path.unlink()
            except PermissionError as error:
                pass_on_interrupt(error)
                return False
    try:
        file = _own[os.getpid(), directory] = open(path, "xb", buffering=0)  # noqa: SIM115
    except FileExistsError:
        return False
    file.write(f"{files.host()} {os.getpid()}".encode())
    return True


def release(directory: Path) -> None:
    if file := _own.pop((os.getpid(), directory), None):
        with suppress(OSError):
            file.close()
            (directory / _FILE).unlink()


def is_of_another_host(directory: Path) -> bool:
    with suppress(OSError):
        host = (directory / _FILE).read_bytes().decode(errors="replace").partition(" ")[0]
        return host not in ("", files.host())
    return False


def _holds(directory: Path, owner: bytes, age: float) -> bool:
    host, _, pid = owner.decode(errors="replace").partition(" ")
    if host == files.host() and pid.isdecimal():
        # A restarted container's process has the id of the one that was killed.
        if int(pid) == os.getpid():
            return (os.getpid(), directory) in _own
        # On Windows, signal 0 is Ctrl-C. There the removal tells.
        return os.name != "nt" and _is_alive(int(pid))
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
