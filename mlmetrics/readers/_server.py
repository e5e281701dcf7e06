"""The runs at a URL, which may be a Pushgateway's or a Prometheus's."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import partial
from urllib.parse import urlsplit

from mlmetrics._formats.prometheus import query
from mlmetrics._net.endpoint import Endpoint, Http, endpoint
from mlmetrics._net.http import Client, HttpError
from mlmetrics._util.env import env
from mlmetrics.readers._base import Reader
from mlmetrics.readers._gateway import TIMEOUT, GatewayReader
from mlmetrics.readers._lazy import LazyReader
from mlmetrics.readers._prometheus import PrometheusReader

_KINDS = "pushgateway", "remote-write"


def open_server(url: str, http: Http | None) -> Reader:
    """The kind of server is detected at the first query, so it need not be up yet."""
    gateway, prometheus = endpoints(url, http)
    if gateway.url in _targets("pushgateway"):
        return GatewayReader(Client(gateway))
    return LazyReader(prometheus.url, partial(_detect, gateway, prometheus))


def endpoints(url: str, http: Http | None) -> tuple[Endpoint, Endpoint]:
    """How to ask the server as a Pushgateway and as a Prometheus: each has its own credentials."""
    plain = endpoint(url, None, None).url
    sent_to = {kind: _targets(kind) for kind in _KINDS}
    gateway, written = (
        endpoint(url, http, kind if _applies(kind, plain, sent_to) else None) for kind in _KINDS
    )
    return gateway, replace(written, url=plain.removesuffix(query.WRITE_PATH))


def _detect(gateway: Endpoint, prometheus: Endpoint) -> Reader:
    client = Client(prometheus)
    try:
        query.Api(client).instant("vector(1)", timeout=TIMEOUT)
    except query.NotPrometheus:
        fault = None
    except HttpError as error:
        fault = HttpError(f"{client.url}: {error}", error.status)
        # With TLS settings of its own, a gateway may answer where this did not.
        if error.status is None and gateway.http == prometheus.http:
            raise fault from None
    else:
        return PrometheusReader(client)
    reader = GatewayReader(Client(gateway))
    try:
        reader.find_runs(None, None)
    except HttpError as error:
        starting = fault is not None and fault.status is not None and not fault.permanent
        if error.status not in (None, 404, 405) and not starting:
            raise
        if fault is None or fault.status in (404, 405):
            message = "did not answer as a Pushgateway does, nor as Prometheus does"
            fault = HttpError(f"{client.url} {message}; check its path", error.status)
        raise fault from None
    return reader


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
    """Whether the credentials in this kind of sink's variables may be sent to `url`.

    They go only to that sink's host or, with no such sink, to any host but the other kind's.
    """
    same_host = [k for k, urls in sent_to.items() if _host(url) in map(_host, urls)]
    return kind in same_host or not (same_host or sent_to[kind])


def _host(url: str) -> str:
    return urlsplit(url).netloc.lower()
