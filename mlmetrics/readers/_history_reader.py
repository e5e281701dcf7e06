"""What the readers of other tools' logs and of MLflow share: names, and exporting what is new."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from mlmetrics._delivery.feed import Feed, Source
from mlmetrics._formats.tables.dialect import Series
from mlmetrics._formats.tensorboard.naming import canonical_names
from mlmetrics._formats.tensorboard.options import EventOptions
from mlmetrics._model.history import History
from mlmetrics._util.log import WarnOnce
from mlmetrics.readers._base import Reader
from mlmetrics.readers._cursors import cursor_file
from mlmetrics.readers._every_point_feed import EveryPointFeed
from mlmetrics.readers._view import RunView


def named_histories(series: Sequence[Series], options: EventOptions) -> dict[str, History]:
    """The metrics that the options select, under their own names or their canonical ones."""
    spellings = [each.spelling if options.canonical else None for each in series]
    names = canonical_names({i: (each.name, spellings[i]) for i, each in enumerate(series)}, set())
    return {
        names[index]: each.history
        for index, each in enumerate(series)
        if options.selects(names[index], each.name)
    }


class HistoryReader(Reader):
    """A reader that loads whole histories. `identity` tells its saved cursors from others'."""

    def __init__(self, location: str, identity: object) -> None:
        super().__init__(location)
        self._identity = identity
        self._once = WarnOnce()
        # For an export: each run as it was last seen, and whether that was the last reading.
        self._latest: dict[tuple[str, str], RunView] = {}
        self._final = False

    def _exported_as(self, view: RunView) -> tuple[str, str]:
        """The job and the id that the sinks get."""
        return view.job, view.run_id

    def _exported(self, view: RunView) -> RunView:
        """The run as the sinks get it."""
        return view

    def _sources(self, job: str | None, run_id: str | None) -> list[Source]:
        sources = []
        for view in self._matching(job, run_id):
            self._latest[view.job, view.run_id] = view
            feed = partial(self._feed, (view.job, view.run_id))
            sources.append(Source(*self._exported_as(view), feed))
        return sources

    def _finish_export(self) -> None:
        self._final = True

    def _feed(self, run: tuple[str, str], key: str | None) -> Feed:
        identity = self._identity, self._exported_as(self._latest[run]), key
        file = cursor_file(identity, key, self._once) if key else None
        return EveryPointFeed(lambda: self._exported(self._latest[run]), file)
