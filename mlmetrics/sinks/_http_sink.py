"""What the sinks that speak HTTP share."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from contextlib import closing
from typing import Any
from urllib.parse import parse_qsl

from mlmetrics._net.endpoint import Http, endpoint, prefix_of
from mlmetrics._util.env import positive_seconds
from mlmetrics._util.redaction import Secrecy, secrecy
from mlmetrics.sinks._base import BaseSink, Finding, Rejected, RetryLater
from mlmetrics.sinks._checks import http_fault, wants_https
from mlmetrics.sinks._picklable import PicklableSink


class HttpSink(PicklableSink):
    """The base of the sinks that send to a URL. Each run has a connection of its own."""

    _kind: str
    max_parallel_runs = 4

    def __init__(
        self, url: str, *, interval: float | None = None, http: Http | None = None
    ) -> None:
        from mlmetrics._net.http import Client

        self._arguments = {"url": url, "interval": interval, "http": http}
        self._endpoint = endpoint(url, http, self._kind)
        self.spec = f"{self._kind}={self._endpoint.url}"
        self.interval = None if interval is None else positive_seconds(interval, "interval")
        self._client = Client(self._endpoint)

    @classmethod
    def _from_target(cls, target: str | None) -> BaseSink:
        if not target:
            raise ValueError(f"it needs a URL, as in {cls._kind}=http://host:port")
        return cls(target)

    def open(self, state: Any) -> None:
        self._client = type(self._client)(self._endpoint)

    def _write(
        self, method: str, path: str, body: bytes, headers: Mapping[str, str], timeout: float
    ) -> None:
        from mlmetrics._net.http import HttpError

        try:
            self._client.request(method, path, data=body, headers=headers, timeout=timeout)
        except HttpError as error:
            if error.permanent:
                raise Rejected(str(error)) from error
            raise RetryLater(str(error), error.retry_after) from error

    def _answers(self, method: str, path: str, timeout: float, **request: Any) -> bool:
        """Whether the server is there. A proxy in front of one that is not answers 502 to 504."""
        from mlmetrics._net.http import Client, HttpError

        with closing(Client(self._endpoint)) as client:
            try:
                client.request(method, path, timeout=timeout, **request)
            except HttpError as error:
                return error.status not in (None, 502, 503, 504)
        return True

    @property
    def _tenant(self) -> str:  # type: ignore[override]
        http = self._endpoint.http
        user = http.auth[0] if isinstance(http.auth, tuple | list) else None
        return _digest([user, *self._header_fields(secret=False)], 16)

    @property
    def _login(self) -> str:  # type: ignore[override]
        # Too short to confirm a guess at a password.
        http = self._endpoint.http
        return _digest([http.token, http.client_cert, *self._header_fields(secret=True)], 6)

    def _header_fields(self, *, secret: bool) -> list[tuple[str, str]]:
        """The headers and the fields of the query that are secrets, or those that are not."""
        headers = (
            (name.lower(), text) for name, text in (self._endpoint.http.headers or {}).items()
        )
        fields = [*headers, *parse_qsl(self._endpoint.query)]
        return sorted(each for each in fields if (secrecy(each[0]) > Secrecy.UNLIKELY) == secret)

    def _with_tenant(self) -> str:
        """The spec, and what may select a tenant there. A token is left out, as it changes."""
        http = self._endpoint.http
        user = http.auth[0] if isinstance(http.auth, tuple | list) else None
        headers = {name.lower(): value for name, value in (http.headers or {}).items()}
        headers.pop("authorization", None)
        return repr((self.spec, self._endpoint.query, user, sorted(headers.items())))

    def _probe(
        self, method: str, path: str, body: bytes, headers: Mapping[str, str], timeout: float
    ) -> Finding | tuple[int, str]:
        """The status and text of the answer to a harmless write, or why there is no real answer."""
        from mlmetrics._net.http import Client, HttpError

        with closing(Client(self._endpoint)) as client:
            try:
                answer = client.request(method, path, data=body, headers=headers, timeout=timeout)
            except HttpError as first:
                error = first
                # A TLS server resets a plain request whose body it has not read, and its
                # explanation is lost. A request without a body gets it.
                if error.was_reset:
                    try:
                        client.request("GET", timeout=timeout)
                    except HttpError as second:
                        error = second if wants_https(second) else error
                return http_fault(error, prefix_of(self._kind)) or (error.status or 0, str(error))
        return answer.status_code, answer.text

    def close(self) -> None:
        self._client.close()


def _digest(parts: list[Any], length: int) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:length] if any(parts) else ""
