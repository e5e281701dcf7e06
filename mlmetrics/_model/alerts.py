"""What a run records of its own health: alerts, and the spans of time that were not training."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

KINDS = ("spike", "diverged", "stall", "slowdown", "straggler", "user")
LEVELS = ("info", "warning", "error")
# Names of spans that `timed()` cannot give: an adapter's steps, less their wait for data, and a
# time in which no progress was due, as between two trainings.
STEPS, REST = "\tsteps", "\trest"


@dataclass(frozen=True, kw_only=True)
class Alert:
    """Something that went wrong in a training, or that its code reported with `alert()`.

    `time` is when it began, in seconds since the epoch. `value` is the metric's value for a spike
    or a divergence, the seconds without progress for a stall, how many times slower for a slowdown
    or a straggler, and None for the user's own. `stack` has each thread's stack during a stall.
    """

    kind: str
    message: str
    step: int | None
    time: float
    value: float | None = None
    stack: str | None = None
    level: str = "warning"
    metric: str | None = None  # of a spike or a divergence

    def __str__(self) -> str:
        return self.message


class Span(NamedTuple):
    """Of the time from `start` to `end`, `seconds` went to `name`, such as "evaluation"."""

    name: str
    start: float
    end: float
    seconds: float
    blocks: int = 1  # or steps, that it stands for

    def within(self, start: float, end: float) -> float:
        """Its seconds between these times, taken to be spread evenly."""
        if self.end <= self.start:
            return self.seconds if start < self.end <= end else 0.0
        shared = min(end, self.end) - max(start, self.start)
        return self.seconds * max(shared, 0.0) / (self.end - self.start)


def is_progress(name: str) -> bool:
    """Whether a point of this metric shows that training goes on. A hung process is sampled too."""
    return not name.startswith("system/")


def counted(alerts: Sequence[Alert]) -> str:
    """Such as "2 spikes, stall"."""
    counts = {kind: sum(alert.kind == kind for alert in alerts) for kind in KINDS}
    plural = {"diverged": "divergences", "user": "user alerts"}
    return ", ".join(
        kind if count == 1 else f"{count} {plural.get(kind, kind + 's')}"
        for kind, count in counts.items()
        if count
    )
