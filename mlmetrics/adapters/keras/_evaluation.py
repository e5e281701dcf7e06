"""One pass of `evaluate`, alone or as the validation of `fit`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from mlmetrics.adapters._common.means import per_class
from mlmetrics.adapters._common.tracker import EpochTracker
from mlmetrics.adapters.keras._means import aliases, find_sources
from mlmetrics.adapters.keras._model import Optimizers, on_torch_ranks, weights_checksum


class Evaluation:
    """An open pass. `batches` are the logs of each batch, which only a custom step needs."""

    def __init__(self, tracker: EpochTracker, phase: str, name: str | None) -> None:
        self.tracker = tracker
        self.batches: list[Mapping[str, Any]] = []
        tracker.begin_pass(phase, name)

    def end(self, model: Any, logs: Mapping[str, Any]) -> None:
        tracker, plain = self.tracker, set()
        with tracker.guard:
            tracker.add_spellings(aliases(model, list(logs)))
            if self.batches:  # for what a custom test_step does not track, Keras has one batch
                tracked = find_sources(model, logs, by_name=on_torch_ranks())
                plain = (logs.keys() - tracked.keys()) & self.batches[-1].keys()
                for batch in self.batches:
                    tracker.add({key: batch[key] for key in plain if key in batch})
            tracker.end_pass(per_class({k: v for k, v in logs.items() if k not in plain}))


def start_evaluation(tracker: EpochTracker, model: Any) -> None:
    """Start at the step of the model's weights, which may be those of an earlier epoch.

    The optimizer's count does not show that: restoring the best weights leaves it as it is.
    """
    updates = 0 if tracker.notes(model) else Optimizers(model, tracker.warn).updates
    weights = weights_checksum(model)
    tracker.start(updates or None, training=False, reduced=True, model=model, weights=weights)
