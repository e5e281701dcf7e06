"""Gets points into a remote-write receiver once each, whatever became of earlier tries.

Prometheus refuses a whole request for one sample that is too old or is not its series' newest,
even if that sample is already there. So a refusal is followed up here with smaller requests.
"""

from __future__ import annotations

import enum
import re
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from mlmetrics._formats.prometheus import query, remote_write
from mlmetrics._formats.prometheus.snapshot import HISTORY_STEP, HISTORY_VALUE
from mlmetrics._formats.prometheus.timeline import MetricSamples, size, span
from mlmetrics._net.endpoint import Endpoint
from mlmetrics._net.http import Client, HttpError
from mlmetrics._util.errors import ServerError
from mlmetrics.sinks._base import Batch, MoreToSend, RetryLater

# Proxies limit a request's size, by default to a megabyte. A point takes 36 bytes.
_REQUEST_BYTES, _POINT_BYTES = 800_000, 36
# The seconds after which a batch of several requests pauses, for the state to have its turn.
_TURN = 1.0
# Prometheus's own age limit is an hour. Other limits are searched for, to an eighth of a batch.
_DEFAULT_AGE_LIMIT, _CUTS, _FINEST_CUT = 3_595_000, 8, 5000


class Cause(enum.Enum):
    """Why the server refused a write. Each value is the advice shown to the user."""

    TOO_OLD = (
        "they are older than the server accepts; set storage.tsdb.out_of_order_time_window in its "
        "configuration to more than their age, then send them with `mlmetrics export`"
    )
    CONFLICT = (
        "the server has later samples of this run; see that no other process uses its job and run "
        "id, or set storage.tsdb.out_of_order_time_window, then use `mlmetrics export`"
    )
    NO_RECEIVER = (
        "nothing receives remote write there; check the URL's path, and start Prometheus with "
        "--web.enable-remote-write-receiver"
    )
    OTHER = ""


@dataclass(frozen=True)
class Refusal:
    """A write that the server would refuse again."""

    cause: Cause
    error: HttpError

    def __str__(self) -> str:
        return f"{self.error} ({self.cause.value})" if self.cause.value else str(self.error)


