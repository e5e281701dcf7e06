"""The runs on a Pushgateway."""

from __future__ import annotations

import threading
import time
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from .._diagnostics import Once
from .._history import History
from .._http.client import Client, HttpError
from .._model import RunInfo
from .._prometheus import schema
from ._base import NoHistory, Reader, RunView, view_of

TIMEOUT = 30.0


class GatewayReader(Reader):
    _has_history = False

    def __init__(self, client: Client) -> None:
        self._client = client
        self._location = client.url
        self._lock = threading.Lock()
        self._polled_at = -1.0
        self._runs: list[RunInfo] = []
        self._once = Once()

    def _find(self, job: str | None, run_id: str | None) -> list[RunView]:
        # The API has no filter, so callers share a poll: any that began after they asked.
        asked = time.monotonic()
        with self._lock:
            if self._polled_at <= asked:
                began = time.monotonic()
                self._runs = list(self._poll())
                self._polled_at = began
            runs = self._runs
        return [view_of(run, self._no_history) for run in runs if run_id in (None, run.run_id)]

    def _poll(self) -> Iterator[RunInfo]:
        try:
            groups = self._client.request("GET", "/api/v1/metrics", timeout=TIMEOUT).json()["data"]
        except HttpError as error:
            raise HttpError(f"{self._location}: {error}", error.status) from None
        except (ValueError, KeyError, TypeError):
            raise HttpError(f"{self._location} did not answer as a Pushgateway does") from None
        for group in groups or ():
            key = group["labels"]
            if key.keys() == {"job", "run"} and schema.STATE in group:
                try:
                    run = schema.decode(key["job"], key["run"], _samples(group))
                except (KeyError, TypeError, ValueError, OverflowError):
                    self._once.warn(
                        str(key), f"The group {key} is left out: it is not a whole run."
                    )
                else:
                    yield from [run] if run else []

    def _no_history(self, names: Collection[str] | None, superseded: bool) -> Mapping[str, History]:
        raise NoHistory(
            f"{self._location} is a Pushgateway, which keeps summaries but no history. Read the "
            "run's MLMETRICS_DIR, or a Prometheus that the remote-write sink sends to."
        )


def _samples(group: Mapping[str, Any]) -> Iterator[schema.Sample]:
    for family in schema.HELP.keys() & group.keys():
        for series in group[family]["metrics"]:
            yield schema.Sample(family, series["labels"], float(series["value"]))
