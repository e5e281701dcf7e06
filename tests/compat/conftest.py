import os

import pytest

from mlmetrics.compat import wandb
from mlmetrics.compat.wandb import _unsupported


@pytest.fixture(autouse=True)
def fresh(monkeypatch):
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(_unsupported.warnings, "_seen", {})
    yield
    wandb.finish()
    wandb.tensorboard.unpatch()
