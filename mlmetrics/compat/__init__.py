"""Other trackers' interfaces, so that their scripts record here after one changed import."""

from mlmetrics.compat import wandb

__all__ = ["wandb"]
