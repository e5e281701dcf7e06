"""A run's state as Prometheus samples, and back."""

from __future__ import annotations

import json
from base64 import urlsafe_b64encode
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple

from mlmetrics._formats import description
from mlmetrics._formats.prometheus import alerts
from mlmetrics._model import (
    RESERVED_LABELS,
    STATES,
    AttemptOrder,
    Liveness,
    Metrics,
    RunInfo,
    Summary,
)
from mlmetrics._model.attempts import Attempt, Unknown, add_up
from mlmetrics._model.facts import AttemptFacts, facts_from_json
from mlmetrics._model.progress import fraction_done, seconds_left
from mlmetrics._model.stored import mentions_of

VERSION = "1"
LONGEST_LABEL = 1024
_LABEL_BYTES = 2048  # The default limit of Mimir and Cortex.


class Sample(NamedTuple):
    """One value of a series. It lacks `job` and `run`, which each transport adds."""

    family: str
    labels: Mapping[str, str]
    value: float


class Column(NamedTuple):
    """The samples of a family whose one label is `metric`."""

    family: str
    names: list[str]
    values: list[float]


# family: (the field of Summary, its type, help)
_SUMMARY = {
    "mlmetrics_value": ("last", float, "The last value logged."),
    "mlmetrics_step": ("step", int, "The step of the last value."),
    "mlmetrics_timestamp_seconds": ("timestamp", float, "When the last value was logged."),
    "mlmetrics_min": ("min", float, "The least finite value."),
    "mlmetrics_max": ("max", float, "The greatest finite value."),
    "mlmetrics_min_step": ("min_step", int, "The step of the least finite value."),
    "mlmetrics_max_step": ("max_step", int, "The step of the greatest finite value."),
    "mlmetrics_points_total": ("count", int, "Points logged."),
}
STATE = "mlmetrics_run_state"
START = "mlmetrics_run_start_time_seconds"
HEARTBEAT = "mlmetrics_run_heartbeat_time_seconds"
HEARTBEAT_INTERVAL = "mlmetrics_run_heartbeat_interval_seconds"
INFO = "mlmetrics_run_info"
PARAM = "mlmetrics_param_info"
# A series a field, so that none can clash with a label of the run's or of a scrape's.
DESCRIPTION = "mlmetrics_run_description_info"
TOTAL_STEPS = "mlmetrics_run_total_steps"
RANK = "mlmetrics_run_rank"
PROGRESS = "mlmetrics_run_progress_ratio"
REMAINING = "mlmetrics_run_remaining_seconds"
ORDER = "mlmetrics_run_attempt_order"
_ATTEMPT_START = "mlmetrics_run_attempt_start_time_milliseconds"
_ATTEMPT_STEP = "mlmetrics_run_attempt_start_step"
_IDLE = "mlmetrics_run_idle_seconds"
ATTEMPT = "mlmetrics_attempt_info"
OF_ORDER = (ORDER, _ATTEMPT_START)
_GAUGES = {"total_steps": TOTAL_STEPS, "rank": RANK}
_FIXED = ("id", "number", "start", "resume_step", "loaded_from", "has_other_params")

HELP = {
    **{family: text for family, (_, _, text) in _SUMMARY.items()},
    STATE: "1 for the state that the run is in, 0 for the others.",
    START: "When the run started.",
    HEARTBEAT: "When the run last reported; once it has ended, when it ended.",
    HEARTBEAT_INTERVAL: "The longest that a live run stays silent.",
    INFO: "The labels of the run, and why it stopped or failed.",
    PARAM: "A hyper-parameter; the value is JSON text.",
    DESCRIPTION: "A field that describes the run, such as its name or objective.",
    TOTAL_STEPS: "The step at which training will end.",
    PROGRESS: "The share of the total steps that is done.",
    REMAINING: "The estimated time from the last point to the end; -1 if there is no estimate.",
    ORDER: "Greater for each newer attempt of the run, whatever its clock says.",
    _ATTEMPT_START: "When the attempt started, if that is not its order.",
    _ATTEMPT_STEP: "The step at which the attempt resumed training.",
    _IDLE: "The time between the run's attempts, if there is any.",
    RANK: "The global rank of the process that records the run.",
    ATTEMPT: "What is fixed of an attempt; of an earlier one, also how it ended.",
    **alerts.HELP,
}
OF_THE_RUN = [family for family in HELP if family not in _SUMMARY]


