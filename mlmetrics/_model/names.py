"""Metric names: the frameworks' spellings, the words for a phase, and matching by pattern."""

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from mlmetrics._model.errors import NotFound

# Translating a glob takes time that is quadratic in its unclosed brackets.
MAX_GLOB_LENGTH = 1024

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
    if pattern in names:
        return [pattern]
    if len(pattern) > MAX_GLOB_LENGTH:
        raise ValueError(
            f"a name or pattern has at most {MAX_GLOB_LENGTH:,} characters, not {len(pattern):,}"
        )
    return [name for name in names if fnmatchcase(name, pattern)] if is_glob(pattern) else []


def chosen(
    kind: str, patterns: str | Iterable[str], known: Collection[str], *, strict: bool = True
) -> list[str]:
    """The names that the patterns choose. If `strict`, each pattern must choose one."""
    names: list[str] = []
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        if not (found := matching(pattern, known)) and strict:
            raise NotFound(kind, pattern, known)
        names += found
    return list(dict.fromkeys(names))


def is_glob(pattern: str) -> bool:
    return any(sign in pattern for sign in "*?[")
