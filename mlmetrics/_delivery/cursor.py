"""The file that says how much of a run a destination has, and the lock that senders take on it."""

from __future__ import annotations

import hashlib
import os
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from mlmetrics._util.files import Descriptor, load, store, try_lock, unlock

# The names of what `CursorFile` leaves in a run's directory, as a regular expression.
NAMES = r"sent-[0-9a-f]{16}\.(json|lock)"

_held: weakref.WeakSet[Descriptor] = weakref.WeakSet()


class CursorFile:
    """`key` names the destination. `on_error` is told when the file is damaged or unwritable."""

    def __init__(self, directory: Path, key: str, on_error: Callable[[Exception], None]) -> None:
        name = hashlib.sha256(key.encode(errors="replace")).hexdigest()[:16]
        self._path = directory / f"sent-{name}.json"
        self._on_error = on_error
        self._lock: Descriptor | None = None
        self._seen: Any = None

    def news(self) -> Any:
        """The content, if it is not what was last read or stored here. Otherwise None."""
        try:
            content = load(self._path)
        except FileNotFoundError:
            return None
        except (OSError, ValueError) as error:
            self._on_error(error)
            return None
        seen, self._seen = self._seen, repr(content)
        return None if seen == self._seen else content

    def store(self, content: Any) -> None:
        try:
            store(self._path, content)
        except OSError as error:
            self._on_error(error)
        else:
            self.news()

    def lock(self) -> bool:
        """False if another sender has the lock. Where there are no locks, it is always free."""
        for flags in (os.O_RDWR | os.O_CREAT, os.O_RDONLY) if self._lock is None else ():
            with suppress(OSError):
                file = Descriptor(self._path.with_suffix(".lock"), flags)
                if try_lock(file) is False:
                    return False
                _held.add(file)
                self._lock = file
                break
        return True

    def unlock(self) -> None:
        file, self._lock = self._lock, None
        if file:
            unlock(file)


def _detach_after_fork() -> None:
    """A forked child must not keep the locks of a parent that gets killed."""
    for file in list(_held):
        descriptor, file.fd = file.fd, -1
        with suppress(OSError):
            os.close(descriptor)
    _held.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_detach_after_fork)
