"""Which of the sources in a folder are of one training, and which of those is the best.

Sources of different kinds are of one training if they have the same job and id, if they have the
same folder, or if one lies above the other and has no other run below it. A log is also of the
training in a journal or a wandb file, if the same script wrote the same curve to both.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from pathlib import PurePosixPath

from mlmetrics._formats.tensorboard.storage import as_text
from mlmetrics._util.env import DEFAULT_DIR
from mlmetrics._util.files import component
from mlmetrics.readers._found import Found, Kind, Names
from mlmetrics.readers._same_training import completed, contradict, has_more, is_recorded_by
from mlmetrics.readers._view import RunView

# Folders that are named after a logger, and so say nothing of which run they hold.
_OF_A_LOGGER = re.compile(r"(tensorboard|tb|tboard|tfevents|events|csv)([-_]?logs?)?", re.I)


@dataclass(eq=False)
class Training:
    """The sources of one run. `folders` are those that hold this run and no other."""

    sources: list[Found]
    home: PurePosixPath | None
    names: Names = ("", "")
    folders: tuple[PurePosixPath, ...] = ()
    # The journals and wandb files of scripts that ran in a folder above, and may have this run.
    recorders: tuple[Found, ...] = ()

    @property
    def first(self) -> Found:
        return min(self.sources, key=lambda found: found.kind)

    def best(self) -> tuple[Found, RunView] | None:
        """The source of the best kind that has points, unless a table has more of the same.

        Its view has what only the others have, too. None for no run, or for another's copy.
        """
        read: list[tuple[Found, RunView]] = []
        for found in sorted(self.sources, key=lambda found: found.kind):
            if view := found.view:
                read.insert(0 if read and has_more(view, read[0][1]) else len(read), (found, view))
                if view.metrics and found.kind < Kind.EVENTS:
                    break  # The others are copies of it.
        if not read:
            return None
        best = reduce(completed, (view for _, view in read))
        better = (each.view for each in self.recorders if each.kind < self.first.kind)
        if any(view and is_recorded_by(best, view) for view in better):
            return None
        return read[0][0], best


def trainings(root: PurePosixPath, sources: list[Found], taken: Iterable[Names]) -> list[Training]:
    """The runs below `root`, with their names. Journals, whose names are `taken`, are left out."""
    found = list(_by_folder(root, sources))
    for training in found:
        training.names = training.first.names or names_at(root, training.home or root)
    found = _nested(root, _without_copies(found, taken))
    found = [training for training in found if training.first.kind is not Kind.JOURNAL]
    used, recorders = set(taken), _by_working_directory(sources)
    for training in found:
        first, above = training.first, training.home.parents if training.home else ()
        training.recorders = tuple(each for folder in above for each in recorders.get(folder, ()))
        job, run_id = first.names or names_at(root, training.home or root)
        where = names_at(root, PurePosixPath(first.origin or first.home or root))[1]
        choices = run_id, f"{where}/{run_id}" if first.names else where
        numbered = (f"{choices[1]}@{number}" for number in range(2, len(used) + 3))
        free = (each for ids in (choices, numbered) for each in ids if (job, each) not in used)
        training.names = job, next(free)
        used.add(training.names)
    return found


def names_at(root: PurePosixPath, home: PurePosixPath) -> Names:
    """Below the location, the job is the location's name, and the id the path from there."""
    if root in home.parents:
        job, run_id = root.name, home.relative_to(root).as_posix()
    else:
        job, run_id = home.parent.name, home.name
    return as_text(job) or "logs", as_text(run_id) or "logs"


def _by_working_directory(sources: list[Found]) -> dict[PurePosixPath, list[Found]]:
    """The journals and wandb files that are in their default places, by the script's folder."""
    places = {Kind.JOURNAL: f"{DEFAULT_DIR}/*/*", Kind.TRACKER: "wandb/*/*"}
    recorders = defaultdict(list)
    for found in sources:
        if found.kind in places and found.home and found.home.match(places[found.kind]):
            recorders[found.home.parents[2]].append(found)
    return recorders


def _by_folder(root: PurePosixPath, sources: list[Found]) -> Iterator[Training]:
    """`csv/version_0` and `tensorboard/version_0` count as the same folder."""
    by_key: dict[PurePosixPath, Training] = {}
    for found in sources:
        if found.home is None or found.names or found.kind is Kind.JOURNAL:
            yield Training([found], found.home)
            continue
        home = found.home
        while root in home.parents and _OF_A_LOGGER.fullmatch(home.name):
            home = home.parent
        parts = home.relative_to(root).parts if root in home.parents else None
        key = root.joinpath(*(p for p in parts if not _OF_A_LOGGER.fullmatch(p))) if parts else home
        if key not in by_key:
            by_key[key] = Training([found], home)
            yield by_key[key]
        elif all(each.kind is not found.kind for each in by_key[key].sources):
            by_key[key].sources.append(found)
            by_key[key].home = home if home == by_key[key].home else key
        else:
            yield Training([found], found.home)


def _without_copies(found: list[Training], taken: Iterable[Names]) -> list[Training]:
    """A sink's copy has the run's job and id. In event files, they are its last two folders."""

    def on_disk(names: Names) -> Names:
        return component(names[0]), component(names[1])

    # Journals that share an id are shown with their paths after it.
    journals = {on_disk((job, each)) for job, i in taken for each in (i, i.rpartition("@")[0])}
    placed = {on_disk(t.names): t for t in found if t.home and t.first.kind is not Kind.JOURNAL}
    named = {on_disk(t.names) for t in found if t.first.names}
    kept = []
    for training in found:
        first, home = training.first, training.home
        if first.names:
            key = on_disk(first.names)
            is_copy = key in journals or (home is None and key in placed and _is_own(placed[key]))
        elif first.kind is Kind.EVENTS and home:
            key = home.parent.name, home.name
            is_copy = key in journals or (key in named and not _is_own(training))
            is_copy = is_copy or placed.get(key, training) is not training
        else:
            is_copy = False
        if not is_copy:
            kept.append(training)
    return kept


def _is_own(training: Training) -> bool:
    """Whether it is surely no `tensorboard` sink's copy of a run that is named elsewhere."""
    return training.first.kind is not Kind.EVENTS or "/" not in training.names[1]


def _nested(root: PurePosixPath, found: list[Training]) -> list[Training]:
    below: dict[PurePosixPath, list[Training]] = defaultdict(list)
    kept = []
    for training in sorted(found, key=lambda t: -len(t.home.parts) if t.home else 0):
        home = training.home
        if home and len(below[home]) == 1 and _is_same(training, inner := below[home][0]):
            inner.sources += training.sources
            inner.home = home
            continue
        kept.append(training)
        for folder in home.parents if home else ():
            below[folder].append(training)
    for training in kept:
        if training.home and below[training.home] and len(training.sources) == 1:
            training.home = training.first.home  # Such as a run named `csv` among others.
        above = training.home.parents if training.home else ()
        training.folders = tuple(f for f in above if len(below[f]) == 1 and f.is_relative_to(root))
    return kept[::-1]


def _is_same(outer: Training, inner: Training) -> bool:
    """Unless they are of one kind, or end with different values at the same step."""
    if {found.kind for found in outer.sources} & {found.kind for found in inner.sources}:
        return False
    ours, theirs = outer.first.view, inner.first.view
    return not (ours and theirs and contradict(ours, theirs))
