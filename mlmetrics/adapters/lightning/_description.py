"""What Lightning knows of a run: its total steps and hyper-parameters."""

from __future__ import annotations

import math
import os
from typing import Any

import torch

from mlmetrics.adapters._common.torch_rates import optimizer_params
from mlmetrics.adapters._common.tracker import EpochTracker

_OF_TRAINER = (
    "max_epochs",
    "max_steps",
    "accumulate_grad_batches",
    "gradient_clip_val",
    "precision",
)


def describe(tracker: EpochTracker, trainer: Any, module: Any) -> None:
    if not tracker.options["describe"]:
        return
    params: dict[str, Any] = {"trainer": {name: getattr(trainer, name) for name in _OF_TRAINER}}
    if size := getattr(trainer.train_dataloader, "batch_size", None):
        params["batch_size"] = size
    if (seed := os.environ.get("PL_GLOBAL_SEED", "")).isdecimal():  # from seed_everything
        params["seed"] = int(seed)
    if tracker.is_first_step(trainer.global_step):
        params |= optimizer_params([(None, each) for each in trainer.optimizers])
    total = trainer.estimated_stepping_batches
    tracker.describe(total_steps=int(total) if 0 < total < math.inf else None, params=params)
    describe_hyperparameters(tracker, trainer, module)


def describe_hyperparameters(tracker: EpochTracker, trainer: Any, module: Any) -> None:
    tracker.describe(params=_hyperparameters(trainer.datamodule) | _hyperparameters(module))


def monitored(trainer: Any) -> tuple[str, str] | None:
    """The logged name and the mode by which the Trainer keeps checkpoints, or else stops."""
    callbacks = (*trainer.checkpoint_callbacks, *trainer.early_stopping_callbacks)
    return next(((c.monitor, c.mode) for c in callbacks if getattr(c, "monitor", None)), None)


def _hyperparameters(owner: Any) -> dict[Any, Any]:
    if not getattr(owner, "_log_hyperparams", True):  # save_hyperparameters(logger=False)
        return {}
    return {
        name: type(value).__name__ if isinstance(value, torch.nn.Module) else value
        for name, value in getattr(owner, "hparams", {}).items()
        if not str(name).startswith("_")
    }
