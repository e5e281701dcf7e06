"""How far a run's sink has come."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class SinkStats:
    """A sink's counts of points. For one that takes only the state, those that it summarised."""

    name: str
    delivered: int
    pending: int
    given_up: int
    last_error: str | None
