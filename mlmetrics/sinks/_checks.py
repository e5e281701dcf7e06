"""What `mlmetrics doctor` learns about a sink, and the probes that several kinds share.

A probe stores nothing, on disk or on a server.
"""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal
from urllib.parse import urlsplit

from mlmetrics._net.endpoint import Endpoint

if TYPE_CHECKING:
    from mlmetrics._net.http import HttpError


@dataclass(frozen=True)
class Finding:
    """A `problem` keeps metrics from arriving. A `warning` may, or could not be checked."""

    level: Literal["ok", "warning", "problem"]
    text: str
    fix: str | None = None


def writable(path: Path, *, directory: bool) -> Finding:
    """Whether a run could write this file, or in this directory, making its parents as needed."""
    existing = next((each for each in (path, *path.parents) if os.path.exists(each)), path)
    if (directory or existing != path) and not os.path.isdir(existing):
        return Finding("problem", f"{existing} is not a directory", "Choose another path.")
    if not os.access(existing, os.W_OK | (os.X_OK if os.path.isdir(existing) else 0)):
        fix = "Choose another path, or change its permissions or its mount."
        return Finding("problem", f"this user cannot write to {existing}", fix)
    return Finding("ok", "it is writable" if existing == path else "a run can create it")


def unreachable(cause: object) -> Finding:
    fix = "Check the host and port, that the server is running, and any firewall or proxy."
    return Finding(
        "problem", f"it cannot be reached: {getattr(cause, 'strerror', 0) or cause}", fix
    )


def http_fault(error: HttpError, prefix: str) -> Finding | None:
    """For failures that any server can have. `prefix` is that of the credentials' variables."""
    text = str(error)
    if error.status in (401, 403):
        fix = f"Check {prefix}_TOKEN, or {prefix}_USERNAME and _PASSWORD, or {prefix}_HEADERS."
        return Finding("problem", f"it is not authorised: {text}", fix)
    if "HTTP request to an HTTPS server" in text or "sent to HTTPS port" in text:
        return Finding("problem", "it speaks HTTPS, and the URL says http", "Write https://.")
    if error.status is not None and 300 <= error.status < 400:
        return Finding("problem", text)
    if error.status is not None and not error.permanent:
        return Finding(
            "problem", text, "A run would try again. See the log of the server or proxy."
        )
    if error.status is not None:
        return None
    if "CERTIFICATE_VERIFY_FAILED" in text:
        fix = f"Set {prefix}_CA_BUNDLE to the issuer's certificate, and use the host that it names."
        return Finding("problem", f"its certificate is not trusted: {text}", fix)
    if "CERTIFICATE" in text:
        return Finding("problem", f"it wants a certificate: {text}", f"Set {prefix}_CLIENT_CERT.")
    if "WRONG_VERSION_NUMBER" in text or "RECORD_LAYER_FAILURE" in text:
        return Finding("problem", "it does not speak HTTPS on this port", "Write http://.")
    return unreachable(text)


@dataclass(frozen=True)
class Server:
    kind: Literal["pushgateway", "prometheus"]
    url: str


def identify(endpoint: Endpoint, timeout: float) -> Server | None:
    """What is really there: at the URL, or at a shorter path of it."""
    from mlmetrics._formats.prometheus import query
    from mlmetrics._net.http import Client

    parts = urlsplit(endpoint.url)
    steps = parts.path.split("/")
    for length in range(min(len(steps), 4), 0, -1):
        url = parts._replace(path="/".join(steps[:length])).geturl()
        client = Client(Endpoint(url, endpoint.query, endpoint.http))
        try:
            with suppress(ConnectionError, ValueError, LookupError, TypeError):
                status = client.request("GET", "/api/v1/status", timeout=timeout).json()
                if "persistence.file" in status["data"]["flags"]:
                    return Server("pushgateway", url)
            with suppress(ConnectionError):
                query.Api(client).instant("vector(1)", timeout=timeout)
                return Server("prometheus", url)
        finally:
            client.close()
    return None
