"""One attempt's own facts as Prometheus samples, and back.

They have the label `attempt`, which holds the attempt's id, so no attempt replaces another's. Their
families have names of their own, so that a query for the whole run finds each series once.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

from mlmetrics._formats.prometheus import schema
from mlmetrics._formats.prometheus.schema import Column, Sample
from mlmetrics._model import Point
from mlmetrics._model.digest import Digest
from mlmetrics._model.facts import Base, last_step_of
from mlmetrics._model.stored import StoredAttempt

PREFIX = "mlmetrics_by_attempt_"
_BASE = "base_"
BASE_PREFIX = PREFIX + _BASE
_UNCOUNTED, _NO_LAST = 1, 2


def _unless_even(step: Callable[[Digest], int]) -> Callable[[Digest], int | None]:
    """Usually the stride alone says where all the points lie."""
    return lambda d: None if d.stride or (d.points == 1 and d.is_exact) else step(d)


# For each family's suffix: its help, and its value or None.
_OF_DIGEST: dict[str, tuple[str, Callable[[Digest], float | None]]] = {
    "value": ("The last value.", lambda d: d.last and d.last.value),
    "step": ("The step of the last value.", lambda d: d.last and d.last.step),
    "timestamp_seconds": ("When the last value was logged.", lambda d: d.last and d.last.timestamp),
    "min": ("The least finite value.", lambda d: d.low and d.low.value),
    "max": ("The greatest finite value.", lambda d: d.high and d.high.value),
    "min_step": ("The step of the least finite value.", lambda d: d.low and d.low.step),
    "max_step": ("The step of the greatest finite value.", lambda d: d.high and d.high.step),
    "points": ("The number of points.", lambda d: d.points),
    "stride": ("The distance between steps, if that is even.", lambda d: d.stride or None),
    "first_step": ("The step of the first point.", _unless_even(lambda d: d.first)),
    "second_step": ("The step of the second point.", _unless_even(lambda d: d.second)),
    "least_step": (
        "The least step, if it is not the first.",
        lambda d: None if d.bottom == d.first else d.bottom,
    ),
    "greatest_step": (
        "The greatest step, if it is not the last.",
        lambda d: None if d.last and d.last.step == d.top else d.top,
    ),
    "floor": ("No unknown value is less.", lambda d: None if d.knows("min") else d.floor),
    "ceiling": ("No unknown value is greater.", lambda d: None if d.knows("max") else d.ceiling),
    "doubts": (
        "1 if the number of points is an estimate, plus 2 if the last point is not known.",
        lambda d: (0 if d.is_counted else _UNCOUNTED) + (0 if d.has_last else _NO_LAST) or None,
    ),
}
_BEST_VALUE, _BEST_STEP = "best_value", "best_step"
_OF_BESTS = {
    _BEST_VALUE: "An earlier best value.",
    _BEST_STEP: "The step of an earlier best value.",
}


def family(whole: str) -> str:
    """The name under which an attempt writes one of the whole run's families."""
    return PREFIX + whole.removeprefix("mlmetrics_")


_OF_METRICS = {suffix: text for suffix, (text, _) in _OF_DIGEST.items()} | _OF_BESTS
HELP = {
    **{family(name): schema.HELP[name] for name in schema.OF_THE_RUN},
    **{PREFIX + suffix: f"Of one attempt. {text}" for suffix, text in _OF_METRICS.items()},
    **{BASE_PREFIX + suffix: f"Before one attempt. {t}" for suffix, t in _OF_METRICS.items()},
}


def encode(stored: StoredAttempt, *, with_bests: bool) -> tuple[list[Column], list[Sample]]:
    """A store that has the points needs no bests."""
    run, facts = stored
    samples = [*schema.run_samples(run), *schema.attempt_samples(facts)]
    samples = [Sample(family(name), labels, value) for name, labels, value in samples]
    columns = []
    parts = {PREFIX: facts.metrics or {}, BASE_PREFIX: facts.base.metrics if facts.base else {}}
    for prefix, digests in parts.items():
        for suffix, (_, value_of) in _OF_DIGEST.items():
            values = zip(digests, map(value_of, digests.values()), strict=True)
            if given := {name: value for name, value in values if value is not None}:
                columns.append(Column(prefix + suffix, list(given), list(given.values())))
        samples += _bests(prefix, digests) if with_bests else ()
    return columns, samples


