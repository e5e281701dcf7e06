"""Warns, early in training, that a stop rule watches a name which is never logged.

That a name is missing proves little, as `val/loss` comes only after an epoch. So this waits for
evidence: a name much like it has come twice, or many epochs or an hour have passed.
"""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Collection, Iterable
from difflib import SequenceMatcher

from mlmetrics._model import listing
from mlmetrics._model.names import PHASES
from mlmetrics._util.log import logger

_EPOCHS, _SECONDS = 10, 3600.0
# Words that say when a metric is logged. Names that differ in them come at different times.
_PHASES = PHASES | dict.fromkeys(("batch", "step", "iter"), "batch") | {"epoch": "epoch"}


class MissingMetricWarner:
    """Warns once of each of `watched` that is not logged."""

    def __init__(self, watched: Iterable[str]) -> None:
        # For each missing name, the names that would be evidence, and the steps they were seen at.
        self.missing: dict[str, dict[str, set[int]]] = {name: {} for name in watched}
        self._examined: set[str] = set()
        self._deadline = time.monotonic() + _SECONDS

    def check(
        self, known: set[str], step_of: Callable[[str], int | None], *, has_adapter: bool
    ) -> None:
        """Warn if there is evidence. Without an adapter `epoch` is none: it may come each batch."""
        new = known - self._examined if len(known) != len(self._examined) else set()
        self._examined |= new
        for wanted, evidence in list(self.missing.items()):
            if wanted in known:
                self.missing.pop(wanted, None)
                continue
            usual = ("epoch", f"train/{wanted}", f"val/{wanted}") if has_adapter else ()
            evidence.update((n, set()) for n in new if n in usual or _alike(wanted, n))
            for name, steps in list(evidence.items()):
                if (step := step_of(name)) is not None:
                    steps.add(step)
                if name != "epoch" and len(steps) >= 2:
                    self._warn(wanted, f"has not been logged so far, though {name!r} has", known)
                elif len(steps) >= _EPOCHS:
                    self._warn(wanted, f"has not been logged in {_EPOCHS} epochs", known)
            if time.monotonic() > self._deadline:
                self._warn(wanted, "has not been logged in the first hour", known)

    def end(self, known: set[str]) -> None:
        for wanted in sorted(self.missing.keys() - known):
            self._warn(wanted, "was never logged", known)

    def _warn(self, wanted: str, what: str, known: Collection[str]) -> None:
        if self.missing.pop(wanted, None) is not None:
            names = listing("metric", wanted, known)
            logger.warning("A stop rule watches %r, which %s; %s.", wanted, what, names)


def _alike(wanted: str, name: str) -> bool:
    (phases, subject), (other_phases, other) = _parts(wanted), _parts(name)
    if phases != other_phases or not subject or not other:
        return False
    # With a phase, `val/acc` is `val/accuracy`. Without, `loss_total` may come later than `loss`.
    if phases and (other.startswith(subject) or other.endswith(subject)):
        return True
    return SequenceMatcher(None, subject, other).ratio() >= 0.8


def _parts(name: str) -> tuple[set[str], str]:
    words = re.findall(r"[^\W_]+", name.lower())
    return {_PHASES[w] for w in words if w in _PHASES}, "".join(
        word for word in words if word not in _PHASES
    )
