"""wandb's callback for LightGBM."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from mlmetrics.compat import wandb

__all__ = ["log_summary", "wandb_callback"]


def wandb_callback(log_params: bool = True, define_metric: bool = True) -> Callable[[Any], None]:
    """A callback that logs each round's results as `<data set>_<metric>`."""
    callback: Any = partial(_log_round, log_params)
    callback.order = 20  # Before early stopping, which raises.
    return callback  # type: ignore[no-any-return]


def log_summary(model: Any, *args: Any, **kwargs: Any) -> None:
    """Put a booster's best round and its scores in the summary."""
    wandb.summary.update(best_iteration=model.best_iteration, best_score=model.best_score)


def _log_round(log_params: bool, env: Any) -> None:
    if log_params and env.iteration == env.begin_iteration:
        wandb.config.update(env.params)
    row = {"iteration": env.iteration}
    for data, metric, value, _, *deviation in env.evaluation_result_list:
        if deviation:  # from cv()
            row.update({f"{data}_{metric}-mean": value, f"{data}_{metric}-stdv": deviation[0]})
        else:
            row[f"{data}_{metric}"] = value
    wandb.log(row)
