"""What a round of boosting records, in XGBoost and LightGBM alike."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from typing_extensions import Unpack

from mlmetrics.adapters._common.options import AdapterOptions, TrackerConfig
from mlmetrics.adapters._common.picklable import PicklableCallback
from mlmetrics.adapters._common.tracker import EpochTracker

_ALIASES = {
    "l1": "mae",
    "l2": "mse",
    "binary_error": "error",
    "multi_error": "error",
    "merror": "error",
}
_PHASES = {
    **dict.fromkeys(("train", "training"), "train/"),
    **dict.fromkeys(("val", "valid", "validation", "eval", "dev"), "val/"),
    "test": "test/",
}
# What the libraries call a set that has been given no name.
NUMBERED = re.compile(r"valid(ation)?_\d+")


class BoostingCallback(PicklableCallback):
    _training: Rounds | None

    def __init__(
        self, *, sets: Mapping[str, str] | None = None, **options: Unpack[AdapterOptions]
    ) -> None:
        super().__init__(options)
        if sets is not None and not (
            isinstance(sets, Mapping)
            and all(isinstance(name, str) and name for name in (*sets, *sets.values()))
        ):
            raise TypeError(f"sets must map the names of data sets to new names, not be {sets!r}.")
        self._sets = dict(sets or {})

    def _begin(self, step: int, sets: Mapping[str, str] | None = None) -> Rounds:
        if self._training:  # the previous training ended unannounced
            self._training.tracker.binding.release()
        self._training = Rounds(self._options, {**(sets or {}), **self._sets}, step)
        return self._training

    def _end(self) -> None:
        rounds, self._training = self._training, None
        if rounds:
            rounds.close()


class Rounds:
    """One training, which begins with `step` rounds done."""

    def __init__(self, options: TrackerConfig, sets: Mapping[str, str], step: int) -> None:
        self.rates: dict[str, float] = {}
        self.tracker = EpochTracker(rates=self.rates.copy, **vars(options))
        self._sets = sets
        self._scopes: dict[str, str] = {}
        self.tracker.start(step)
        self.tracker.binding.names.aliases.update(_ALIASES)

    def start_timing(self, step: int) -> None:
        self.tracker.start(step)
        self.tracker.begin_epoch()
        # Training may end unannounced, and a record taken at the run's end would be far too slow.
        self.tracker.binding.in_epoch = False

    def finish_round(self, step: int, results: Iterable[tuple[str, str, float]]) -> bool:
        """`results` are (data set, metric, value). Gives whether training should stop."""
        tracker = self.tracker
        with tracker.guard:
            tracker.advance(step)
            by_set: dict[str, dict[str, float]] = {}
            for name, metric, value in results:
                by_set.setdefault(name, {})[metric] = value
            if by_set.keys() != self._scopes.keys():
                self._scopes = _scopes({name: self._sets.get(name, name) for name in by_set})
            values = {}
            for name, metrics in by_set.items():
                values.update(tracker.binding.named(self._scopes[name], metrics))
            tracker.binding.write(values)
        return tracker.should_stop()

    def close(self) -> None:
        self.tracker.binding.in_epoch = True
        self.tracker.close()


def _scopes(names: Mapping[str, str]) -> dict[str, str]:
    """A scope of its own for each data set, from the name that it goes by."""
    scopes: dict[str, str] = {}
    validation = [name for name in names.values() if _PHASES.get(name.lower(), "val/") == "val/"]
    for original, name in names.items():
        alone = validation == [name] and NUMBERED.fullmatch(name)
        scope = "val/" if alone else _PHASES.get(name.lower(), f"val/{name}/")
        scopes[original] = f"{scope}{original}/" if scope in scopes.values() else scope
    return scopes
