"""`import wandb`, for a program that has this folder on its path: see `mlmetrics run --wandb`."""

import sys

from mlmetrics.compat import wandb
from mlmetrics.compat.wandb import _modules

# The import system returns what a module leaves under its own name.
sys.modules.update(_modules.by_name(wandb, "wandb"), wandb=wandb)
