"""Asks a remote-write store for one run, and numbers the run's attempts after those found there."""

from __future__ import annotations

import math
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import astuple, replace
from typing import Any

from mlmetrics._formats.prometheus import newest, pages, query, schema, snapshot
from mlmetrics._model import Attempt, RunInfo
from mlmetrics._model.history import History
from mlmetrics._model.succession import CLOCK_SKEW, ROUNDING, order_of
from mlmetrics._net.endpoint import Endpoint
from mlmetrics._net.http import Client, HttpError
from mlmetrics._util.errors import ServerError
from mlmetrics.sinks._base import NotYet, RetryLater
from mlmetrics.sinks._store import Store, Unreadable

# In milliseconds: how far back an earlier attempt is looked for, and how far ahead of this clock.
_LOOKBACK, _AHEAD = 28 * 86_400_000, 600_000
_MOST_PARTS = 4
# VictoriaMetrics shows new series some seconds late.
_SHOWN_AFTER = 20.0


class SeriesStore(Store):
    """`state` is from `saved_state`."""

    def __init__(
        self, endpoint: Endpoint, origin: snapshot.Origin, state: Mapping[str, Any]
    ) -> None:
        self._origin = origin
        url = query.read_url(endpoint.url)
        self._client = Client(replace(endpoint, url=url or endpoint.url))
        self._api = query.Api(self._client) if url else None
        self._found: snapshot.Snapshot | None = None
        self._is_overwritten = False  # Whether an older attempt has written since `_found`.
        # The newest attempt's final state, if it should be written again for that reason.
        self.to_restore: snapshot.Snapshot | None = None
        self._asked_at = _now()
        self._first_seen: float | None = None
        # The store's attempts, and the first of this journal's that comes after them.
        self._earlier = [Attempt(*row) for row in state.get("attempts", ())]
        self._since: float = state.get("since", 1)
        self.history_start: int | None = state.get("first")
        # The time of the store's last state. Another host's clock may be ahead of this one.
        self.written: int = state.get("written", 0)
        # The seconds that this clock is behind the store's, which would make the run seem lost.
        self.clock_lag = 0.0

    def saved_state(self) -> dict[str, Any]:
        attempts = [astuple(attempt) for attempt in self._earlier]
        times = {"first": self.history_start, "written": self.written}
        return {"attempts": attempts, "since": self._since, **times}

    def look_up(self, run: RunInfo, timeout: float, *, live: bool) -> RunInfo | None:
        labels, now = self._labels(run), _now()
        first, matchers = now - _LOOKBACK, query.equal(**labels)
        with self._asking() as api:
            selected = query.selector([snapshot.WRITTEN], *matchers)
            times = api.latest(selected, first, now + _AHEAD, parts=_MOST_PARTS, timeout=timeout)
            if not times:
                return None
            last = round(max(value for _, value in times))
            self.written = max(self.written, last)
            for _, clock in api.instant("vector(time())", timeout=timeout):
                self.clock_lag = max(clock - time.time(), 0.0)
            found = self._state_at(api, run, last, timeout)
            if found and found.run.order:
                ranks = newest.highest_ranks(
                    api, matchers, first, last, parts=_MOST_PARTS, timeout=timeout
                )
                rank = max((value for _, value in ranks), default=0)
                if rank > found.run.order.rank:
                    at = newest.last_time_of(api, labels, rank, first, last, timeout=timeout)
                    found = self._state_at(api, run, at or last, timeout)
        if not (found and found.whole) and abs(now - last) < CLOCK_SKEW:
            self._first_seen = self._first_seen or time.monotonic()
            if time.monotonic() - self._first_seen < _SHOWN_AFTER:
                raise NotYet("the store shows only a part of the run's earlier state so far", 0.5)
        self._found, self._is_overwritten = found, bool(found and found.time < last)
        return found.run if found else None

    def may_be_superseded(self, run: RunInfo, timeout: float) -> bool:
        now, matchers = _now(), query.equal(**self._labels(run))
        with self._asking() as api:
            span = self._asked_at - _AHEAD, now + _AHEAD
            ranks = newest.highest_ranks(api, matchers, *span, parts=_MOST_PARTS, timeout=timeout)
        self._asked_at = now
        return any(rank > order_of(run).rank for _, rank in ranks)

    def histories(self, names: Collection[str], timeout: float) -> Mapping[str, History]:
        if not (found := self._found) or found.history_start is None:
            return {}
        wanted = None if len(names) == len(found.run.metrics) else names
        with self._asking() as api:
            span = found.history_start, found.time
            every = pages.histories(
                api, found.run, wanted, *span, origin=self._origin, superseded=False
            )
        # One that lacks points would give less than the summary does.
        counts = {name: found.run.metrics[name].count for name in names}
        return {
            n: every[n][:count] for n, count in counts.items() if len(every.get(n, ())) >= count
        }

    def continue_with(self, attempt: float) -> None:
        if self._found:
            self._earlier, self._since = list(self._found.run.attempts), min(attempt, 2**31)
            self.history_start = self._found.history_start

    def give_way(self, timeout: float) -> None:
        self.superseded, found = True, self._found
        if found and found.whole and self._is_overwritten and found.run.state != "running":
            self.to_restore = found
        if self._found and not self._earlier:
            self.continue_with(math.inf)

    def number_of(self, run: RunInfo, number: int) -> int:
        """An attempt's number in the store. An older one that the store never knew gets 0."""
        if not self._earlier:
            return number
        if number >= self._since:
            return self._earlier[-1].number + 1 + number - int(self._since)
        starts = [each.start for each in run.attempts if each.number == number]
        same = (e.number for e in self._earlier for s in starts if abs(e.start - s) < ROUNDING)
        return next(same, 0)

    def renumbered(
        self, run: RunInfo, resumes: Mapping[str, int]
    ) -> tuple[RunInfo, Mapping[str, int]]:
        """The run and its attempts' resume steps, with the store's earlier attempts."""
        if not self._earlier:
            return run, resumes
        attempts = {each.number: each for each in self._earlier}
        steps = {each.number: each.resume_step for each in self._earlier}
        for each in run.attempts:
            if each.number and (number := self.number_of(run, each.number)):
                attempts[number] = replace(each, number=number)
                steps[number] = resumes.get(str(each.number), steps.get(number))
        known = {str(number): step for number, step in steps.items() if step is not None}
        return replace(run, attempts=tuple(attempts[n] for n in sorted(attempts))), known

    def _state_at(
        self, api: query.Api, run: RunInfo, at: int, timeout: float
    ) -> snapshot.Snapshot | None:
        selected = query.selector(snapshot.FAMILIES, *query.equal(**self._labels(run)))
        samples = [
            schema.Sample(labels.pop("__name__"), labels, values[0])
            for labels, _, values in api.raw(selected, at, at, timeout=timeout)
        ]
        try:
            return snapshot.decode(run.job, run.run_id, at, samples)
        except (KeyError, TypeError, ValueError, OverflowError):
            raise Unreadable("the run's series are damaged") from None

    def _labels(self, run: RunInfo) -> dict[str, str]:
        return {**self._origin.of_state(run.job), "run": run.run_id}

    @contextmanager
    def _asking(self) -> Iterator[query.Api]:
        if self._api is None:
            raise Unreadable("where it is queried is not known")
        try:
            with closing(self._client):
                yield self._api
        except ServerError as error:
            if error.permanent:
                raise Unreadable(str(error)) from error
            after = error.retry_after if isinstance(error, HttpError) else 0.0
            raise RetryLater(str(error), after) from error


def _now() -> int:
    return int(time.time() * 1000)
