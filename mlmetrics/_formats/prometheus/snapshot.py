"""A run's state as a time-series database holds it: samples that share one millisecond.

Only the samples of the newest such millisecond are the state, so a param's old value or an extreme
that a resume took back is simply not among them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from mlmetrics._formats.prometheus import by_attempt, schema
from mlmetrics._formats.prometheus.schema import Sample
from mlmetrics._model import Attempt, RunInfo
from mlmetrics._model.stored import StoredAttempt, as_one_attempt

VIA, OTLP = "remote-write", "otlp"
# Holds the run's job where OTLP's variables have given the label `job` another value.
OWN_JOB = "mlmetrics_job"
# The labels that may hold it, the surest first. A scrape without `honor_labels` makes the second.
JOB_LABELS = OWN_JOB, "exported_job", "job"

HISTORY_VALUE = "mlmetrics_history_value"
HISTORY_STEP = "mlmetrics_history_step"
# Labels of those two. An attempt's number may change as others turn up, and its id does not.
ATTEMPT_ID, LANE = "attempt_id", "lane"

# What remote write adds to the state. Whole milliseconds stay exact in VictoriaMetrics.
WRITTEN = "mlmetrics_run_written_time_milliseconds"
_SERIES = "mlmetrics_run_series"
_HISTORY_START = "mlmetrics_run_history_start_time_milliseconds"
_ATTEMPT_START = "mlmetrics_attempt_start_time_seconds"
_ATTEMPT_END = "mlmetrics_attempt_end_time_seconds"
RESUME_STEP = "mlmetrics_attempt_resume_step"

_ADDED = (WRITTEN, _SERIES, _HISTORY_START, _ATTEMPT_START, _ATTEMPT_END, RESUME_STEP)
FAMILIES = (*schema.HELP, *_ADDED)
OF_AN_ATTEMPT = (*by_attempt.HELP, *map(by_attempt.family, (WRITTEN, _SERIES, _HISTORY_START)))
_MOST_ATTEMPTS = 10_000

_VALUE, _STEP = "mlmetrics_value", "mlmetrics_step"
_OF_EVERY_METRIC = {_STEP, "mlmetrics_timestamp_seconds", "mlmetrics_points_total"}


class Origin(NamedTuple):
    """How a run's series came to be written, which decides the labels that select them.

    An empty label is one that the series lack.
    """

    via: str = VIA
    job_label: str = "job"

    @classmethod
    def of(cls, labels: Mapping[str, str]) -> Origin:
        return cls(labels.get("via", ""), next(filter(labels.get, JOB_LABELS), "job"))

    def of_state(self, job: str) -> dict[str, str]:
        return {OWN_JOB: "", self.job_label: job, "via": self.via}

    def of_points(self, job: str) -> dict[str, str]:
        return {**self.of_state(job), "via": OTLP if self.via == OTLP else ""}


class Snapshot(NamedTuple):
    """An attempt's state, or the whole run's, as one set of samples gave it."""

    attempt: StoredAttempt
    time: int  # Of its samples, in milliseconds.
    history_start: int | None  # The first point's millisecond.
    whole: bool  # Whether the server showed every sample that was written.

    @property
    def run(self) -> RunInfo:
        return self.attempt.run


class State(NamedTuple):
    """The samples of one state.

    They may go in several requests, so their number comes first, and what readers look for last.
    """

    head: Sample
    columns: list[schema.Column]
    tail: list[Sample]


def encode(run: RunInfo, time: int, history_start: int | None, resumes: Mapping[str, int]) -> State:
    """The whole run. `resumes` has the resume steps of a source that lists no attempts."""
    columns, samples = schema.encode(run)
    steps = {} if run.attempts else dict(resumes)
    for attempt in run.attempts:
        labels = {"attempt": str(attempt.number)}
        samples.append(Sample(_ATTEMPT_START, labels, attempt.start))
        samples.append(Sample(_ATTEMPT_END, labels, attempt.end))
        if attempt.resume_step is not None and attempt.number > 1:
            steps[str(attempt.number)] = attempt.resume_step
    samples += (Sample(RESUME_STEP, {"attempt": number}, step) for number, step in steps.items())
    return _state(columns, samples, time, history_start, str)


def encode_attempt(stored: StoredAttempt, time: int, history_start: int | None) -> State:
    columns, samples = by_attempt.encode(stored, with_bests=False)
    return _state(columns, samples, time, history_start, by_attempt.family)


def _state(
    columns: list[schema.Column],
    samples: list[Sample],
    time: int,
    history_start: int | None,
    named: Callable[[str], str],
) -> State:
    if history_start is not None:
        samples.append(Sample(named(_HISTORY_START), {}, history_start))
    values = [[sample.value for sample in samples], *(column.values for column in columns)]
    count = sum(len(each) - sum(map(math.isnan, each)) for each in values) + 2
    tail = [*samples, Sample(named(WRITTEN), {}, time)]
    return State(Sample(named(_SERIES), {}, count), columns, tail)


def decode(job: str, run_id: str, time: int, given: Iterable[Sample]) -> Snapshot | None:
    # VictoriaMetrics drops a NaN, and shows the end of a series as one. So none is relied on.
    samples = [sample for sample in given if not math.isnan(sample.value)]
    is_own = bool(samples) and samples[0].family.startswith(by_attempt.PREFIX)
    named: Callable[[str], str] = by_attempt.family if is_own else str
    single = {family: value for family, _, value in samples}
    # A scrape adds labels, which are not the run's.
    added = next((s.labels for s in samples if s.family == named(schema.HEARTBEAT)), {})
    described = named(schema.INFO), named(schema.ATTEMPT)
    for index, (family, labels, value) in enumerate(samples):
        if family in described:
            own = {key: text for key, text in labels.items() if added.get(key) != text}
            samples[index] = Sample(family, own, value)
    if is_own:
        stored = by_attempt.decode(job, run_id, samples)
    elif run := schema.decode(job, run_id, _of_the_run(samples)):
        stored = as_one_attempt(replace(run, attempts=run.attempts or _attempts(run, samples)))
    else:
        stored = None
    if stored is None:
        return None
    is_written, start = named(WRITTEN) in single, single.get(named(_HISTORY_START))
    whole = len(samples) >= single.get(named(_SERIES), math.inf if is_written else 0)
    return Snapshot(stored, time, None if start is None else int(start), whole)


def _of_the_run(samples: list[Sample]) -> Iterator[Sample]:
    """The samples, less those of any metric that lacks some series."""
    families: dict[str, set[str]] = {}
    for family, labels, _ in samples:
        if "metric" in labels:
            families.setdefault(labels["metric"], set()).add(family)
    metrics = [name for name, found in families.items() if found >= _OF_EVERY_METRIC]
    yield from (Sample(_VALUE, {"metric": name}, math.nan) for name in metrics)
    for family, labels, value in samples:
        if "metric" not in labels or families[labels["metric"]] >= _OF_EVERY_METRIC:
            yield Sample(family, labels, value)


def _attempts(run: RunInfo, samples: list[Sample]) -> tuple[Attempt, ...]:
    starts, ends, steps = (
        {int(labels["attempt"]): value for family, labels, value in samples if family == wanted}
        for wanted in (_ATTEMPT_START, _ATTEMPT_END, RESUME_STEP)
    )
    attempts = []
    last = max([*starts, *steps], default=0)
    for number in sorted({*starts, *steps, *range(1, min(last, _MOST_ATTEMPTS))}):
        start = starts.get(number, run.start_time)
        step = int(steps[number]) if number in steps else None
        attempts.append(Attempt(number, start, ends.get(number, start), step))
    return tuple(attempts)
