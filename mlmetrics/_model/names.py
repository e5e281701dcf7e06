"""Metric names: the frameworks' spellings, the words for a phase, and matching by pattern."""

from collections.abc import Collection
from fnmatch import fnmatchcase

PHASES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "eval", "dev"), "val"),
    "test": "test",
}

ALIASES = {
    "acc": "accuracy",
    "binary_accuracy": "accuracy",
    "categorical_accuracy": "accuracy",
    "sparse_categorical_accuracy": "accuracy",
    "top_k_categorical_accuracy": "top_k_accuracy",
    "sparse_top_k_categorical_accuracy": "top_k_accuracy",
    "mean_absolute_error": "mae",
    "mean_absolute_percentage_error": "mape",
    "mean_squared_error": "mse",
    "root_mean_squared_error": "rmse",
    "binary_logloss": "logloss",
    "multi_logloss": "logloss",
    "mlogloss": "logloss",
}


def matching(pattern: str, names: Collection[str]) -> list[str]:
    """That exact name, such as `recall[0]`, or else the names that it matches as a glob."""
    return [pattern] if pattern in names else [n for n in names if fnmatchcase(n, pattern)]
