"""Appends one JSON object a point to a file, which several runs and processes may share.

Lines are only appended, but for one word: a resume turns `superseded` to true in those it undoes.
"""

from __future__ import annotations

import json
import math
import os
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from mlmetrics._formats import runs_file
from mlmetrics._model import RunInfo
from mlmetrics._model.attempts import cutoff, numbered
from mlmetrics._model.facts import is_system
from mlmetrics._util.files import Descriptor, try_lock, unlock
from mlmetrics._util.log import MALFORMED, WarnOnce
from mlmetrics._util.threads import wait_until
from mlmetrics.sinks._base import BaseSink, Batch, Finding, RetryLater
from mlmetrics.sinks._checks import writable
from mlmetrics.sinks._file_mark import FileMark
from mlmetrics.sinks._text import rfc3339

# Not opened again: if one leads to a file, prints would overwrite the lines from their own offset.
_STANDARD = {"/dev/stdout": 1, "/dev/fd/1": 1, "/dev/stderr": 2, "/dev/fd/2": 2}
# The two ends of a line are equally long, so that one can replace the other.
_COUNTS, _SUPERSEDED = b'"superseded": false}\n', b'"superseded": true }\n'
_ATTEMPT = b', "attempt": '


class _Place(NamedTuple):
    """Where a run's lines are: none before `start`, if that is known, and the last at `mark`."""

    start: int | None = None
    mark: FileMark = FileMark()
    whole: bool = True  # False once the file has been rotated or replaced under the run.
    described: bool = False

    @classmethod
    def of(cls, state: Any, path: Path) -> _Place:
        if isinstance(state, list):
            return cls(state[0], FileMark(*state[1]), *state[2:])
        if not state:
            return cls()
        # Until 0.3.0 the state was only the end of the last line.
        with suppress(OSError), open(path, "rb") as file:
            start = file.seek(max(state - 4096, 0))
            if len(end := file.read(state - start)) == state - start and end.endswith(b"}\n"):
                return cls(0, FileMark.of(end, state))
        return cls(whole=False)