def encode(run: RunInfo) -> tuple[list[Column], list[Sample]]:
    """The series of the whole run."""
    # A source that keeps points has set `partial` for its own history too.
    run = replace(run, partial=run.unknown != Unknown()) if run.totals else run
    samples, mentions = list(run_samples(run)), mentions_of(run)
    if mentions[1:] or (mentions and mentions[0].resume_step):
        samples += attempt_samples(replace(mentions[-1], earlier=mentions[:-1]))
    return list(_metric_columns(run)), samples


def _metric_columns(run: RunInfo) -> Iterator[Column]:
    """The samples of the summaries. They can be 80,000, so no object is made for each."""
    for family, (field, _, _) in _SUMMARY.items():
        names, values = list(run.metrics), list(map(attrgetter(field), run.metrics.values()))
        if None in values:
            names = [name for name, value in zip(names, values, strict=True) if value is not None]
            values = [value for value in values if value is not None]
        if names:
            yield Column(family, names, values)


def run_samples(run: RunInfo) -> Iterator[Sample]:
    """The samples that are of no metric."""
    # Only an export says "lost". It is passed on as a heartbeat that has ceased.
    current = "running" if run.state == "lost" else run.state
    for state in STATES:
        yield Sample(STATE, {"state": state}, state == current)
    yield Sample(START, {}, run.start_time)
    yield Sample(HEARTBEAT, {}, run.liveness.heartbeat if run.end_time is None else run.end_time)
    yield Sample(HEARTBEAT_INTERVAL, {}, run.liveness.interval)
    if order := run.order:
        yield Sample(ORDER, {}, order.value)
        if order.start != order.value:
            yield Sample(_ATTEMPT_START, {}, order.start)
        if order.step:
            yield Sample(_ATTEMPT_STEP, {}, order.step)
        if order.idle:
            yield Sample(_IDLE, {}, order.idle)
    if (fraction := fraction_done(run)) is not None:
        yield Sample(PROGRESS, {}, fraction)
        # Always there, or a query that looks back would find an old estimate.
        yield Sample(REMAINING, {}, -1 if (left := seconds_left(run)) is None else left)
    described = description.encode(run)
    for key, text in described.items():
        if key in _GAUGES:
            yield Sample(_GAUGES[key], {}, int(text))
        else:
            yield Sample(DESCRIPTION, {"field": key, "value": _cut(str(text))}, 1)
    about = {**run.labels, **({"stop_reason": run.stop_reason} if run.stop_reason else {})}
    if run.state == "failed" and "error" in described:
        # A copy for alerts. The name is not reserved, so a run's own label keeps it.
        about.setdefault("error", str(described["error"]))
    yield Sample(INFO, {"schema": VERSION, **{k: _cut(v) for k, v in about.items()}}, 1)
    for family, labels, value in alerts.encode(run):
        yield Sample(family, {key: _cut(text) for key, text in labels.items()}, value)
    for key, value in run.params.items():
        yield Sample(PARAM, {"param": key, "value": _param_text(value)}, 1)


def attempt_samples(facts: AttemptFacts) -> Iterator[Sample]:
    """One for the attempt and each before it. Labels that would keep changing are left out."""
    base = facts.base
    marks = {"is_cumulative": facts.is_cumulative, "has_base": base is not None}
    marks |= {"has_gap": base.has_gap, "is_loaded": base.is_loaded} if base else {}
    yield Sample(ATTEMPT, _labels_of(facts, marks), 1)
    for each in facts.earlier:
        ending = {"end": each.end, "state": each.state, "last_step": each.last_step}
        if error := each.error:
            ending |= {"error": error.type, "message": error.message, "error_step": error.step}
        yield Sample(ATTEMPT, _labels_of(each, ending), 1)


def _labels_of(facts: AttemptFacts, more: Mapping[str, Any]) -> dict[str, str]:
    given = {key: getattr(facts, key) for key in _FIXED} | {"after": facts.after or None, **more}
    return {k: _cut(str(v)) for k, v in given.items() if v not in (None, "") and v is not False}


def decode_facts(samples: Iterable[Sample]) -> AttemptFacts | None:
    """What `attempt_samples` gave. The attempt's end and its digests are in other samples."""
    own, earlier = None, []
    for family, labels, _ in samples:
        if family == ATTEMPT:
            given: dict[str, Any] = {"end": labels["start"], **labels, "error": None}
            if "error" in labels:
                step = int(labels["error_step"]) if "error_step" in labels else None
                given["error"] = labels["error"], labels.get("message", ""), step
            if "has_base" in labels:
                given["base"] = {}, "has_gap" in labels, "is_loaded" in labels
            if "end" in labels:
                earlier.append(facts_from_json(given))
            else:
                own = facts_from_json(given)
    return own and replace(own, earlier=tuple(sorted(earlier, key=attrgetter("order"))))