class RemoteWriteClient:
    """One run's connection to a remote-write receiver. Passing failures raise `RetryLater`."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._client = Client(endpoint)
        base = endpoint.url.removesuffix(query.WRITE_PATH)
        self._query_client = Client(replace(endpoint, url=base)) if base != endpoint.url else None
        self._resent_label = {"resent": str(time.time_ns() // 1000)}
        # Whether the last points were taken at the first try, so that the series end with them.
        self._in_sync = False

    def begin(self, batch: Batch, columns: list[MetricSamples]) -> None:
        """A retry of a batch goes through the same requests, less those that were answered."""
        self._labels = {"job": batch.run.job, "run": batch.run.run_id}
        self._labels["attempt"] = str(batch.attempt)
        self._resent, self._began = batch._resent, int(time.time() * 1000)
        self._answers: dict[bytes, Refusal | None] = {}
        self._unanswered: set[bytes] = set()
        self._groups = deque(self._split(columns))
        self._refused, self._at_first_try = 0, True
        self._reason: Refusal | None = None

    def write(self, body: bytes, deadline: float) -> Refusal | None:
        try:
            self._client.request(
                "POST", data=body, headers=remote_write.HEADERS, timeout=_left(deadline)
            )
        except HttpError as error:
            cause = _cause(error)
            # Before 2.50, Prometheus answers 500 to a sample past its out-of-order window.
            if error.permanent or (error.status == 500 and cause is Cause.TOO_OLD):
                return Refusal(cause, error)
            raise RetryLater(str(error), error.retry_after) from error
        return None

    def write_points(self, deadline: float) -> tuple[int, Refusal | None]:
        """How many of the batch's points were refused, and why. May raise `MoreToSend`."""
        now, had_points = time.monotonic(), bool(self._groups)
        turn_ends = now + min(_TURN, (deadline - now) / 4)
        while self._groups:
            group = self._groups[0]
            taken, refusal = self._write_what_is_new_enough(group, deadline)
            self._refused += size(group) - taken
            self._reason = self._reason or refusal
            self._at_first_try &= not any(self._answers.values())
            self._groups.popleft()
            self._answers.clear()
            if self._groups and time.monotonic() > turn_ends:
                raise MoreToSend("a part of the batch has arrived")
        if had_points:
            self._in_sync = not self._resent and self._at_first_try
        return self._refused, self._reason

    def close(self) -> None:
        self._client.close()
        if self._query_client:
            self._query_client.close()

    def _split(self, columns: list[MetricSamples]) -> Iterator[list[MetricSamples]]:
        """The columns of each request."""
        of_labels = len(remote_write.labels(HISTORY_VALUE, {**self._labels, "metric": " "}))
        start = held = 0
        for index, column in enumerate(columns):
            cost = 2 * (of_labels + len(column.name.encode())) + _POINT_BYTES * len(column.times)
            if held and held + cost > _REQUEST_BYTES:
                yield columns[start:index]
                start, held = index, 0
            held += cost
        if columns:
            yield columns[start:]

    def _write_what_is_new_enough(
        self, columns: list[MetricSamples], deadline: float
    ) -> tuple[int, Refusal | None]:
        # From the oldest cut on: once a sample is in, none before it can follow.
        first, last = span(columns)
        stride = max((last - first) // _CUTS, _FINEST_CUT)
        reason = None
        for cut in sorted({*range(first, last + 1, stride), self._began - _DEFAULT_AGE_LIMIT}):
            rest = [part for column in columns if (part := column.since(cut)).times]
            refusal = self._write_once(rest, deadline) if rest else reason
            if refusal is None:
                return size(rest), reason
            reason = refusal
            if refusal.cause is not Cause.TOO_OLD:
                break
        return 0, reason

    def _write_once(self, columns: list[MetricSamples], deadline: float) -> Refusal | None:
        body = self._encode(columns)
        if not _is_conflict(refusal := self._answer(body, deadline)):
            return refusal
        # An earlier try got through, perhaps a shorter one by a process that was killed since.
        if (missing := self._missing(columns, deadline)) is not None:
            columns = missing
            refusal = self._answer(self._encode(columns), deadline) if columns else None
        elif body in self._unanswered and self._in_sync and not self._resent:
            return None
        if not _is_conflict(refusal):
            return refusal
        # Later samples are in the way. A series of its own takes these, and readers merge the two.
        body = self._encode(columns, **self._resent_label)
        refusal = self._answer(body, deadline)
        return None if _is_conflict(refusal) and body in self._unanswered else refusal

    def _answer(self, body: bytes, deadline: float) -> Refusal | None:
        if body not in self._answers:
            try:
                self._answers[body] = self.write(body, deadline)
            except RetryLater:
                self._unanswered.add(body)
                raise
        return self._answers[body]

    def _missing(self, columns: list[MetricSamples], deadline: float) -> list[MetricSamples] | None:
        """The points that the server does not have. None if it cannot be asked."""
        if self._query_client is None:
            return None
        selected = query.selector([HISTORY_STEP], *query.equal(**self._labels))
        try:
            found = query.Api(self._query_client).raw(
                selected, *span(columns), timeout=_left(deadline)
            )
        except ServerError as error:
            if error.permanent or error.status in (500, 501):
                return None
            raise RetryLater(str(error)) from error
        there = {
            (series.labels.get("metric"), *sample)
            for series in found
            for sample in zip(series.times, series.values, strict=True)
        }
        missing = []
        for name, *fields in columns:
            if rows := [row for row in zip(*fields, strict=True) if (name, *row[:2]) not in there]:
                missing.append(MetricSamples(name, *zip(*rows, strict=True)))
        return missing

    def _encode(self, columns: list[MetricSamples], **more: str) -> bytes:
        names, times, steps, values = zip(*columns, strict=True)
        families = [
            (remote_write.identities(family, {**self._labels, **more}, names), _joined(parts))
            for family, parts in ((HISTORY_VALUE, values), (HISTORY_STEP, steps))
        ]
        counts = list(map(len, times))
        return remote_write.request([remote_write.series(_joined(times), counts, *families)])


def _joined(parts: Iterable[Sequence[Any]]) -> list[Any]:
    return list(chain.from_iterable(parts))


def _left(deadline: float) -> float:
    return max(deadline - time.monotonic(), 0.05)


def _is_conflict(refusal: Refusal | None) -> bool:
    return refusal is not None and refusal.cause is Cause.CONFLICT


def _cause(error: HttpError) -> Cause:
    # The protocol has no code for these causes, so the server's own words must tell them apart.
    text = error.body.lower()
    if error.status in (404, 405):
        return Cause.NO_RECEIVER
    if re.search(r"out of bounds|too[ -]old", text) and "future" not in text:
        return Cause.TOO_OLD
    if error.status == 409 or re.search(r"out.of.order|duplicate.(sample|timestamp)", text):
        return Cause.CONFLICT
    return Cause.OTHER
