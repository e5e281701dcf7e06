"""A sink's destination as a store that can be asked what it has of a run."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mlmetrics._model import RunInfo
    from mlmetrics._model.history import History


class Unreadable(Exception):
    """The store may take writes, but does not tell what it has."""


class SlowAnswer(Exception):
    """The store is up, and still working on its answer. Asking again picks that up."""


class Store:
    """One run's view of a store. What may pass raises `RetryLater`."""

    # Set by the sender. A superseded attempt sends its points, but no longer the run's state.
    superseded = False
    # Set by the sender: whether an attempt on another disk came before this one.
    has_predecessor = False

    def look_up(self, run: RunInfo, timeout: float, *, live: bool) -> RunInfo | None:
        """The state of the newest attempt that the store has. It is fresh if the run is `live`."""
        raise NotImplementedError

    def may_be_superseded(self, run: RunInfo, timeout: float) -> bool:
        """A cheaper question than `look_up`, where the store has one."""
        return True

    def histories(self, names: Collection[str], timeout: float) -> Mapping[str, History]:
        """The points of the run last looked up, if the store keeps them."""
        return {}

    def continue_with(self, attempt: float) -> None:
        """The attempts numbered from `attempt` on come after those last looked up."""

    def give_way(self, timeout: float) -> None:
        """Leave the run to the attempt last looked up."""
        self.superseded = True
