"""Writes a run's series to an OTLP receiver, by the rules that remote write keeps."""

from __future__ import annotations

import gzip
import math
from collections.abc import Sequence

from mlmetrics._formats import otlp
from mlmetrics._formats.prometheus.snapshot import HISTORY_STEP, HISTORY_VALUE, Origin
from mlmetrics._formats.prometheus.timeline import MetricSamples
from mlmetrics._net.endpoint import Endpoint
from mlmetrics._net.http import HttpError
from mlmetrics._util.log import WarnOnce, short_repr, without_credentials
from mlmetrics.sinks._base import Batch, RetryLater
from mlmetrics.sinks._otlp.settings import IDENTIFYING, Settings
from mlmetrics.sinks._prometheus.refusal import Cause, Refusal, cause_of
from mlmetrics.sinks._prometheus.remote_write_client import RemoteWriteClient, seconds_until

# The protocol forbids a retry after any other status.
_RETRIED = None, 429, 502, 503, 504
_NO_RECEIVER = " (check the URL's path; Prometheus needs --web.enable-otlp-receiver)"


class OtlpClient(RemoteWriteClient):
    """One run's connection to an OTLP receiver. `slash` is what follows the endpoint's URL.

    Prometheus turns a resource's attributes, other than the identifying ones, into a series
    `target_info` with samples at each request's times, and refuses the whole request if one of
    those is out of order. So only the state, whose times rise, has such a resource, and that names
    the run. The points carry the same attributes themselves.
    """

    encoding = otlp
    _point_bytes = 350  # Its two data points each repeat the attributes.

    def __init__(self, endpoint: Endpoint, origin: Origin, settings: Settings, slash: str) -> None:
        super().__init__(endpoint, origin)
        self._settings, self._slash, self._once = settings, slash, WarnOnce()
        self._described = {k: v for k, v in settings.resource.items() if k not in IDENTIFYING}

    def begin(self, batch: Batch, columns: list[MetricSamples]) -> None:
        run, given = batch.run, self._settings.resource
        self._service = {"service.name": run.job} | {k: given[k] for k in IDENTIFYING if k in given}
        own = {"mlmetrics.job": run.job, "mlmetrics.run": run.run_id}
        self._resource = self._service | self._described | own if self._described else self._service
        super().begin(batch, columns)

    def _encode(self, columns: list[MetricSamples], **more: str) -> bytes:
        series = []
        for name, times, steps, values, lane in columns:
            named = {**self._described, **self._labels_of(lane), **more}
            for family, numbers in ((HISTORY_VALUE, values), (HISTORY_STEP, steps)):
                identity = otlp.labels(family, {**named, "metric": name})
                series += [identity + sample for sample in otlp.samples(times, numbers)]
        return otlp.request(self._service, series)

    def _encode_state(self, series: Sequence[bytes]) -> bytes:
        return otlp.request(self._resource, series)

    def _write(self, body: bytes, deadline: float) -> Refusal | None:
        settings = self._settings
        try:
            answer = self._client.request(
                "POST",
                self._slash,
                data=packed(body, settings),
                headers=headers(settings),
                timeout=min(seconds_until(deadline), settings.timeout),
            )
        except HttpError as error:
            if error.status in _RETRIED:
                raise RetryLater(str(error), error.retry_after) from error
            if (cause := cause_of(error)) is Cause.NO_RECEIVER:
                return Refusal(Cause.OTHER, HttpError(f"{error}{_NO_RECEIVER}", error.status))
            return Refusal(cause, error)
        if is_page(answer.content[:100].decode(errors="replace")):
            return Refusal(Cause.OTHER, HttpError("it answers with a web page; check the URL"))
        rejected, said = otlp.partial_success(answer.content)
        shown = without_credentials(short_repr(said, 500)) if said else "it gave no reason"
        if rejected:
            # A receiver does not say which. What it objects to, a value and its step share.
            partial = HttpError(f"it rejected {rejected:,} data points: {shown}")
            return Refusal(Cause.OTHER, partial, math.ceil(rejected / 2))
        if said:
            self._once.warn("", f"{self._client.url} took everything, with a warning: {shown}.")
        return None


def headers(settings: Settings) -> dict[str, str]:
    compression = {"Content-Encoding": "gzip"} if settings.gzip else {}
    return {"Content-Type": otlp.CONTENT_TYPE, **compression}


def packed(message: bytes, settings: Settings) -> bytes:
    return gzip.compress(message, 1, mtime=0) if settings.gzip else message


def is_page(text: str) -> bool:
    return text.lstrip().lower().startswith(("<!doctype", "<html"))
