"""wandb's callback for XGBoost."""

from __future__ import annotations

import json
from typing import Any

from xgboost.callback import TrainingCallback

from mlmetrics.compat import wandb

__all__ = ["WandbCallback"]


class WandbCallback(TrainingCallback):
    """Logs each round's results as `<data set>-<metric>`. It saves no model and draws no plot."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def before_training(self, model: Any) -> Any:
        wandb.config.update(json.loads(model.save_config()))
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: dict[str, Any]) -> bool:
        results = {
            f"{data}-{metric}": values[-1]
            for data, metrics in evals_log.items()
            for metric, values in metrics.items()
        }
        wandb.log({**results, "epoch": epoch})
        return False

    def after_training(self, model: Any) -> Any:
        if model.attr("best_score") is not None:
            wandb.log({key: float(model.attr(key)) for key in ("best_score", "best_iteration")})
        return model
