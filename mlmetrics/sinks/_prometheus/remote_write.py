"""Sends every point, and then the run's state, by Prometheus remote write.

Each batch gets its times once, so a retry is the same bytes. Nothing is sent ahead of the clock:
a sample from the future makes Prometheus refuse everybody else's.
"""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from mlmetrics._formats.prometheus import remote_write, snapshot
from mlmetrics._formats.prometheus.query import WRITE_PATH
from mlmetrics._formats.prometheus.timeline import MetricSamples, Timeline, size, span
from mlmetrics._model import RunInfo, heartbeat_ceased, with_liveness
from mlmetrics._net.endpoint import SIGV4_REGION, Http, variables_of
from mlmetrics.sinks._base import (
    Batch,
    Finding,
    MoreToSend,
    NotYet,
    PartlyRejected,
    RetryLater,
    SeriesSink,
)
from mlmetrics.sinks._checks import identify
from mlmetrics.sinks._http_sink import HttpSink
from mlmetrics.sinks._store import Unreadable

if TYPE_CHECKING:
    from mlmetrics.sinks._prometheus.refusal import Refusal
    from mlmetrics.sinks._prometheus.remote_write_client import RemoteWriteClient
    from mlmetrics.sinks._prometheus.series_store import SeriesStore

# Waits for the clock, in seconds. A short one is slept. A long one means that a clock is wrong.
_SHORT_WAIT, _LONG_WAIT = 0.1, 60.0
# A burst waits some seconds for the clock, and its run must not seem lost.
_LEAST_HEARTBEAT_INTERVAL = 5.0


