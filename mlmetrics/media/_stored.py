"""Media that have been logged: where each is, and how it is read back."""

from __future__ import annotations

import hashlib
import os
import re
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from mlmetrics._model.loader import LoadMedia
from mlmetrics._model.scalars import Unusable
from mlmetrics._util.log import MALFORMED, logger
from mlmetrics.media._histogram import Histogram
from mlmetrics.media._image import Image, format_of
from mlmetrics.media._table import Table
from mlmetrics.media._text import Text
from mlmetrics.media._value import MAX_BYTES, decoded, encoded, restored

FOLDER = "media"
KINDS: Mapping[str, Any] = {kind.media_kind: kind for kind in (Histogram, Image, Table, Text)}
_FILE = re.compile(r"[0-9a-f]{32}\.(png|jpeg|gif|webp|txt|json)")
_ANY_FILE = re.compile(rf"{_FILE.pattern}(\.\d+-\d+\.tmp)?")


@dataclass(frozen=True)
class MediaPoint:
    """One logged histogram, image, text or table. `timestamp` is in seconds since the epoch."""

    __module__ = "mlmetrics.media"

    step: int
    timestamp: float
    value: Any


class Damaged(OSError):
    """An item's content is missing, or is not what was logged."""


class Entry(NamedTuple):
    """An item whose content has not been read. `read` gives its encoded form, or raises OSError."""

    name: str
    kind: str
    step: int
    timestamp: float
    read: Callable[[], bytes]
    caption: str | None = None

    def value(self) -> Any:
        """Raises `Damaged`."""
        kind = KINDS[self.kind]
        try:
            value = decoded(kind, self.read())
        except (OSError, Unusable, ZeroDivisionError, *MALFORMED) as error:
            cause = error.strerror if isinstance(error, OSError) and error.strerror else error
            raise Damaged(f"{self.name!r} at step {self.step} cannot be read: {cause}") from error
        if self.kind == "image":
            value.caption = self.caption
        return value


def entries_in(notes: Iterable[Mapping[str, Any]], run: Path | None) -> Iterator[Entry]:
    """The items in these `media` notes of the journal in the folder `run`."""
    for note in notes:
        with suppress(*MALFORMED):
            if note["kind"] in KINDS:
                if "file" in note:
                    read = partial(_read_file, run, note["file"])
                else:
                    read = partial(str.encode, note["content"], errors="replace")
                caption = note.get("caption") and str(note["caption"])
                where = int(note["step"]), float(note["time"])
                yield Entry(str(note["name"]), note["kind"], *where, read, caption)


def readable(entries: Iterable[Entry]) -> Iterator[tuple[Entry, Any]]:
    """Each entry that is intact, with its value. One warning names the others."""
    faults = []
    for entry in entries:
        try:
            yield entry, entry.value()
        except Damaged as error:
            faults.append(str(error))
    if faults:
        more = f" So are {len(faults) - 1:,} more." if faults[1:] else ""
        logger.warning("%s. It is left out.%s", faults[0], more)


def points_of(entries: Iterable[Entry]) -> list[MediaPoint]:
    """Images are checked, and read again when they are used, as all would not fit in memory."""
    points = []
    for entry, value in readable(entries):
        if entry.kind == "image":
            value = restored(Image, entry.read)
            value.caption = entry.caption
        points.append(MediaPoint(entry.step, entry.timestamp, value))
    return points


def reworded(entry: Entry, change: Callable[[str], str]) -> Entry:
    """The entry with each text, cell and caption in it changed."""

    def changed(cell: Any) -> Any:
        if isinstance(cell, Image):
            return Image(cell.data, caption=cell.caption and change(cell.caption))
        return change(cell) if isinstance(cell, str) else cell

    def read() -> bytes:
        value = decoded(KINDS[entry.kind], entry.read())
        if entry.kind == "text":
            return change(value.text).encode(errors="replace")
        rows = [list(map(changed, row)) for row in value.rows]
        return encoded(Table(rows, columns=map(change, value.columns)))

    if entry.kind in ("text", "table"):
        return entry._replace(read=read)
    return entry._replace(caption=entry.caption and change(entry.caption))


def in_memory(kept: Sequence[Entry], whole: Sequence[Entry]) -> LoadMedia:
    """A loader that holds the content. `whole` is `kept` with the superseded entries."""
    contents: dict[bytes, bytes] = {}

    def held(entries: Sequence[Entry]) -> list[Entry]:
        read = ((entry, entry.read()) for entry, _ in readable(entries))
        return [e._replace(read=partial(bytes, contents.setdefault(c, c))) for e, c in read]

    some = held(kept)
    return partial(_from_memory, some, held(whole) if len(whole) > len(kept) else some)


def from_rows(kept: Iterable[Sequence[Any]], whole: Iterable[Sequence[Any]]) -> LoadMedia:
    """A loader of entries as plain rows, each with its content in the place of `read`."""

    def entries(rows: Iterable[Sequence[Any]]) -> list[Entry]:
        return [Entry._make([*row[:4], partial(bytes, row[4]), row[5]]) for row in rows]

    return partial(_from_memory, entries(kept), entries(whole))


def _from_memory(
    kept: list[Entry], whole: list[Entry], names: Collection[str] | None, superseded: bool
) -> list[Entry]:
    return [each for each in (whole if superseded else kept) if names is None or each.name in names]


def file_name(kind: str, content: bytes) -> str:
    suffix = format_of(content) if kind == "image" else "txt" if kind == "text" else "json"
    return f"{_digest(content)}.{suffix}"


def write_file(run: Path, name: str, content: bytes) -> bool:
    """Whether the file is new. Equal content has the same name, and so is stored once."""
    path = run / FOLDER / name
    with suppress(OSError):
        if path.read_bytes() == content:
            return False
    path.parent.mkdir(exist_ok=True)
    temporary = path.with_name(f"{name}.{os.getpid()}-{threading.get_ident()}.tmp")
    try:
        temporary.write_bytes(content)
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)
    return True


def files_of(run: Path) -> Iterator[tuple[Path, int]]:
    """The run's media files and their sizes. Nothing else in the folder, and none behind a link."""
    if not (run / FOLDER).is_symlink():
        with suppress(OSError), os.scandir(run / FOLDER) as found:
            for each in found:
                if _ANY_FILE.fullmatch(each.name):
                    with suppress(OSError):
                        yield Path(each.path), each.stat(follow_symlinks=False).st_size


def _read_file(run: Path | None, name: str) -> bytes:
    # A journal may come from anyone. A name must not lead elsewhere, and a link to any other file
    # fails the digest.
    if run is None or not _FILE.fullmatch(name) or not (path := run / FOLDER / name).is_file():
        raise Damaged("its file is missing")
    content = path.read_bytes() if path.stat().st_size <= MAX_BYTES else b""
    if not name.startswith(_digest(content)):
        raise Damaged("its file is damaged")
    return content


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
