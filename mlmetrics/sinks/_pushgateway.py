"""Puts a run's whole state on a Pushgateway, so each push is safe to repeat and heals a restart."""

from __future__ import annotations

from .._http.options import Http
from .._prometheus import schema
from ._base import Batch
from ._web import WebSink


class Pushgateway(WebSink):
    """`url` may be `host:9091`, and may have a path prefix. `interval` is in seconds."""

    _kind = "pushgateway"
    _most = 0
    _heartbeat = True
    # A gateway checks its whole store at each push, so a full one needs its clients to slow down.
    _paced = True

    def __init__(
        self, url: str, *, interval: float | None = None, http: Http | None = None
    ) -> None:
        from .._prometheus import exposition

        super().__init__(url, interval=interval, http=http)
        self._render = exposition.render
        self._headers = {"Content-Type": exposition.CONTENT_TYPE}

    def send(self, batch: Batch, timeout: float) -> None:
        body = self._render(schema.encode(batch.run))
        self._write(
            "PUT", schema.group_path(batch.run.job, batch.run.run_id), body, self._headers, timeout
        )
