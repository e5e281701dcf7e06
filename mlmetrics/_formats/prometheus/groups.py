"""The runs in a Pushgateway's groups.

A run has one group for the whole of it, which any attempt replaces, and one for each attempt.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from mlmetrics._formats.prometheus import by_attempt, schema
from mlmetrics._model.stored import StoredAttempt, as_one_attempt
from mlmetrics._util.log import MALFORMED

PATH, HEALTH_PATH = "/api/v1/metrics", "/-/healthy"
PUSH_TIME = "push_time_seconds"

Group = Mapping[str, Any]
# Release 0.2.0 kept a copy of the whole run in an attempt's group, under these names.
_COPY_PREFIX = "mlmetrics_copy_"
# The alerts read this one, to ignore an older attempt that has replaced the run's group.
COPY_OF_ORDER = _COPY_PREFIX + "run_attempt_order"

_WHOLE = {name: name for name in schema.HELP}
_COPY = {_COPY_PREFIX + name.removeprefix("mlmetrics_"): name for name in schema.HELP}
_OWN = {name: name for name in by_attempt.HELP}


class Held(NamedTuple):
    """A run on a gateway."""

    attempts: list[StoredAttempt]
    pushed_at: dict[int, float]  # For each attempt's id, by the gateway's clock.
    groups: list[Group]

    def paths(self) -> list[str]:
        """The run's own group comes last."""
        keys = sorted((group["labels"] for group in self.groups), key=len, reverse=True)
        return [schema.group_path(key["job"], key["run"], key.get("attempt")) for key in keys]


def checked(answer: Any) -> list[Group]:
    """The groups in the API's answer. Raises one of `MALFORMED` if they are not groups."""
    groups = list(answer["data"] or ())
    if not all(isinstance(text, str) for each in groups for text in each["labels"].values()):
        raise TypeError("a label is not text")
    return groups


def runs_in(groups: Iterable[Group], on_damage: Callable[[object], None]) -> Iterator[Held]:
    """`on_damage` gets the key of a group that is not a whole state."""
    runs: dict[tuple[str, str], list[Group]] = {}
    for group in groups:
        key = group["labels"]
        is_whole = key.keys() == {"job", "run"} and schema.STATE in group
        if is_whole or (key.keys() == {"job", "run", "attempt"} and key["attempt"].isdecimal()):
            runs.setdefault((key["job"], key["run"]), []).append(group)
    for own in runs.values():
        held = Held([], {}, own)
        for group in sorted(own, key=lambda group: "attempt" not in group["labels"]):
            try:
                if stored := _decoded(group, held):
                    pushed = float(group[PUSH_TIME]["metrics"][0]["value"])
                    held.pushed_at[stored.facts.id] = pushed
                    held.attempts.append(stored)
            except MALFORMED:
                on_damage(group["labels"])
        if held.attempts:
            yield held


def _decoded(group: Group, known: Held) -> StoredAttempt | None:
    """None for the whole run's group, if the attempt that wrote it has a group of its own."""
    job, run_id = group["labels"]["job"], group["labels"]["run"]
    if by_attempt.family(schema.STATE) in group:
        return by_attempt.decode(job, run_id, _samples(group, _OWN))
    names = _COPY if "attempt" in group["labels"] else _WHOLE
    if names is _WHOLE and (order := schema.order_in(_values(group, schema.OF_ORDER))):
        is_own = (
            each.facts.id == order.start and not each.facts.is_cumulative for each in known.attempts
        )
        if any(is_own):
            return None
    run = schema.decode(job, run_id, _samples(group, names))
    return as_one_attempt(run) if run else None


def _values(group: Group, families: Iterable[str]) -> dict[str, float]:
    return {name: float(group[name]["metrics"][0]["value"]) for name in families if name in group}


def _samples(group: Group, names: Mapping[str, str]) -> Iterator[schema.Sample]:
    for name in filter(names.__contains__, group):
        for series in group[name]["metrics"]:
            yield schema.Sample(names[name], series["labels"], float(series["value"]))