class SeriesWriter(HttpSink, SeriesSink):
    """The base of the sinks that write a run's series, whichever protocol carries them."""

    needs_heartbeat = adaptive_interval = True
    _origin = snapshot.Origin()
    _store: SeriesStore

    def _new_writer(self) -> RemoteWriteClient:
        raise NotImplementedError

    def open(self, state: Any) -> None:
        from mlmetrics.sinks._prometheus.series_store import SeriesStore

        state = state or {}
        self._writer = self._new_writer()
        self._store = SeriesStore(self._endpoint, self._origin, state.get("store", {}))
        self._timeline = Timeline(state.get("timeline"))
        self._resumes: dict[str, int] = dict(state.get("resumes", {}))
        self._state_time: int = state.get("state", 0)
        self._state_took = 0  # In milliseconds.
        self._has_end = False  # Whether the final state has gone ahead of the points.
        # The series of each attempt's last state: each family's metrics, and the other series.
        self._written: dict[str, tuple[dict[str, list[str]], set[bytes]]] = {}
        self._points: object = None  # Of the batch under way.
        self._columns: list[MetricSamples] = []

    def saved_state(self) -> Any:
        own = {"timeline": self._timeline.state(), "resumes": dict(self._resumes)}
        return {**own, "state": self._state_time, "store": self._store.saved_state()}

    def still_has(self, run: RunInfo, state: Any, timeout: float) -> bool:
        from mlmetrics.sinks._prometheus.series_store import SeriesStore

        if run.state == "running" or not state:
            return True
        store = SeriesStore(self._endpoint, self._origin, {})
        return not store.has_lost(run, state.get("state", 0), timeout)

    def send(self, batch: Batch, timeout: float) -> None:
        keep = False
        try:
            self._deliver(batch, time.monotonic() + timeout)
            keep = batch.more
        finally:
            # Prometheus serves 512 connections, idle ones included, and leaves the rest waiting.
            if not keep:
                self._writer.close()

    def _deliver(self, batch: Batch, deadline: float) -> None:
        if batch.points is not self._points:
            self._points = batch.points
            self._columns = self._timeline.assign(batch.points, resent=batch.resent)
            self._writer.begin(batch, self._columns)
        if batch.resume_step is not None:
            self._resumes[str(batch.attempt)] = batch.resume_step
        if batch.more and batch.run.state != "running" and not (self._has_end or batch.resent):
            self._has_end = not self._write_state(batch.run, 0, deadline)
        columns = self._columns
        newest = span(columns)[1] if columns else 0
        _wait_until(newest)
        try:
            refused, refusal = self._writer.write_points(deadline)
        except MoreToSend:
            if batch.more and self._heartbeat_is_due(batch.run):
                self._write_state(batch.run, newest, deadline)
            raise
        # The state has its own request, after the points: if one is refused, the other arrives.
        is_due = not batch.more or self._heartbeat_is_due(batch.run)
        of_state = self._write_state(batch.run, newest, deadline) if is_due else None
        self._timeline.commit(columns, resent=batch.resent, refused=bool(refused))
        self._points, self._columns = None, []
        if refusal := refusal or of_state:
            raise PartlyRejected(str(refusal), size(columns) - refused) from refusal.error

    def close(self) -> None:
        self._writer.close()

    def _heartbeat_is_due(self, run: RunInfo) -> bool:
        """During a backlog: once a second, less often for a large state, never for an old run."""
        rest = min(max(4 * self._state_took, 1000), 1000 * _LEAST_HEARTBEAT_INTERVAL)
        is_recent = _now() - self._state_time - self._state_took < rest
        return not (self._has_end or is_recent or heartbeat_ceased(_promising(run), time.time()))

    def _write_state(self, run: RunInfo, newest_point: int, deadline: float) -> Refusal | None:
        """Each attempt's own series, and then those of the whole run."""
        # The state is timed now, even if the run ended long ago, so no server finds it too old.
        earliest = max(self._state_time + 1, newest_point)
        _wait_until(earliest)
        store, now = self._store, max(_now(), earliest)
        self._state_time, run = now, _promising(run, store.clock_lag)
        starts = [self._timeline.first, store.history_start, *(c.times[0] for c in self._columns)]
        first, refusal = min(filter(None, starts), default=None), None
        for stored in store.unsent(run):
            state = snapshot.encode_attempt(stored, now, first)
            refused = self._write_series(run, state, now, deadline, attempt=str(stored.facts.id))
            refusal = refusal or refused
            if not refused:
                store.note_sent(stored)
        if whole := store.whole_run(run):
            refusal = self._write_whole_run(whole, first, deadline) or refusal
        self._state_took = max(_now() - now, 0)
        return refusal

    def _write_whole_run(self, run: RunInfo, first: int | None, deadline: float) -> Refusal | None:
        from mlmetrics.sinks._prometheus.refusal import Cause

        store, before = self._store, dict(self._written)

        def write() -> Refusal | None:
            # The store has taken that time already, so going just past it harms no other writer.
            now = store.written = max(self._state_time, store.written + 1)
            self._written = dict(before)
            state = snapshot.encode(run, now, first, self._resumes)
            return self._write_series(run, state, now, deadline)

        if (refusal := write()) and refusal.cause is Cause.CONFLICT and run.order:
            # Another attempt, whose clock is ahead, has written since the store was last asked.
            with suppress(Unreadable):
                store.note_last_write(run, max(deadline - time.monotonic(), 0.05))
                return write()
        return refusal

    def _write_series(
        self, run: RunInfo, state: snapshot.State, now: int, deadline: float, **own: str
    ) -> Refusal | None:
        (head, columns, tail), wire = state, self._writer.encoding
        common = {**self._origin.of_state(run.job), "run": run.run_id, **own}
        others = [wire.labels(s.family, {**s.labels, **common}) for s in (head, *tail)]
        series = wire.singles(others, now, [sample.value for sample in (head, *tail)])
        for family, metrics, values in reversed(columns):
            series[1:1] = wire.singles(wire.identities(family, common, metrics), now, values)
        # Otherwise a param's old value would show beside its new one for five minutes.
        key, names = own.get("attempt", ""), {c.family: c.names for c in columns}
        names_before, others_before = self._written.get(key, ({}, set()))
        gone = sorted(others_before - {*others})
        for family, before in names_before.items():
            if before != (current := names.get(family, [])):
                gone += wire.identities(family, common, sorted({*before} - {*current}))
        series[:0] = [wire.end_of_series(each, now) for each in gone]
        refusal = self._writer.write_state(series, deadline)
        self._written[key] = names, {*others}
        return refusal


