"""The runs at a URL, which may be a Pushgateway's or a Prometheus's."""

from __future__ import annotations

import threading
from contextlib import suppress
from dataclasses import replace
from urllib.parse import urlsplit

from mlmetrics._delivery.feed import Source
from mlmetrics._formats.prometheus import query
from mlmetrics._net.endpoint import Http, endpoint
from mlmetrics._net.http import Client, HttpError
from mlmetrics._util.env import env
from mlmetrics.readers._base import Reader, RunView
from mlmetrics.readers._gateway import TIMEOUT, GatewayReader
from mlmetrics.readers._prometheus import PrometheusReader

_KINDS = "pushgateway", "remote-write"


class ServerReader(Reader):
    """Finds out which at the first answer, so that a server need not be up yet."""

    def __init__(self, url: str, http: Http | None) -> None:
        plain = endpoint(url, None, None).url
        sent_to = {kind: _targets(kind) for kind in _KINDS}
        gateway, written = (
            endpoint(url, http, kind if _applies(kind, plain, sent_to) else None) for kind in _KINDS
        )
        self._location = plain.removesuffix(query.WRITE_PATH)
        self._gateway = GatewayReader(Client(gateway))
        self._client = Client(replace(written, url=self._location))
        self._same_options = gateway.http == written.http
        self._found: Reader | None = self._gateway if plain in sent_to["pushgateway"] else None
        self._lock = threading.Lock()

    def _find(self, job: str | None, run_id: str | None) -> list[RunView]:
        return self._actual()._find(job, run_id)

    def _sources(self, job: str | None, run_id: str | None) -> list[Source]:
        return self._actual()._sources(job, run_id)

    def _actual(self) -> Reader:
        with self._lock:
            self._found = self._found or self._detect()
            return self._found

    def _detect(self) -> Reader:
        try:
            query.Api(self._client).instant("vector(1)", timeout=TIMEOUT)
        except query.NotPrometheus:
            fault = None
        except HttpError as error:
            fault = HttpError(f"{self._location}: {error}", error.status)
            # With TLS settings of its own, a gateway may answer where this did not.
            if error.status is None and self._same_options:
                raise fault from None
        else:
            return PrometheusReader(self._client)
        try:
            self._gateway._find(None, None)
        except HttpError as error:
            starting = fault is not None and fault.status is not None and not fault.permanent
            if error.status not in (None, 404, 405) and not starting:
                raise
            if fault is None or fault.status in (404, 405):
                message = "did not answer as a Pushgateway does, nor as Prometheus does"
                fault = HttpError(f"{self._location} {message}; check its path", error.status)
            raise fault from None
        return self._gateway


def _targets(kind: str) -> set[str]:
    """The URLs that the environment has this kind of sink send to."""
    described = [text.partition("=") for text in (env("MLMETRICS_SINKS") or "").split(",")]
    urls = [url for word, _, url in described if word.strip().lower().replace("_", "-") == kind]
    if kind == "pushgateway" and (url := env("MLMETRICS_PUSHGATEWAY")):
        urls.append(url)
    found = set()
    for url in urls:
        found.add("")  # One that cannot be parsed still says that the credentials are another's.
        with suppress(ValueError):
            found.add(endpoint(url, None, None).url)
    return found


def _applies(kind: str, url: str, sent_to: dict[str, set[str]]) -> bool:
    """A kind's credentials are for its sink's host. With no such sink, for any but the other's."""
    at_home = [k for k, urls in sent_to.items() if _host(url) in map(_host, urls)]
    return kind in at_home or not (at_home or sent_to[kind])


def _host(url: str) -> str:
    return urlsplit(url).netloc.lower()
