"""Asks a remote-write store for one run's attempts, and for their points."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from typing import Any

from mlmetrics._formats.prometheus import by_attempt, query, schema, snapshot
from mlmetrics._formats.prometheus.pages import RunPoints
from mlmetrics._model import RunInfo
from mlmetrics._model.attempts import CLOCK_SKEW, Totals
from mlmetrics._model.facts import AttemptFacts
from mlmetrics._model.history import History
from mlmetrics._model.stored import StoredAttempt
from mlmetrics._net.endpoint import Endpoint
from mlmetrics._net.http import Client, HttpError
from mlmetrics._util.errors import ServerError
from mlmetrics._util.log import MALFORMED
from mlmetrics.sinks._base import NotYet, RetryLater
from mlmetrics.sinks._store import Store, Unreadable

# In milliseconds: how far back an earlier attempt is looked for, and how far ahead of this clock.
_LOOKBACK, _AHEAD = 28 * 86_400_000, 600_000
_MOST_PARTS = 4
# VictoriaMetrics shows new series some seconds late.
_SHOWN_AFTER = 20.0
# In milliseconds. What is older may have expired, and must not then be offered at each export.
_RETAINED = 20 * 3_600_000
_WHOLE = ""  # In place of an attempt's id.


class SeriesStore(Store):
    """`state` is from `saved_state`."""

    def __init__(
        self, endpoint: Endpoint, origin: snapshot.Origin, state: Mapping[str, Any]
    ) -> None:
        super().__init__()
        self._origin, url = origin, query.read_url(endpoint.url)
        self._client = Client(replace(endpoint, url=url or endpoint.url))
        self._api = query.Api(self._client) if url else None
        self._found: dict[str, snapshot.Snapshot] = {}
        self._since: int | None = None  # Whatever was written before this has been seen.
        self._first_seen: float | None = None
        self.sent = dict(state.get("sent", {}))
        self.history_start: int | None = state.get("first")
        # The time of the whole run's last state. Another host's clock may be ahead of this one.
        self.written: int = state.get("written", 0)
        # The seconds that this clock is behind the store's, which would make the run seem lost.
        self.clock_lag = 0.0

    def saved_state(self) -> dict[str, Any]:
        return {"sent": dict(self.sent), "first": self.history_start, "written": self.written}

    def look_up(self, run: RunInfo, timeout: float, *, live: bool) -> list[StoredAttempt]:
        now, is_first = _now(), self._since is None
        own = {str(each.id) for each in run.attempts if each.in_journal}
        with self._asking() as api:
            times = self._written(api, run, self._since or now - _LOOKBACK, timeout)
            if is_first and times.keys() - {_WHOLE} != own and times:
                for _, clock in api.instant("vector(time())", timeout=timeout):
                    self.clock_lag = max(clock - time.time(), 0.0)
            # The series of the whole run matter only where no attempt has written its own.
            wanted = times.keys() - own - ({_WHOLE} if len(times) > 1 or not is_first else set())
            for key in wanted:
                if key not in self._found or self._found[key].time < times[key]:
                    self._fetch(api, run, key, times[key], timeout)
        is_late = any(
            not (key in self._found and self._found[key].whole)
            and abs(now - times[key]) < CLOCK_SKEW
            for key in wanted
        )
        if is_first and is_late:
            self._first_seen = self._first_seen or time.monotonic()
            if time.monotonic() - self._first_seen < _SHOWN_AFTER:
                self._found.clear()
                raise NotYet("the store shows only a part of the run's earlier state so far", 0.5)
        self._since = now - _AHEAD
        starts = [self.history_start, *(each.history_start for each in self._found.values())]
        self.history_start = min(filter(None, starts), default=None)
        return [each.attempt for each in self._found.values()]

    def note_last_write(self, run: RunInfo, timeout: float) -> None:
        """Learn the time of the whole run's last state, which another attempt has written."""
        with self._asking() as api:
            self._written(api, run, _now() - _AHEAD, timeout)

    def has_lost(self, run: RunInfo, written: int, timeout: float) -> bool:
        """Whether it surely lacks the run, although that was sent at the time `written`."""
        age = _now() - written
        if age > _RETAINED:
            return False
        with suppress(Unreadable, RetryLater, *MALFORMED), self._asking() as api:
            if self._written(api, run, written - _RETAINED, timeout):
                return False
            if age > 1000 * _SHOWN_AFTER:
                return True
            # Prometheus shows a sample at once. VictoriaMetrics names no Go version.
            build = self._client.request("GET", "/api/v1/status/buildinfo", timeout=timeout)
            return bool(build.json()["data"]["goVersion"])
        return False

    def points(
        self, totals: Totals, facts: AttemptFacts, names: Collection[str]
    ) -> Mapping[str, History]:
        found = next(
            (each for each in self._found.values() if each.attempt.facts.id == facts.id), None
        )
        if found is None or found.history_start is None:
            return {}
        run = found.attempt.run
        matchers = query.equal(**self._origin.of_points(run.job), run=run.run_id)
        with self._asking() as api:
            points = RunPoints(api, matchers, found.history_start, found.time + _AHEAD)
            return points.behind(totals, facts, names)

    def _written(self, api: query.Api, run: RunInfo, first: int, timeout: float) -> dict[str, int]:
        """When each attempt's state, and the whole run's, was last written."""
        families = snapshot.WRITTEN, by_attempt.family(snapshot.WRITTEN)
        selected = query.selector(families, *query.equal(**self._labels(run)))
        found = api.latest(selected, first, _now() + _AHEAD, parts=_MOST_PARTS, timeout=timeout)
        times = {labels.get("attempt", _WHOLE): round(value) for labels, value in found}
        self.written = max(self.written, times.get(_WHOLE, 0))
        return times

    def _fetch(self, api: query.Api, run: RunInfo, key: str, at: int, timeout: float) -> None:
        families = snapshot.OF_AN_ATTEMPT if key else snapshot.FAMILIES
        matchers = query.equal(**self._labels(run), attempt=key or None)
        samples = [
            schema.Sample(labels.pop("__name__"), labels, values[0])
            for labels, _, values in api.raw(
                query.selector(families, *matchers), at, at, timeout=timeout
            )
        ]
        try:
            if found := snapshot.decode(run.job, run.run_id, at, samples):
                self._found[key] = found
        except MALFORMED:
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
