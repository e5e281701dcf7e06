"""Puts a run's whole state on a Pushgateway, so each push is safe to repeat and heals a restart."""

from __future__ import annotations

from mlmetrics._formats.prometheus import schema
from mlmetrics._net.endpoint import Http, variables_of
from mlmetrics.sinks._base import Batch
from mlmetrics.sinks._checks import Finding, identify
from mlmetrics.sinks._http_sink import WebSink


class Pushgateway(WebSink):
    """`url` may be `host:9091`, and may have a path prefix. `interval` is in seconds."""

    _kind = "pushgateway"
    _variables = variables_of(_kind)
    _most = 0
    _heartbeat = True
    # A gateway checks its whole store at each push, so a full one needs its clients to slow down.
    _paced = True

    def __init__(
        self, url: str, *, interval: float | None = None, http: Http | None = None
    ) -> None:
        from mlmetrics._formats.prometheus import exposition

        super().__init__(url, interval=interval, http=http)
        self._render = exposition.render
        self._headers = {"Content-Type": exposition.CONTENT_TYPE}

    def _examine(self, timeout: float) -> Finding:
        # A push that does not parse meets the same access checks as a real one, and is not stored.
        path = schema.group_path("mlmetrics", "doctor")
        answer = self._probe("PUT", path, b"{not a sample\n", self._headers, timeout)
        if isinstance(answer, Finding):
            return answer
        if answer[0] == 400 and "parsing error" in answer[1]:
            advice = (
                "Prometheus must scrape it with `honor_labels: true`; --prometheus checks that."
            )
            return Finding("ok", "it is a Pushgateway, and accepts pushes", advice)
        server = identify(self._endpoint, timeout)
        if server and server.kind == "prometheus" and answer[0] >= 400:
            fix = (
                f"Give the Pushgateway's URL (port 9091, usually), or use remote-write={server.url}"
            )
            return Finding("problem", "it is a Prometheus, not a Pushgateway", fix)
        if server and server.kind == "pushgateway" and server.url != self._endpoint.url:
            return Finding("problem", "the URL's path is wrong", f"Use {server.url}")
        if answer[0] < 300:
            text = "it accepted a malformed push, which a Pushgateway does not"
            return Finding("warning", text, "Check that the URL is not that of another server.")
        fix = "Check the port and the path prefix."
        return Finding("problem", f"it does not answer as a Pushgateway does: {answer[1]}", fix)

    def send(self, batch: Batch, timeout: float) -> None:
        body = self._render(schema.encode(batch.run))
        self._write(
            "PUT", schema.group_path(batch.run.job, batch.run.run_id), body, self._headers, timeout
        )
