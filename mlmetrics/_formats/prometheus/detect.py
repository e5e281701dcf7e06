"""Tells a Prometheus from a Pushgateway, for `read()` and for `doctor`."""

from __future__ import annotations

from contextlib import suppress
from typing import Literal

from mlmetrics._formats.prometheus import query
from mlmetrics._net.http import Client, HttpError
from mlmetrics._util.log import MALFORMED


def server_kind(
    client: Client, timeout: float, *, gateway: Client | None = None
) -> Literal["prometheus", "pushgateway"]:
    """Raises `HttpError` if it is neither. Pass `gateway` if a gateway has other credentials."""
    try:
        query.Api(client).instant("vector(1)", timeout=timeout)
    except query.PartialAnswer:
        return "prometheus"
    except query.NotPrometheus:
        fault = None
    except HttpError as error:
        fault = HttpError(f"{client.url}: {error}", error.status)
        # With TLS settings of its own, a gateway may answer where this did not.
        if error.status is None and gateway is None:
            raise fault from None
    else:
        return "prometheus"
    status = None
    try:
        answer = (gateway or client).request("GET", "/api/v1/metrics", timeout=timeout)
        with suppress(*MALFORMED):
            if "data" in answer.json():
                return "pushgateway"
    except HttpError as error:
        status = error.status
        starting = fault is not None and fault.status is not None and not fault.permanent
        if status not in (None, 404, 405) and not starting:
            raise HttpError(f"{client.url}: {error}", status) from None
    if fault is None or fault.status in (404, 405):
        message = "did not answer as a Pushgateway does, nor as Prometheus does"
        fault = HttpError(f"{client.url} {message}; check its path", status)
    raise fault
