"""The runs in wandb's own files."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath

from mlmetrics._formats.tables.dialect import Series, usual_spelling
from mlmetrics._formats.tables.table import Unreadable
from mlmetrics._formats.tensorboard.options import EventOptions
from mlmetrics._formats.wandb import WandbRun
from mlmetrics._util.log import short_repr
from mlmetrics.readers._files import Files, stamp_of
from mlmetrics.readers._found import Found, Kind
from mlmetrics.readers._history_reader import named_histories
from mlmetrics.readers._view import RunView


class WandbRuns:
    """Reads a run's files anew whenever one has changed."""

    def __init__(self, files: Files, options: EventOptions) -> None:
        self._files, self._options = files, options
        self._views: dict[str, tuple[object, RunView | None]] = {}

    def find(self, paths: list[Path]) -> Iterator[Found]:
        # Each resume has a folder of its own, named after its time, with a file of the same name.
        runs: dict[str, list[Path]] = defaultdict(list)
        for path in sorted(paths, key=lambda path: path.parent.name.removeprefix("offline-")):
            runs[path.name].append(path)
        for name, own in runs.items():
            with suppress(FileNotFoundError):
                statuses = [path.stat() for path in own]
                stamps = list(map(stamp_of, statuses))
                if self._views.get(name, (None,))[0] != stamps:
                    self._views[name] = stamps, self._view(own)
                if view := self._views[name][1]:
                    load = partial(self._files.as_of_now, view, statuses[-1].st_mtime)
                    home = PurePosixPath(own[0].as_posix())
                    yield Found(Kind.TRACKER, home, load, (view.job, view.run_id))

    def _view(self, paths: list[Path]) -> RunView | None:
        run = WandbRun()
        for path in paths:
            try:
                if (offset := run.read(path)) is not None:
                    rest = "Its intact blocks are still read"
                    self._files.warn(path, path, f"is damaged at byte {offset}. {rest}")
            except (Unreadable, OSError, ImportError) as error:
                self._files.refuse(path, error, quietly=self._files.is_one_file)
        if not run.run_id:
            return None
        if run.left_out:
            some = ", ".join(short_repr(name, 40) for name in sorted(run.left_out)[:8])
            self._files.warn(paths[0], some, f"has values that are no numbers, left out: {some}")
        series = [Series(n, usual_spelling(n), each) for n, each in run.all_histories().items()]
        return RunView.from_points(
            run.project or "uncategorized",
            run.run_id,
            named_histories(series, self._options),
            params=run.params,
            **{"state": "running", **run.fields},
        )
