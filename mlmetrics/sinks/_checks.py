"""Checks for `mlmetrics doctor` that several kinds of sink share. None stores anything."""

from __future__ import annotations

import os
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from mlmetrics._net.endpoint import SIGV4_REGION, Endpoint, prefix_of
from mlmetrics.sinks._base import Finding

if TYPE_CHECKING:
    from mlmetrics._net.http import HttpError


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
    reason = isinstance(cause, OSError) and cause.strerror
    return Finding("problem", f"it cannot be reached: {reason or cause}", fix)


def wants_https(error: HttpError) -> bool:
    # Go's servers and nginx say so only in the body of their answer.
    return any(words in error.body for words in ("request to an HTTPS server", "to HTTPS port"))


def http_fault(error: HttpError, prefix: str) -> Finding | None:
    """Explain a failure that any server can have. `prefix` begins the credentials' variables."""
    text = str(error)
    if error.status in (401, 403):
        fix = f"Check {prefix}_TOKEN, or {prefix}_USERNAME and _PASSWORD, or {prefix}_HEADERS."
        if SIGV4_REGION.startswith(prefix):
            fix += f" Amazon's service needs {SIGV4_REGION}."
        if prefix == prefix_of("otlp"):
            fix += " OTEL_EXPORTER_OTLP_HEADERS applies too."
        return Finding("problem", f"it is not authorised: {text}", fix)
    if wants_https(error):
        return Finding("problem", "it speaks HTTPS, and the URL says http", "Write https://.")
    if error.status is not None and 300 <= error.status < 400:
        return Finding("problem", text)
    if error.status is not None and not error.permanent:
        fix = "A run would try again. See the log of the server or proxy."
        return Finding("problem", text, fix)
    if error.status is not None:
        return None
    if error.tls_reason == "CERTIFICATE_VERIFY_FAILED":
        fix = f"Set {prefix}_CA_BUNDLE to the issuer's certificate, and use the host that it names."
        return Finding("problem", f"its certificate is not trusted: {text}", fix)
    if "CERTIFICATE" in error.tls_reason:
        return Finding("problem", f"it wants a certificate: {text}", f"Set {prefix}_CLIENT_CERT.")
    if error.tls_reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
        return Finding("problem", "it does not speak HTTPS on this port", "Write http://.")
    return unreachable(text)


def identify(endpoint: Endpoint, timeout: float) -> tuple[str | None, str]:
    """The kind and URL of the server at the endpoint, or at a shorter path of it, if any."""
    from mlmetrics._formats.prometheus.detect import server_kind
    from mlmetrics._net.http import Client

    parts = urlsplit(endpoint.url)
    steps = parts.path.split("/")
    for length in range(min(len(steps), 4), 0, -1):
        url = parts._replace(path="/".join(steps[:length])).geturl()
        with closing(Client(replace(endpoint, url=url))) as client, suppress(ConnectionError):
            return server_kind(client, timeout), url
    return None, ""
