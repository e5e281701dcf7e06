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
        self._render = exposition.render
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
        if store and store.superseded:
            return
        body = self._render(run, {})
        rank = run.order.rank if run.order and store and store.has_predecessor else None
        if rank:
            with suppress(Rejected):  # A proxy may allow only the run's own group.
                path = groups.copy_path(run, rank)
                self._write("PUT", path, groups.as_copy(body), self._headers, timeout)
        self._write("PUT", schema.group_path(run.job, run.run_id), body, self._headers, timeout)
        if store and rank:
            store.remove_older_copies(rank, timeout)
