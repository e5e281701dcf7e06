"""A run at one moment: its identity, state, params and summaries."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

from mlmetrics import _pickles
from mlmetrics._model.alerts import Alert, Span
from mlmetrics._model.attempts import Attempt, AttemptOrder, Cutoff, Totals, Unknown
from mlmetrics._model.facts import RunError, digests_from_json
from mlmetrics._model.points import Metrics, Summary
from mlmetrics._util.plain import INTERNAL

ENDED = ("finished", "stopped", "failed", "terminated")
# The states that a run records. A reader also reports "lost", for a run that died without a word.
STATES = ("running", *ENDED)
VIEW_STATES = (*STATES, "lost")


class Objective(NamedTuple):
    """The metric that a run is judged by, and whether "min" or "max" is better."""

    metric: str
    mode: str


@dataclass(frozen=True)
class Parent:
    """The run that a branch was forked from, and the step of the fork."""

    job: str
    run_id: str
    step: int


class Liveness(NamedTuple):
    """The evidence that a run is alive, from which a reader tells `running` from `lost`."""

    heartbeat: float = 0.0  # The time of its last sign of life.
    interval: float = 0.0  # The seconds promised between heartbeats.
    may_have_ended: bool = False  # Whether "running" only means that it logged lately.


@dataclass(frozen=True, kw_only=True, repr=False)
class RunInfo:
    """A run's identity, state, params and summaries at one moment."""

    job: str
    run_id: str
    state: str
    start_time: float
    end_time: float | None = None
    stop_reason: str | None = None
    params: Mapping[str, Any] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    metrics: Mapping[str, Summary] = field(default_factory=Metrics)
    # For each name that has media: "histogram", "image", "text" or "table".
    media: Mapping[str, str] = field(default_factory=dict)
    # It grows when media are logged.
    media_count: int = field(default=0, compare=False, metadata=INTERNAL)
    # Each is None where the run or its source has none.
    name: str | None = None
    note: str | None = None
    objective: Objective | None = None
    error: RunError | None = None
    provenance: Mapping[str, str] | None = None
    rank: int | None = None
    total_steps: int | None = None
    # The params that a later attempt changed, under the last attempt that had those values.
    earlier_params: Mapping[int, Mapping[str, Any]] = field(default_factory=dict)
    # Whether the source lacks points that count, so that a summary or a history is not exact.
    partial: bool = False
    parent: Parent | None = None
    # Whether the log ends before the last step that it names. `outcome` shows this and the next.
    incomplete: bool = field(default=False, metadata=INTERNAL)
    # What the run recorded as it trained, oldest first. A store keeps the last of each kind.
    alerts: Sequence[Alert] = ()
    spans: Sequence[Span] = field(default=(), compare=False, metadata=INTERNAL)
    # Whether its last stall has no recorded end.
    stalled: bool = field(default=False, metadata=INTERNAL)
    # Each start or resume, oldest first. Empty where the source does not keep them.
    attempts: Sequence[Attempt] = field(default=(), compare=False)
    # The kind of rule that stopped it. None where the source has only the text.
    stop_kind: str | None = field(default=None, compare=False, metadata=INTERNAL)
    # As a sender estimated it, for sources without a history. See `progress.py`.
    seconds_left: float | None = field(default=None, compare=False, metadata=INTERNAL)
    liveness: Liveness = field(default=Liveness(), compare=False, metadata=INTERNAL)
    # The last attempt's.
    order: AttemptOrder | None = field(default=None, compare=False, metadata=INTERNAL)
    unknown: Unknown = field(default=Unknown(), compare=False, metadata=INTERNAL)
    # From a journal only: each attempt's own facts, for the sinks that store those.
    totals: Totals | None = field(default=None, compare=False, metadata=INTERNAL)

    def __repr__(self) -> str:
        params = _first_few(f"{key!r}: {value!r}" for key, value in self.params.items())
        last = _first_few(f"{name!r}: {each.last:.4g}" for name, each in self.metrics.items())
        return (
            f"{type(self).__name__}(job={self.job!r}, run_id={self.run_id!r}, "
            f"state={self.state!r}, params={{{params}}}, last={{{last}}})"
        )

    def __getstate__(self) -> dict[str, Any]:
        own = {each.name: getattr(self, each.name) for each in fields(RunInfo)}
        return {"version": 1, "fields": {k: _to_plain(v) for k, v in own.items() if k != "totals"}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        given = _from_plain(state["fields"]) if "version" in state else _pickles.run_fields(state)
        vars(self).update(vars(RunInfo(**given)))


RunInfo.__module__ = "mlmetrics.sinks"  # A pickle names only public classes.
_Run = TypeVar("_Run", bound=RunInfo)


def _to_plain(value: Any) -> Any:
    """Dataclasses become dicts, and named tuples plain ones."""
    if is_dataclass(value):
        return {each.name: _to_plain(getattr(value, each.name)) for each in fields(value)}
    if isinstance(value, Mapping):
        return {key: _to_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_to_plain, value))
    return value


