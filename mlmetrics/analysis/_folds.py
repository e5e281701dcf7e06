"""How much the folds of a cross-validation overlap, which widens their intervals."""

from __future__ import annotations

import math
import statistics
from typing import NamedTuple

from mlmetrics._model.limits import TEST_TRAIN_RATIO
from mlmetrics._model.measures import words
from mlmetrics._model.values import as_number
from mlmetrics._util.checks import finite
from mlmetrics.analysis._samples import Samples

# That of two folds. No usual scheme tests on more data than it trains on.
_CAUTIOUS = 1.0


class Overlap(NamedTuple):
    """The ratio of test to training size, which is 0 without folds, and whether it is a guess."""

    ratio: float
    assumed: bool = False


def overlap(samples: Samples, given: float | None) -> Overlap:
    if given is not None:
        if (given := finite(given, TEST_TRAIN_RATIO)) <= 0:
            raise ValueError(f"{TEST_TRAIN_RATIO} must be above 0, such as 0.25, not {given:g}")
        return Overlap(given)
    if not (blocks := samples.grouping.blocks):
        return Overlap(0.0)
    runs = [[entry.run for entry in row if not entry.left_out] for row in samples.entries]
    ratios = [[as_number(run.labels.get(TEST_TRAIN_RATIO)) or 0 for run in row] for row in runs]
    if all(0 < ratio < math.inf for row in ratios for ratio in row):
        # In a time series each fold has its own. The harmonic mean is the ratio of the mean sizes.
        return Overlap(max(statistics.harmonic_mean(row) for row in ratios if row))
    has_folds = any(map(any, ratios)) or any(map(_names_a_split, blocks))
    return Overlap(_CAUTIOUS, assumed=True) if has_folds else Overlap(0.0)


def _names_a_split(name: str) -> bool:
    return "fold" in name.lower() or "split" in name.lower() or "cv" in words(name)
