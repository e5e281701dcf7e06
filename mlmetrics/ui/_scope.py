"""A page's question, and the runs that it is about."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from mlmetrics._model import where
from mlmetrics._model.identity import short_id
from mlmetrics._model.values import as_number
from mlmetrics._util.checks import one_of
from mlmetrics._util.log import short_repr
from mlmetrics.analysis._grouping import Grouping, group_runs
from mlmetrics.analysis._overview import Standings, standings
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
        self.runs = self.of_job
        # A test that cannot be applied is said to be, and the page goes on without it.
        self.unapplied: list[tuple[str, str]] = []
        for test in query.all("where"):
            try:
                passed = set(map(id, where.select(self.of_job, map(_as_shown, where.parse(test)))))
            except (LookupError, ValueError) as error:
                self.unapplied.append((test, str(error)))
            else:
                self.runs = [run for run in self.runs if id(run) in passed]
        self.metric, self.mode = query.get("metric"), query.get("mode")
        self.by = one_of(query.get("by") or "best", "by", ("best", "last"))
        self.over: Sequence[str] = query.all("over") or ["seed"]

    @cached_property
    def standings(self) -> Standings:
        return standings(self.runs, self.metric, self.mode, by=self.by)

    @cached_property
    def grouping(self) -> Grouping:
        # A filter may leave no run that has the param. The comparison says so.
        with suppress(LookupError):
            return group_runs(self.runs, self.over)
        return group_runs(self.runs)

    @cached_property
    def labels(self) -> dict[int, str]:
        """By `id()`, each run's name, with its id if another run of the job would look the same."""
        names = [run.name or short_id(run.run_id) for run in self.of_job]
        # The page leaves out the middle of a long name.
        ends = [(name[:14], name[-28:]) for name in names]
        uses = Counter(ends)
        return {
            id(run): f"{name} {short_id(run.run_id)}" if run.name and uses[shown] > 1 else name
            for run, name, shown in zip(self.of_job, names, ends, strict=True)
        }

    def _usual_job(self) -> str:
        """The latest, since jobs are seldom comparable.

        Several locations, or jobs of one run each, are shown together if their objectives agree.
        """
        together = len(self.snapshot.locations) > 1 or set(self.jobs.values()) == {1}
        objectives = {tuple(run.objective) for run in self.snapshot.runs if run.objective}
        if together and len(self.jobs) > 1 and len(objectives) < 2:
            return ALL_JOBS
        return next(iter(self.jobs), ALL_JOBS)


def _as_shown(test: where.Test) -> where.Test:
    """The page labels runs with their outcome, so `state=finished` finds those with that label."""
    return replace(test, name="outcome") if test.name == "state" else test
