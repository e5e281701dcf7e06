"""Appends records to one journal file.

Records go into memory segments. Where that is safe, a segment maps the file itself. Elsewhere it is
anonymous, and the writer's thread copies it out, or keeps it while the disk refuses.

Appending takes no lock, so threads and signal handlers may interleave anywhere. It rests on two
steps that the GIL makes atomic: `mmap.write`, which writes all or nothing and moves its own
position, and `list.append`, which settles who made the next segment.
"""

from __future__ import annotations

import mmap
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from mlmetrics._host.interrupts import pass_on_interrupt, suppress
from mlmetrics._journal import files, format
from mlmetrics._process.free_threading import HAS_GIL, locked_without_gil
from mlmetrics._util.files import Descriptor
from mlmetrics._util.threads import Worker

Write = Callable[[bytes], object]

_FIRST = 64 << 10  # A multiple of every platform's mapping granularity.
_LARGEST = 2 << 20
_MEMORY = 16 << 20
_SEALED_AT_ONCE = 128 << 10  # Sealing holds the GIL; this much takes about half a millisecond.
_REST_MAPPED, _REST_PLAIN = 1.0, 0.1


def full(records: bytes) -> None:
    """A `Write` that fails as a full segment does, which sends the records through `append`."""
    raise ValueError


