"""Finds and reads event files, on a local disk or through fsspec."""

from __future__ import annotations

import math
import os
import posixpath
import re
import stat
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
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

    def children(self, root: str) -> list[str]:
        """The paths of a directory's sub-directories."""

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
        if self.kind(root) == "file":
            with suppress(FileNotFoundError):
                yield _entry(posixpath.basename(root), root, os.stat(root))
        else:
            yield from _walk(root)

    def children(self, root: str) -> list[str]:
        found = [item for item in _listed(root) if _is_directory(item)]
        # A link such as `latest` names a run that is there already.
        real = os.path.realpath(root)
        return [
            posixpath.join(root, item.name)
            for item in found
            if not item.is_symlink() or os.path.dirname(os.path.realpath(item)) != real
        ]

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


def _entry(name: str, path: str, status: os.stat_result) -> Entry:
    stamp = status.st_ino, status.st_mtime_ns, status.st_size
    return Entry(name, path, status.st_size, status.st_mtime, stamp)


def _walk(root: str) -> Iterator[Entry]:
    """Each event file once, under its own name rather than a link's."""
    # A link may lead above the root, where other runs are.
    seen = set(map(str, Path(os.path.realpath(root)).parents))
    waiting, links = list[tuple[str, str, str]](), [(root, "")]
    while waiting or links:
        path, name, real = waiting.pop() if waiting else (*links.pop(), "")
        if (real := real or os.path.realpath(path)) in seen:
            continue
        seen.add(real)
        if is_event_file(posixpath.basename(name)):
            with suppress(OSError):
                if stat.S_ISREG((status := os.stat(path)).st_mode):
                    yield _entry(name, path, status)
                    continue
        for item in _listed(path):
            if is_event_file(item.name) or _is_directory(item):
                below = f"{path}/{item.name}", posixpath.join(name, item.name)
                if item.is_symlink():
                    links.append(below)
                else:
                    waiting.append((*below, os.path.join(real, item.name)))


def _listed(path: str) -> list[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(path) as entries:
        return sorted(entries, key=lambda item: item.name)
    return []


def _is_directory(item: os.DirEntry[str]) -> bool:
    with suppress(OSError):
        return not item.name.startswith(".") and item.is_dir()
    return False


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

    def children(self, root: str) -> list[str]:
        found = self._call("ls", root, detail=True) or ()
        paths = (about["name"].rstrip("/") for about in found if about["type"] == "directory")
        return sorted(p for p in paths if p != root and not posixpath.basename(p).startswith("."))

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
