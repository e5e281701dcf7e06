"""The sizes of scikit-learn's folds, from which `compare` knows how much they overlap."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

from mlmetrics._model.limits import TEST_TRAIN_RATIO

# These test on each sample once.
_PARTITIONS = frozenset(
    {"KFold", "StratifiedKFold", "GroupKFold", "StratifiedGroupKFold"}
    | {"LeaveOneOut", "LeaveOneGroupOut"}
)
_REPEATED = frozenset({"RepeatedKFold", "RepeatedStratifiedKFold"})
# Each with its default share of test data.
_SHUFFLES = {"ShuffleSplit": 0.1, "StratifiedShuffleSplit": 0.1, "GroupShuffleSplit": 0.2}


def fold_labels(search: Any) -> dict[int, dict[str, str]]:
    """By fold, the label with its test size over its training size, if the result tells."""
    ratios = None
    if hasattr(search, "n_splits_"):
        ratios = _of_splitter(search.cv, search.n_splits_)
    elif (
        isinstance(search, Mapping) and "indices" in search
    ):  # from cross_validate(return_indices=True)
        ratios = _of_indices(
            zip(search["indices"]["train"], search["indices"]["test"], strict=True)
        )
    return {fold: {TEST_TRAIN_RATIO: f"{ratio:.6g}"} for fold, ratio in enumerate(ratios or ())}


def _of_splitter(cv: Any, folds: int) -> list[float] | None:
    # By the exact class, since a subclass may split in any way.
    kind = type(cv).__name__ if type(cv).__module__.startswith("sklearn.") else None
    if isinstance(cv, list | tuple):
        return _of_indices(cv)
    if cv is None or isinstance(cv, Integral) or kind in _PARTITIONS:
        return [1 / (folds - 1)] * folds
    if kind in _REPEATED:
        return [1 / (folds / cv.n_repeats - 1)] * folds
    if kind in _SHUFFLES and (ratio := _of_sizes(cv.train_size, cv.test_size, _SHUFFLES[kind])):
        return [ratio] * folds
    if kind == "TimeSeriesSplit" and not (cv.test_size or cv.max_train_size or cv.gap):
        return [1 / (fold + 1) for fold in range(folds)]
    return None


def _of_indices(splits: Iterable[tuple[Any, Any]]) -> list[float]:
    """Each split is a pair of training and test indices, or of masks."""
    return [_size(test) / _size(train) for train, test in splits]


def _size(rows: Any) -> int:
    return int(rows.sum()) if getattr(rows, "dtype", None) == "bool" else len(rows)


def _of_sizes(train: float | None, test: float | None, default: float) -> float | None:
    """A size is a share or a count. A count says nothing beside a share, or alone."""
    counts = [isinstance(size, Integral) for size in (train, test)]
    if any(counts) and not all(counts):
        return None
    test = test or (1 - train if train else default)
    return test / (train or 1 - test)
