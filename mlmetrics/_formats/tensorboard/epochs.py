"""The optimizer's step at the end of each Keras epoch, as far as the validation files tell."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from mlmetrics._formats.tensorboard.file_state import BY_EPOCH, BY_ITERATION, EventFileState


class _Anchor(NamedTuple):
    time: float
    epoch: int
    step: int
    steps_per_epoch: float


class EpochClock:
    def __init__(self, files: Iterable[EventFileState]) -> None:
        self._anchors = sorted(anchor for file in files for anchor in _anchors(file))

    def __bool__(self) -> bool:
        return bool(self._anchors)

    def step(self, epoch: int, time: float) -> int:
        """The step at the end of an epoch. Without validation files, the number of epochs done."""
        if not self._anchors:
            return epoch + 1
        # By time, since a second `fit` counts its epochs from 0 again.
        index = bisect_left(self._anchors, (time,))
        nearest = min(
            self._anchors[max(index - 1, 0) : index + 1],
            key=lambda anchor: (anchor.epoch < epoch, abs(anchor.time - time)),
        )
        step = nearest.step + round((epoch - nearest.epoch) * nearest.steps_per_epoch)
        return step if 0 < step < 2**63 else epoch + 1


def _anchors(file: EventFileState) -> Iterator[_Anchor]:
    evaluations = file.validations[BY_ITERATION]
    before, used = _Anchor(0.0, -1, 0, 0.0), 0
    for epoch, _, time in file.validations[BY_EPOCH]:
        index = bisect_right(evaluations.timestamps, time)
        # With `update_freq`, Keras leaves some evaluations out.
        step, used = evaluations[index - 1].step if index > used else 0, index
        if step > 0 and epoch >= 0:  # A model that steps its own optimizers leaves it at 0.
            epochs = epoch - before.epoch if epoch > before.epoch else epoch + 1
            steps = step - before.step if step > before.step else step
            before = _Anchor(time, epoch, step, steps / epochs)
            yield before