def decode(job: str, run_id: str, samples: Iterable[Sample]) -> StoredAttempt | None:
    """None if the samples are not those of an attempt. Raises one of `MALFORMED`."""
    rows: dict[tuple[bool, str], dict[str, float]] = defaultdict(dict)
    bests: dict[tuple[bool, str], dict[tuple[str, int], dict[str, float]]] = defaultdict(dict)
    of_run = []
    for name, labels, value in samples:
        suffix = name.removeprefix(PREFIX)
        if (field := suffix.removeprefix(_BASE)) not in _OF_METRICS:
            of_run.append(Sample("mlmetrics_" + suffix, labels, value))
        elif field in _OF_BESTS:
            slots = bests[field != suffix, labels["metric"]]
            slots.setdefault((labels["mode"], int(labels["slot"])), {})[field] = value
        else:
            rows[field != suffix, labels["metric"]][field] = value
    run = schema.decode(job, run_id, (each for each in of_run if each.family != schema.ATTEMPT))
    facts = schema.decode_facts(of_run)
    if run is None or facts is None:
        return None
    digests: dict[bool, dict[str, Digest]] = {False: {}, True: {}}
    for (is_base, metric), row in rows.items():
        if digest := _digest(row, bests.get((is_base, metric), {})):
            digests[is_base][metric] = digest
    facts = replace(
        facts,
        end=run.liveness.heartbeat,
        state=run.state,
        error=run.error,
        last_step=last_step_of(digests[False]),
        metrics=digests[False],
        base=facts.base and Base(digests[True], facts.base.has_gap, facts.base.is_loaded),
    )
    return StoredAttempt(run, facts)


def _bests(prefix: str, digests: Mapping[str, Digest]) -> Iterator[Sample]:
    """In numbered slots, so that a new best makes no new series. The latest is the extreme."""
    for name, digest in digests.items():
        for slot, point in enumerate(digest.bests[:-1]):
            labels = {"metric": name, "mode": digest.mode or "", "slot": str(slot)}
            yield Sample(prefix + _BEST_VALUE, labels, point.value)
            yield Sample(prefix + _BEST_STEP, labels, point.step)


def _digest(
    row: Mapping[str, float], slots: Mapping[tuple[str, int], Mapping[str, float]]
) -> Digest | None:
    """None if a store does not show all of it yet."""
    if "points" not in row or not ("step" in row or "greatest_step" in row):
        return None
    last = None
    if "step" in row:  # VictoriaMetrics drops a value that is NaN.
        last = Point(int(row["step"]), row.get("value", math.nan), row.get("timestamp_seconds", 0))
    low, high = (
        Point(int(row[f"{end}_step"]), row[end], 0.0)
        if {end, f"{end}_step"} <= row.keys()
        else None
        for end in ("min", "max")
    )
    count, stride = int(row["points"]), int(row.get("stride", 0))
    top = int(row["greatest_step"] if "greatest_step" in row else row["step"])
    first = int(row.get("first_step", top - (count - 1) * stride))
    mode = next((mode for mode, _ in slots), None)
    bests = [
        Point(int(slots[key][_BEST_STEP]), slots[key][_BEST_VALUE], 0.0) for key in sorted(slots)
    ]
    doubts = int(row.get("doubts", 0))
    return Digest(
        *(count, last, low, high, first),
        int(row.get("second_step", min(first + stride, top))),
        *(int(row.get("least_step", first)), top, stride, mode),
        (*bests, extreme) if bests and (extreme := low if mode == "min" else high) else (),
        *(row.get("floor", math.inf), row.get("ceiling", -math.inf)),
        *(not doubts & _UNCOUNTED, not doubts & _NO_LAST),
    )
