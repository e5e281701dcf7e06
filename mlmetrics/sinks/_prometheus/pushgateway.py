"""Puts a run's whole state on a Pushgateway, so each push is safe to repeat and heals a restart."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from mlmetrics._formats.prometheus import groups, schema
from mlmetrics._net.endpoint import Http, variables_of
from mlmetrics.sinks._base import Batch, Finding, Rejected
from mlmetrics.sinks._checks import identify
from mlmetrics.sinks._http_sink import HttpSink

if TYPE_CHECKING:
    from mlmetrics.sinks._prometheus.gateway_store import GatewayStore, Listing


class Pushgateway(HttpSink):
    """A sink that keeps each run's latest state on a Prometheus Pushgateway.

    `url` may be `host:9091`, and may have a path prefix. `interval` is in seconds.
    """

    __module__ = "mlmetrics.sinks"
    _kind = "pushgateway"
    _variables = variables_of(_kind)
    max_batch_points = 0
    needs_heartbeat = True
    saves_cursor = False
    # A gateway checks its whole store at each push, so a full one needs its clients to slow down.
    adaptive_interval = True
    _store: GatewayStore | None = None

    def __init__(
        self, url: str, *, interval: float | None = None, http: Http | None = None
    ) -> None:
        from mlmetrics._formats.prometheus import exposition  # It loads prometheus_client.

        super().__init__(url, interval=interval, http=http)
        self._render, self._render_attempt = exposition.render, exposition.render_attempt
        self._headers = {"Content-Type": exposition.CONTENT_TYPE}
        self._destination = self._with_tenant()
        self._listings: list[Listing] = []

    def open(self, state: Any) -> None:
        from mlmetrics.sinks._prometheus.gateway_store import GatewayStore

        super().open(state)
        self._store = GatewayStore(self._endpoint, self._client, self._listings)

    def _is_up(self, timeout: float) -> bool:
        return self._answers("GET", groups.HEALTH_PATH, timeout)

    def check(self, timeout: float) -> Finding:
        from mlmetrics.sinks._prometheus.gateway_load import crowding

        # A push that does not parse meets the same access checks as a real one, and is not stored.
        path = schema.group_path("mlmetrics", "doctor")
        answer = self._probe("PUT", path, b"{not a sample\n", self._headers, timeout)
        if isinstance(answer, Finding):
            return answer
        if answer[0] == 400 and "parsing error" in answer[1]:
            advice = (
                "Prometheus must scrape it with `honor_labels: true`; --prometheus checks that."
            )
            crowded = crowding(self._endpoint, timeout)
            return crowded or Finding("ok", "it is a Pushgateway, and accepts pushes", advice)
        kind, url = identify(self._endpoint, timeout)
        if kind == "prometheus" and answer[0] >= 400:
            fix = f"Give the Pushgateway's URL (port 9091, usually), or use remote-write={url}"
            return Finding("problem", "it is a Prometheus, not a Pushgateway", fix)
        if kind == "pushgateway" and url != self._endpoint.url:
            return Finding("problem", "the URL's path is wrong", f"Use {url}")
        if answer[0] < 300:
            text = "it accepted a malformed push, which a Pushgateway does not"
            return Finding("warning", text, "Check that the URL is not that of another server.")
        fix = "Check the port and the path prefix."
        return Finding("problem", f"it does not answer as a Pushgateway does: {answer[1]}", fix)

    def send(self, batch: Batch, timeout: float) -> None:
        run, store = batch.run, self._store
        if store is None:  # A user's sink wraps this one, and has not opened it.
            self.open(None)
            return self.send(batch, timeout)
        with suppress(Rejected):  # A proxy may allow only the group of the whole run.
            for stored in store.unsent(run):
                path = schema.group_path(run.job, run.run_id, stored.facts.id)
                self._write("PUT", path, self._render_attempt(stored), self._headers, timeout)
                store.note_sent(stored)
            store.remove_redundant(run, timeout)
        if whole := store.whole_run(run):
            path = schema.group_path(run.job, run.run_id)
            self._write("PUT", path, self._render(whole, {}), self._headers, timeout)
        return None