class _Segment:
    """A range of the file, in memory."""

    def __init__(self, offset: int, memory: mmap.mmap, mapped: bool) -> None:
        self.offset, self.size, self.memory, self.mapped = offset, len(memory), memory, mapped
        # The first entry is the successor; None ends the chain.
        self.claims: list[_Segment | None] = []
        # The first entry is the room that was left when the segment froze.
        self._unused: list[int] = []
        self.sealed = self.stored = 0

    def used(self) -> int:
        """The bytes in use, found without reading: past a trimmed file's end, that is SIGBUS."""
        position = self.memory.tell()
        return self.size - self._unused[0] if self._unused else position

    def pad(self) -> None:
        while left := self.size - self.memory.tell():
            with suppress(ValueError):  # Another thread took some of the room.
                self.memory.write(format.PAD * (left // format.SIZE))

    def freeze(self) -> None:
        # Reading takes up the room. All of this is one call, so no write can come in between.
        self._unused.extend(map(len, map(mmap.mmap.read, [self.memory])))

    def seal(self) -> None:
        used = self.used()
        while self.sealed < used:
            stop = min(used, self.sealed + _SEALED_AT_ONCE)
            self.sealed = format.seal_in_place(self.memory, self.sealed, stop)


class Writer:
    """Appends to the file at `path`, or to memory if None. `on_error` is told of disk faults."""

    def __init__(self, path: Path | None, on_error: Callable[[OSError], None]) -> None:
        self._on_error = on_error
        self._file: Descriptor | None = None
        self._mappable = False
        if path is not None:
            try:
                self._file = Descriptor(path, os.O_RDWR | os.O_CREAT | os.O_EXCL)
                self._mappable = files.can_map(path.parent)
            except OSError as error:
                on_error(error)
        self._frozen = False
        self._oldest = self._current = self._segment(0, _FIRST)
        self._ticks = 0
        self._synced = 0
        # Up to here the summaries include the records, so they may be dropped from memory.
        self.folded = 0
        self.fold_size = 0  # The bytes that are worth folding, if more than a segment's.
        self.wants_folding: Callable[[], None] = lambda: None
        self.worker = Worker("journal", self._tick)
        self.append(format.header())

    @property
    def in_memory(self) -> bool:
        return not self._current.mapped

    @locked_without_gil("records")
    def append(self, records: bytes) -> Write | None:
        """Returns the quickest way to append more, which raises ValueError when it no longer can.

        Returns None, having written nothing, once the writer is frozen.
        """
        segment: _Segment | None = self._current
        while segment and not self._frozen:
            write = segment.memory.write
            try:
                write(records)
            except ValueError as error:
                pass_on_interrupt(error)
                following = self._successor(segment, len(records))
                segment.pad()
                segment = following
                if following and following.offset > self._current.offset:
                    self._current = following
                    self.worker.wake()
            else:
                return write if HAS_GIL else full  # which brings each record back to the lock
        return None

    def end(self) -> int:
        for segment in self._segments():
            if (used := segment.used()) < segment.size:
                break
        return segment.offset + used

    def read(self, offset: int, size: int) -> bytes:
        """What lies below `end()`. What had to be dropped from memory reads as zeros."""
        chain = list(self._segments())
        parts = []
        if (early := min(size, chain[0].offset - offset)) > 0:
            file, stored = self._file, b""
            with suppress(OSError):
                stored = file.read(offset, early) if file else b""
            parts.append(stored.ljust(early, b"\0"))
        for segment in chain:
            start, stop = max(offset - segment.offset, 0), offset + size - segment.offset
            if stop > 0:
                parts.append(segment.memory[start : min(stop, segment.used())])
        return b"".join(parts)

    def request(self) -> Callable[[], bool]:
        """Ask for all records so far to be in the file. The result tells when that was tried."""
        goal = self._ticks + 2  # A tick under way may have missed the last records.
        self.worker.wake()

        def served() -> bool:
            if self._ticks < goal:
                self.worker.wake()
            return self._ticks >= goal or self.worker.done

        return served

    def is_deleted(self) -> bool:
        file = self._file
        with suppress(OSError):
            return file is not None and os.fstat(file.fd).st_nlink == 0
        return False

    def sync(self) -> None:
        """Bring the file to the disk itself, and notice if it has been deleted."""
        if (file := self._file) is None:
            return
        try:
            if self.is_deleted():
                raise FileNotFoundError("its directory has been deleted")
            stored = max(
                s.offset + s.stored for s in self._segments() if s is self._oldest or s.stored
            )
            if (end := max(stored, self.end() * self._mappable)) != self._synced:
                getattr(os, "fdatasync", os.fsync)(file.fd)
                self._synced = end
        except OSError as error:
            self._on_error(error)

    @locked_without_gil("records")
    def freeze(self) -> None:
        """Take no more records. The thread then stores the rest, trims the file and ends."""
        chain = []
        for segment in self._segments():
            segment.claims.append(None)
            chain.append(segment)
        # Last first, or an append could pass a frozen segment and land beyond the end.
        for segment in reversed(chain):
            segment.freeze()
        self._frozen = True
        self.worker.wake()

    def release(self) -> None:
        """Let go of the file and the memory."""
        end = self.end()
        self._file = None
        last = _Segment(end, mmap.mmap(-1, format.SIZE), mapped=False)
        last.claims.append(None)
        last.freeze()
        self._oldest = self._current = last

    def _segments(self) -> Iterator[_Segment]:
        segment: _Segment | None = self._oldest
        while segment:
            yield segment
            segment = segment.claims[0] if segment.claims else None

    def _successor(self, segment: _Segment, room: int = 0) -> _Segment | None:
        if not segment.claims:
            size = max(min(segment.size * 2, _LARGEST), -(-room // _FIRST) * _FIRST)
            segment.claims.append(self._segment(segment.offset + segment.size, size))
        return segment.claims[0]

    def _segment(self, offset: int, size: int) -> _Segment:
        file = self._file
        if file and self._mappable:
            try:
                # A store into a hole on a full disk would be SIGBUS, so reserve the blocks first.
                os.posix_fallocate(file.fd, offset, size)
                return _Segment(offset, mmap.mmap(file.fd, size, offset=offset), mapped=True)
            except (OSError, ValueError) as error:
                pass_on_interrupt(error)
                self._mappable = False  # Plain writes may still work, and say why if they do not.
        return _Segment(offset, mmap.mmap(-1, size, access=mmap.ACCESS_COPY), mapped=False)

    def _tick(self) -> float | None:
        frozen = self._frozen
        current = self._current
        if current.used() > current.size // 4:
            self._successor(current)
        for segment in list(self._segments()):
            segment.seal()
            self._store(segment)
            self._drop_old_segments()
        if current.offset - self.folded >= max(_LARGEST, self.fold_size):
            self.wants_folding()
        self._ticks += 1
        if frozen:
            if file := self._file:
                with suppress(OSError):
                    if os.fstat(file.fd).st_size > (end := self.end()):
                        os.ftruncate(file.fd, end)
            return None
        return _REST_PLAIN if self.in_memory else _REST_MAPPED

    def _store(self, segment: _Segment) -> None:
        start, stop, file = segment.stored, segment.sealed, self._file
        try:
            if not segment.mapped:
                if start == stop or file is None:
                    return
                file.write(segment.offset + start, segment.memory[start:stop])
            segment.stored = stop
        except OSError as error:
            self._on_error(error)

    def _drop_old_segments(self) -> None:
        """Drop the segments that the file has, and the oldest others if they fill the memory."""
        while (oldest := self._oldest).claims and (following := oldest.claims[0]):
            end = following.offset
            crowded = self._current.offset - oldest.offset >= _MEMORY and end <= self.folded
            if oldest.stored < oldest.size and (oldest.mapped or not crowded):
                return
            self._oldest = following


class Appender:
    """A writer for a process that may be ended without notice, such as a pool's worker.

    Each call is one sealed write, so there is no thread to wait for and nothing to trim.
    """

    def __init__(self, path: Path, on_error: Callable[[OSError], None]) -> None:
        self._path, self._on_error = path, on_error
        self._file: Descriptor | None = None
        self._write(format.header())

    def append(self, records: bytes) -> Write | None:
        self._write(records)
        return self._write

    def _write(self, records: bytes) -> None:
        try:
            if self._file is None:
                self._file = Descriptor(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
            os.write(self._file.fd, format.seal(records))
        except OSError as error:
            pass_on_interrupt(error)
            self._on_error(error)
