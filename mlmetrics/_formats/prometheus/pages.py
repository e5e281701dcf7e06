"""Reads a run's points a page at a time, so that no answer is too large to hold as text."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat

from mlmetrics._formats.prometheus import query
from mlmetrics._formats.prometheus.snapshot import ATTEMPT_ID, HISTORY_STEP, HISTORY_VALUE, LANE
from mlmetrics._model.attempts import Totals, add_up
from mlmetrics._model.facts import AttemptFacts
from mlmetrics._model.history import History, extend_columns, extend_history

TIMEOUT = 60.0
PAGE = 25_000
_NAMES_A_QUERY = 100
# The largest step of an event file. As a float it is rounded up, beyond what a history holds.
_LAST_STEP = 2**63 - 1

# (millisecond, lane, step, value)
_Row = tuple[int, int, float, float]


@dataclass(frozen=True)
class RunPoints:
    """The points of the run that `matchers` select, from the millisecond `first` to `last`."""

    api: query.Api
    matchers: Sequence[str]
    first: int
    last: int

    def histories(
        self, totals: Totals, names: Collection[str] | None, *, superseded: bool
    ) -> dict[str, History]:
        """Of `names`, or of all metrics."""
        return self._joined(totals, names, superseded, [])

    def of_attempt(
        self, totals: Totals, index: int, names: Collection[str] | None
    ) -> dict[str, History]:
        """All the points of the attempt at that index of `totals`."""
        own = query.one_of(ATTEMPT_ID, [str(totals.facts[index].id), ""])
        found = self._by_attempt(totals, names, True, [own])
        return {name: history for (at, name), history in found.items() if at == index}

    def behind(
        self, totals: Totals, facts: AttemptFacts, names: Collection[str]
    ) -> dict[str, History]:
        """The points that the digests in `facts` stand for."""
        if facts.is_cumulative:
            then = add_up([facts])
            own = query.one_of(ATTEMPT_ID, ["", *(str(each.id) for each in then.facts)])
            return self._joined(then, names, False, [own])
        return self.of_attempt(totals, [each.id for each in totals.facts].index(facts.id), names)

    def _joined(
        self, totals: Totals, names: Collection[str] | None, superseded: bool, more: list[str]
    ) -> dict[str, History]:
        # By attempt, and not by time: an attempt's clock may be behind that of the one before.
        joined: dict[str, History] = {}
        for (_, name), part in sorted(self._by_attempt(totals, names, superseded, more).items()):
            if joined.setdefault(name, part) is not part:
                extend_history(joined[name], part)
        return joined

    def _by_attempt(
        self, totals: Totals, names: Collection[str] | None, superseded: bool, more: list[str]
    ) -> dict[tuple[int, str], History]:
        found: dict[tuple[int, str], History] = defaultdict(History)
        listed = sorted(names or ())
        parts = (listed[at : at + _NAMES_A_QUERY] for at in range(0, len(listed), _NAMES_A_QUERY))
        for chosen in [[]] if names is None else [[query.one_of("metric", p)] for p in parts]:
            matchers = [*self.matchers, *chosen, *more]
            both = query.selector([HISTORY_STEP, HISTORY_VALUE], *matchers)
            for page in self._pages(
                query.selector([HISTORY_STEP], *matchers), self.first, self.last
            ):
                for key, rows in _rows(
                    self.api.raw(both, *page, timeout=TIMEOUT), totals, superseded
                ):
                    times, _, steps, values = zip(*rows, strict=True)
                    extend_columns(found[key], map(int, steps), values, (t / 1000 for t in times))
        return found

    def _pages(self, selected: str, first: int, last: int) -> Iterator[tuple[int, int]]:
        """Time ranges, in order, with at most a page of points each."""
        count = self.api.count(selected, first, last, timeout=TIMEOUT) if first <= last else 0
        if count <= PAGE or first == last:
            yield from [(first, last)] if count else []
            return
        width = math.ceil((last - first + 1) / math.ceil(1.25 * count / PAGE))
        for start in range(first, last + 1, width):
            yield from self._pages(selected, start, min(start + width - 1, last))


def _rows(
    page: list[query.Series], totals: Totals, superseded: bool
) -> Iterator[tuple[tuple[int, str], list[_Row]]]:
    families: dict[str, dict[frozenset[tuple[str, str]], query.Series]] = defaultdict(dict)
    for series in page:
        families[series.labels.pop("__name__")][frozenset(series.labels.items())] = series
    parts: dict[tuple[int, str], list[list[_Row]]] = defaultdict(list)
    for key, (labels, times, steps) in families[HISTORY_STEP].items():
        index, name = _index_of_attempt(labels, totals.facts), labels["metric"]
        if index < 0 and not superseded:
            continue  # No summary counts these.
        _, value_times, values = families[HISTORY_VALUE].get(key, (labels, [], []))
        if value_times != times:  # VictoriaMetrics drops a NaN, but has its step.
            by_time = dict(zip(value_times, values, strict=True))
            values = [by_time.get(time, math.nan) for time in times]
        if max(steps, default=0) > _LAST_STEP:
            steps = [min(step, _LAST_STEP) for step in steps]
        rows = list(zip(times, repeat(int(labels.get(LANE, 0))), steps, values))
        limit = None if superseded else totals.attempts[index].cutoff.of(name)
        if rows := rows if limit is None else [row for row in rows if row[2] <= limit]:
            parts[index, name].append(rows)
    for part, each in parts.items():
        yield part, each[0] if len(each) == 1 else _merged(each)


def _index_of_attempt(labels: Mapping[str, str], facts: Sequence[AttemptFacts]) -> int:
    """-1 for an attempt that is not known. Up to release 0.2.0, points had only its number."""
    if ATTEMPT_ID in labels:
        return next((at for at, each in enumerate(facts) if str(each.id) == labels[ATTEMPT_ID]), -1)
    number = int(labels.get("attempt", 1))
    unlisted = len(facts) - 1 if facts[-1].is_cumulative else -1
    same = (at for at, each in enumerate(facts) if each.number == number)
    return next(same, unlisted) if number else -1


def _merged(parts: list[list[_Row]]) -> list[_Row]:
    """Lanes, points sent again and replicas are series of their own. The last two may overlap."""
    distinct = {row[:3]: row for rows in parts for row in rows}
    return [distinct[key] for key in sorted(distinct)]