def decode(job: str, run_id: str, samples: Iterable[Sample]) -> RunInfo | None:
    """None if the samples are not those of a run."""
    fields: dict[str, dict[str, Any]] = defaultdict(dict)
    single: dict[str, float] = {}
    params: dict[str, Any] = {}
    about: dict[str, str] = {}
    described: dict[str, Any] = {}
    state, of_attempts, of_alerts = None, [], []
    for family, labels, value in samples:
        if family in _SUMMARY:
            field, kind, _ = _SUMMARY[family]
            fields[labels["metric"]][field] = kind(value)
        elif family == STATE and value:
            state = labels["state"]
        elif family == PARAM:
            params[labels["param"]] = json.loads(labels["value"])
        elif family == ATTEMPT:
            of_attempts.append(Sample(family, labels, value))
        elif family in alerts.HELP:
            of_alerts.append((family, labels, value))
        elif family == INFO:
            about = dict(labels)
        elif family == DESCRIPTION:
            described[labels["field"]] = labels.get("value")
        else:
            single[family] = value
    if state is None or START not in single:
        return None
    heartbeat = single.get(HEARTBEAT, single[START])
    described.update((key, single.get(family)) for key, family in _GAUGES.items())
    if about.get("error") == described.get("error"):
        about.pop("error", None)
    return RunInfo(
        job=job,
        run_id=run_id,
        state=state,
        start_time=single[START],
        end_time=None if state == "running" else heartbeat,
        stop_reason=about.get("stop_reason") or None,
        params=params,
        labels={k: v for k, v in about.items() if v and k not in RESERVED_LABELS},
        metrics=Metrics({name: Summary(**given) for name, given in fields.items()}),
        attempts=_attempts(of_attempts),
        order=order_in(single),
        liveness=Liveness(heartbeat, single.get(HEARTBEAT_INTERVAL, 0.0)),
        seconds_left=single[REMAINING] if single.get(REMAINING, -1) >= 0 else None,
        **description.decode(described, run_id),
        **alerts.decode(of_alerts),
    )


def _attempts(samples: list[Sample]) -> tuple[Attempt, ...]:
    facts = decode_facts(samples)
    return add_up([facts]).attempts if facts else ()


def order_in(single: Mapping[str, float]) -> AttemptOrder | None:
    if (rank := single.get(ORDER)) is None:
        return None
    start, step = single.get(_ATTEMPT_START, rank), single.get(_ATTEMPT_STEP, 0)
    return AttemptOrder(round(rank), round(start), single.get(_IDLE, 0.0), int(step))


def group_path(job: str, run_id: str, attempt: object = None) -> str:
    """The URL path of a run's group on a Pushgateway, or of the group of an attempt's id."""
    # Only base64 carries every value: the gateway refuses %2F, and ".." would be resolved.
    job, run_id = (urlsafe_b64encode(text.encode()).decode() for text in (job, run_id))
    path = f"/metrics/job@base64/{job}/run@base64/{run_id}"
    return path if attempt is None else f"{path}/attempt/{attempt}"


def _cut(text: str) -> str:
    data = text[:LONGEST_LABEL].encode(errors="replace")
    if len(text) <= LONGEST_LABEL and len(data) <= _LABEL_BYTES:
        return text
    return data[: _LABEL_BYTES - 3].decode(errors="ignore")[: LONGEST_LABEL - 1] + "…"


def _param_text(value: Any) -> str:
    """Always JSON: a value that is too long becomes a string of its beginning."""
    text = json.dumps(value, ensure_ascii=False)
    kept = value if isinstance(value, str) else text
    if len(text) > LONGEST_LABEL + 2:
        text = json.dumps(_cut(kept), ensure_ascii=False)
    length = min(len(kept), LONGEST_LABEL)
    # A character takes up to six bytes here, so no step cuts more than it must.
    while (excess := len(text.encode(errors="replace")) - _LABEL_BYTES) > 0:
        length -= max(excess // 6, 1)
        text = json.dumps(kept[:length] + "…", ensure_ascii=False)
    return text.encode(errors="replace").decode()
