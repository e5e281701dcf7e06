"""Requests to one endpoint."""

from __future__ import annotations

import base64
import http.client
import io
import os
import socket
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.connectionpool import HTTPConnectionPool, HTTPSConnectionPool

from mlmetrics._net.endpoint import Endpoint
from mlmetrics._util.log import without_credentials

_LONGEST_EXPLANATION = 500


class HttpError(ConnectionError):
    """A request that failed. `status` is None if there was no answer."""

    def __init__(self, message: str, status: int | None = None, retry_after: float = 0) -> None:
        super().__init__(message)
        self.status, self.retry_after = status, retry_after

    @property
    def permanent(self) -> bool:
        return self.status is not None and self.status < 500 and self.status not in (408, 429)


class Client:
    """For one thread at a time. It connects on first use, and again after `close()`."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.url = endpoint.url
        self._query = endpoint.query
        options = endpoint.http
        self._session = session = requests.Session()
        for scheme in ("http://", "https://"):
            session.mount(scheme, _Adapter(pool_connections=1, pool_maxsize=1))
        session.headers.update({"User-Agent": "mlmetrics", **(options.headers or {})})
        secrets = [self._query, *(options.headers or {}).values()]
        if options.token is not None:
            secrets.append(options.token.strip())
            session.headers["Authorization"] = f"Bearer {secrets[-1]}"
        elif callable(options.auth):
            session.auth = options.auth
        elif options.auth is not None:
            secrets += [options.auth[1], base64.b64encode(":".join(options.auth).encode()).decode()]
            session.headers["Authorization"] = f"Basic {secrets[-1]}"
        if session.auth is None and "Authorization" in session.headers:
            session.auth = _as_it_is  # Without an auth object, ~/.netrc would take precedence.
        self._secrets = sorted((s for s in secrets if len(s) > 3), key=len, reverse=True)
        certificate = options.client_cert
        if isinstance(certificate, tuple | list):
            session.cert = os.path.abspath(certificate[0]), os.path.abspath(certificate[1])
        elif certificate:
            session.cert = os.path.abspath(certificate)
        # Passed with each request, since REQUESTS_CA_BUNDLE would beat the session's setting.
        self._verify = os.path.abspath(options.ca_bundle) if options.ca_bundle else True

    def request(
        self,
        method: str,
        path: str = "",
        *,
        timeout: float,
        data: bytes | Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> requests.Response:
        """The answer, if it is a success. A redirect is not: following it would lose the body."""
        try:
            answer = self._session.request(
                method,
                self.url + path,
                params=self._query,
                data=data,
                headers=headers,
                timeout=timeout,
                allow_redirects=False,
                verify=self._verify,
            )
        except (requests.RequestException, OSError) as error:
            raise HttpError(self._safe(_cause(error, timeout))) from None
        if answer.status_code >= 300:
            raise HttpError(self._explain(answer), answer.status_code, _retry_after(answer))
        return answer

    def close(self) -> None:
        self._session.close()

    def _explain(self, answer: requests.Response) -> str:
        if answer.is_redirect:
            target = answer.headers["Location"].partition("?")[0]
            body = f"a redirect to {target}, which is not followed; use the final URL"
        else:
            body = " ".join(answer.content[:10_000].decode(errors="replace").split())
        if answer.status_code in (401, 403):
            body += " (check the credentials)"
        shown = "".join(filter(str.isprintable, self._safe(body)[:_LONGEST_EXPLANATION]))
        return f"HTTP {answer.status_code}: {shown or answer.reason}"

    def _safe(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return without_credentials(text)


def _as_it_is(request: requests.PreparedRequest) -> requests.PreparedRequest:
    return request


def _cause(error: BaseException, timeout: float) -> str:
    """The operating system's few words, from under the wrappers of requests and urllib3."""
    link: BaseException | None = error
    while link is not None:
        if isinstance(link, OSError | http.client.HTTPException):
            error = link
        link = link.__cause__ or link.__context__
    if isinstance(error, TimeoutError):
        return f"no whole answer within {timeout:.3g} s"
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def _retry_after(answer: requests.Response) -> float:
    text, wait = answer.headers.get("Retry-After", "").strip(), 0.0
    with suppress(TypeError, ValueError):
        wait = (
            int(text) if text.isdigit() else parsedate_to_datetime(text).timestamp() - time.time()
        )
    return min(max(wait, 0.0), 600.0)


class _Timed(io.RawIOBase):
    """Holds a whole answer to the socket's timeout.

    The timeout alone applies to each read, so a server that trickles bytes never reaches it.
    """

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._raw = connection.makefile("rb", buffering=0)
        self._deadline = time.monotonic() + (connection.gettimeout() or 3600)

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._raw.fileno()

    def readinto(self, buffer: Any) -> int | None:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError
        self._socket.settimeout(left)
        return self._raw.readinto(buffer)

    def close(self) -> None:
        self._raw.close()
        super().close()


class _Response(http.client.HTTPResponse):
    def __init__(self, sock: socket.socket, *args: Any, **kwargs: Any) -> None:
        super().__init__(sock, *args, **kwargs)
        untimed, self.fp = self.fp, io.BufferedReader(_Timed(sock))
        untimed.close()


class _Connection(HTTPConnection):
    response_class = _Response


class _SecureConnection(HTTPSConnection):
    response_class = _Response


class _Pool(HTTPConnectionPool):
    ConnectionCls = _Connection


class _SecurePool(HTTPSConnectionPool):
    ConnectionCls = _SecureConnection


class _Adapter(HTTPAdapter):
    def init_poolmanager(self, *args: Any, **kwargs: Any) -> None:
        super().init_poolmanager(*args, **kwargs)
        self.poolmanager.pool_classes_by_scheme = {"http": _Pool, "https": _SecurePool}

    def proxy_manager_for(self, proxy: str, **kwargs: Any) -> Any:
        manager = super().proxy_manager_for(proxy, **kwargs)
        if not proxy.lower().startswith("socks"):
            manager.pool_classes_by_scheme = self.poolmanager.pool_classes_by_scheme
        return manager
