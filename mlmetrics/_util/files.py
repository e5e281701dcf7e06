"""Safe file names, checksummed JSON files, and file locks."""

from __future__ import annotations

import hashlib
import json
import os
import re
import sys
import threading
import time
from pathlib import Path
from typing import Any
from zlib import crc32

from mlmetrics._host.interrupts import pass_on_interrupt, suppress
from mlmetrics._util.threads import wait_until

if sys.platform != "win32":
    import fcntl

MAX_STORED = 256 * 2**20
_PLAIN = re.compile(
    r"(?!(con|prn|aux|nul|com\d|lpt\d)(\.|$))[a-z0-9_]([a-z0-9_.-]{0,78}[a-z0-9_])?"
)


def component(text: str) -> str:
    """A file name for user text, safe and distinct on any file system, case-blind ones too."""
    if _PLAIN.fullmatch(text):
        return text
    hint = re.sub(r"[^A-Za-z0-9_-]+", "_", text)[:40]
    return f"{hint}+{hashlib.sha256(text.encode()).hexdigest()[:16]}"


def store(path: Path, content: Any, mode: int = 0o666) -> None:
    """Write a JSON file atomically, with a checksum."""
    body = json.dumps(content, separators=(",", ":"))
    temporary = path.with_name(f"{path.name}.{os.getpid()}-{threading.get_ident()}.tmp")
    try:
        temporary.touch(mode)
        temporary.write_bytes(f'{{"crc":"{crc32(body.encode()):08x}","body":{body}}}'.encode())
        _replace(temporary, path)
    except OSError as error:
        pass_on_interrupt(error)
        with suppress(OSError):
            temporary.unlink()
        raise


def _replace(temporary: Path, path: Path) -> None:
    """Windows refuses while a reader has the file open, which is only for a moment."""

    def is_done() -> bool:
        with suppress(PermissionError):
            os.replace(temporary, path)
            return True
        return False

    if not (sys.platform == "win32" and wait_until(is_done, time.monotonic() + 0.5)):
        os.replace(temporary, path)


def load(path: Path) -> Any:
    """What `store` wrote. Raises ValueError if it has been damaged."""
    if path.stat().st_size > MAX_STORED:
        raise ValueError(f"{path} is larger than {MAX_STORED // 2**20} MiB, which is the limit")
    match = re.fullmatch(rb'\{"crc":"([0-9a-f]{8})","body":(.*)\}', path.read_bytes(), re.DOTALL)
    if not match or int(match[1], 16) != crc32(match[2]):
        raise ValueError(f"{path} fails its checksum")
    try:
        return json.loads(match[2])
    except RecursionError:
        raise ValueError(f"{path} is nested too deeply") from None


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
            try:
                close(self.fd)
            except OSError as error:
                pass_on_interrupt(error)


def try_lock(file: Descriptor, *, shared: bool = False) -> bool | None:
    """Whether the lock was free and is now held. None where there are no locks."""
    if sys.platform == "win32":
        return None
    try:
        fcntl.flock(file.fd, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        pass_on_interrupt(error)
        return None
    return True


def wait_for_lock(file: Descriptor) -> bool:
    """Take the lock, or return False. Waits briefly, as a reader takes it to test for life."""
    return wait_until(lambda: try_lock(file) is not False, time.monotonic() + 0.25)


def unlock(file: Descriptor) -> None:
    """Unlock explicitly. Closing would not do, as a forked child may still share the descriptor."""
    if sys.platform != "win32":
        with suppress(OSError):
            fcntl.flock(file.fd, fcntl.LOCK_UN)
