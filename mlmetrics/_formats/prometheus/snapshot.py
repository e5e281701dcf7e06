"""A run's state as a time-series database holds it: samples that share one millisecond.

Only the samples of the newest such millisecond are the state, so a param's old value or an extreme
that a resume took back is simply not among them.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from mlmetrics._formats.prometheus import schema
from mlmetrics._formats.prometheus.schema import Sample
from mlmetrics._model import Attempt, RunInfo

VIA, OTLP = "remote-write", "otlp"
# Holds the run's job where OTLP's variables have given the label `job` another value.
OWN_JOB = "mlmetrics_job"

HISTORY_VALUE = "mlmetrics_history_value"
HISTORY_STEP = "mlmetrics_history_step"

# What remote write adds to the state. Whole milliseconds stay exact in VictoriaMetrics.
WRITTEN = "mlmetrics_run_written_time_milliseconds"
_SERIES = "mlmetrics_run_series"
_HISTORY_START = "mlmetrics_run_history_start_time_milliseconds"
_ATTEMPT_START = "mlmetrics_attempt_start_time_seconds"
_ATTEMPT_END = "mlmetrics_attempt_end_time_seconds"
RESUME_STEP = "mlmetrics_attempt_resume_step"

_ADDED = (WRITTEN, _SERIES, _HISTORY_START, _ATTEMPT_START, _ATTEMPT_END, RESUME_STEP)
FAMILIES = (*schema.HELP, *_ADDED)

_VALUE, _STEP = "mlmetrics_value", "mlmetrics_step"
_OF_EVERY_METRIC = {_STEP, "mlmetrics_timestamp_seconds", "mlmetrics_points_total"}


class Origin(NamedTuple):
    """How a run's series came to be written, which decides the labels that select them.

    An empty label is one that the series lack.
    """

    via: str = VIA
    is_renamed: bool = False

    @classmethod
    def of(cls, labels: Mapping[str, str]) -> Origin:
        return cls(labels.get("via", ""), OWN_JOB in labels)

    def of_state(self, job: str) -> dict[str, str]:
        named = {OWN_JOB: job} if self.is_renamed else {"job": job, OWN_JOB: ""}
        return {**named, "via": self.via}

    def of_points(self, job: str) -> dict[str, str]:
        return {**self.of_state(job), "via": OTLP if self.via == OTLP else ""}


class Snapshot(NamedTuple):
    """A run's state as one set of samples gave it."""

    run: RunInfo
    time: int  # Of its samples, in milliseconds.
    history_start: int | None  # The first point's millisecond.
    whole: bool  # Whether the server showed every sample that was written.


def encode(
    run: RunInfo, time: int, history_start: int | None, resumes: Mapping[str, int]
) -> tuple[Sample, list[schema.Column], list[Sample]]:
    """The samples of a run's state. `resumes` has each attempt's resume step.

    The samples may go in several requests, so their number comes first, and what readers look for
    comes last.
    """
    columns, samples = list(schema.metric_columns(run)), list(schema.run_samples(run))
    for attempt in run.attempts:
        samples.append(Sample(_ATTEMPT_START, {"attempt": str(attempt.number)}, attempt.start))
        samples.append(Sample(_ATTEMPT_END, {"attempt": str(attempt.number)}, attempt.end))
    samples += (Sample(RESUME_STEP, {"attempt": number}, step) for number, step in resumes.items())
    if history_start is not None:
        samples.append(Sample(_HISTORY_START, {}, history_start))
    values = [[sample.value for sample in samples], *(column.values for column in columns)]
    count = sum(len(each) - sum(map(math.isnan, each)) for each in values) + 2
    return Sample(_SERIES, {}, count), columns, [*samples, Sample(WRITTEN, {}, time)]


def decode(job: str, run_id: str, time: int, given: Iterable[Sample]) -> Snapshot | None:
    # VictoriaMetrics drops a NaN, and shows the end of a series as one. So none is relied on.
    samples = [sample for sample in given if not math.isnan(sample.value)]
    single = {family: value for family, labels, value in samples if "attempt" not in labels}
    run = schema.decode(job, run_id, _of_the_run(samples))
    if run is None:
        return None
    whole = len(samples) >= single.get(_SERIES, math.inf if WRITTEN in single else 0)
    start = int(single[_HISTORY_START]) if _HISTORY_START in single else None
    return Snapshot(replace(run, attempts=_attempts(run, samples)), time, start, whole)


def _of_the_run(samples: list[Sample]) -> Iterator[Sample]:
    """The samples, less the labels that a scrape added and any metric that lacks some series."""
    added = next((labels for family, labels, _ in samples if family == schema.HEARTBEAT), {})
    families: dict[str, set[str]] = {}
    for family, labels, _ in samples:
        if "metric" in labels:
            families.setdefault(labels["metric"], set()).add(family)
    metrics = [name for name, found in families.items() if found >= _OF_EVERY_METRIC]
    yield from (Sample(_VALUE, {"metric": name}, math.nan) for name in metrics)
    for family, labels, value in samples:
        if family == schema.INFO:
            yield Sample(family, {k: v for k, v in labels.items() if added.get(k) != v}, value)
        elif "metric" not in labels or families[labels["metric"]] >= _OF_EVERY_METRIC:
            yield Sample(family, labels, value)


def _attempts(run: RunInfo, samples: list[Sample]) -> tuple[Attempt, ...]:
    starts, ends, steps = (
        {int(labels["attempt"]): value for family, labels, value in samples if family == wanted}
        for wanted in (_ATTEMPT_START, _ATTEMPT_END, RESUME_STEP)
    )
    attempts = []
    for number in sorted({*starts, *steps}):
        start = starts.get(number, run.start_time)
        step = int(steps[number]) if number in steps else None
        attempts.append(Attempt(number, start, ends.get(number, start), step))
    return tuple(attempts)
