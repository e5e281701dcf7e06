"""The runs that a page shows: read again when it asks, and kept through an outage."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from mlmetrics._util.log import Notice, logger
from mlmetrics._util.redaction import without_secrets
from mlmetrics.readers import Reader, RunView
from mlmetrics.readers._several import SeveralReader, parts

_MOST_WARNINGS = 20
# The runs are read at most once a second, and for at most a quarter of the time.
_LEAST_PAUSE, _PAUSE_FACTOR = 1.0, 3
_UNFINISHED = "So far {:,} runs have been read. More follow, and the best may be among them"


def key_of(run: RunView) -> str:
    """A run's name in a URL. Only the id may hold a slash, so no two runs have the same."""
    return f"{run.job.replace('%', '%25').replace('/', '%2F')}/{run.run_id}"


def version_of(run: RunView) -> str:
    """Changes when anything that is shown of the run does."""
    points = [(summary.count, summary.timestamp) for summary in run.metrics.values()]
    about = run.state, run.start_time, run.name, run.note, run.objective, run.total_steps, run.error
    texts = map(repr, (run.params, run.labels, run.provenance, run.stop_reason, run.alerts))
    return digest((key_of(run), run.media_count, *points, *about, *texts))


def digest(things: Iterable[object]) -> str:
    return f"{hash(tuple(things)) % 2**48:x}"


@dataclass(frozen=True, eq=False)
class Snapshot:
    """The runs at one moment, oldest first. `errors` say why a location could not be read."""

    runs: Sequence[RunView]
    locations: Sequence[str]
    errors: Sequence[str] = ()
    warnings: Sequence[str] = ()
    # Whether the first reading has runs still to come.
    is_partial: bool = False

    @cached_property
    def by_key(self) -> dict[str, RunView]:
        return {key_of(run): run for run in self.runs}

    @cached_property
    def versions(self) -> dict[str, str]:
        return {key: version_of(run) for key, run in self.by_key.items()}

    @cached_property
    def version(self) -> str:
        return digest((*self.versions.values(), *self.errors, *self.warnings))

    def run(self, key: str) -> RunView:
        if key not in self.by_key:
            cause = "it may be still to be read" if self.is_partial else "it may have been deleted"
            raise LookupError(f"there is no run {key!r} here; {cause}")
        return self.by_key[key]


class Catalog:
    """Gives snapshots of a reader's runs. Threads may share it.

    The first reading pauses after each `portion` seconds of work, and `read_on` continues it.
    """

    def __init__(self, reader: Reader, portion: float = math.inf) -> None:
        self._parts = [_Tolerant(part, portion) for part in parts(reader)]
        self._reader = SeveralReader(self._parts) if self._parts[1:] else self._parts[0]
        self._warnings = _Warnings()
        self._latest: Snapshot | None = None
        self._due = 0.0
        self._lock = threading.Lock()

    def latest(self) -> Snapshot:
        return self._latest or self.refreshed()

    def refreshed(self) -> Snapshot:
        """The same object as before, unless something has changed."""
        # While one request reads, the others make do with what there is.
        if self._lock.acquire(blocking=self._latest is None):
            try:
                if self._latest is None or time.monotonic() >= self._due:
                    self._read()
            finally:
                self._lock.release()
        assert self._latest
        return self._latest

    def read_on(self) -> None:
        """Finish the first reading. Meanwhile, others get the runs that have been read."""
        while self.latest().is_partial:
            with self._lock:
                self._read()

    def _read(self) -> None:
        began = time.monotonic()
        outdated = len(self._warnings.given) if self._latest and not self._latest.runs else 0
        for part in self._parts:
            part.is_resting = bool(self._latest and self._latest.is_partial)
        logger.addHandler(self._warnings)
        try:
            runs = self._reader.runs()
        finally:
            logger.removeHandler(self._warnings)
        if runs:  # Why there were none is no longer of use.
            del self._warnings.given[:outdated]
        is_partial = any(part.is_partial for part in self._parts)
        snapshot = Snapshot(
            runs,
            [part.location for part in self._parts],
            [part.error for part in self._parts if part.error],
            [_UNFINISHED.format(len(runs))] if is_partial else self._warnings.texts(),
            is_partial,
        )
        if self._latest is None or snapshot.version != self._latest.version:
            self._latest = snapshot
        now = time.monotonic()
        pause = max(_LEAST_PAUSE, _PAUSE_FACTOR * (now - began))
        self._due = math.inf if is_partial else now + pause


class _Tolerant(Reader):
    """A location that cannot be read keeps the runs it had, and does not hide those of others."""

    def __init__(self, reader: Reader, portion: float) -> None:
        super().__init__(without_secrets(reader.location))
        self._reader, self._portion = reader, portion
        self._runs: list[RunView] = []
        self._arriving: Iterator[RunView] | None = None
        self.error, self.is_partial = "", True
        self.is_resting = False  # It is not read again while another's first reading goes on.

    def find_runs(self, job: str | None, run_id: str | None) -> list[RunView]:
        try:
            if self.is_partial:
                self._read_portion()
            elif not self.is_resting:
                self._runs, self.error = self._reader.runs(), ""
        except (OSError, ValueError, LookupError, ImportError) as error:
            self.is_partial = False
            kept = " The runs are shown as they last were." if self._runs else ""
            self.error = f"{without_secrets(str(error)).rstrip('.')}.{kept}"
        return self._runs

    def _read_portion(self) -> None:
        """The time counts from the first run, so a source that gives all at once is not cut."""
        self._arriving = self._arriving or iter(self._reader.find_runs(None, None))
        deadline = math.inf
        for run in self._arriving:
            self._runs.append(run)
            deadline = min(deadline, time.thread_time() + self._portion)
            if time.thread_time() >= deadline:
                return
        self.is_partial = False
        self._runs = self._runs or self._reader.runs()  # That says why there are none.


class _Warnings(logging.Handler):
    """Collects the readers' warnings, each of which is given only once."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.given: list[Notice] = []

    def emit(self, record: logging.LogRecord) -> None:
        first = next(iter(record.args or ()), None)
        if isinstance(first, Notice):
            self.given.append(first)
        elif (text := record.getMessage()) not in map(str, self.given):
            self.given.append(Notice(text))

    def texts(self) -> list[str]:
        """Of those whose cause has not gone."""
        holding = dict.fromkeys(str(notice) for notice in self.given if notice.holds)
        return list(map(without_secrets, islice(holding, _MOST_WARNINGS)))
