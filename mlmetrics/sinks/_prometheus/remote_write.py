"""Sends every point, and then the run's state, by Prometheus remote write.

Each batch gets its times once, so a retry is the same bytes. Nothing is sent ahead of the clock:
a sample from the future makes Prometheus refuse everybody else's.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from mlmetrics._formats.prometheus import remote_write, snapshot
from mlmetrics._formats.prometheus.query import WRITE_PATH
from mlmetrics._formats.prometheus.timeline import MetricSamples, Timeline, size, span
from mlmetrics._model import RunInfo, heartbeat_ceased
from mlmetrics._net.endpoint import Http, variables_of
from mlmetrics.sinks._base import Batch, Finding, NotYet, PartlyRejected, RetryLater
from mlmetrics.sinks._checks import identify
from mlmetrics.sinks._http_sink import HttpSink

if TYPE_CHECKING:
    from mlmetrics.sinks._prometheus.remote_write_client import Refusal

# Waits for the clock, in seconds. A short one is slept. A long one means that a clock is wrong.
_SHORT_WAIT, _LONG_WAIT = 0.1, 60.0
# A full batch of one metric waits eight seconds for the clock, and its run must not seem lost.
_LEAST_HEARTBEAT_INTERVAL = 5.0
_STATE_BYTES = 500_000

# A family and its labels.
_Key = tuple[object, ...]


class RemoteWrite(HttpSink):
    """A sink that sends every point, and the run's state, by Prometheus remote write.

    A `url` without a path gets `/api/v1/write`. `interval` is in seconds.
    """

    _kind = "remote-write"
    _variables = variables_of(_kind)
    needs_heartbeat = adaptive_interval = True
    max_batch_points = 8192  # A request costs as much as some 3,000 points.

    def __init__(
        self, url: str, *, interval: float | None = None, http: Http | None = None
    ) -> None:
        super().__init__(url, interval=interval, http=http)
        if not urlsplit(self._endpoint.url).path:
            self._endpoint = replace(self._endpoint, url=self._endpoint.url + WRITE_PATH)
            self.spec += WRITE_PATH
        self.open(None)  # A user's sink may wrap this one, and never open it.

    def open(self, state: Any) -> None:
        from mlmetrics.sinks._prometheus.remote_write_client import RemoteWriteClient

        state = state or {}
        self._writer = RemoteWriteClient(self._endpoint)
        self._timeline = Timeline(state.get("timeline"))
        self._resumes: dict[str, int] = dict(state.get("resumes", {}))
        self._state_time: int = state.get("state", 0)
        self._identities: dict[_Key, bytes] = {}
        self._batch: Batch | None = None
        self._columns: list[MetricSamples] = []

    def saved_state(self) -> Any:
        timeline = self._timeline.state()
        return {"timeline": timeline, "resumes": dict(self._resumes), "state": self._state_time}

    def send(self, batch: Batch, timeout: float) -> None:
        keep = False
        try:
            self._deliver(batch, time.monotonic() + timeout)
            keep = batch._more
        finally:
            # Prometheus serves 512 connections, idle ones included, and leaves the rest waiting.
            if not keep:
                self._writer.close()

    def _deliver(self, batch: Batch, deadline: float) -> None:
        if batch is not self._batch:
            self._batch = batch
            self._columns = self._timeline.assign(batch.points, resent=batch._resent)
            self._writer.begin(batch)
        if batch.resume_step is not None:
            self._resumes[str(batch.attempt)] = batch.resume_step
        columns, refused, refusal = self._columns, 0, None
        if columns:
            _wait_until(span(columns)[1])
            refused, refusal = self._writer.write_points(columns, deadline)
        # The state has its own request, after the points: if one is refused, the other arrives.
        of_state = self._write_state(batch, deadline)
        self._timeline.commit(columns, resent=batch._resent, refused=bool(refused))
        self._batch, self._columns = None, []
        if refusal := refusal or of_state:
            raise PartlyRejected(str(refusal), size(columns) - refused) from refusal.error

    def close(self) -> None:
        self._writer.close()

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
        fix = f"Check the path: {WRITE_PATH} for Prometheus, /api/v1/push for Mimir."
        return Finding("problem", f"it does not take remote write: {said}", fix)

    def _write_state(self, batch: Batch, deadline: float) -> Refusal | None:
        run = batch.run
        if run.state == "running":
            interval = max(run._heartbeat_interval, _LEAST_HEARTBEAT_INTERVAL)
            run = replace(run, _heartbeat_interval=interval)
        # During a backlog the state is only a heartbeat: once a second, and none for an old run.
        if batch._more and (_now() - self._state_time < 1000 or heartbeat_ceased(run, time.time())):
            return None
        # The state is timed now, even if the run ended long ago, so no server finds it too old.
        earliest = max([self._state_time + 1, *(column.times[-1] for column in self._columns)])
        _wait_until(earliest)
        self._state_time = max(_now(), earliest)
        identities, series = self._state_series(run, self._state_time)
        refusals = [self._writer.write(body, deadline) for body in _requests(series)]
        self._identities = identities
        return next(filter(None, refusals), None)

    def _state_series(self, run: RunInfo, now: int) -> tuple[dict[_Key, bytes], list[bytes]]:
        starts = [self._timeline.first, *(column.times[0] for column in self._columns)]
        first = min(filter(None, starts), default=None)
        common = {"job": run.job, "run": run.run_id, "via": snapshot.VIA}
        identities: dict[_Key, bytes] = {}
        gone, series = dict(self._identities), []
        for family, labels, value in snapshot.encode(run, now, first, self._resumes):
            key = (family, *labels.items())
            identities[key] = gone.pop(key, b"") or remote_write.labels(
                family, {**labels, **common}
            )
            series.append(remote_write.single(identities[key], now, value))
        # Otherwise a param's old value would show beside its new one for five minutes.
        return identities, [
            *(remote_write.end_of_series(each, now) for each in gone.values()),
            *series,
        ]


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
        raise NotYet("a metric takes one point a millisecond, so a burst waits for the clock", wait)
    if wait > 0:
        time.sleep(wait)


def _requests(series: list[bytes]) -> Iterator[bytes]:
    """Split the series among requests, since proxies limit a request's size."""
    start = held = 0
    for index, each in enumerate(series, 1):
        held += len(each)
        if held >= _STATE_BYTES or index == len(series):
            yield remote_write.request(series[start:index])
            start, held = index, 0
