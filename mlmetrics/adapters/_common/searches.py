"""What a scikit-learn search tells a callback of the estimator that it fits."""

from __future__ import annotations

import numbers
from collections.abc import Collection
from typing import Any

# They change how a fit is run or shown, but not its result.
NOT_HYPERPARAMETERS = frozenset(
    ("n_jobs", "nthread", "num_threads", "verbose", "verbosity", "verbose_feature_names_out")
)


def estimator_params(estimator: Any, searched: Collection[str] = ()) -> dict[str, Any]:
    """The class and plain settings of an estimator and its parts, less the `searched` ones."""
    params: dict[str, Any] = {"estimator": type(estimator).__name__}
    replaced = tuple(f"{name}__" for name in searched)
    for name, value in (estimator.get_params() if hasattr(estimator, "get_params") else {}).items():
        unused = name.rpartition("__")[2] in NOT_HYPERPARAMETERS
        if unused or name in searched or name.startswith(replaced):
            continue
        if hasattr(value, "get_params") and name != "estimator":
            params[name] = type(value).__name__
        elif all(map(_is_plain, value if isinstance(value, tuple | list) else [value])):
            params[name] = value
    return params


def _is_plain(value: object) -> bool:
    return isinstance(value, str | numbers.Real) and value == value  # XGBoost's `missing` is NaN
