"""A point, and the summary of a metric's points."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from mlmetrics._model.errors import NotFound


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

    def __getstate__(self) -> dict[str, Any]:
        return {"version": 1, **vars(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update((key, value) for key, value in state.items() if key != "version")


def summary_of(count: int, last: Point, low: Point | None, high: Point | None) -> Summary:
    # Three times as fast as the constructor of a frozen dataclass, and a run has thousands.
    summary = object.__new__(Summary)
    vars(summary).update(
        last=last.value,
        step=last.step,
        timestamp=last.timestamp,
        count=count,
        min=low and low.value,
        max=high and high.value,
        min_step=low and low.step,
        max_step=high and high.step,
    )
    return summary


Point.__module__ = Summary.__module__ = "mlmetrics"  # A pickle names only public classes.


class Metrics(dict[str, Summary]):
    """A run's summaries by metric name. An unknown name raises NotFound."""

    def __missing__(self, name: str) -> Summary:
        raise NotFound("metric", name, self)
