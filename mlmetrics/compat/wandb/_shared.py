"""State that the processes which log to one run have in common, such as its next step.

wandb keeps that in a service process. Here it is in small files of the temporary directory: the
run's own may be on a network disk, for which `log()` must not wait.
"""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mlmetrics._host.interrupts import suppress
from mlmetrics._util.files import Descriptor, try_lock, unlock
from mlmetrics._util.threads import wait_until

# A process that holds a lock for this many seconds is stopped. The others then share no more.
_LOCK_TIMEOUT = 5.0
_USER = os.getuid() if hasattr(os, "getuid") else 0


class SharedFolder:
    """The shared files of the run in `directory`. They exist while its owner has it open."""

    def __init__(self, directory: Path | None) -> None:
        self._path = None
        if directory:
            name = _digest(f"{_USER} {directory.resolve()}")
            with suppress(OSError):
                self._path = Path(tempfile.gettempdir(), f"mlmetrics-wandb-{name}")

    def create(self) -> None:
        self.remove()  # A killed attempt leaves its files.
        if self._path:
            with suppress(OSError):
                self._path.mkdir(mode=0o700)

    def remove(self) -> None:
        if self._path:
            shutil.rmtree(self._path, ignore_errors=True)

    def exists(self) -> bool:
        # The name can be guessed, so another user's folder of that name does not count.
        with suppress(OSError):
            return self._path is not None and self._path.lstat().st_uid == _USER
        return False

    def open(self, name: str) -> Descriptor | None:
        with suppress(OSError):
            if self._path and self.exists():
                return Descriptor(self._path / name, os.O_RDWR | os.O_CREAT)
        return None


class SharedFile:
    """A JSON value behind a lock for threads and processes. Without its folder it is private."""

    def __init__(self, folder: SharedFolder, name: str) -> None:
        self._folder, self._name = folder, name
        self._known = b""
        self._open()

    def _open(self) -> None:
        self._pid, self._file = os.getpid(), self._folder.open(self._name)
        self._lock, self._depth = threading.RLock(), 0

    @property
    def is_shared(self) -> bool:
        return self._file is not None

    @contextmanager
    def locked(self) -> Iterator[None]:
        if self._pid != os.getpid():
            self._open()  # A fork copies a thread lock as held, and shares a file's lock.
        with self._lock:
            file = self._file = self._file or self._folder.open(self._name)
            self._depth += 1  # A signal handler may come here again.
            try:
                if file and try_lock(file) is False:
                    deadline = time.monotonic() + _LOCK_TIMEOUT
                    if not wait_until(lambda: try_lock(file) is not False, deadline):
                        self._folder, self._file = SharedFolder(None), None
                yield
            finally:
                self._depth -= 1
                if file and not self._depth:
                    unlock(file)

    def read_if_changed(self) -> Any:
        """The value if another process has written one since, else None. Hold the lock."""
        with suppress(OSError, ValueError):
            if self._file and self._file.read(0, len(self._known) or 1) != self._known:
                content = self._file.read(0, os.fstat(self._file.fd).st_size)
                self._known = content[: content.index(b"\n") + 1]
                return json.loads(self._known)
        return None

    def write(self, value: Any) -> None:
        """Replace the value. Hold the lock."""
        if self._file:
            content = _as_json(value) + b"\n"
            with suppress(OSError):
                self._file.write(0, content)
                self._known = content

    def close(self) -> None:
        """Let go of the file. The next use looks for the folder again."""
        self._file, self._known = None, b""


def _as_json(value: Any) -> bytes:
    return json.dumps(value, default=str, skipkeys=True).encode()


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:24]
