"""The data that every layer shares."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import pairwise
from typing import Any, NamedTuple

ENDED = ("finished", "stopped", "failed", "terminated")
# The states that a run records. A reader also reports "lost", for a run that died without a word.
STATES = ("running", *ENDED)
VIEW_STATES = (*STATES, "lost")

MAX_NAMES = 10_000
MAX_PARAMS = 1_000
MAX_NAME_LENGTH = 256
MAX_STEP = 2**53

# The one key of a run's provenance that leaves its host.
COMMIT = "git.commit"

# The Prometheus schema's own labels, and `instance`, which Prometheus sets.
RESERVED_LABELS = frozenset(
    {"job", "run", "metric", "state", "schema", "stop_reason", "param", "value"}
    | {"via", "attempt", "instance"}
)


class Point(NamedTuple):
    """One logged value. `timestamp` is in seconds since the epoch."""

    step: int
    value: float
    timestamp: float


@dataclass(frozen=True, kw_only=True, repr=False)
class Summary:
    """A metric's last point, and its extremes over the finite points (None if there are none)."""

    last: float
    step: int
    timestamp: float
    count: int
    min: float | None = None
    max: float | None = None
    min_step: int | None = None
    max_step: int | None = None

    def __repr__(self) -> str:
        points = (
            ("last", self.last, self.step),
            ("min", self.min, self.min_step),
            ("max", self.max, self.max_step),
        )
        shown = (f"{kind}={v:.6g} at step {step}" for kind, v, step in points if v is not None)
        return f"Summary({', '.join(shown)}, count={self.count})"


class Objective(NamedTuple):
    """The metric that a run is judged by, and whether "min" or "max" is better."""

    metric: str
    mode: str


@dataclass(frozen=True)
class RunError:
    """Why a run failed: the exception's type and message, and the step that it had reached."""

    type: str
    message: str = ""
    step: int | None = None

    def __str__(self) -> str:
        text = f"{self.type}: {self.message}" if self.message else self.type
        return text if self.step is None else f"{text} (at step {self.step})"


@dataclass(frozen=True)
class Attempt:
    """One start or resume of a run. `end` is the last time that it was known to be alive."""

    number: int
    start: float
    end: float
    resume_step: int | None = None


class AttemptOrder(NamedTuple):
    """An attempt's place among its run's, on any disk. The greater is the newer."""

    rank: int  # Its start, or more if an attempt that it knows of has a higher rank.
    start: int  # In milliseconds, by its own clock.
    idle: float = 0.0  # The seconds between the run's attempts before it.
    step: int = 0  # Where its training began, if it has said.


class NotFound(KeyError):
    """Raised for an unknown job, run or metric. Its message lists the known ones."""

    def __init__(self, kind: str, wanted: object, known: Iterable[str]) -> None:
        super().__init__(f"no {kind} {wanted!r}; {listing(kind, str(wanted), known)}")

    def __str__(self) -> str:
        return str(self.args[0])

    def __reduce__(self) -> tuple[Any, ...]:
        return KeyError.__new__, (type(self), *self.args)  # `__init__` takes other arguments.


class NoHistory(LookupError):
    """Raised for the history of a run whose source keeps only summaries."""


def listing(kind: str, wanted: str, known: Iterable[str], most: int = 30) -> str:
    """The known names as a clause. Of many, those most like `wanted`."""
    names = sorted(set(known))
    if not names:
        return f"there are no {kind}s"
    if len(names) <= most:
        return f"the {kind}s are {', '.join(map(repr, names))}"
    nearest = get_close_matches(wanted, names, n=10, cutoff=0)
    return f"the nearest of {len(names)} {kind}s are {', '.join(map(repr, nearest))}"


class Metrics(dict[str, Summary]):
    """A run's summaries by metric name. An unknown name raises NotFound."""

    def __missing__(self, name: str) -> Summary:
        raise NotFound("metric", name, self)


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
    # Whether the summaries count points that the history lacks, as after a restart on a new disk.
    partial: bool = False
    _heartbeat: float = field(default=0.0, repr=False, compare=False)
    _heartbeat_interval: float = field(default=0.0, repr=False, compare=False)
    # Empty where the source does not keep them.
    _attempts: tuple[Attempt, ...] = field(default=(), repr=False, compare=False)
    # As a sender estimated it, for sources without a history. See `progress.py`.
    _seconds_left: float | None = field(default=None, repr=False, compare=False)
    _order: AttemptOrder | None = field(default=None, repr=False, compare=False)  # of the last one
    # The kind of rule that stopped it. None where the source has only the text.
    _stop_kind: str | None = field(default=None, repr=False, compare=False)
    # Whether "running" only means that it logged lately, as with event files.
    _may_have_ended: bool = field(default=False, repr=False, compare=False)

    def __repr__(self) -> str:
        params = _first_few(f"{key!r}: {value!r}" for key, value in self.params.items())
        last = _first_few(f"{name!r}: {each.last:.4g}" for name, each in self.metrics.items())
        return (
            f"{type(self).__name__}(job={self.job!r}, run_id={self.run_id!r}, "
            f"state={self.state!r}, params={{{params}}}, last={{{last}}})"
        )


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
    return now - run._heartbeat > 3 * run._heartbeat_interval + 2


def training_time(run: RunInfo, start: float, stop: float) -> float:
    """The seconds from `start` to `stop`, less those between the run's attempts."""
    gaps = (min(b.start, stop) - max(a.end, start) for a, b in pairwise(run._attempts))
    return max(stop - start - sum(gap for gap in gaps if gap > 0), 0.0)


def cutoff(attempts: Iterable[Attempt], number: int) -> int | None:
    """The step beyond which later attempts supersede attempt `number`, if any do."""
    steps = (a.resume_step for a in attempts if a.number > number)
    return min((step for step in steps if step is not None), default=None)
