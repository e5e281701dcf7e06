"""Where a run's files are on disk, and whether a process has the run open."""

from __future__ import annotations

import hashlib
import os
import re
import socket
import stat
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from mlmetrics._host.interrupts import pass_on_interrupt, suppress
from mlmetrics._util.files import Descriptor, component, try_lock

CHECKPOINT = "run.json"
LOCK = "lock"
EXIT_STATUS = "status"

_JOURNAL = re.compile(r"(\d{4,})(-[0-9a-f-]+)?\.journal")
# Blocks reserved on these stay reserved. Copy-on-write and network file systems can fail a store
# into a mapping, and that is SIGBUS.
_MAPPABLE = frozenset({"ext2", "ext3", "ext4", "xfs", "tmpfs", "overlay"})


def run_directory(root: Path, job: str, run_id: str) -> Path:
    return root / component(job) / component(run_id)


def journal_name(attempt: int, *, child: bool = False) -> str:
    suffix = f"-{os.getpid()}-{os.urandom(4).hex()}" if child else ""
    return f"{attempt:04}{suffix}.journal"


def attempt_of(name: str) -> int | None:
    match = _JOURNAL.fullmatch(name)
    return int(match[1]) if match else None


def journals(directory: Path) -> Iterator[tuple[str, int]]:
    """The name and size of each journal file."""
    with suppress(OSError), os.scandir(directory) as entries:
        for entry in entries:
            if _JOURNAL.fullmatch(entry.name):
                yield entry.name, entry.stat().st_size


def make_root(root: Path) -> None:
    """Only a directory made here gets the .gitignore: the user's own may hold their sources."""
    with suppress(FileExistsError):
        root.mkdir(parents=True)
        with suppress(OSError):
            (root / ".gitignore").write_text("*\n")


def make_folder(path: Path) -> None:
    """A folder that the runs of several users go into. It is as open to them as its parent is."""
    if path.is_dir():
        return
    if not path.parent.is_dir():
        make_folder(path.parent)
    with suppress(FileExistsError):
        path.mkdir()
        with suppress(OSError):
            mode = path.parent.stat().st_mode
            shared = (0o070 if mode & 0o020 else 0) | (0o007 if mode & 0o002 else 0)
            if shared:
                path.chmod(stat.S_IMODE(path.stat().st_mode) | mode & (shared | stat.S_ISVTX))


def can_map(directory: Path) -> bool:
    if not hasattr(os, "posix_fallocate"):
        return False
    target, depth, kind = directory.resolve(), -1, ""
    with suppress(OSError), open("/proc/self/mounts", errors="surrogateescape") as mounts:
        for line in mounts:
            _, mount, system, *_ = line.split(" ")
            point = Path(re.sub(r"\\([0-7]{3})", lambda m: chr(int(m[1], 8)), mount))
            if target.is_relative_to(point) and len(point.parts) >= depth:
                depth, kind = len(point.parts), system
    return kind in _MAPPABLE


@cache
def host() -> str:
    """An id that two processes share only if each sees the other's locks."""
    boot = ""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    identity = f"{socket.gethostname()} {boot}".encode(errors="replace")
    return hashlib.sha256(identity).hexdigest()[:16]


def is_held(directory: Path) -> bool | None:
    """Whether a process has the run open. None if that cannot be told."""
    try:
        free = try_lock(Descriptor(directory / LOCK, os.O_RDONLY), shared=True)
    except OSError as error:
        pass_on_interrupt(error)
        return None
    return None if free is None else not free


def exit_status(directory: Path) -> int | None:
    """The status with which the run's process has exited, if that has been written."""
    with suppress(OSError, IndexError):
        return (directory / EXIT_STATUS).read_bytes()[0]
    return None
