"""Encodes a run's media and writes their files, on a thread of its own and in bounded memory."""

from __future__ import annotations

import itertools
import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from mlmetrics._host.interrupts import suppress
from mlmetrics._model.scalars import OverLimit, Unusable
from mlmetrics._util.log import guard
from mlmetrics._util.threads import Worker, wait_until
from mlmetrics.media import _stored
from mlmetrics.media._value import MAX_BYTES

MAX_RUN_BYTES, MAX_RUN_FILES = 100 << 30, 1_000_000
MAX_WAITING_BYTES = 128 << 20
_ITEM = 8 << 10  # What an item counts for at least, which also limits their number.
_STALLED_SECONDS = 10.0  # One file takes longer only if the disk hangs.


class Files:
    """The media files of the run in the folder `run`, which is None if it has no disk."""

    def __init__(self, run: Path | None) -> None:
        self._run = run
        self._used: list[int] | None = None  # files and bytes
        self._writing_since = math.inf
        self.full: Unusable | None = None

    def is_stalled(self) -> bool:
        return time.monotonic() - self._writing_since > _STALLED_SECONDS

    def add(self, kind: str, content: bytes) -> str:
        """The name of the file that has this content. Raises Unusable."""
        self._writing_since = time.monotonic()
        try:
            return self._add(kind, content)
        finally:
            self._writing_since = math.inf

    def _add(self, kind: str, content: bytes) -> str:
        if len(content) > MAX_BYTES:
            raise Unusable(
                "size", f"it takes {len(content):,} bytes, and the limit is {MAX_BYTES:,}"
            )
        if self._run is None:
            raise OverLimit("disk", "the run has no folder on disk")
        if self._used is None:
            sizes = [size for _, size in _stored.files_of(self._run)]
            self._used = [len(sizes), sum(sizes)]
        if self._used[0] >= MAX_RUN_FILES or self._used[1] + len(content) > MAX_RUN_BYTES:
            limit = f"{MAX_RUN_BYTES >> 30} GiB of media, in {MAX_RUN_FILES:,} files"
            self.full = OverLimit(
                "media", f"a run holds at most {limit}; log fewer or smaller ones"
            )
            raise self.full
        name = _stored.file_name(kind, content)
        try:
            if _stored.write_file(self._run, name, content):
                self._used = [self._used[0] + 1, self._used[1] + len(content)]
        except OSError as error:
            message = f"{self._run} cannot be written ({error.strerror or error})"
            raise OverLimit("disk", message, OSError) from None
        return name


@dataclass(eq=False)
class Job:
    work: Callable[[], None] | None  # None once it is done
    weight: int
    first: int  # The weight of all that was queued before it.


class Queue:
    """Does jobs in their order. It takes no lock, so a signal handler may use it anywhere."""

    def __init__(self, is_stalled: Callable[[], bool]) -> None:
        self._is_stalled = is_stalled
        self._jobs: deque[Job] = deque()
        self._queued = 0
        self._closing = False
        self._process, self._thread = os.getpid(), 0
        self._added = itertools.count()
        self._worker = Worker("media", self._tick)

    def add(self, work: Callable[[], None], weight: int) -> Job:
        """Waits for room, unless the disk has stalled. Then it raises Unusable."""
        weight += _ITEM
        with suppress(IndexError):
            while self._queued + weight - (oldest := self._jobs[0]).first > MAX_WAITING_BYTES:
                if not self._wait_for(oldest, math.inf):
                    message = f"the disk is not answering, and {MAX_WAITING_BYTES >> 20} MiB wait"
                    raise OverLimit("stalled", message, OSError)
        job = Job(work, weight, self._queued)
        self._queued += weight
        self._jobs.append(job)
        if not next(self._added):  # Of several threads, only one gets here.
            self._worker.start()
        self._worker.wake()
        return job

    def wait(self, deadline: float) -> bool:
        """Whether all that is queued so far is done by `deadline`, on the monotonic clock."""
        with suppress(IndexError):
            return self._wait_for(self._jobs[-1], deadline)
        return True

    def close(self) -> int:
        """Give up what is left, and return how many jobs that is."""
        left = len(self._jobs) if os.getpid() == self._process else 0
        self._closing = True
        if os.getpid() == self._process and self._queued:
            self._worker.wake()
            self._worker.run_inline()
            if not left and wait_until(lambda: self._worker.done, time.monotonic() + 1):
                self._worker.join()
        return left

    def _wait_for(self, job: Job, deadline: float) -> bool:
        if os.getpid() != self._process or threading.get_ident() == self._thread:
            return (
                job.work is None
            )  # A forked child has no thread, and a job would wait for itself.

        def is_over() -> bool:
            self._worker.run_inline()
            return job.work is None or self._is_stalled() or self._worker.done

        wait_until(is_over, deadline)
        return job.work is None

    def _tick(self) -> float | None:
        self._thread = threading.get_ident()
        while self._jobs and not self._closing:
            job = self._jobs[0]
            with guard("storing media"):
                if job.work:
                    job.work()
            self._jobs.popleft().work = None
        self._thread = 0
        return None if self._closing else 60.0
