"""The runs at a URL, which may be a Pushgateway's or a Prometheus's."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import partial
from urllib.parse import urlsplit

from mlmetrics._formats.prometheus import query
from mlmetrics._formats.prometheus.detect import server_kind
from mlmetrics._net.endpoint import Endpoint, Http, endpoint
from mlmetrics._net.http import Client
from mlmetrics.readers._base import Reader
from mlmetrics.readers._gateway import TIMEOUT, GatewayReader
from mlmetrics.readers._lazy import LazyReader
from mlmetrics.readers._prometheus import PrometheusReader
from mlmetrics.sinks._registry import targets_in_environment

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
    return gateway, replace(written, url=query.read_url(plain) or plain)


def _detect(gateway: Endpoint, prometheus: Endpoint) -> Reader:
    client, gateway_client = Client(prometheus), Client(gateway)
    own = None if gateway == prometheus else gateway_client
    if server_kind(client, TIMEOUT, gateway=own) == "prometheus":
        return PrometheusReader(client)
    return GatewayReader(gateway_client)


def _targets(kind: str) -> set[str]:
    """The URLs that the environment has this kind of sink send to."""
    found = set()
    for url in targets_in_environment(kind):
        found.add("")  # A URL that cannot be parsed still shows that this kind of sink is in use.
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