class RemoteWrite(SeriesWriter):
    """A sink that sends every point, and the run's state, by Prometheus remote write.

    A `url` without a path gets `/api/v1/write`. `interval` is in seconds.
    """

    __module__ = "mlmetrics.sinks"
    _kind = "remote-write"
    _variables = (*variables_of(_kind), SIGV4_REGION)
    max_batch_points = 8192  # A request costs as much as some 3,000 points.

    def __init__(
        self, url: str, *, interval: float | None = None, http: Http | None = None
    ) -> None:
        super().__init__(url, interval=interval, http=http)
        if not urlsplit(self._endpoint.url).path:
            self._endpoint = replace(self._endpoint, url=self._endpoint.url + WRITE_PATH)
            self.spec += WRITE_PATH
        self._destination = self._with_tenant()
        self.open(None)  # A user's sink may wrap this one, and never open it.

    def _new_writer(self) -> RemoteWriteClient:
        from mlmetrics.sinks._prometheus.remote_write_client import RemoteWriteClient

        return RemoteWriteClient(self._endpoint, self._origin)

    def _is_up(self, timeout: float) -> bool:
        empty = remote_write.request([])
        return self._answers("POST", "", timeout, data=empty, headers=remote_write.HEADERS)

    def check(self, timeout: float) -> Finding:
        answer = self._probe("POST", "", remote_write.request([]), remote_write.HEADERS, timeout)
        if isinstance(answer, Finding):
            return answer
        status, text = answer
        if status < 300 and not text.lstrip().startswith("<"):
            return Finding("ok", "it accepts remote write")
        if "receiver needs to be enabled" in text:
            fix = "Start Prometheus with --web.enable-remote-write-receiver."
            return Finding("problem", "its remote-write receiver is disabled", fix)
        kind, url = identify(self._endpoint, timeout)
        if kind == "pushgateway":
            fix = f"Give the URL of Prometheus (port 9090, usually), or use pushgateway={url}"
            return Finding("problem", "it is a Pushgateway, which takes no remote write", fix)
        if kind and url + WRITE_PATH != self._endpoint.url:
            return Finding("problem", "the URL's path is wrong", f"Use {url}{WRITE_PATH}")
        said = "it answers with a web page" if status < 300 else text
        fix = (
            f"Check the path: {WRITE_PATH} for Prometheus, /api/v1/push for Mimir, /api/prom/push "
            "for Grafana Cloud, /api/v1/receive for Thanos, /api/v1/remote_write for Amazon."
        )
        return Finding("problem", f"it does not take remote write: {said}", fix)


def _promising(run: RunInfo, clock_lag: float = 0.0) -> RunInfo:
    """The run with the heartbeat interval that this sink can keep, by a clock that may lag."""
    if run.state != "running":
        return run
    interval = max(run.liveness.interval, _LEAST_HEARTBEAT_INTERVAL)
    return with_liveness(run, interval=interval + clock_lag // 3)


def _now() -> int:
    return int(time.time() * 1000)


def _wait_until(millisecond: int) -> None:
    wait = millisecond / 1000 - time.time()
    if wait > _LONG_WAIT:
        raise RetryLater(
            f"what is next to send is timed {wait:,.0f} s ahead of this host's clock, and waits "
            "for it; check the clocks of this host and of the one that logged it",
            _LONG_WAIT,
        )
    if wait > _SHORT_WAIT:
        raise NotYet("the last points of a burst are timed ahead, and wait for the clock", wait)
    if wait > 0:
        time.sleep(wait)
