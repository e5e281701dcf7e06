"""Finds and reads event files, on a local disk or through fsspec."""

from __future__ import annotations

import math
import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any, NamedTuple, Protocol

from mlmetrics._formats.tensorboard.framing import ReadAt
from mlmetrics._util.log import optional, without_credentials

# Copies under way: the tools that make them rename them when they are whole.
_UNFINISHED = re.compile(r"(\.(tmp|temp|part|partial|partial~|swp)|_\.gstmp|~)$")
_CHANGE_KEYS = ("mtime", "LastModified", "last_modified", "updated", "ETag", "etag", "created")


class Entry(NamedTuple):
    """An event file. `name` is its path below the directory that was searched, with slashes."""

    name: str
    path: str
    size: int
    modified: float
    # Differs whenever the content may.
    stamp: object

    @property
    def created(self) -> int | None:
        """The time in its name, if there is one."""
        match = re.search(r"tfevents\.(\d{1,12})[^/]*$", self.name)
        return int(match[1]) if match else None

    @property
    def folder(self) -> str:
        return as_text(self.name.rpartition("/")[0])


def as_text(name: str) -> str:
    """A file's name need not be valid Unicode, but a metric's must."""
    return name.encode(errors="replace").decode()


class Storage(Protocol):
    local: bool

    def files(self, root: str) -> Iterator[Entry]:
        """The event files below a directory, or the file itself. Nothing if there is neither."""

    def kind(self, path: str) -> str | None:
        """Whether it is a "file" or a "directory", if it exists."""

    def open(self, path: str) -> AbstractContextManager[ReadAt]: ...

    def shown(self, path: str) -> str: ...


def is_url(location: str) -> bool:
    return bool(re.match(r"[A-Za-z][A-Za-z0-9+_-]+(://|::\w+:)", location))


def locate(location: str) -> tuple[Storage, str]:
    """The storage of a path or URL, and the path there."""
    if not is_url(location):
        return DiskStorage(), os.path.abspath(os.path.expanduser(location)).replace(os.sep, "/")
    shown = without_credentials(location)
    fsspec = optional("fsspec", "fsspec", f"Reading {shown}")
    try:
        system, path = fsspec.core.url_to_fs(location)
    except ValueError as error:
        raise ValueError(f"{shown} cannot be read: {error}") from None
    return FsspecStorage(system), path.rstrip("/") or path


def is_event_file(name: str) -> bool:
    # rsync and similar tools hide a copy until it is whole.
    return "tfevents" in name and not name.startswith(".") and not _UNFINISHED.search(name)


class DiskStorage:
    local = True

    def files(self, root: str) -> Iterator[Entry]:
        """A folder is searched along with its other kinds of file, so only a file counts here."""
        with suppress(FileNotFoundError):
            if self.kind(root) == "file":
                yield entry_of(posixpath.basename(root), root)

    def kind(self, path: str) -> str | None:
        return "directory" if os.path.isdir(path) else "file" if os.path.isfile(path) else None

    @contextmanager
    def open(self, path: str) -> Iterator[ReadAt]:
        with open(path, "rb") as file:

            def read(offset: int, size: int) -> bytes:
                file.seek(offset)
                return file.read(size)

            yield read

    def shown(self, path: str) -> str:
        return path


def entry_of(name: str, path: str) -> Entry:
    status = os.stat(path)
    stamp = status.st_ino, status.st_mtime_ns, status.st_size
    return Entry(name, path, status.st_size, status.st_mtime, stamp)


class FsspecStorage:
    """An fsspec file system."""

    local = False

    def __init__(self, system: Any) -> None:
        self._system = system

    def files(self, root: str) -> Iterator[Entry]:
        for path, about in (self._call("find", root, detail=True) or {}).items():
            name = path[len(root) :].lstrip("/")
            hidden = "/." in "/" + name
            if not name or (is_event_file(posixpath.basename(name)) and not hidden):
                stamp = about["size"], *(str(about.get(key)) for key in _CHANGE_KEYS)
                yield Entry(name or posixpath.basename(path), path, about["size"], math.inf, stamp)

    def kind(self, path: str) -> str | None:
        about = self._call("info", path)
        return about["type"] if about else None

    def open(self, path: str) -> AbstractContextManager[ReadAt]:
        return nullcontext(partial(self._read, path))

    def shown(self, path: str) -> str:
        return without_credentials(self._system.unstrip_protocol(path))

    def _read(self, path: str, offset: int, size: int) -> bytes:
        return bytes(self._call("cat_file", path, start=offset, end=offset + size) or b"")

    def _call(self, method: str, path: str, **options: object) -> Any:
        """None for what does not exist. Each store has errors of its own, which become OSErrors."""
        self._system.invalidate_cache()
        try:
            return getattr(self._system, method)(path, **options)
        except FileNotFoundError:
            return None
        except PermissionError:
            raise
        except Exception as error:
            problem = without_credentials(f"{type(error).__name__}: {error}")
            raise ConnectionError(f"{self.shown(path)} could not be read: {problem}") from error
