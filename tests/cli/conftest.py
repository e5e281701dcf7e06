import math

import pytest

import mlmetrics

LOSSES = {
    "overfits": [0.9, 0.4, 0.5, 0.7],
    "wins": [0.8, 0.6, 0.45, 0.3],
    "slow": [2.0, 1.9, 1.8, 1.7],
    "diverges": [1.5, 3.0, math.inf, math.nan],
}


def log_sweep(rounded=float, **options):
    """Four trials of the job "sweep", each evaluated at steps 10, 20, 30 and 40."""
    for (run_id, losses), lr in zip(LOSSES.items(), (0.1, 0.03, 0.001, 10.0), strict=True):
        run = mlmetrics.Run("sweep", run_id, params={"lr": lr, "seed": 7}, **options)
        for epoch, loss in enumerate(losses, 1):
            values = {"val/loss": loss, "val/accuracy": 1 - loss / 4, "epoch": epoch}
            run.log_many({name: rounded(value) for name, value in values.items()}, step=10 * epoch)
        if run_id == "overfits":
            run.stop("no better for 2 evaluations")
        assert run.finish("failed" if run_id == "diverges" else None, timeout=60)


@pytest.fixture
def sweep():
    log_sweep()


@pytest.fixture(scope="session")
def sweeper():
    return log_sweep
