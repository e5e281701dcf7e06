"""Reads a run's points a page at a time, so that no answer is too large to hold as text."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterator

from mlmetrics._formats.prometheus import query
from mlmetrics._formats.prometheus.snapshot import HISTORY_STEP, HISTORY_VALUE, Origin
from mlmetrics._model import RunInfo, cutoff
from mlmetrics._model.history import History, extend_columns, extend_history

TIMEOUT = 60.0
PAGE = 25_000
# The largest step of an event file. As a float it is rounded up, beyond what a history holds.
_LAST_STEP = 2**63 - 1

# (millisecond, step, value)
_Row = tuple[int, float, float]


def histories(
    api: query.Api,
    run: RunInfo,
    names: Collection[str] | None,
    first: int,
    last: int,
    *,
    origin: Origin,
    superseded: bool,
    attempt: int | None = None,
) -> dict[str, History]:
    """The points of `names`, or of all metrics, from the millisecond `first` to `last`."""
    found: dict[tuple[int, str], History] = defaultdict(History)
    for name in [None] if names is None else names:
        number = None if attempt is None else str(attempt)
        matchers = query.equal(
            **origin.of_points(run.job), run=run.run_id, metric=name, attempt=number
        )
        both = query.selector([HISTORY_STEP, HISTORY_VALUE], *matchers)
        for page in _pages(api, query.selector([HISTORY_STEP], *matchers), first, last):
            for key, rows in _rows(api.raw(both, *page, timeout=TIMEOUT), run, superseded):
                times, steps, values = zip(*rows, strict=True)
                extend_columns(found[key], map(int, steps), values, (time / 1000 for time in times))
    # By attempt, and not by time: an attempt's clock may be behind that of the one before.
    joined: dict[str, History] = {}
    for (_, metric), history in sorted(found.items()):
        if joined.setdefault(metric, history) is not history:
            extend_history(joined[metric], history)
    return joined


def _pages(api: query.Api, selected: str, first: int, last: int) -> Iterator[tuple[int, int]]:
    """Time ranges, in order, with at most a page of points each."""
    count = api.count(selected, first, last, timeout=TIMEOUT) if first <= last else 0
    if count <= PAGE or first == last:
        yield from [(first, last)] if count else []
        return
    width = math.ceil((last - first + 1) / math.ceil(1.25 * count / PAGE))
    for start in range(first, last + 1, width):
        yield from _pages(api, selected, start, min(start + width - 1, last))


def _rows(
    page: list[query.Series], run: RunInfo, superseded: bool
) -> Iterator[tuple[tuple[int, str], list[_Row]]]:
    families: dict[str, dict[frozenset[tuple[str, str]], query.Series]] = defaultdict(dict)
    for series in page:
        families[series.labels.pop("__name__")][frozenset(series.labels.items())] = series
    parts: dict[tuple[int, str], list[list[_Row]]] = defaultdict(list)
    for key, (labels, times, steps) in families[HISTORY_STEP].items():
        _, value_times, values = families[HISTORY_VALUE].get(key, (labels, [], []))
        if value_times != times:  # VictoriaMetrics drops a NaN, but has its step.
            by_time = dict(zip(value_times, values, strict=True))
            values = [by_time.get(time, math.nan) for time in times]
        if max(steps, default=0) > _LAST_STEP:
            steps = [min(step, _LAST_STEP) for step in steps]
        rows = list(zip(times, steps, values, strict=True))
        attempt = int(labels.get("attempt", 1))
        if not attempt and not superseded:
            continue  # An older attempt that came after the newest, whose summaries lack it.
        limit = None if superseded else cutoff(run.attempts, attempt)
        if rows := rows if limit is None else [row for row in rows if row[1] <= limit]:
            parts[attempt, labels["metric"]].append(rows)
    for part, each in parts.items():
        yield part, each[0] if len(each) == 1 else _merged(each)


def _merged(parts: list[list[_Row]]) -> list[_Row]:
    """Points sent again and replicas are series of their own, and may overlap."""
    distinct = {row[:2]: row for rows in parts for row in rows}
    return [distinct[key] for key in sorted(distinct)]
