"""Gets points into a remote-write receiver once each, whatever became of earlier tries.

Prometheus refuses a whole request for one sample that is too old or is not its series' newest,
even if that sample is already there. So a refusal is followed up here with smaller requests.
Mimir, Cortex and Thanos keep the valid samples of a request that they refuse, so those are counted.
"""

from __future__ import annotations

import time
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, chain, groupby
from operator import attrgetter
from typing import Any, Protocol

from mlmetrics._formats.prometheus import query, remote_write
from mlmetrics._formats.prometheus.snapshot import (
    ATTEMPT_ID,
    HISTORY_STEP,
    HISTORY_VALUE,
    LANE,
    Origin,
)
from mlmetrics._formats.prometheus.timeline import LANES, MetricSamples, size, span
from mlmetrics._model.attempts import numbered
from mlmetrics._net.endpoint import Endpoint
from mlmetrics._net.http import Client, HttpError
from mlmetrics._util.errors import ServerError
from mlmetrics.sinks._base import Batch, MoreToSend, RetryLater
from mlmetrics.sinks._prometheus.refusal import Cause, Refusal, cause_of

# Proxies limit a request's size, by default to a megabyte.
_REQUEST_BYTES, _STATE_BYTES = 800_000, 800_000
# The seconds after which a batch of several requests pauses, for the state to have its turn.
_TURN = 1.0
# Prometheus's own age limit is an hour. Other limits are searched for, to an eighth of a batch.
_DEFAULT_AGE_LIMIT, _CUTS, _FINEST_CUT = 3_595_000, 8, 5000
_lane = attrgetter("lane")


class Encoding(Protocol):
    """How a protocol writes the series of a run's state. A format's module is one."""

    def labels(self, family: str, named: Mapping[str, str]) -> bytes: ...
    def identities(
        self, family: str, named: Mapping[str, str], metrics: Iterable[str]
    ) -> list[bytes]: ...
    def singles(
        self, named: Sequence[bytes], time: int, values: Sequence[float]
    ) -> list[bytes]: ...
    def end_of_series(self, identity: bytes, time: int) -> bytes: ...


