"""A run's attempts, and which of their points count."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple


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


def cutoff(attempts: Iterable[Attempt], number: int) -> int | None:
    """The step beyond which later attempts supersede attempt `number`, if any do."""
    steps = (a.resume_step for a in attempts if a.number > number)
    return min((step for step in steps if step is not None), default=None)
