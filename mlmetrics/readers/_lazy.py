"""A reader of a location whose kind is not known yet."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable

from mlmetrics._delivery.feed import Source
from mlmetrics.readers._annotation import Annotation
from mlmetrics.readers._base import Reader, ReaderHooks, Shortlist
from mlmetrics.readers._view import RunView


class LazyReader(Reader):
    """Calls `detect` at each query until that gives a reader, and then delegates to that one.

    So a directory need not exist, nor a server be up, when it is opened.
    """

    def __init__(
        self,
        location: str,
        detect: Callable[[], Reader | None],
        why_undetected: Callable[[], str | None] = lambda: None,
    ) -> None:
        super().__init__(location)
        self._detect, self._why_undetected = detect, why_undetected
        self._reader: Reader | None = None
        self._lock = threading.Lock()

    def resolve(self) -> Reader | None:
        with self._lock:
            self._reader = self._reader or self._detect()
            return self._reader

    def find_runs(self, job: str | None, run_id: str | None) -> Iterable[RunView]:
        return reader.find_runs(job, run_id) if (reader := self.resolve()) else []

    def _sources(self, job: str | None, run_id: str | None) -> list[Source]:
        return ReaderHooks(reader).sources(job, run_id) if (reader := self.resolve()) else []

    def _shortlists(
        self, job: str | None, metric: str | None, mode: str | None
    ) -> Iterable[Shortlist]:
        reader = self.resolve()
        return ReaderHooks(reader).shortlists(job, metric, mode) if reader else ()

    def _annotate(self, view: RunView, annotation: Annotation) -> None:
        assert self._reader  # It has given the view.
        ReaderHooks(self._reader).annotate(view, annotation)

    def _finish_export(self) -> None:
        if self._reader:
            ReaderHooks(self._reader).finish_export()

    def _why_empty(self) -> str | None:
        return ReaderHooks(self._reader).why_empty() if self._reader else self._why_undetected()
