"""Reads a folder whole: its journals, and each run that only another tool has recorded."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath

from mlmetrics._delivery.feed import Source
from mlmetrics._formats.tensorboard.options import EventOptions
from mlmetrics._formats.tensorboard.storage import Storage
from mlmetrics._model import RunInfo
from mlmetrics._util.env import env
from mlmetrics.readers._annotation import Annotation
from mlmetrics.readers._base import Reader, ReaderHooks
from mlmetrics.readers._directory import DirectoryReader
from mlmetrics.readers._files import last_time
from mlmetrics.readers._found import Found, Names
from mlmetrics.readers._history_reader import HistoryReader
from mlmetrics.readers._other_sources import OtherSources
from mlmetrics.readers._run_folders import nearest_run
from mlmetrics.readers._trainings import Training
from mlmetrics.readers._view import RunView


class FolderReader(HistoryReader):
    """The runs at `root`, which is a folder or one file. `_trainings.py` has the rule."""

    def __init__(self, storage: Storage, root: str, options: EventOptions, location: str) -> None:
        super().__init__(location, (str(Path(root)), replace(options, each=False)))
        self._root, self._options = root, options
        self.others = OtherSources(storage, root, options, location, self._once)
        has_journals = storage.local and not self.others.files.is_one_file
        self._journals = DirectoryReader(Path(root), location) if has_journals else None
        # For an export: each run's names at the sinks, and the source that it began with.
        self._sent_as: dict[Names, Names] = {}
        self._sent_from: dict[object, Source] = {}

    @property
    def journals(self) -> DirectoryReader | None:
        """The reader of this package's own runs, if there are any."""
        return self._journals if self._journals and nearest_run(Path(self._root)) else None

    def find_runs(self, job: str | None, run_id: str | None) -> Iterator[RunView]:
        """Each run is given as soon as it has been read."""
        own = self._journals.find_runs(job, run_id) if self._journals else []
        yield from own
        if own and run_id is not None:
            return
        for training in self._trainings(own if job is None and run_id is None else None):
            is_wanted = job in (None, training.names[0]) and run_id in (None, training.names[1])
            if is_wanted and (best := self.others.best_of(training)):
                yield best[1]

    def _trainings(self, journals: list[RunView] | None = None) -> list[Training]:
        def names() -> list[Names]:
            views = journals
            if views is None:
                views = self._journals.find_runs(None, None) if self._journals else []
            return [(view.job, view.run_id) for view in views]

        return self.others.trainings(names)

    def _annotate(self, view: RunView, annotation: Annotation) -> None:
        if self._journals and self._journals.find_runs(view.job, view.run_id):
            ReaderHooks(self._journals).annotate(view, annotation)
        else:
            super()._annotate(view, annotation)

    def _why_empty(self) -> str | None:
        if refusal := self.others.files.refusal or self.others.events.refusal():
            self._explained = True  # The file has had its warning.
            return refusal
        kinds = self.others.kinds()
        if "event files" in kinds and self._options.each:
            return "its event files are in no child directory, so read it without `each`"
        return "no row there has both a step and a number yet" if "tables" in kinds else None

    def _reads(self, target: str) -> bool:
        """A copy of a run is not read as another, but one among tables could not be told."""
        path, root = Path(target).resolve(), Path(self._root).resolve()
        if not path.is_relative_to(root) or self.journals:
            return False
        is_hidden = any(name.startswith(".") for name in path.relative_to(root).parts)
        return not is_hidden and bool(self.others.kinds() & {"tables", "MLflow stores"})

    def _sources(self, job: str | None, run_id: str | None) -> list[Source]:
        sources = ReaderHooks(self._journals).sources(job, run_id) if self._journals else []
        if sources and run_id is not None:
            return sources
        self.others.events.begin_export()
        trainings, found = self._trainings(), []
        for training in trainings:
            own, sent = training.names, self._name_at_sinks(training, len(trainings))
            is_wanted = job in (None, own[0], sent[0]) and run_id in (None, own[1], sent[1])
            if is_wanted and (best := self.others.best_of(training)):
                found.append((best[1].start_time, self._source(training, *best, sent)))
        return sources + [source for _, source in sorted(found, key=lambda each: each[0])]

    def _source(self, training: Training, found: Found, view: RunView, sent: Names) -> Source:
        """A run goes on from the event files that it began with, whatever appears beside them."""
        names = view.job, view.run_id
        is_begun, self._latest[names] = names in self._latest, view
        for each in training.sources:
            if each.logdir in self._sent_from:
                return self._sent_from[each.logdir]
        is_all_there = found.view and found.view.metrics.keys() == view.metrics.keys()
        if found.logdir is None or is_begun or not is_all_there:
            return Source(*sent, partial(self._feed, names))
        feed = partial(self.others.events.feed, found.logdir, sent, partial(self._amended, names))
        return self._sent_from.setdefault(found.logdir, Source(*sent, feed))

    def _amended(self, names: Names, run: RunInfo) -> RunInfo:
        view = self._latest[names]
        params, total = {**run.params, **view.params}, run.total_steps or view.total_steps
        return replace(run, params=params, total_steps=total, incomplete=view.incomplete)

    def _name_at_sinks(self, training: Training, count: int) -> Names:
        """Every pod may log to the same path, so an exporter can be told the run's name."""
        job, run_id = names = training.names
        if names not in self._sent_as:
            root = PurePosixPath(self._root)
            is_whole = training.home == root or (count == 1 and not self._options.each)
            if training.first.names:  # It keeps them, unless its job only stands for the location.
                is_whole, is_placed = False, job in (root.name, root.parent.name)
            else:
                is_placed = True
            given_id = env("MLMETRICS_RUN_ID") if is_whole else None
            is_free = all(sent[1] != given_id for sent in self._sent_as.values())
            given_job = env("MLMETRICS_JOB") if is_placed else None
            self._sent_as[names] = given_job or job, (is_free and given_id) or run_id
        return self._sent_as[names]

    def _exported_as(self, view: RunView) -> Names:
        return self._sent_as[view.job, view.run_id]

    def _exported(self, view: RunView) -> RunView:
        # Or a gateway would be left with a lost run.
        if self._final and view.state == "running" and view.liveness.may_have_ended:
            view = replace(view, state="finished", end_time=last_time(view))
        job, run_id = self._exported_as(view)
        return replace(view, job=job, run_id=run_id)

    def _finish_export(self) -> None:
        super()._finish_export()
        self.others.events.is_final = True


def journals_of(reader: Reader) -> DirectoryReader | None:
    """The part of a reader that has this package's own runs, if it has any."""
    return reader.journals if isinstance(reader, FolderReader) else None
