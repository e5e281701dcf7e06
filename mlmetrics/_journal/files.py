"""Where a run's files lie, and what the operating system must do for them."""

from __future__ import annotations

import hashlib
import json
import os
import re
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any
from zlib import crc32

from .._threads import wait_until

if sys.platform != "win32":
    import fcntl

CHECKPOINT = "run.json"
LOCK = "lock"

_JOURNAL = re.compile(r"(\d{4,})(-[0-9a-f-]+)?\.journal")
_PLAIN = re.compile(
    r"(?!(con|prn|aux|nul|com\d|lpt\d)(\.|$))[a-z0-9_]([a-z0-9_.-]{0,78}[a-z0-9_])?"
)
# Blocks reserved on these stay reserved. Copy-on-write and network file systems can fail a store
# into a mapping, and that is SIGBUS.
_MAPPABLE = frozenset({"ext2", "ext3", "ext4", "xfs", "tmpfs", "overlay"})


def run_directory(root: Path, job: str, run_id: str) -> Path:
    return root / component(job) / component(run_id)


def component(text: str) -> str:
    """A file name for user text, safe and distinct on any file system, case-blind ones too."""
    if _PLAIN.fullmatch(text):
        return text
    hint = re.sub(r"[^A-Za-z0-9_-]+", "_", text)[:40]
    return f"{hint}+{hashlib.sha256(text.encode()).hexdigest()[:16]}"


def journal_name(attempt: int, *, guest: bool = False) -> str:
    suffix = f"-{os.getpid()}-{os.urandom(4).hex()}" if guest else ""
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


def can_map(directory: Path) -> bool:
    if not hasattr(os, "posix_fallocate"):
        return False
    target, depth, kind = directory.resolve(), -1, ""
    with suppress(OSError), open("/proc/self/mounts", errors="surrogateescape") as mounts:
        for line in mounts:
            _, place, system, *_ = line.split(" ")
            point = Path(re.sub(r"\\([0-7]{3})", lambda m: chr(int(m[1], 8)), place))
            if target.is_relative_to(point) and len(point.parts) >= depth:
                depth, kind = len(point.parts), system
    return kind in _MAPPABLE


def store(path: Path, content: Any) -> None:
    """Replace a JSON file in one step. A checksum guards it."""
    body = json.dumps(content, separators=(",", ":"))
    draft = path.with_name(f"{path.name}.{os.getpid()}-{threading.get_ident()}.tmp")
    try:
        draft.write_bytes(f'{{"crc":"{crc32(body.encode()):08x}","body":{body}}}'.encode())
        os.replace(draft, path)
    except OSError:
        with suppress(OSError):
            draft.unlink()
        raise


def load(path: Path) -> Any:
    """What `store` wrote. Raises ValueError if it has been damaged."""
    match = re.fullmatch(rb'\{"crc":"([0-9a-f]{8})","body":(.*)\}', path.read_bytes(), re.DOTALL)
    if not match or int(match[1], 16) != crc32(match[2]):
        raise ValueError(f"{path} fails its checksum")
    return json.loads(match[2])


@cache
def host() -> str:
    """The same for two processes only if each sees the other's locks."""
    boot = ""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    return hashlib.sha256(f"{socket.gethostname()} {boot}".encode(errors="replace")).hexdigest()[
        :16
    ]


class Descriptor:
    """An open file that closes with its last reference.

    Closing by hand would race with another thread's system call, which could then hit whatever
    file took over the number.
    """

    fd = -1

    def __init__(self, path: Path, flags: int) -> None:
        self.fd = os.open(path, flags | getattr(os, "O_BINARY", 0), 0o666)
        self._seeking = threading.Lock()

    def read(self, offset: int, size: int) -> bytes:
        with self._seeking:
            os.lseek(self.fd, offset, os.SEEK_SET)
            data = b""
            while len(data) < size and (more := os.read(self.fd, size - len(data))):
                data += more
            return data

    def write(self, offset: int, data: bytes) -> None:
        with self._seeking:
            os.lseek(self.fd, offset, os.SEEK_SET)
            while data:
                data = data[os.write(self.fd, data) :]

    def __del__(self, close: Any = os.close) -> None:
        if self.fd >= 0:
            try:  # noqa: SIM105 (at shutdown, this module's globals may be gone)
                close(self.fd)
            except OSError:
                pass


def try_lock(file: Descriptor, *, shared: bool = False) -> bool | None:
    """Whether the lock was free and is now held. None where there are no locks."""
    if sys.platform == "win32":
        return None
    try:
        fcntl.flock(file.fd, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        return None
    return True


def wait_for_lock(file: Descriptor) -> bool:
    """False if it stays taken. A reader holds it for a moment, to ask whether the run is alive."""
    return wait_until(lambda: try_lock(file) is not False, time.monotonic() + 0.25)


def unlock(file: Descriptor) -> None:
    """Closing would not do: a forked child may still share the descriptor."""
    if sys.platform != "win32":
        with suppress(OSError):
            fcntl.flock(file.fd, fcntl.LOCK_UN)


def is_held(directory: Path) -> bool | None:
    """Whether a process has the run open. None if that cannot be told."""
    try:
        free = try_lock(Descriptor(directory / LOCK, os.O_RDONLY), shared=True)
    except OSError:
        return None
    return None if free is None else not free
