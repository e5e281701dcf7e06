"""Appends one JSON object a point to a file, which several runs and processes may share."""

from __future__ import annotations

import json
import math
import os
import time
from collections import Counter
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from mlmetrics._formats import runs_file
from mlmetrics._model import RunInfo
from mlmetrics._util.files import Descriptor, try_lock, unlock
from mlmetrics._util.log import WarnOnce
from mlmetrics._util.threads import wait_until
from mlmetrics.sinks._base import BaseSink, Batch, Finding, RetryLater
from mlmetrics.sinks._checks import writable
from mlmetrics.sinks._text import rfc3339

# Not opened again: if one leads to a file, prints would overwrite the lines from their own offset.
_STANDARD = {"/dev/stdout": 1, "/dev/fd/1": 1, "/dev/stderr": 2, "/dev/fd/2": 2}


class Jsonl(BaseSink):
    """A sink that appends whole lines of JSON to a file or a stream."""

    # The file's size after the run's last whole batch.
    _end = 0
    # The hashes of the run's lines beyond that: a process died before it could note them as sent.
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
        self._end = state or 0

    def saved_state(self) -> int:
        return self._end

    def check(self, timeout: float) -> Finding:
        return writable(self._path, directory=False)

    def send(self, batch: Batch, timeout: float) -> None:
        if batch is not self._batch:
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
            self._described = line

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
        tail = f', "job": {_text(batch.run.job)}, "run_id": {_text(batch.run.run_id)}}}\n'
        lines = [
            f'{{"name": {_text(name)}, "value": {_number(point.value)}, '
            f'"global_step": {point.step}, "timestamp": "{rfc3339(point.timestamp)}"{tail}'.encode()
            for name, point in batch.points
        ]
        if lines and self._written is None:
            self._written = self._find_written(batch.run, tail.encode())
        if written := self._written:
            lines = [line for line in lines if not _take(written, hash(line))]
        return b"".join(lines)

    def _find_written(self, run: RunInfo, tail: bytes) -> Counter[int]:
        found: Counter[int] = Counter()
        if run.start_time < self._made_at and self._end < self._initial_size:
            with suppress(OSError), open(self._path, "rb") as file:
                position = file.seek(self._end)
                while position < self._initial_size and (line := file.readline()):
                    position += len(line)
                    if line.endswith(tail):
                        found[hash(line)] += 1
        return found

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
        self._unwritten, self._end = b"", start + len(data)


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