class RemoteWriteClient:
    """One run's connection to a remote-write receiver. Passing failures raise `RetryLater`."""

    encoding: Encoding = remote_write
    _point_bytes = 36

    def __init__(self, endpoint: Endpoint, origin: Origin) -> None:
        self._client, self._origin = Client(endpoint), origin
        base = query.read_url(endpoint.url)
        self._query_client = Client(replace(endpoint, url=base)) if base else None
        self._keeps_valid_samples = endpoint.url.endswith(query.HOSTED_WRITE_PATHS)
        # Halved by each 413, which does not say whether the limit is on bytes, series or samples.
        self._point_request_bytes, self._state_request_bytes = _REQUEST_BYTES, _STATE_BYTES
        self._resent_label = {"resent": str(time.time_ns() // 1000)}
        # Whether the last points were taken at the first try, so that the series end with them.
        self._in_sync = False

    def begin(self, batch: Batch, columns: list[MetricSamples]) -> None:
        """A retry of a batch goes through the same requests, less those that were answered."""
        self._labels = {**self._origin.of_points(batch.run.job), "run": batch.run.run_id}
        self._of_attempt = {"attempt": str(batch.attempt)}
        if (attempt := numbered(batch.run.attempts, batch.attempt)) and attempt.id:
            self._of_attempt = {"attempt": str(attempt.number), ATTEMPT_ID: str(attempt.id)}
        self._resent, self._began = batch.resent, int(time.time() * 1000)
        self._answers: dict[bytes, Refusal | None] = {}
        self._unanswered: set[bytes] = set()
        self._groups = deque(self._split(columns))
        self._refused, self._at_first_try = 0, True
        self._reason: Refusal | None = None

    def write_state(self, series: list[bytes], deadline: float) -> Refusal | None:
        """Write the series in their order, in as many requests as the server's limit needs."""
        ends, start, reason = list(accumulate(map(len, series), initial=0)), 0, None
        # For each request. A state cannot be taken up again, so one of many parts would never end.
        timeout = seconds_until(deadline)
        while start < len(series):
            stop = max(bisect_right(ends, ends[start] + self._state_request_bytes) - 1, start + 1)
            body = self._encode_state(series[start:stop])
            refusal = self._write(body, time.monotonic() + timeout)
            if not _is(refusal, Cause.TOO_LARGE):
                start, reason = stop, reason or refusal
            elif stop - start > 1:
                self._state_request_bytes = (ends[stop] - ends[start]) // 2
            else:
                self._state_request_bytes = _STATE_BYTES
                return refusal
        return reason

    def _write(self, body: bytes, deadline: float) -> Refusal | None:
        try:
            self._client.request(
                "POST", data=body, headers=remote_write.HEADERS, timeout=seconds_until(deadline)
            )
        except HttpError as error:
            cause = cause_of(error)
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
            if self._keeps_valid_samples:
                taken, refusal = self._write_and_count(group, deadline)
            else:
                taken, refusal = self._write_what_is_new_enough(group, deadline)
            if _is(refusal, Cause.TOO_LARGE):
                self._answers.clear()
                if self._split_further():
                    continue
                self._refused += sum(map(size, self._groups))
                self._groups.clear()
                self._reason, self._at_first_try = refusal, False
                break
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
        """The columns of each request. One that is too long for a request is cut in parts."""
        group: list[MetricSamples] = []
        held, room = 0, self._point_request_bytes
        for column, of_labels in zip(columns, self._label_bytes(columns), strict=True):
            most = max((room - of_labels) // self._point_bytes, 1)
            for start in range(0, len(column.times), most):
                part = column.part(start, start + most) if most < len(column.times) else column
                cost = of_labels + self._point_bytes * len(part.times)
                if group and held + cost > room:
                    yield group
                    group, held = [], 0
                group.append(part)
                held += cost
        if group:
            yield group

    def _label_bytes(self, columns: list[MetricSamples]) -> list[int]:
        common = len(remote_write.labels(HISTORY_VALUE, {**self._labels_of(LANES), "metric": " "}))
        return [2 * (common + len(column.name.encode())) for column in columns]

    def _split_further(self) -> bool:
        """Halve the requests after a 413 to the first. False if that was a single point."""
        first = self._groups[0]
        if size(first) == 1:
            self._point_request_bytes = _REQUEST_BYTES
            return False
        self._point_request_bytes = (
            sum(self._label_bytes(first)) + self._point_bytes * size(first)
        ) // 2
        self._groups = deque(chain.from_iterable(map(self._split, self._groups)))
        return True

    def _write_and_count(
        self, columns: list[MetricSamples], deadline: float
    ) -> tuple[int, Refusal | None]:
        """For a server that stores what it can of a refused request."""
        refusal = self._write_once(columns, deadline)
        if refusal is None:
            return size(columns), None
        if refusal.cause in (Cause.TOO_LARGE, Cause.NO_RECEIVER):
            return 0, refusal
        if (missing := self._missing(columns, deadline)) is not None:
            return size(columns) - size(missing), refusal if missing else None
        if refusal.cause is not Cause.TOO_OLD:
            return 0, refusal
        # The age limit is searched for by repeating single points, which stores nothing new.
        at = {time: column for column in columns for time in column.times}

        def is_stored(time: int) -> bool:
            answer = self._answer(self._encode([at[time].since(time).part(0, 1)]), deadline)
            return answer is None or answer.cause is Cause.CONFLICT

        times = sorted(at)
        stored = times[bisect_left(times, True, key=is_stored) :]
        return size(column.since(stored[0]) for column in columns) if stored else 0, refusal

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
            if refusal.points is not None:
                return max(size(rest) - refusal.points, 0), refusal
            reason = refusal
            if refusal.cause is not Cause.TOO_OLD:
                break
        return 0, reason

    def _write_once(self, columns: list[MetricSamples], deadline: float) -> Refusal | None:
        body = self._encode(columns)
        if not _is(refusal := self._answer(body, deadline), Cause.CONFLICT):
            return refusal
        # An earlier try got through, perhaps a shorter one by a process that was killed since.
        if (missing := self._missing(columns, deadline)) is not None:
            columns = missing
            refusal = self._answer(self._encode(columns), deadline) if columns else None
        elif body in self._unanswered and self._in_sync and not self._resent:
            return None
        if not _is(refusal, Cause.CONFLICT):
            return refusal
        # Later samples are in the way. A series of its own takes these, and readers merge the two.
        body = self._encode(columns, **self._resent_label)
        refusal = self._answer(body, deadline)
        return None if _is(refusal, Cause.CONFLICT) and body in self._unanswered else refusal

    def _answer(self, body: bytes, deadline: float) -> Refusal | None:
        if body not in self._answers:
            try:
                self._answers[body] = self._write(body, deadline)
            except RetryLater:
                self._unanswered.add(body)
                raise
        return self._answers[body]

    def _missing(self, columns: list[MetricSamples], deadline: float) -> list[MetricSamples] | None:
        """The points that the server does not have. None if it cannot be asked."""
        if self._query_client is None:
            return None
        key = self._of_attempt.get(ATTEMPT_ID)
        own = query.one_of(ATTEMPT_ID, [key, ""]) if key else query.equal(**self._of_attempt)[0]
        selected = query.selector([HISTORY_STEP], *query.equal(**self._labels), own)
        try:
            found = query.Api(self._query_client).raw(
                selected, *span(columns), timeout=seconds_until(deadline)
            )
        except ServerError as error:
            # A hosted store's query path is a guess, so its failure must not hold up the writes.
            if error.permanent or error.status in (500, 501) or self._keeps_valid_samples:
                return None
            raise RetryLater(str(error)) from error
        there = {
            (series.labels.get("metric"), int(series.labels.get(LANE, 0)), *sample)
            for series in found
            for sample in zip(series.times, series.values, strict=True)
        }
        missing = []
        for name, times, steps, values, lane in columns:
            rows = zip(times, steps, values, strict=True)
            if kept := [row for row in rows if (name, lane, *row[:2]) not in there]:
                times, steps, values = zip(*kept, strict=True)
                missing.append(MetricSamples(name, times, steps, values, lane))
        return missing

    def _encode_state(self, series: Sequence[bytes]) -> bytes:
        return remote_write.request(series)

    def _labels_of(self, lane: int) -> dict[str, str]:
        return {**self._labels, **self._of_attempt, **({LANE: str(lane)} if lane else {})}

    def _encode(self, columns: list[MetricSamples], **more: str) -> bytes:
        series = []
        for lane, same in groupby(sorted(columns, key=_lane), _lane):
            names, times, steps, values, _ = zip(*same, strict=True)
            labels = {**self._labels_of(lane), **more}
            families = [
                (remote_write.identities(family, labels, names), _joined(parts))
                for family, parts in ((HISTORY_VALUE, values), (HISTORY_STEP, steps))
            ]
            series.append(remote_write.series(_joined(times), list(map(len, times)), *families))
        return remote_write.request(series)


def _joined(parts: Iterable[Sequence[Any]]) -> list[Any]:
    return list(chain.from_iterable(parts))


def seconds_until(deadline: float) -> float:
    return max(deadline - time.monotonic(), 0.05)


def _is(refusal: Refusal | None, cause: Cause) -> bool:
    return refusal is not None and refusal.cause is cause
