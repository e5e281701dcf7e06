"""Sends every point, and then the run's state, as OTLP gauges named as in the Prometheus schema."""

from __future__ import annotations

import gzip
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import urlsplit

from mlmetrics._formats import otlp
from mlmetrics._formats.prometheus import schema
from mlmetrics._formats.prometheus.schema import Sample
from mlmetrics._formats.prometheus.snapshot import HISTORY_STEP, HISTORY_VALUE, RESUME_STEP
from mlmetrics._model import RunInfo
from mlmetrics._net.endpoint import Http, merged, variables_of
from mlmetrics._net.http import HttpError
from mlmetrics._util.log import WarnOnce, short_repr, without_credentials
from mlmetrics.sinks._base import BaseSink, Batch, Finding, MoreToSend, PartlyRejected, RetryLater
from mlmetrics.sinks._http_sink import HttpSink
from mlmetrics.sinks._otlp.settings import standard_settings, standard_url

_PATH = "/v1/metrics"
# The protocol forbids a retry after any other status.
_RETRIED = None, 429, 502, 503, 504
# Samples in a request: under a megabyte, with names of a usual length.
_MOST_SAMPLES = 4096
# During a backlog, the seconds between states.
_STATE_INTERVAL = 5.0
_GRPC_PORT = 4317

_Timed = tuple[int, Sample]


@dataclass
class _Upload:
    """Samples on their way. A retry goes on after those that were answered."""

    samples: Sequence[_Timed]
    together: int  # So many are never split: a point is its value and its step.
    answered: int = 0
    refused: int = 0  # In points.
    reasons: list[str] = field(default_factory=list)


