"""wandb's callback for Stable-Baselines3. The metrics come from `sync_tensorboard=True`."""

from __future__ import annotations

import os

from stable_baselines3.common.callbacks import BaseCallback

from mlmetrics.compat import wandb

__all__ = ["WandbCallback"]


class WandbCallback(BaseCallback):
    """Adds the model's settings to the config, and saves the model in `model_save_path`."""

    def __init__(
        self,
        verbose: int = 0,
        model_save_path: str | None = None,
        model_save_freq: int = 0,
        gradient_save_freq: int = 0,
        log: str | None = "all",
    ) -> None:
        super().__init__(verbose)
        if wandb.run is None:
            raise wandb.Error("call wandb.init() before WandbCallback()")
        self.model_save_path, self.model_save_freq = model_save_path, model_save_freq

    def save_model(self) -> None:
        if self.model_save_path is not None:
            os.makedirs(self.model_save_path, exist_ok=True)
            self.model.save(os.path.join(self.model_save_path, "model.zip"))

    def _init_callback(self) -> None:
        # Not the text of other objects, whose addresses would make every run's params differ.
        plain = {k: v for k, v in vars(self.model).items() if type(v) in (bool, float, int, str)}
        wandb.config.setdefaults({"algo": type(self.model).__name__, **plain})

    def _on_step(self) -> bool:
        if self.model_save_freq and self.n_calls % self.model_save_freq == 0:
            self.save_model()
        return True

    def _on_training_end(self) -> None:
        self.save_model()