def _from_plain(plain: Mapping[str, Any]) -> dict[str, Any]:
    def attempt(row: dict[str, Any]) -> Attempt:
        error = row["error"] and RunError(**row["error"])
        row = {**row, "error": error, "cutoff": Cutoff(*row["cutoff"])}
        return Attempt(**row)

    makers: dict[str, Callable[[Any], Any]] = {
        "metrics": lambda rows: Metrics({name: Summary(**row) for name, row in rows.items()}),
        "objective": Objective._make,
        "error": lambda row: RunError(**row),
        "parent": lambda row: Parent(**row),
        "alerts": lambda rows: tuple(Alert(**row) for row in rows),
        "spans": lambda rows: tuple(map(Span._make, rows)),
        "attempts": lambda rows: tuple(map(attempt, rows)),
        "liveness": Liveness._make,
        "order": AttemptOrder._make,
        "unknown": lambda row: Unknown(row[0], digests_from_json(row[1])),
    }
    return {k: makers[k](v) if k in makers and v is not None else v for k, v in plain.items()}


def fields_of_totals(totals: Totals, *, has_history: bool) -> dict[str, Any]:
    """The arguments of `RunInfo` that follow from a run's attempts."""
    if not (facts := totals.facts):
        return {"state": "running", "start_time": 0.0}
    start, last, unknown = facts[0].start, facts[-1], totals.unknown()
    end = last.end
    if end < start:  # The clock went back between attempts.
        end = start + sum(each.end - each.start for each in facts)
    return {
        "state": last.state,
        "start_time": start,
        "end_time": None if last.state == "running" else end,
        "error": last.error,
        "metrics": totals.summaries(),
        "attempts": totals.attempts,
        "order": totals.order(),
        "unknown": unknown,
        "partial": unknown != Unknown() or (has_history and totals.lacks_points),
    }


def _first_few(items: Iterable[str], most: int = 5) -> str:
    every = list(items)
    shown = [item if len(item) <= 50 else f"{item[:32]}...{item[-15:]}" for item in every[:most]]
    return ", ".join(shown) + (f", ... {len(every) - most:,} more" if len(every) > most else "")


def is_other_rank(run: RunInfo) -> bool:
    """Whether MLMETRICS_ALL_RANKS made this run, which would repeat rank 0's objective."""
    return bool(run.rank)


def heartbeat_interval(push_interval: float) -> float:
    return 3 * push_interval


def heartbeat_ceased(run: RunInfo, now: float) -> bool:
    """Whether three heartbeats were missed, allowing two more seconds for a busy host."""
    return now - run.liveness.heartbeat > 3 * run.liveness.interval + 2


def with_liveness(run: _Run, **changes: Any) -> _Run:
    """`run` with these fields of its `liveness` changed."""
    return replace(run, liveness=run.liveness._replace(**changes))


def training_time(run: RunInfo, start: float, stop: float) -> float:
    """The seconds from `start` to `stop`, less those between the run's attempts."""
    gaps = (min(b.start, stop) - max(a.end, start) for a, b in pairwise(run.attempts))
    return max(stop - start - sum(gap for gap in gaps if gap > 0), 0.0)
