"""Which run is the best, for readers, analysis and the command line alike."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from mlmetrics._model import RunInfo, Summary
from mlmetrics._model.attempts import Unknown
from mlmetrics._model.identity import distinct_name
from mlmetrics._util.checks import checked_mode, one_of

_Run = TypeVar("_Run", bound=RunInfo)


@dataclass(frozen=True)
class Ranking:
    """An order of runs by one metric. `by` is "best", over all of a run's points, or "last".

    `guessed` is "metric" or "mode" if that was neither given nor declared, but read off a name.
    """

    metric: str
    mode: str
    by: str = "best"
    guessed: str | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "mode", checked_mode(self.mode))
        one_of(self.by, "by", ("best", "last"))

    @property
    def caveat(self) -> str | None:
        """A sentence that says what was guessed, if anything was."""
        better = "lower" if self.mode == "min" else "higher"
        if self.guessed == "metric":
            return f"No run declares an objective, so {better} {self.metric} is a guess."
        return f"That {better} {self.metric} is better is a guess." if self.guessed else None

    def point(self, run: RunInfo) -> tuple[float | None, int | None]:
        """The value that the run is judged by, and its step."""
        if (summary := run.metrics.get(self.metric)) is None:
            return None, None
        return (summary.last, summary.step) if self.by == "last" else extreme(summary, self.mode)

    def score(self, run: RunInfo) -> float | None:
        """That value, if it is finite."""
        value = self.point(run)[0]
        return value if value is not None and math.isfinite(value) else None

    def ranked(self, runs: Iterable[_Run]) -> list[_Run]:
        """The best first, and last those without a score. Ties keep their order."""
        sign = 1 if self.mode == "min" else -1
        return sorted(runs, key=lambda r: math.inf if (s := self.score(r)) is None else sign * s)

    def best(self, runs: Iterable[_Run]) -> _Run | None:
        """None if no run has a score."""
        return next((run for run in self.ranked(runs) if self.score(run) is not None), None)

    def possible_gain(self, run: RunInfo) -> float:
        """How much better than it is shown the run's value may be, for points that it has lost."""
        if not run.partial:
            return 0.0
        # Only a source that keeps attempts apart can say which points are lost.
        unknown = run.unknown if run.attempts else Unknown(has_gap=True)
        if self.by == "last":
            is_absent = unknown.has_gap and self.metric not in run.metrics
            return math.inf if is_absent or unknown.lacks_last(self.metric) else 0.0
        if (bound := unknown.bound(self.metric, self.mode)) is None:
            return 0.0
        return math.inf if (score := self.score(run)) is None else abs(bound - score)

    def doubt(self, winner: RunInfo, runs: Sequence[RunInfo], *, at: bool = False) -> str | None:
        """A sentence, if points that some of `runs` have lost could make another the winner.

        Lost points can only improve a best value. A last value, and one that is read `at` another
        metric's best, could go either way.
        """

        def is_unsure(run: RunInfo) -> bool:
            if at or not (gain := self.possible_gain(run)):
                return at and run.partial
            if run is winner:
                return self.by == "last"
            return gain >= abs((self.score(run) or 0) - (self.score(winner) or 0))

        unsure = list(filter(is_unsure, runs))
        if not unsure or len(runs) < 2:
            return None
        more = f" and {len(unsure) - 1:,} more are" if unsure[1:] else " is"
        return (
            f"{distinct_name(unsure[0], runs)}{more} partial: points of an earlier attempt are "
            f"lost, and with them another run than {distinct_name(winner, runs)} might lead."
        )


def extreme(summary: Summary, mode: str) -> tuple[float | None, int | None]:
    """The best finite value, and its step."""
    return (summary.min, summary.min_step) if mode == "min" else (summary.max, summary.max_step)
