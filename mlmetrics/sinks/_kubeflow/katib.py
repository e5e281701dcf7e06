"""Lines for Katib's StdOut and File collectors.

One finite metric a line, after its time: with stop rules, anything else can kill the collector.
"""

from __future__ import annotations

import json
import os
import sys
import time
from collections import deque
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO

from mlmetrics._model import Point, RunInfo
from mlmetrics._util import katib_text
from mlmetrics._util.log import short_repr
from mlmetrics.sinks._base import BaseSink, Batch, Finding
from mlmetrics.sinks._checks import writable
from mlmetrics.sinks._file_mark import FileMark
from mlmetrics.sinks._kubeflow.selection import KatibSink, Observation

# No other writer can come between the bytes of a write of this size, even on a pipe.
_ATOMIC = 512


class _LineSink(KatibSink):
    """The base of the Katib sinks that write lines."""

    _json = False

    def __init__(self, metrics: Iterable[str] | None) -> None:
        super().__init__(metrics)
        self._unwritten: deque[bytes] = deque()
        self._made_at = time.time()

    def open(self, state: Any) -> None:
        super().open(state)
        self._unwritten = deque()

    def _counted(self, batch: Batch) -> Iterable[tuple[str, Point]]:
        """A new attempt may yet supersede earlier ones' points, so only their best is reported."""
        is_earlier = any(
            each.number > batch.attempt and each.start >= self._made_at and each.resume_step is None
            for each in batch.run.attempts
        )
        return () if is_earlier else super()._counted(batch)

    def _chunks(self, batch: Batch) -> deque[bytes]:
        """What is left to write, so that a retry repeats nothing."""
        chunks = self._unwritten
        for line in map(self._line, self._observations(batch)):
            if chunks and len(chunks[-1]) + len(line) <= _ATOMIC:
                chunks[-1] += line
            else:
                # A progress bar leaves its line open. In JSON an empty line is fatal.
                chunks.append(line if self._json else b"\n" + line)
        self._sent()
        return chunks

    def _line(self, observation: Observation) -> bytes:
        moment, name, value = observation
        if self._json:
            return json.dumps({"timestamp": moment, name: value}).encode() + b"\n"
        return f"{moment} {name}={value}\n".encode()


def _write(descriptor: int, chunks: deque[bytes]) -> None:
    while chunks:
        chunks[0] = chunks[0][os.write(descriptor, chunks[0]) :]
        if not chunks[0]:
            chunks.popleft()


class Katib(_LineSink):
    """A sink for Katib's StdOut collector. `metrics` lists the names or patterns to report."""

    __module__ = "mlmetrics.sinks"
    spec = "katib"
    saves_cursor = False
    _stream: TextIO | None

    def __init__(self, *, metrics: Iterable[str] | None = None) -> None:
        super().__init__(metrics)
        self._stream = sys.stdout

    @classmethod
    def _from_target(cls, target: str | None) -> BaseSink:
        if target:
            raise ValueError(
                "it takes no target; MLMETRICS_KATIB_METRICS lists the metrics to report, "
                "and katib-file=PATH writes to a file"
            )
        return cls()

    def open(self, state: Any) -> None:
        super().open(state)
        # Taken now, since training may redirect it for a while, around a noisy library.
        self._stream = sys.stdout
        katib_text.printing.add(id(self))

    def close(self) -> None:
        super().close()
        katib_text.printing.discard(id(self))

    def send(self, batch: Batch, timeout: float) -> None:
        if not (chunks := self._chunks(batch)):
            return
        stream = self._stream
        if stream is None or getattr(stream, "closed", False):
            stream = sys.__stdout__
        if stream is None:
            raise OSError("the process has no standard output")
        try:
            # Bypass the stream's lock, which a `print` that SIGTERM interrupted still holds.
            descriptor = stream.fileno()
        except (AttributeError, OSError):
            while chunks:
                stream.write(chunks[0].decode())
                chunks.popleft()
            stream.flush()
        else:
            _write(descriptor, chunks)

    def check(self, timeout: float) -> Finding:
        return Finding("ok", "its lines go to standard output")


class KatibFile(_LineSink):
    """A sink for Katib's File collector. `metrics` lists the names or patterns to report.

    `format` is the Experiment's, "TEXT" or "JSON". It is JSON by default if `path` ends in .json or
    .jsonl.
    """

    __module__ = "mlmetrics.sinks"

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        metrics: Iterable[str] | None = None,
        format: str | None = None,
    ) -> None:
        self._path = Path(path).expanduser().absolute()
        if self._path.is_dir():
            raise ValueError(f"{self._path} is a directory; name the file that Katib collects")
        if format is None:
            format = "JSON" if self._path.suffix.lower() in (".json", ".jsonl") else "TEXT"
        if str(format).upper() not in ("TEXT", "JSON"):
            raise ValueError(f"format must be 'TEXT' or 'JSON', not {short_repr(format)}")
        self._json = format.upper() == "JSON"
        self.spec = f"katib-file={self._path}"
        super().__init__(metrics)
        self._arguments |= {"path": str(self._path), "format": format}
        self._begin(None)

    @classmethod
    def _from_target(cls, target: str | None) -> BaseSink:
        if not target:
            raise ValueError("it needs a path, as in katib-file=/var/log/katib/metrics.log")
        return cls(target)

    def open(self, state: Any) -> None:
        super().open(state)
        self._begin(state)

    def _begin(self, state: Any) -> None:
        self._mark = FileMark(*state["mark"]) if state else FileMark()
        if self._json:
            self._selection.owners["timestamp"] = "the time of each line"

    def saved_state(self) -> Any:
        return {**super().saved_state(), "mark": list(self._mark)}

    def still_has(self, run: RunInfo, state: Any, timeout: float) -> bool:
        if state:
            return FileMark(*state["mark"]).is_in(self._path)
        return self._path.exists() and self._path.stat().st_size > 0  # 0.2.0 saved no state.

    def check(self, timeout: float) -> Finding:
        return writable(self._path, directory=False)

    def send(self, batch: Batch, timeout: float) -> None:
        chunks = self._chunks(batch)
        # Made even with nothing to write, as the collector spins until it exists.
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with open(self._path, "ab", buffering=0) as file:
            last = chunks[-1] if chunks else b""
            _write(file.fileno(), chunks)
            if last:
                self._mark = FileMark.of(last, file.tell())
