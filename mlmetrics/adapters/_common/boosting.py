"""What a round of boosting records, in XGBoost and LightGBM alike."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from typing_extensions import Unpack

from mlmetrics._model.names import PHASES
from mlmetrics.adapters._common.adapter_options import AdapterOptions, checked_mapping
from mlmetrics.adapters._common.picklable import Picklable
from mlmetrics.adapters._common.searches import NOT_HYPERPARAMETERS, join_search, refit_params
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


class Result(NamedTuple):
    """One metric on one data set. Cross-validation gives the folds' mean and their deviation."""

    data: str
    metric: str
    value: Any
    deviation: Any = None


class BoostingCallback(Picklable):
    """The base of the XGBoost and LightGBM callbacks. Several threads may train with one."""

    def __init__(
        self, *, sets: Mapping[str, str] | None = None, **options: Unpack[AdapterOptions]
    ) -> None:
        super().__init__(**options)
        self._sets = checked_mapping("sets", sets)

    @property
    def _thread(self) -> dict[str, Any]:
        """Holds this thread's training."""
        local: threading.local = vars(self).setdefault("_training", threading.local())
        return vars(local)


class Rounds:
    """One training. `sets` are the new names of data sets."""

    def __init__(self, options: AdapterOptions, sets: Mapping[str, str]) -> None:
        self.rates: dict[str, float] = {}
        self.sets = dict(sets)
        self.tracker = EpochTracker(rates=self.rates.copy, **options)
        self._scopes: dict[str, str] = {}
        join_search(self.tracker)

    def start(self, model: Any, params: Mapping[str, Any], rounds: range, **how: Any) -> None:
        """Begin to add `rounds` to the model. `how` is for the tracker's `start`."""
        tracker = self.tracker
        tracker.start(rounds.start, model=model, **how)
        given = {k: v for k, v in params.items() if v is not None and k not in NOT_HYPERPARAMETERS}
        tracker.describe(params=given | refit_params(), total_steps=rounds.stop or None)
        tracker.add_spellings(_ALIASES)
        tracker.begin_epoch()

    def record(self, step: int, results: Iterable[Result]) -> None:
        """Record the results of the round `step`. More may follow for the same round."""
        tracker = self.tracker
        with tracker.guard:
            tracker.advance(step)
            by_set: dict[str, dict[str, Result]] = {}
            for result in results:
                by_set.setdefault(result.data, {})[result.metric] = result
            if by_set.keys() - self._scopes.keys():
                names = {name: self.sets.get(name, name) for name in [*self._scopes, *by_set]}
                self._scopes = _scopes(names, self._scopes)
            values = {}
            for name, found in by_set.items():
                for metric, each in tracker.named(found, scope=self._scopes[name]).items():
                    values[metric] = each.value
                    if each.deviation is not None:
                        values[f"{metric}_std"] = each.deviation
            tracker.log_named(values)


def _scopes(names: Mapping[str, str], known: Mapping[str, str]) -> dict[str, str]:
    """A distinct scope for each data set. `names` maps the library's names to the chosen ones."""
    scopes = dict(known)
    validation = [name for name in names.values() if PHASES.get(name.lower(), "val") == "val"]
    for original, name in names.items():
        if original not in scopes:
            alone = validation == [name] and NUMBERED.fullmatch(name)
            scope = "val/" if alone else PHASES.get(name.lower(), f"val/{name}") + "/"
            scopes[original] = f"{scope}{original}/" if scope in scopes.values() else scope
    return scopes