class Otlp(HttpSink):
    """A sink that sends every point, and the run's state, to an OpenTelemetry receiver over HTTP.

    `url` gets `/v1/metrics` unless it ends so. Without one, `OTEL_EXPORTER_OTLP_ENDPOINT` applies.
    """

    _kind = "otlp"
    _variables = variables_of(_kind)
    needs_heartbeat = adaptive_interval = True

    def __init__(
        self, url: str | None = None, *, interval: float | None = None, http: Http | None = None
    ) -> None:
        otlp.protocol()
        self._settings = settings = standard_settings()
        url, is_whole = standard_url() if url is None else (url, False)
        super().__init__(url, interval=interval, http=http)
        given = self._endpoint
        if is_whole:
            self._path = "/" if urlsplit(url.strip()).path.endswith("/") else ""
        else:
            self._path = "" if given.url.endswith(_PATH) else _PATH
        self._endpoint = replace(given, http=merged(settings.http, given.http))
        self.spec += self._path
        self._headers = {"Content-Type": otlp.CONTENT_TYPE}
        if settings.gzip:
            self._headers["Content-Encoding"] = "gzip"
        self.open(None)  # A user's sink may wrap this one, and never open it.

    @classmethod
    def _from_target(cls, target: str | None) -> BaseSink:
        return cls(target)

    def open(self, state: Any) -> None:
        super().open(state)
        self._most, self._state_at, self._once = _MOST_SAMPLES, -math.inf, WarnOnce()
        # Each metric's last time as it was logged, and as it was sent.
        self._last: dict[str, tuple[int, int]] = {}
        # The batch under way.
        self._batch: Batch | None = None
        self._points, self._state = _Upload((), 2), _Upload((), 1)

    def send(self, batch: Batch, timeout: float) -> None:
        if batch is not self._batch:
            self._batch, self._points = batch, _Upload(list(self._point_samples(batch)), 2)
            self._state = _Upload((), 1)
        try:
            self._upload(self._points, batch.run, timeout)
            is_due = not batch.more or time.monotonic() - self._state_at > _STATE_INTERVAL
            if not self._state.answered and (is_due or batch.resume_step is not None):
                self._state = _Upload(_state_samples(batch), 1)
                self._state_at = time.monotonic()
            self._upload(self._state, batch.run, timeout)
        finally:
            if not batch.more:
                self._client.close()
        points, state = self._points, self._state
        self._batch, self._points, self._state = None, _Upload((), 2), _Upload((), 1)
        if reasons := points.reasons or state.reasons:
            raise PartlyRejected(reasons[0], len(batch.points) - points.refused)

    def check(self, timeout: float) -> Finding:
        answer = self._probe("POST", self._path, self._packed(b""), self._headers, timeout)
        if isinstance(answer, Finding):
            if urlsplit(self._endpoint.url).port == _GRPC_PORT:
                return replace(
                    answer, fix=f"Port {_GRPC_PORT} is for gRPC. HTTP is usually at 4318."
                )
            return answer
        status, text = answer
        if status < 300 and not _is_page(text):
            return Finding("ok", "it accepts OTLP metrics")
        said = "it answers with a web page" if status < 300 else text
        fix = "Check the port and the path, and that the receiver has a pipeline for metrics."
        return Finding("problem", f"it does not take OTLP metrics: {said}", fix)

    def _point_samples(self, batch: Batch) -> Iterator[_Timed]:
        attempt = str(batch.attempt)
        for name, point in batch.points:
            # A value and its step are paired by their time, so no two points may share one.
            at = own = otlp.nanoseconds(point.timestamp)
            if (last := self._last.get(name)) and last[0] == own:
                at = last[1] + 1
            self._last[name] = own, at
            labels = {"metric": name, "attempt": attempt}
            yield at, Sample(HISTORY_VALUE, labels, point.value)
            yield at, Sample(HISTORY_STEP, labels, point.step)

    def _upload(self, upload: _Upload, run: RunInfo, timeout: float) -> None:
        pause_at = time.monotonic() + timeout / 2
        while part := upload.samples[upload.answered : upload.answered + self._most]:
            try:
                rejected, reason = self._post(part, run, timeout)
            except HttpError as error:
                if error.status in _RETRIED:
                    raise RetryLater(str(error), error.retry_after) from error
                if error.status == 413 and len(part) > 2:
                    self._most = max(len(part) // 4, 1) * 2
                    continue
                if error.status == 413:  # The rest would fare no better.
                    self._most, part = _MOST_SAMPLES, upload.samples[upload.answered :]
                rejected, reason = len(part), str(error)
            upload.answered += len(part)
            if rejected:
                # A receiver does not say which. What it objects to, a value and its step share.
                upload.refused += math.ceil(min(rejected, len(part)) / upload.together)
                upload.reasons.append(reason)
            # A batch of the state alone is not retried but replaced, so the state never pauses.
            has_more = upload is self._points and upload.answered < len(upload.samples)
            if has_more and time.monotonic() > pause_at:
                raise MoreToSend("a part of the batch has arrived")

    def _post(self, samples: Sequence[_Timed], run: RunInfo, timeout: float) -> tuple[int, str]:
        """How many of the samples the receiver rejected, and why."""
        resource = {"service.name": run.job, **self._settings.resource, "mlmetrics.job": run.job}
        body = self._packed(otlp.request(resource, {"run": run.run_id, "via": "otlp"}, samples))
        timeout = min(timeout, self._settings.timeout)
        answer = self._client.request(
            "POST", self._path, data=body, headers=self._headers, timeout=timeout
        )
        if _is_page(answer.content[:100].decode(errors="replace")):
            return len(samples), "it answers with a web page; check the URL"
        rejected, said = otlp.partial_success(answer.content)
        shown = without_credentials(short_repr(said, 500)) if said else "it gave no reason"
        if said and not rejected:
            self._once.warn("said", f"The sink {self} took everything, with a warning: {shown}.")
        return rejected, f"it rejected {rejected:,} of {len(samples):,} data points: {shown}"

    def _packed(self, message: bytes) -> bytes:
        return gzip.compress(message, 1, mtime=0) if self._settings.gzip else message


def _state_samples(batch: Batch) -> list[_Timed]:
    samples = list(schema.encode(batch.run))
    if batch.resume_step is not None:
        samples.append(Sample(RESUME_STEP, {"attempt": str(batch.attempt)}, batch.resume_step))
    now = time.time_ns()
    return [(now, sample) for sample in samples]


def _is_page(text: str) -> bool:
    return text.lstrip().lower().startswith(("<!doctype", "<html"))