class Jsonl(BaseSink):
    """A sink that appends whole lines of JSON to a file or a stream."""

    _place = _Place()
    # The hashes of the run's lines beyond its mark, which no saved cursor counts as sent.
    _written: Counter[int] | None = None
    # The batch under way, and what is left of it.
    _batch: Batch | None = None
    _unwritten = b""
    # The run's last line in the file of runs.
    _described = b""

    def __init__(self, target: str | None) -> None:
        if not target:
            raise ValueError("it needs a path, as in jsonl=metrics.jsonl")
        self._path = path = Path(target).expanduser().absolute()
        if path.is_dir():
            raise ValueError(f"{path} is a directory; name a file, as in jsonl=metrics.jsonl")
        self.spec = f"jsonl={path}"
        # A terminal or a pipe keeps nothing, so a saved cursor would mean nothing.
        is_stream = str(path).startswith("/dev/") and not str(path).startswith("/dev/shm/")
        self.saves_cursor = not is_stream and (path.is_file() or not path.exists())
        self._made_at = time.time()
        self._once = WarnOnce()
        self._initial_size = path.stat().st_size if self.saves_cursor and path.is_file() else 0

    def open(self, state: Any) -> None:
        self._place = _Place.of(state, self._path)

    def saved_state(self) -> Any:
        start, mark, *flags = self._place
        return [start, list(mark), *flags]

    def still_has(self, run: RunInfo, state: Any, timeout: float) -> bool:
        place = _Place.of(state, self._path)
        lacks_runs = place.described and not runs_file.beside(self._path).exists()
        return place.whole and not lacks_runs and place.mark.is_in(self._path)

    def check(self, timeout: float) -> Finding:
        return writable(self._path, directory=False)

    def send(self, batch: Batch, timeout: float) -> None:
        if batch is not self._batch:
            if batch.resume_step is not None and self.saves_cursor:
                self._supersede(batch, batch.resume_step)
            self._batch, self._unwritten = batch, self._encode(batch)
        if self._unwritten:
            self._write_points(timeout)
        if self.saves_cursor and self._path.exists():
            self._describe(batch.run)

    def _describe(self, run: RunInfo) -> None:
        if (line := runs_file.line(run)) == self._described:
            return
        path = runs_file.beside(self._path)
        try:
            with open(path, "ab") as file:
                file.write(b"\n" + line if _ends_within_a_line(path, file.tell()) else line)
        except OSError as error:  # The points' file may be the only one that can be written.
            message = f"{path} cannot be written ({error.strerror}), so {self._path.name} will be "
            self._once.warn(path, message + "read without its runs' states, params and names.")
        else:
            self._described, self._place = line, self._place._replace(described=True)

    def _write_points(self, timeout: float) -> None:
        if standard := _STANDARD.get(self._path.as_posix()):
            self._write_to_stream(standard)
            return
        # Opened for each batch, so that the file can be rotated.
        self._path.parent.mkdir(parents=True, exist_ok=True)
        file = Descriptor(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        try:
            if self.saves_cursor:
                self._append(file, time.monotonic() + timeout)
            else:
                self._write_to_stream(file.fd)
        finally:
            unlock(file)
            del file  # The traceback of an error would keep it open.

    def _write_to_stream(self, stream: int) -> None:
        while self._unwritten:
            self._unwritten = self._unwritten[os.write(stream, self._unwritten) :]

    def _encode(self, batch: Batch) -> bytes:
        names = _names(batch.run)
        tail = f'{names}, "attempt": {batch.attempt}, '
        last_of = cache(cutoff(batch.run.attempts, batch.attempt).of)
        lines = [
            f'{{"name": {_text(name)}, "value": {_number(point.value)}, '
            f'"global_step": {point.step}, "timestamp": "{rfc3339(point.timestamp)}"{tail}'.encode()
            + (_COUNTS if (last := last_of(name)) is None or point.step <= last else _SUPERSEDED)
            for name, point in batch.points
        ]
        if lines and self._written is None:
            self._written = self._find_written(batch.run)
        if written := self._written:
            lines = [line for line in lines if not _take(written, _identity(line))]
        return b"".join(lines)

    def _find_written(self, run: RunInfo) -> Counter[int]:
        found: Counter[int] = Counter()
        if run.start_time < self._made_at and self._place.mark.end < self._initial_size:
            for end, line in self._own_lines(run, self._place.mark.end, self._initial_size):
                found[_identity(line)] += 1
                self._place = self._place._replace(mark=FileMark.of(line, end))
        return found

    def _supersede(self, batch: Batch, step: int) -> None:
        run = batch.run
        began = own.start if (own := numbered(run.attempts, batch.attempt)) else -math.inf
        ends = [
            end
            for end, line in self._own_lines(run, self._place.start or 0, math.inf)
            if line.endswith(_COUNTS) and _is_undone(line, step, batch.attempt, began)
        ]
        if ends:
            with open(self._path, "r+b", buffering=0) as file:
                for end in ends:
                    file.seek(end - len(_SUPERSEDED))
                    file.write(_SUPERSEDED)

    def _own_lines(self, run: RunInfo, start: int, stop: float) -> Iterator[tuple[int, bytes]]:
        """The run's whole lines between two offsets, each with the offset of its end."""
        names = _names(run).encode()
        with suppress(FileNotFoundError, PermissionError), open(self._path, "rb") as file:
            end = file.seek(start)
            while end < stop and (line := file.readline()):
                end += len(line)
                if names in line and line.endswith(b"}\n"):
                    if self._place.start is None:
                        self._place = self._place._replace(start=end - len(line))
                    yield end, line

    def _append(self, file: Descriptor, deadline: float) -> None:
        if not wait_until(lambda: try_lock(file) is not False, deadline):
            raise RetryLater("another process holds a lock on the file")
        start = os.fstat(file.fd).st_size
        newline = b"\n" if _ends_within_a_line(self._path, start) else b""
        data, done = newline + self._unwritten, 0
        try:
            while done < len(data):
                done += os.write(file.fd, data[done:])
        except OSError:
            # The disk is full. Whole lines stay, and the retry begins after them.
            whole = data.rfind(b"\n", 0, done) + 1
            self._unwritten = data[whole:].lstrip(b"\n")
            with suppress(OSError):
                if os.fstat(file.fd).st_size == start + done:
                    os.ftruncate(file.fd, start + whole)
            raise
        self._unwritten, place = b"", self._place
        if not place.mark.is_in(self._path):
            place = place._replace(start=0, whole=False)
        first = start if place.start is None else place.start
        self._place = place._replace(start=first, mark=FileMark.of(data, start + len(data)))


def _names(run: RunInfo) -> str:
    return f', "job": {_text(run.job)}, "run_id": {_text(run.run_id)}'


def _identity(line: bytes) -> int:
    """The same for a point's line whether or not it is superseded, and as 0.2.0 wrote it."""
    return hash(line.partition(_ATTEMPT)[0].removesuffix(b"}\n"))


def _is_undone(line: bytes, step: int, attempt: int, began: float) -> bool:
    """An attempt on a new disk may count from 1 again, so its time tells too."""
    with suppress(*MALFORMED):
        row = json.loads(line)
        logged = datetime.fromisoformat(row["timestamp"].replace("Z", "+00:00")).timestamp()
        is_earlier = row["attempt"] < attempt or logged < began
        return bool(is_earlier and row["global_step"] > step and not is_system(row["name"]))
    return False


def _ends_within_a_line(path: Path, size: int) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        file.seek(max(size - 1, 0))
        return file.read(1) not in (b"\n", b"")
    return False


def _take(counts: Counter[int], key: int) -> bool:
    if present := counts[key] > 0:
        counts[key] -= 1
    return present


_text = lru_cache(maxsize=1024)(json.dumps)


def _number(value: float) -> str:
    # JSON has no such numbers. As text they suit Python's float() and JavaScript's Number().
    return repr(value) if math.isfinite(value) else f'"{json.dumps(value)}"'
