"""What a round of boosting records, in XGBoost and LightGBM alike."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from typing_extensions import Unpack

from mlmetrics._model.names import PHASES
from mlmetrics.adapters._common.options import AdapterOptions, TrackerConfig, checked_mapping
from mlmetrics.adapters._common.picklable import PicklableCallback
from mlmetrics.adapters._common.tracker import EpochTracker

_ALIASES = {
    "l1": "mae",
    "l2": "mse",
    "binary_error": "error",
    "multi_error": "error",
    "merror": "error",
}
# What the libraries call a set that has been given no name.
NUMBERED = re.compile(r"valid(ation)?_\d+")


class BoostingCallback(PicklableCallback):
    """The base of the XGBoost and LightGBM callbacks."""

    _training: Rounds | None

    def __init__(
        self, *, sets: Mapping[str, str] | None = None, **options: Unpack[AdapterOptions]
    ) -> None:
        super().__init__(**options)
        self._sets = checked_mapping("sets", sets)

    def _begin(self, step: int, *, timed_from: int) -> Rounds:
        if self._training:  # the previous training ended without an event
            self._training.tracker.binding.release()
        self._training = Rounds(self._options, self._sets, step, timed_from)
        return self._training


class Rounds:
    """One training, which begins with `step` rounds done. Speed counts from `timed_from`."""

    def __init__(
        self, options: TrackerConfig, sets: Mapping[str, str], step: int, timed_from: int
    ) -> None:
        self.rates: dict[str, float] = {}
        self.sets = dict(sets)  # new names of data sets
        self._scopes: dict[str, str] = {}
        self.tracker = EpochTracker(rates=self.rates.copy, **vars(options))
        self.tracker.start(step)  # supersedes an earlier attempt's later rounds
        self.tracker.start(timed_from)
        self.tracker.binding.names.aliases.update(_ALIASES)
        self.tracker.begin_epoch()
        # Training may end without an event, and a record at the run's end would be far too slow.
        self.tracker.binding.in_epoch = False

    def finish_round(self, step: int, results: Iterable[tuple[str, str, float]]) -> bool:
        """`results` are (data set, metric, value). Returns whether training should stop."""
        tracker = self.tracker
        with tracker.guard:
            tracker.advance(step)
            by_set: dict[str, dict[str, float]] = {}
            for name, metric, value in results:
                by_set.setdefault(name, {})[metric] = value
            if by_set.keys() != self._scopes.keys():
                self._scopes = _scopes({name: self.sets.get(name, name) for name in by_set})
            values = {}
            for name, metrics in by_set.items():
                values.update(tracker.binding.named(self._scopes[name], metrics))
            tracker.binding.write(values)
        return tracker.should_stop()

    def close(self, *, failed: bool) -> None:
        self.tracker.binding.in_epoch = True
        self.tracker.close(failed=failed)


def _scopes(names: Mapping[str, str]) -> dict[str, str]:
    """A distinct scope for each data set. `names` maps the library's names to the chosen ones."""
    scopes: dict[str, str] = {}
    validation = [name for name in names.values() if PHASES.get(name.lower(), "val") == "val"]
    for original, name in names.items():
        alone = validation == [name] and NUMBERED.fullmatch(name)
        scope = "val/" if alone else PHASES.get(name.lower(), f"val/{name}") + "/"
        scopes[original] = f"{scope}{original}/" if scope in scopes.values() else scope
    return scopes
