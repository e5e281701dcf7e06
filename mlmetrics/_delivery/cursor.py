"""The saved cursor: how much of a run a destination has, for journals and event files alike."""

from __future__ import annotations

import hashlib
import os
import re
import weakref
from abc import abstractmethod
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

from mlmetrics._delivery.feed import Busy, Chunk, Feed
from mlmetrics._process import forks
from mlmetrics._util.files import Descriptor, load, store, try_lock, unlock
from mlmetrics._util.log import MALFORMED

# The names of what `CursorFile` leaves in a run's directory, as a regular expression.
NAMES = r"sent-[0-9a-f]{16}\.(json|lock)"
_TENANT = re.compile(r" \(tenant [0-9a-f]{16}\)")

# How far a source has been read, in the source's own terms.
Position = TypeVar("Position")
# A part of a source: for each file, the offsets of its start and stop, and the points between.
Span = dict[str, list[int]]

_held: weakref.WeakSet[Descriptor] = weakref.WeakSet()


class PersistentFeed(Feed, Generic[Position]):
    """A feed whose cursor is saved in `file`, if there is one. Its lock lets one process send.

    With `resend`, what the sink refused in the past is offered once more, before anything new.
    """

    def __init__(self, file: CursorFile | None, *, resend: bool) -> None:
        self._file = file
        self._owed: list[Span] = []  # The refused spans that are yet to be offered again.
        self._starting_over = False
        self._saved: object = None
        self._restore({})
        self._reload()
        self._owed, self._moved = list(self._refused) if resend else [], False

    @abstractmethod
    def _load_position(self, stored: Any) -> Position:
        """The position from its JSON, or the start if that is None."""

    def _dump_position(self) -> Any:
        return self._position

    @abstractmethod
    def _read_new(self, max_points: int) -> tuple[Chunk, Position, list[Span]]:
        """The next chunk, the position after it, and the spans that it was read from."""

    @abstractmethod
    def _read_again(self, span: Span) -> Chunk:
        """A refused span's points. The chunk is `last` only if nothing new follows."""

    @abstractmethod
    def _count_new(self) -> int:
        """The number of points beyond the position."""

    def take(self, max_points: int) -> Chunk:
        self._resending = bool(self._owed and max_points)
        if self._resending:
            chunk = self._read_again(self._owed[0])
            return chunk._replace(last=chunk.last and len(self._owed) == 1, resent=True)
        chunk, self._next, self._spans = self._read_new(max_points)
        return chunk

    def commit(self, *, refused: bool) -> None:
        if self._resending:
            span = self._owed.pop(0)
            if not refused:
                self._refused.remove(span)
        else:
            self._position = self._next
            self._refused += self._spans if refused else []
        self._starting_over = False
        if self._file and (content := self._content()) != self._saved:
            self._saved = content
            self._file.store(content)

    def pending(self) -> int:
        owed = sum(points for span in list(self._owed) for _, _, points in span.values())
        return owed + self._count_new()

    def has_refusals(self) -> bool:
        return bool(self._refused)

    def claim(self) -> bool:
        free = self._file is None or self._file.lock()
        advancing = self._reload()
        if not free:
            raise Busy(advancing=advancing)
        moved, self._moved = self._moved, False
        return moved

    def release(self) -> None:
        if self._file:
            self._file.unlock()

    def start_over(self) -> None:
        # The file stays as it is until the destination has taken something.
        self._restore({})
        self._starting_over = True

    def _reload(self) -> bool:
        """Continue from where another sender has got to. False if none has saved a cursor since."""
        content = self._file.read_if_changed() if self._file else None
        if self._file and content is not None and not self._starting_over:
            try:
                self._restore(_from_list_layout(*content) if isinstance(content, list) else content)
            except MALFORMED:
                self._file.report_malformed()
                self._restore({})
        return content is not None

    def _restore(self, content: dict[str, Any]) -> None:
        self._position = self._load_position(content.get("place"))
        self._refused: list[Span] = [
            {name: [int(start), int(stop), int(n)] for name, (start, stop, n) in span.items()}
            for span in content.get("refused", [])
        ]
        self._owed = [span for span in self._owed if span in self._refused]
        self.sink_state, self.sent_state = content.get("memo"), content.get("state")
        self.login = content.get("login")
        self._saved, self._moved = self._content(), True

    def _content(self) -> dict[str, Any]:
        cursor = {"place": self._dump_position(), "refused": list(self._refused)}
        return {**cursor, "memo": self.sink_state, "state": self.sent_state, "login": self.login}


def _from_list_layout(position: Any, sink_state: Any, sent_state: Any) -> dict[str, Any]:
    """Version 0.1.0 saved the cursor of event files as a list, with no counts of refused points."""
    refused = [{name: [start, stop, 0]} for name, start, stop in position.pop("refused")]
    return {"place": position, "refused": refused, "memo": sink_state, "state": sent_state}


class CursorFile:
    """The file for the destination `key`. `on_error` is told if it is damaged or unwritable."""

    def __init__(self, directory: Path, key: str, on_error: Callable[[Exception], None]) -> None:
        self._path = _path_of(directory, key)
        # Until 0.3.0 the tenants of a URL shared a cursor. The first to come takes it over.
        if (shared := _path_of(directory, _TENANT.sub("", key))) != self._path:
            with suppress(OSError, *MALFORMED):
                if "login" not in load(shared) and not self._path.exists():
                    shared.rename(self._path)
        self._on_error = on_error
        self._lock: Descriptor | None = None
        self._seen: Any = None

    def read_if_changed(self) -> Any:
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

    def report_malformed(self) -> None:
        self._on_error(ValueError(f"{self._path} is not a cursor"))

    def store(self, content: Any) -> None:
        try:
            store(self._path, content)
        except OSError as error:
            self._on_error(error)
        else:
            self.read_if_changed()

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


def _path_of(directory: Path, key: str) -> Path:
    return directory / f"sent-{hashlib.sha256(key.encode(errors='replace')).hexdigest()[:16]}.json"


def _detach_after_fork() -> None:
    """A forked child must not keep the locks of a parent that gets killed."""
    for file in list(_held):
        descriptor, file.fd = file.fd, -1
        with suppress(OSError):
            os.close(descriptor)
    _held.clear()


forks.register("cursors", in_child=_detach_after_fork)
