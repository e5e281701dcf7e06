"""Tells a person of a run's alerts and of its end, through a webhook or Apprise."""

from __future__ import annotations

import hashlib
import json
import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from mlmetrics._formats.notification import Notification, news_of
from mlmetrics._net.endpoint import Endpoint, Http, endpoint, variables_of
from mlmetrics._util.log import optional
from mlmetrics.sinks._base import BaseSink, Batch, Finding, Rejected, RetryLater
from mlmetrics.sinks._picklable import PicklableSink

# This many messages may come in quick succession. Then alerts wait, and go out together.
_BURST, _SECONDS_A_MESSAGE = 5, 60.0
_URL = re.compile(r"([a-z][a-z0-9+]{0,30})://([^/?#]*)(.*)", re.IGNORECASE | re.DOTALL)
_APPRISE_TYPES = {"info": "info", "warning": "warning", "error": "failure"}

_is_using_url = ContextVar("is_using_url", default=False)


class Notify(PicklableSink):
    """Sends each alert of a run, and its end, once.

    An http or https `url` gets JSON. Any other, such as `slack://...` or `mailto://...`, is one of
    Apprise's, and needs the notify extra. The URL is a secret: no message or file shows it.
    """

    __module__ = "mlmetrics.sinks"
    max_batch_points = 0
    needs_heartbeat = True  # so that alerts which have waited go out
    _variables = variables_of("notify")

    def __init__(self, url: str, *, http: Http | None = None) -> None:
        self._arguments = {"url": url, "http": http}
        if not (parts := _URL.fullmatch(url.strip() if isinstance(url, str) else "")):
            raise ValueError("it needs a URL, as in notify=https://host/hook or notify=slack://...")
        if parts[2].startswith("***"):
            raise ValueError("messages hide its URL behind ***; give the URL itself")
        scheme, digest = parts[1].lower(), hashlib.sha256(parts[0].encode(errors="replace"))
        self.spec = f"notify={scheme}://***{digest.hexdigest()[:8]}"
        self._deliver: Callable[[Notification, float], None]
        if scheme in ("http", "https"):
            server = endpoint(f"{scheme}://{parts[2]}", http, "notify")
            self._deliver = partial(_post, server, parts[3])
        else:
            _service(parts[0])
            self._deliver = partial(_through_apprise, parts[0])

    def open(self, state: Any) -> None:
        self._told: list[str] = list(state or ())
        self._messages_left, self._counted_at = float(_BURST), time.monotonic()

    def send(self, batch: Batch, timeout: float) -> None:
        if (news := news_of(batch.run, self._told)) is None:
            return
        now = time.monotonic()
        earned = (now - self._counted_at) / _SECONDS_A_MESSAGE
        self._messages_left, self._counted_at = min(self._messages_left + earned, _BURST), now
        if self._messages_left >= 1 or batch.run.state != "running":
            self._deliver(news, timeout)
            self._told, self._messages_left = news.told, self._messages_left - 1

    def saved_state(self) -> list[str]:
        return self._told

    def check(self, timeout: float) -> Finding:
        return Finding(
            "ok", "its URL is well formed; it is not tried, as that would send a message"
        )

    @classmethod
    def _from_target(cls, target: str | None) -> BaseSink:
        return cls(target or "")


def _is_safe_to_log(record: logging.LogRecord) -> bool:
    gives_a_reason = record.name == "apprise" and record.levelno >= logging.WARNING
    return gives_a_reason or not _is_using_url.get()


@contextmanager
def _unlogged() -> Iterator[None]:
    """These libraries log whole URLs. The records of the program's own requests still pass."""
    for name in ("urllib3.connection", "urllib3.connectionpool", "apprise"):
        logging.getLogger(name).addFilter(_is_safe_to_log)
    token = _is_using_url.set(True)
    try:
        yield
    finally:
        _is_using_url.reset(token)


@_unlogged()
def _post(server: Endpoint, path: str, news: Notification, timeout: float) -> None:
    from mlmetrics._net.http import Client, HttpError

    body, headers = json.dumps(news.as_json()).encode(), {"Content-Type": "application/json"}
    try:
        with closing(Client(server)) as client:
            client.request("POST", path, data=body, headers=headers, timeout=timeout)
    except HttpError as error:
        # A server's explanation often repeats the path, which is the secret.
        problem = f"HTTP {error.status}" if error.status else "no answer from the webhook"
        problem += f" ({error.tls_reason})" if error.tls_reason else ""
        if error.permanent:
            raise Rejected(f"{problem}; check the URL") from None
        raise RetryLater(problem, error.retry_after) from None


@_unlogged()
def _service(url: str) -> Any:
    service = optional("apprise", "'mlmetrics-sdk[notify]'", "This kind of notify URL").Apprise()
    if not service.add(url):
        raise ValueError("Apprise does not accept this URL; its manual has each service's form")
    return service


@_unlogged()
def _through_apprise(url: str, news: Notification, timeout: float) -> None:
    kind = _APPRISE_TYPES[news.level]
    if not _service(url).notify(news.body(), news.title(), notify_type=kind, body_format="text"):
        raise RetryLater("the service did not take the message; the logger apprise has the reason")
