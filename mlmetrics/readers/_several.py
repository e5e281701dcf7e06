"""The runs of several locations, as those of one."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from mlmetrics._delivery.feed import Source
from mlmetrics._model import NoHistory
from mlmetrics._model.loader import Histories, HistoryLoader
from mlmetrics.readers._annotation import Annotation
from mlmetrics.readers._base import Reader, ReaderHooks
from mlmetrics.readers._view import RunView

# Stores round a time to the millisecond.
_SAME_START = 0.005


class Copy(NamedTuple):
    """A run as one location has it."""

    reader: Reader
    view: RunView


class SeveralReader(Reader):
    """Lists a run that several locations hold once, and labels each run with its `location`.

    Different runs that have the same job and id get their location before the id.
    """

    def __init__(self, readers: Sequence[Reader]) -> None:
        self.readers = tuple(readers)
        self.location = ", ".join(reader.location for reader in readers)
        self._short = dict(zip(readers, _distinct([r.location for r in readers]), strict=True))

    def find_runs(self, job: str | None, run_id: str | None) -> list[RunView]:
        return [
            replace(
                copies[0].view,
                run_id=shown_id,
                media=_with_media(copies).media,
                media_count=_with_media(copies).media_count,
                labels={"location": copies[0].reader.location, **copies[0].view.labels},
                loader=HistoryLoader(
                    partial(_first_history, copies) if copies[1:] else copies[0].view.loader.load,
                    load_media=_with_media(copies).loader.load_media,
                ),
            )
            for (_, shown_id), copies in self._copies(job).items()
        ]

    def _copies(self, job: str | None) -> dict[tuple[str, str], list[Copy]]:
        """Where each run is, by the job and id that it has here. The most recent copy is first."""
        namesakes: dict[tuple[str, str], list[list[Copy]]] = defaultdict(list)
        for reader in self.readers:
            for view in reader.runs(job):
                runs = namesakes[view.job, view.run_id]
                if same := next((run for run in runs if _is_same(run[0].view, view)), None):
                    same.append(Copy(reader, view))
                else:
                    runs.append([Copy(reader, view)])
        return {
            (name, f"{self._short[run[0].reader]}/{run_id}" if runs[1:] else run_id): sorted(
                run, key=_recency, reverse=True
            )
            for (name, run_id), runs in namesakes.items()
            for run in runs
        }

    def _sources(self, job: str | None, run_id: str | None) -> list[Source]:
        sources: dict[tuple[str, str], Source] = {}
        for reader in self.readers:
            for source in ReaderHooks(reader).sources(job, run_id):
                if sources.setdefault((source.job, source.run_id), source) is not source:
                    raise ValueError(
                        f"two of the locations have a run {source.run_id!r} of job "
                        f"{source.job!r}, which a sink would mix up; export them one by one"
                    )
        return list(sources.values())

    def _annotate(self, view: RunView, annotation: Annotation) -> None:
        """In every location that has the run and can keep an annotation."""
        copies, refusals = self._copies(view.job)[view.job, view.run_id], []
        for copy in copies:
            try:
                ReaderHooks(copy.reader).annotate(copy.view, annotation)
            except ValueError as error:
                refusals.append(error)
        if len(refusals) == len(copies):
            raise refusals[0]

    def _finish_export(self) -> None:
        for reader in self.readers:
            ReaderHooks(reader).finish_export()


def parts(reader: Reader) -> Sequence[Reader]:
    """A reader for each location."""
    return reader.readers if isinstance(reader, SeveralReader) else (reader,)


def _is_same(a: RunView, b: RunView) -> bool:
    return abs(a.start_time - b.start_time) < _SAME_START


def _recency(copy: Copy) -> tuple[int, bool]:
    """A sink can lag behind its run, and a folder can have been copied while the run went on."""
    steps = (summary.step for summary in copy.view.metrics.values())
    return max(steps, default=-1), copy.view.end_time is not None


def _with_media(copies: Sequence[Copy]) -> RunView:
    """The copy that has the most, since most sinks keep none."""
    return max((copy.view for copy in copies), key=lambda view: view.media_count)


def _first_history(
    copies: Sequence[Copy], names: Collection[str] | None, superseded: bool
) -> Histories:
    for copy in copies[:-1]:
        with suppress(NoHistory):
            if found := copy.view.loader.load(names, superseded):
                return found
    return copies[-1].view.loader.load(names, superseded)


def _distinct(locations: Sequence[str]) -> list[str]:
    """The locations without the folders that they all begin and end with."""
    paths = [location.replace(os.sep, "/").rstrip("/").split("/") for location in locations]
    for end in (0, -1):
        while all(path[1:] and path[end] == paths[0][end] for path in paths):
            for path in paths:
                del path[end]
    return ["/".join(path) for path in paths]
