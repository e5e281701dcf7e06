"""An HTTP client for one endpoint, with a deadline for each answer and no secret in its errors."""

from __future__ import annotations

import base64
import http.client
import io
import os
import socket
import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any

import requests
from requests.adapters import HTTPAdapter

from mlmetrics._net.endpoint import Endpoint
from mlmetrics._util import protobuf
from mlmetrics._util.errors import ServerError
from mlmetrics._util.log import without_credentials

# Of a body, unpacked. That of a refusal is only quoted from, so the rest of it is dropped.
MAX_ANSWER, _MAX_REFUSAL = 256 * 2**20, 2**20
_LONGEST_EXPLANATION = 500


class HttpError(ServerError):
    """An HTTP request that failed. `status` is None if there was no answer."""

    # Of an answer. The body may repeat a secret, so it is never shown.
    retry_after = 0.0
    body = ""
    # Where there was no answer: whether the server hung up, and OpenSSL's name for a TLS failure.
    was_reset = False
    tls_reason = ""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message, status)
        self.permanent = status is not None and status < 500 and status not in (408, 429)


class Client:
    """One kept-alive connection, for one thread at a time. It reconnects after `close()`."""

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
            session.auth = _keep_headers  # Without an auth object, ~/.netrc would take precedence.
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
                hooks={"response": _limit_body},
            )
        except (requests.RequestException, OSError) as error:
            raise self._no_answer(error, timeout) from None
        if answer.status_code >= 300:
            body = " ".join(_explanation(answer)[:10_000].decode(errors="replace").split())
            if token := answer.request.headers.get("X-Amz-Security-Token"):
                body = body.replace(token, "***")  # AWS repeats it when a signature is wrong.
            failure = HttpError(self._explain(answer, body), answer.status_code)
            failure.retry_after, failure.body = _retry_after(answer), body
            raise failure
        return answer

    def close(self) -> None:
        self._session.close()

    def _no_answer(self, error: BaseException, timeout: float) -> HttpError:
        """Reports the operating system's error, from under the wrappers of requests and urllib3."""
        link: BaseException | None = error
        while link is not None:
            if isinstance(link, OSError | http.client.HTTPException):
                error = link
            link = link.__cause__ or link.__context__
        if isinstance(error, TimeoutError):
            return HttpError(f"no whole answer within {timeout:.3g} s")
        text = isinstance(error, OSError) and error.strerror
        failure = HttpError(self._safe(text or str(error) or type(error).__name__))
        failure.unreachable = isinstance(error, ConnectionRefusedError | socket.gaierror)
        failure.was_reset = isinstance(error, ConnectionResetError | BrokenPipeError)
        if isinstance(error, ssl.SSLError):
            failure.tls_reason = vars(error).get("reason") or ""
        return failure

    def _explain(self, answer: requests.Response, body: str) -> str:
        kind = answer.headers.get("Content-Type", "")
        if answer.is_redirect:
            target = answer.headers["Location"].partition("?")[0]
            body = f"a redirect to {target}, which is not followed; use the final URL"
        elif body.startswith("<") and "html" in f"{body[:200]}{kind}".lower():
            body = f"{answer.reason} (the answer is a web page)"
        if answer.status_code in (401, 403):
            body += " (check the credentials)"
        shown = "".join(filter(str.isprintable, self._safe(body)[:_LONGEST_EXPLANATION]))
        return f"HTTP {answer.status_code}: {shown or answer.reason}"

    def _safe(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return without_credentials(text)


def _keep_headers(request: requests.PreparedRequest) -> requests.PreparedRequest:
    return request


def _limit_body(answer: requests.Response, **options: Any) -> None:
    """requests has no limit of its own, and reads every body through `iter_content`."""
    refused, parts = answer.status_code >= 300, answer.iter_content(2**16)

    def within_limit(*args: Any, **kwargs: Any) -> Iterator[bytes]:
        del answer.iter_content  # The cycle would keep the body until a garbage collection.
        left = _MAX_REFUSAL if refused else MAX_ANSWER
        for part in parts:
            if (left := left - len(part)) < 0:
                answer.close()
                if refused:
                    return
                raise OSError(f"its answer is larger than {MAX_ANSWER // 2**20} MiB, the limit")
            yield part

    answer.iter_content = within_limit  # type: ignore[method-assign]


def _explanation(answer: requests.Response) -> bytes:
    """The body or, of the `Status` in protobuf that an OTLP receiver answers with, its message."""
    body = answer.content
    if answer.headers.get("Content-Type", "").startswith("application/x-protobuf"):
        with suppress(KeyError, protobuf.Malformed):
            start, stop = protobuf.spans(body, 0, len(body))[protobuf.key(2, protobuf.SIZED)]
            return body[start:stop]
    return body


def _retry_after(answer: requests.Response) -> float:
    text, wait = answer.headers.get("Retry-After", "").strip(), 0.0
    with suppress(TypeError, ValueError):
        wait = (
            int(text) if text.isdigit() else parsedate_to_datetime(text).timestamp() - time.time()
        )
    return min(max(wait, 0.0), 600.0)


class _DeadlineReader(io.RawIOBase):
    """A socket reader that applies the socket's timeout to the whole answer.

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
        untimed, self.fp = self.fp, io.BufferedReader(_DeadlineReader(sock))
        untimed.close()


@cache
def _with_deadline(connection_class: type) -> type:
    return type(connection_class.__name__, (connection_class,), {"response_class": _Response})


class _Adapter(HTTPAdapter):
    def cert_verify(self, conn: Any, *args: Any, **kwargs: Any) -> None:
        # The one hook that gets the connection pool of each request, in every version of requests.
        conn.ConnectionCls = _with_deadline(type(conn).ConnectionCls)
        super().cert_verify(conn, *args, **kwargs)  # type: ignore[no-untyped-call]
