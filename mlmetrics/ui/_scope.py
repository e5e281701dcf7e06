"""A page's question, and the runs that it is about."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from mlmetrics._model import where
from mlmetrics._model.values import as_number
from mlmetrics._util.checks import one_of
from mlmetrics._util.log import short_repr
from mlmetrics.analysis._grouping import Grouping, group_runs
from mlmetrics.ui._catalog import Snapshot

ALL_JOBS = "*"


@dataclass(frozen=True)
class Query:
    """The names and values of a URL's query. A name may have several."""

    pairs: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(cls, given: Mapping[str, str | Iterable[str] | None]) -> Query:
        lists = {name: [v] if isinstance(v, str) else v or () for name, v in given.items()}
        return cls(tuple((name, value) for name in lists for value in lists[name] if value))

    def all(self, name: str) -> list[str]:
        return [value for key, value in self.pairs if key == name]

    def get(self, name: str) -> str | None:
        return next(iter(self.all(name)), None)

    def number(self, name: str) -> float | None:
        if (text := self.get(name)) is None:
            return None
        if as_number(text) is None or not math.isfinite(float(text)):
            raise ValueError(f"{name} must be a number, not {short_repr(text)}")
        return float(text)

    def only(self, *names: str) -> Query:
        return Query(tuple(pair for pair in self.pairs if pair[0] in names))


class Scope:
    """The runs of the chosen job that pass the filter, and what they are to be judged by."""

    NAMES = ("job", "where", "metric", "mode", "by", "over")

    def __init__(self, snapshot: Snapshot, query: Query) -> None:
        self.snapshot = snapshot
        self.jobs = Counter(run.job for run in reversed(snapshot.runs))
        self.job = query.get("job") or self._usual_job()
        self.of_job = [run for run in snapshot.runs if self.job in (ALL_JOBS, run.job)]
        self.runs = where.select(self.of_job, where.parse(query.all("where")))
        self.metric, self.mode = query.get("metric"), query.get("mode")
        self.by = one_of(query.get("by") or "best", "by", ("best", "last"))
        self.over: Sequence[str] = query.all("over") or ["seed"]

    @cached_property
    def grouping(self) -> Grouping:
        return group_runs(self.runs, self.over)

    def _usual_job(self) -> str:
        """The latest, since jobs are seldom comparable. But one who names several wants all."""
        latest, runs = next(iter(self.jobs.items()), (ALL_JOBS, 0))
        is_choice = len(self.jobs) > 1 and runs > 1 and len(self.snapshot.locations) < 2
        return latest if is_choice else ALL_JOBS
