"""The runs on a Pushgateway."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import partial

from requests import Response

from mlmetrics._formats.prometheus import groups, schema
from mlmetrics._model import heartbeat_ceased, with_liveness
from mlmetrics._model.stored import added_up, whole_run
from mlmetrics._net.http import Client, HttpError
from mlmetrics._util.log import MALFORMED, WarnOnce
from mlmetrics.readers._base import Reader
from mlmetrics.readers._removal import Removal
from mlmetrics.readers._view import RunView, view_of, without_history

TIMEOUT = 30.0

_GATEWAYS_OWN = {"labels", "last_push_successful", groups.PUSH_TIME, "push_failure_time_seconds"}


class GatewayReader(Reader):
    def __init__(self, client: Client) -> None:
        super().__init__(client.url)
        self._client = client
        self._no_history = without_history(
            f"{self.location} is a Pushgateway, which keeps summaries but no history. Read the "
            "run's MLMETRICS_DIR, or a Prometheus that the remote-write sink sends to."
        )
        self._lock = threading.Lock()
        self._polled_at = -1.0
        self._runs: list[RunView] = []
        self._once = WarnOnce()

    def find_runs(self, job: str | None, run_id: str | None) -> list[RunView]:
        # The API has no filter, so callers share a poll: any that began after they asked.
        asked = time.monotonic()
        with self._lock:
            if self._polled_at <= asked:
                began = time.monotonic()
                found, now = self._groups()
                self._runs = [self._view(held, now) for held in self._decoded(found)]
                self._polled_at = began
            runs = self._runs
        return [run for run in runs if run_id in (None, run.run_id)]

    def _removals(self, job: str | None, run_id: str | None) -> list[Removal]:
        """The runs that match, oldest first."""
        with self._lock:
            found, now = self._groups()
        removals = []
        for held in self._decoded(found):
            view = self._view(held, now)
            if job in (None, view.job) and run_id in (None, view.run_id):
                whole = (group.keys() for group in held.groups if "attempt" not in group["labels"])
                foreign = sorted(set().union(*whole) - schema.HELP.keys() - _GATEWAYS_OWN)
                obstacle = f"its group also holds {foreign[0]}" if foreign else None
                removals.append(Removal(view, partial(self._delete, held), obstacle))
        return sorted(removals, key=lambda removal: removal.view.start_time)

    def _view(self, held: groups.Held, now: float) -> RunView:
        totals = added_up(held.attempts)
        run = whole_run(held.attempts, totals, has_history=False)
        # Silent by the gateway's clock too, since the run's or this host's may be wrong.
        pushed = held.pushed_at.get(totals.facts[-1].id, 0.0)
        silent = heartbeat_ceased(with_liveness(run, heartbeat=pushed), now)
        alive = None if silent or not run.liveness.interval else True
        return view_of(run, self._no_history, alive=alive)

    def _delete(self, held: groups.Held) -> None:
        with self._lock:
            for path in held.paths():
                self._request("DELETE", path)

    def _request(self, method: str, path: str) -> Response:
        try:
            return self._client.request(method, path, timeout=TIMEOUT)
        except HttpError as error:
            raise HttpError(f"{self.location}: {error}", error.status) from None

    def _groups(self) -> tuple[list[groups.Group], float]:
        """Every group, and the time by the gateway's clock."""
        answer, now = self._request("GET", groups.PATH), time.time()
        with suppress(TypeError, ValueError):
            now = parsedate_to_datetime(answer.headers.get("Date", "")).timestamp()
        try:
            return groups.checked(answer.json()), now
        except MALFORMED:
            raise HttpError(f"{self.location} did not answer as a Pushgateway does") from None

    def _decoded(self, found: list[groups.Group]) -> Iterator[groups.Held]:
        def warn(key: object) -> None:
            self._once.warn(str(key), f"The group {key} is left out: it is not a whole run.")

        return groups.runs_in(found, warn)
