"""A sink's destination as a store that can be asked what it has of a run."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from mlmetrics._model import RunInfo
from mlmetrics._model.attempts import Totals
from mlmetrics._model.facts import AttemptFacts
from mlmetrics._model.history import History
from mlmetrics._model.stored import StoredAttempt, own_attempts


class Unreadable(Exception):
    """The store may take writes, but does not tell what it has."""


class SlowAnswer(Exception):
    """The store is up, and still working on its answer. Asking again picks that up."""


class Store:
    """One run's view of a store. What may pass raises `RetryLater`."""

    def __init__(self) -> None:
        # Set by the sender: whether a newer attempt has reported, and the run if that has ended.
        self.is_superseded = False
        self.ended_run: RunInfo | None = None
        # Set by the sender: attempts that the store has only as the whole run, soon to be replaced.
        self.to_preserve: list[StoredAttempt] = []
        self.sent: dict[str, list[object]] = {}  # By id, how far each earlier attempt had come.

    def look_up(self, run: RunInfo, timeout: float, *, live: bool) -> list[StoredAttempt]:
        """The run's attempts, with or without its journal's own. They are fresh if it is `live`."""
        raise NotImplementedError

    def points(
        self, totals: Totals, facts: AttemptFacts, names: Collection[str]
    ) -> Mapping[str, History]:
        """Those behind the facts of an attempt that was looked up, if the store keeps points."""
        return {}

    def unsent(self, run: RunInfo) -> list[StoredAttempt]:
        """The attempts to write under their own keys, oldest first."""
        own = own_attempts(run)
        earlier = [*self.to_preserve, *own[:-1]]
        return [*(e for e in earlier if self.sent.get(str(e.facts.id)) != _progress(e)), *own[-1:]]

    def note_sent(self, stored: StoredAttempt) -> None:
        self.sent[str(stored.facts.id)] = _progress(stored)

    def whole_run(self, run: RunInfo) -> RunInfo | None:
        """What to write as the series of the whole run. A newer attempt that lives writes those."""
        return self.ended_run if self.is_superseded else run


def _progress(stored: StoredAttempt) -> list[object]:
    facts = stored.facts
    return [facts.state, facts.resume_step, sum(d.points for d in (facts.metrics or {}).values())]
