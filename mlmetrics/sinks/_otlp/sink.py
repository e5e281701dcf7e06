"""Sends the series that remote write sends, as OTLP gauges."""

from __future__ import annotations

from dataclasses import replace
from urllib.parse import urlsplit

from mlmetrics import _pickles
from mlmetrics._formats import otlp
from mlmetrics._formats.prometheus import query
from mlmetrics._formats.prometheus.snapshot import OTLP, OWN_JOB, Origin
from mlmetrics._net.endpoint import Http, merged, variables_of
from mlmetrics.sinks._base import BaseSink, Finding
from mlmetrics.sinks._otlp.client import OtlpClient, headers, is_page, packed
from mlmetrics.sinks._otlp.settings import standard_settings, standard_url
from mlmetrics.sinks._prometheus.remote_write import SeriesWriter

_PATH = "/v1/metrics"
_GRPC_PORT = 4317

__getattr__ = _pickles.gone_from(__name__)


class Otlp(SeriesWriter):
    """A sink that sends every point, and the run's state, to an OpenTelemetry receiver over HTTP.

    `url` gets `/v1/metrics` unless it ends so. Without one, `OTEL_EXPORTER_OTLP_ENDPOINT` applies.
    """

    __module__ = "mlmetrics.sinks"
    _kind = "otlp"
    _variables = variables_of(_kind)
    max_batch_points = 4096

    def __init__(
        self, url: str | None = None, *, interval: float | None = None, http: Http | None = None
    ) -> None:
        otlp.protocol()
        self._settings = settings = standard_settings()
        url, is_whole = standard_url() if url is None else (url, False)
        super().__init__(url, interval=interval, http=http)
        given = self._endpoint
        path = "" if is_whole or given.url.endswith(_PATH) else _PATH
        self._slash = "/" if is_whole and urlsplit(url.strip()).path.endswith("/") else ""
        self._endpoint = replace(
            given, url=given.url + path, http=merged(settings.http, given.http)
        )
        self.spec += path + self._slash
        self._origin = Origin(OTLP, OWN_JOB if settings.names_the_service else "job")
        if query.read_url(self._endpoint.url):  # A collector cannot be asked what it has.
            self._destination = self._with_tenant()
        self.open(None)  # A user's sink may wrap this one, and never open it.

    @classmethod
    def _from_target(cls, target: str | None) -> BaseSink:
        return cls(target)

    def _new_writer(self) -> OtlpClient:
        return OtlpClient(self._endpoint, self._origin, self._settings, self._slash)

    def _is_up(self, timeout: float) -> bool:
        empty = {"data": packed(b"", self._settings), "headers": headers(self._settings)}
        return self._answers("POST", self._slash, timeout, **empty)

    def check(self, timeout: float) -> Finding:
        empty = packed(b"", self._settings)
        answer = self._probe("POST", self._slash, empty, headers(self._settings), timeout)
        if isinstance(answer, Finding):
            if urlsplit(self._endpoint.url).port == _GRPC_PORT:
                return replace(
                    answer, fix=f"Port {_GRPC_PORT} is for gRPC. HTTP is usually at 4318."
                )
            return answer
        status, text = answer
        if status < 300 and not is_page(text):
            return Finding("ok", "it accepts OTLP metrics")
        said = "it answers with a web page" if status < 300 else text
        fix = "Check the port and the path, and that the receiver has a pipeline for metrics."
        return Finding("problem", f"it does not take OTLP metrics: {said}", fix)
