"""What a round of boosting records, in XGBoost and LightGBM alike."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from typing_extensions import Unpack

from mlmetrics._model.names import PHASES
from mlmetrics.adapters._common.options import AdapterOptions, TrackerConfig, checked_mapping
from mlmetrics.adapters._common.picklable import PicklableCallback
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


class _PerThread(threading.local):
    training: Any = None


class BoostingCallback(PicklableCallback):
    """The base of the XGBoost and LightGBM callbacks. Several threads may train with one."""

    def __init__(
        self, *, sets: Mapping[str, str] | None = None, **options: Unpack[AdapterOptions]
    ) -> None:
        super().__init__(**options)
        self._sets = checked_mapping("sets", sets)

    @property
    def _thread(self) -> Any:
        """Its `training` is this thread's."""
        return vars(self).setdefault("_training", _PerThread())

    def _new_rounds(self) -> Rounds:
        earlier, self._thread.training = self._thread.training, None
        if earlier:
            earlier.rounds.abandon()
        join_search(self._options)
        return Rounds(self._options, self._sets)


class Rounds:
    """One training. `sets` are the new names of data sets."""

    def __init__(self, options: TrackerConfig, sets: Mapping[str, str]) -> None:
        self.rates: dict[str, float] = {}
        self.sets = dict(sets)
        self.tracker = EpochTracker(rates=self.rates.copy, **vars(options))
        self._scopes: dict[str, str] = {}
        self._within: str | None = None

    def start(
        self,
        model: Any,
        params: Mapping[str, Any],
        rounds: range,
        *,
        timed_from: int,
        within: str | None,
        reduced: bool = False,
    ) -> None:
        """Begin to add `rounds` to the model. Speed counts from the step `timed_from`."""
        tracker, self._within = self.tracker, within
        # This supersedes an earlier attempt's later rounds.
        tracker.start(rounds.start, model=model, within=within, reduced=reduced)
        tracker.start(timed_from, reduced=reduced)
        given = {k: v for k, v in params.items() if v is not None and k not in NOT_HYPERPARAMETERS}
        tracker.binding.describe(params=given | refit_params(), total_steps=rounds.stop or None)
        tracker.binding.names.aliases.update(_ALIASES)
        tracker.begin_epoch()
        # Training may end without an event, and a record at the run's end would be far too slow.
        tracker.binding.in_epoch = False

    def record(self, step: int, results: Iterable[Result]) -> None:
        """Record the results of the round `step`. More may follow for the same round."""
        tracker, binding = self.tracker, self.tracker.binding
        with tracker.guard:
            tracker.advance(step)
            by_set: dict[str, list[Result]] = {}
            for result in results:
                by_set.setdefault(result.data, []).append(result)
            if by_set.keys() - self._scopes.keys():
                names = {name: self.sets.get(name, name) for name in [*self._scopes, *by_set]}
                self._scopes = _scopes(names, self._scopes)
            values = {}
            for name, found in by_set.items():
                full = binding.names.resolve(self._scopes[name], [each.metric for each in found])
                for metric, each in zip(full, found, strict=True):
                    values[metric] = each.value
                    if each.deviation is not None:
                        values[f"{metric}_std"] = each.deviation
            binding.write(values)

    def close(self, error: BaseException | None = None) -> None:
        self.tracker.binding.in_epoch = self.tracker.binding.bound
        self.tracker.close(error=error)

    def abandon(self) -> None:
        """End a training that had no last event."""
        if self._within and self.tracker.binding.bound and not self.tracker.binding.ended:
            self.tracker.close(failed=True)
        else:
            self.tracker.binding.release()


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
