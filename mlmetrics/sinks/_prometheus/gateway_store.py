"""Asks a Pushgateway for one run. Its API has no filter, so a full one takes many seconds."""

from __future__ import annotations

import json
import re
import time
from contextlib import closing, suppress
from functools import cached_property

from mlmetrics._formats.prometheus import groups, schema
from mlmetrics._model import RunInfo
from mlmetrics._model.attempts import Unknown
from mlmetrics._model.stored import StoredAttempt
from mlmetrics._net.endpoint import Endpoint
from mlmetrics._net.http import Client, HttpError
from mlmetrics._process.fork_guard import apart_from_forks
from mlmetrics._util.threads import Worker, wait_until
from mlmetrics.sinks._base import RetryLater
from mlmetrics.sinks._store import SlowAnswer, Store, Unreadable

_TIMEOUT, _SLOW = 60.0, 2.0
# An export's runs share a listing for this many times as long as it took.
_SHARED_FOR = 10
_KEPT_ATTEMPTS = 4


class Listing:
    """One request for all groups, on a thread of its own for a `live` run."""

    def __init__(self, endpoint: Endpoint, live: bool) -> None:
        self._endpoint, self._body = endpoint, b""
        self.error: HttpError | None = None
        self.began = self.ended = time.monotonic()
        self.worker = Worker("listing", self._fetch)
        if live:
            self.worker.start()
        self.worker.run_inline()

    def is_recent(self) -> bool:
        age, took = time.monotonic() - self.ended, self.ended - self.began
        return not self.error and age < _SHARED_FOR * took

    def find(self, job: str, run_id: str) -> groups.Held | None:
        # Most runs are not there yet, and parsing a large answer competes with training.
        if re.fullmatch(r"[\w.-]+", run_id, re.ASCII) and f'"{run_id}"'.encode() not in self._body:
            return None
        return next(groups.runs_in(self._groups.get((job, run_id), ()), lambda key: None), None)

    @cached_property
    def _groups(self) -> dict[tuple[str, str], list[groups.Group]]:
        found: dict[tuple[str, str], list[groups.Group]] = {}
        try:
            # The hook is Python code, so the GIL is given up as parsing goes on.
            for group in json.loads(self._body, object_hook=lambda each: each)["data"] or ():
                key = group["labels"]
                found.setdefault((key.get("job"), key.get("run")), []).append(group)
        except (ValueError, KeyError, TypeError, AttributeError):
            raise Unreadable("it did not answer as a Pushgateway does") from None
        return found

    def _fetch(self) -> None:
        try:
            with apart_from_forks(), closing(Client(self._endpoint)) as client:
                self._body = client.request("GET", groups.PATH, timeout=_TIMEOUT).content
        except HttpError as error:
            self.error = error
        self.ended = time.monotonic()


class GatewayStore(Store):
    """`shared` holds the latest listing, for all runs of one sink."""

    def __init__(self, endpoint: Endpoint, client: Client, shared: list[Listing]) -> None:
        super().__init__()
        self._endpoint, self._client, self._shared = endpoint, client, shared
        self._listing: Listing | None = None
        self._keys: set[str] = set()  # The ids in the keys of the run's groups.

    def look_up(self, run: RunInfo, timeout: float, *, live: bool) -> list[StoredAttempt]:
        recent = [each for each in self._shared if not live and each.is_recent()]
        self._listing = listing = self._listing or (
            recent[0] if recent else Listing(self._endpoint, live)
        )
        if not live:
            self._shared[:] = [listing]
        patience = min(listing.began + _SLOW, time.monotonic() + timeout)
        if not wait_until(lambda: listing.worker.done, patience):
            try:
                self._client.request("GET", groups.HEALTH_PATH, timeout=min(timeout, _SLOW))
            except HttpError as error:
                if not error.permanent:
                    self._listing, self._shared[:] = None, []
                    raise RetryLater(str(error), error.retry_after) from error
            raise SlowAnswer
        self._listing = None
        if listing.error:
            if listing.error.permanent:
                raise Unreadable(str(listing.error))
            raise RetryLater(str(listing.error), listing.error.retry_after) from listing.error
        held = listing.find(run.job, run.run_id)
        keys = (group["labels"] for group in (held.groups if held else ()))
        self._keys = {key["attempt"] for key in keys if "attempt" in key}
        return held.attempts if held else []

    def unsent(self, run: RunInfo) -> list[StoredAttempt]:
        redundant = _redundant(run)
        return [each for each in super().unsent(run) if each.facts.id not in redundant]

    def remove_redundant(self, run: RunInfo, timeout: float) -> None:
        """A gateway never drops a group, and a run may start hundreds of times."""
        for key in self._keys & set(map(str, _redundant(run))) if self._keys else ():
            self._keys.discard(key)
            with suppress(HttpError):
                path = schema.group_path(run.job, run.run_id, key)
                self._client.request("DELETE", path, timeout=timeout)


def _redundant(run: RunInfo) -> set[int]:
    """The ids of old attempts, if the last one knows exactly what they add up to."""
    if not run.totals or len(run.attempts) <= _KEPT_ATTEMPTS or run.unknown != Unknown():
        return set()
    return {each.id for each in run.attempts[:-_KEPT_ATTEMPTS]}
