"""Writes each run as event files in DIR/<job>/<run id>, one file for each process that sends."""

from __future__ import annotations

import os
import re
import socket
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from zlib import crc32

from mlmetrics._formats import description
from mlmetrics._formats.tensorboard import encode, schema
from mlmetrics._formats.tensorboard.storage import is_url
from mlmetrics._model import ENDED, RunInfo
from mlmetrics._model.attempts import numbered
from mlmetrics._util.files import component
from mlmetrics.sinks._base import BaseSink, Batch, Finding
from mlmetrics.sinks._checks import writable


class TensorBoard(BaseSink):
    """A sink that writes TensorBoard event files."""

    _media_kinds = ("histogram", "image", "text")

    def __init__(self, target: str | None) -> None:
        if not target or is_url(target):
            raise ValueError("give a local directory, as in tensorboard=logs")
        if os.path.isfile(target):
            raise ValueError(f"{target} is a file; give a directory, as in tensorboard=logs")
        self._root = Path(target).expanduser().absolute()
        self.spec = f"tensorboard={self._root}"
        self._path: Path | None = None
        self._size = 0
        self._params: Mapping[str, Any] = {}
        self._described = "{}"
        # The state and the end time that the files close with, and the description's checksum.
        self._ending: list[Any] | None = None
        self._sizes: dict[str, int] = {}  # Of each file that has been written for the run.

    def open(self, state: Any) -> None:
        self._ending, self._sizes = _unpacked(state)

    def saved_state(self) -> Any:
        return {"ending": self._ending, "sizes": dict(self._sizes)}

    def still_has(self, run: RunInfo, state: Any, timeout: float) -> bool:
        found = {path.name: path.stat().st_size for path in self._folder(run).glob("*tfevents*")}
        sizes = _unpacked(state)[1].items()
        return bool(found) and all(found.get(name, 0) >= size for name, size in sizes)

    def _folder(self, run: RunInfo) -> Path:
        return self._root / component(run.job) / component(run.run_id)

    def check(self, timeout: float) -> Finding:
        return writable(self._root, directory=True)

    def send(self, batch: Batch, timeout: float) -> None:
        run = batch.run
        described = description.to_json(run)
        checksum = [] if described == "{}" else [crc32(described.encode(errors="replace"))]
        ending = [run.state, run.end_time, *checksum] if run.state in ENDED else None
        if (
            ending
            and ending == self._ending
            and not (batch.points or batch.media)
            and batch.resume_step is None
        ):
            return
        if self._path is None or not self._path.exists():
            self._path = _new_file(self._folder(run))
            self._size, self._params, self._described = 0, {}, "{}"
        with self._path.open("r+b") as file:
            # A retry writes the same bytes over whatever part of them got there.
            file.seek(self._size)
            file.writelines(self._records(batch, described))
            size = file.truncate()
        self._sizes[self._path.name] = self._size = size
        self._params, self._described, self._ending = run.params, described, ending

    def _records(self, batch: Batch, described: str) -> Iterator[bytes]:
        run = batch.run
        now = batch.points[0][1].timestamp if batch.points else run.end_time or time.time()
        if not self._size:
            yield encode.version(run.start_time)
        if batch.resume_step is not None:
            began = own.start if (own := numbered(run.attempts, batch.attempt)) else now
            # TensorBoard takes the first marker that it meets for the start of the run.
            yield encode.session(began, batch.resume_step + 1, schema.START) * 2
        if repr(run.params) != repr(self._params):  # NaN differs from itself.
            yield encode.hparams(run.start_time, run.params)
        if described != self._described:
            yield encode.description(now, described)
        for name, point in batch.points:
            yield encode.scalar(name, point)
        if batch.media:
            from mlmetrics._formats.tensorboard import media

            yield from media.events(batch.media)
        if run.state in ENDED:
            yield encode.session(run.end_time or now, 0, schema.STOP, run.state)


def _unpacked(state: Any) -> tuple[Any, dict[str, int]]:
    """Until 0.3.0 the state was only the ending."""
    return (state["ending"], dict(state["sizes"])) if isinstance(state, dict) else (state, {})


def _new_file(directory: Path) -> Path:
    """Files are read in the order of their names, so this one must sort after the others."""
    directory.mkdir(parents=True, exist_ok=True)
    earlier = re.findall(r"tfevents\.(\d+)", " ".join(os.listdir(directory)))
    second = max([int(time.time()), *(int(text) + 1 for text in earlier)])
    path = directory / f"events.out.tfevents.{second:010}.{socket.gethostname()}.{os.getpid()}.0"
    path.touch(exist_ok=False)
    return path
