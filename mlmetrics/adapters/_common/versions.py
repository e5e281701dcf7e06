"""The lowest version of each framework that gives the right metrics."""

from __future__ import annotations

from typing import Any

from mlmetrics._util.versions import warn_if_below

# By the name that is imported. The extras in pyproject.toml declare the same, which a test checks.
LOWEST = {
    "keras": "3.2.1",
    "keras_tuner": "1.4.7",
    "lightgbm": "3.3.5",
    "optuna": "3.4",
    "ray": "2.43",
    "stable_baselines3": "2.2.1",
    "tensorflow": "2.15",
    "xgboost": "1.7.6",
    # Frameworks on PyTorch
    "accelerate": "1.15",
    "lightning": "2.2",
    "pytorch_lightning": "2.2",
    "torch": "2.3",
    "transformers": "4.49",
}


def warn_if_old(package: Any, lowest: str | None = None) -> None:
    """Warn once if an imported top-level package is older than `lowest` (default: `LOWEST`)."""
    warn_if_below(package, lowest or LOWEST[package.__name__])
