"""What `History` shows beyond the model's own scalars: values of callbacks, and of each class."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import Any

from mlmetrics._model.names import PHASES
from mlmetrics._model.scalars import flatten_values, not_as_text
from mlmetrics.adapters._common.means import per_class, to_float
from mlmetrics.adapters._common.tracker import EpochTracker

_PHASE = re.compile(rf"({'|'.join(word for word in PHASES if word != 'dev')})[_/](.+)")
# The tracker records these itself. ReduceLROnPlateau and LearningRateScheduler add the rate.
_RECORDED = ("lr", "learning_rate", "epoch")


class EpochLogs:
    """Records what callbacks add to an epoch's `logs`, or change in them."""

    def __init__(self, tracker: EpochTracker, validation_set: str | None) -> None:
        self._tracker = tracker
        self._val = f"val/{validation_set}/" if validation_set else "val/"
        self._trained: set[str] = set()
        self._own: dict[str, Any] = {}
        self._of_batches: dict[str, Any] = {}

    def from_model(self, logs: Mapping[str, Any], prefix: str = "") -> None:
        """Note values that have been recorded. None stands for one that `History` may differ on."""
        self._own.update({prefix + key: value for key, value in logs.items()})
        self._trained.update(() if prefix else logs)

    def from_batch(self, logs: Mapping[str, Any]) -> None:
        """Note values that only some batches have. The latest is recorded as the epoch's."""
        self._of_batches.update(logs)

    def record(self, logs: Mapping[Any, Any]) -> None:
        """Call once all callbacks have had the epoch's `logs`."""
        own, self._own = self._own, {}
        values, self._of_batches = {**self._of_batches, **logs}, {}
        added = {key: v for key, v in values.items() if key not in own and key not in _RECORDED}
        flat = dict(flatten_values(per_class(added)))
        named = {self.name_of(key, {**logs, **flat}): not_as_text(v) for key, v in flat.items()}
        for key in own.keys() & logs.keys():
            before, after = to_float(own[key]), to_float(logs[key])
            if before is not None and after is not None and _differ(before, after):
                named |= self._tracker.named({key: after}, scope="history/")
                self._tracker.warn(
                    f"A callback changed {key!r} in Keras's logs. {self.name_of(key, logs)} is the "
                    f"model's own value, and the callback's is recorded as history/{key}."
                )
        self._tracker.log_named(named)

    def name_of(self, key: str, logs: Mapping[str, Any]) -> str:
        """The name under which a key of an epoch's `logs` is recorded."""
        scope, metric = "", key
        if key in self._trained or f"val_{key}" in logs:
            scope = "train/"
        elif phase := _PHASE.fullmatch(str(key)):
            scope = self._val if phase[1] == "val" else PHASES[phase[1]] + "/"
            metric = phase[2]
        return next(iter(self._tracker.named({metric: None}, scope=scope)))


def _differ(before: float, after: float) -> bool:
    both_nan = math.isnan(before) and math.isnan(after)
    return not (both_nan or math.isclose(before, after, rel_tol=1e-5))
