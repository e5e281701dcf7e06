"""The runs in a Pushgateway's groups.

A push replaces a group whoever wrote it. So an attempt that follows one on another disk also keeps
a copy of its state in a group of its own. The copy's families have other names, so that queries
still find each series once.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from mlmetrics._formats.prometheus import schema
from mlmetrics._model import RunInfo
from mlmetrics._model.succession import order_of
from mlmetrics._util.log import MALFORMED

PATH, HEALTH_PATH = "/api/v1/metrics", "/-/healthy"
PUSH_TIME = "push_time_seconds"

Group = Mapping[str, Any]
_PREFIX, _COPY_PREFIX = "mlmetrics_", "mlmetrics_copy_"
_FAMILY = re.compile(rf"^(# HELP |# TYPE |){_PREFIX}".encode(), re.MULTILINE)


class Held(NamedTuple):
    """A run on a gateway. `run` is its newest attempt's state, which came from `source`."""

    run: RunInfo
    source: Group
    group: Group
    copies: list[str]  # The `attempt` label of each.


def copy_path(run: RunInfo, attempt: object) -> str:
    return f"{schema.group_path(run.job, run.run_id)}/attempt/{attempt}"


def as_copy(text: bytes) -> bytes:
    """A rendered state under the names of a copy."""
    return _FAMILY.sub(rf"\1{_COPY_PREFIX}".encode(), text)


def checked(answer: Any) -> list[Group]:
    """The groups in the API's answer. Raises one of `MALFORMED` if they are not groups."""
    groups = list(answer["data"] or ())
    if not all(isinstance(text, str) for each in groups for text in each["labels"].values()):
        raise TypeError("a label is not text")
    return groups


def pushed_at(group: Group) -> float:
    return float(group[PUSH_TIME]["metrics"][0]["value"])


def runs_in(groups: Iterable[Group], on_damage: Callable[[object], None]) -> Iterator[Held]:
    """`on_damage` gets the key of a group that is not a whole run."""
    mains: list[Group] = []
    copies: dict[tuple[str, str], list[Group]] = {}
    for group in groups:
        key = group["labels"]
        if key.keys() == {"job", "run"} and schema.STATE in group:
            mains.append(group)
        elif key.keys() == {"job", "run", "attempt"} and key["attempt"].isdecimal():
            copies.setdefault((key["job"], key["run"]), []).append(group)
    for main in mains:
        job, run_id = main["labels"]["job"], main["labels"]["run"]
        states = []
        for group in [main, *copies.get((job, run_id), ())]:
            try:
                samples = _samples(group, _PREFIX if group is main else _COPY_PREFIX)
                if run := schema.decode(job, run_id, samples):
                    pushed_at(group)  # A group without that is damaged too.
                    states.append((run, group))
            except MALFORMED:
                on_damage(group["labels"])
        if states:
            run, source = max(
                states, key=lambda each: (order_of(each[0]), each[0].liveness.heartbeat)
            )
            attempts = [group["labels"]["attempt"] for _, group in states if group is not main]
            yield Held(run, source, main, attempts)


def _samples(group: Group, prefix: str) -> Iterator[schema.Sample]:
    for family in schema.HELP:
        for series in group.get(prefix + family.removeprefix(_PREFIX), {}).get("metrics", ()):
            yield schema.Sample(family, series["labels"], float(series["value"]))
