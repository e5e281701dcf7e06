"""The example that meets each fault of a long training, on two gloo ranks."""

import os
import subprocess

import mlmetrics
from mlmetrics.analysis import time_spent
from tests.alerts.test_ranks import LOOPBACK, torchrun
from tests.support import ROOT, need
from tests.support.cli import cli


def test_each_fault_is_found_and_the_run_goes_on_from_its_checkpoint():
    need("torch")
    for status in (1, 0):
        command = [*torchrun(2), ROOT / "integrations/examples/pretraining/train.py"]
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | LOOPBACK)
        assert done.returncode == status and "mlmetrics failed" not in done.stderr, done.stderr
    view = mlmetrics.read().run("tiny")
    found = {(alert.kind, alert.step) for alert in view.alerts}
    assert found >= {("spike", 120), ("stall", 214), ("diverged", 225)}
    assert {kind for kind, step in found if 100 <= step <= 160} >= {"straggler", "slowdown"}
    first, second = view.attempts
    assert (first.state, first.error.message) == ("failed", "on rank 1: out of memory")
    assert (view.outcome, second.resume_step) == ("finished", 200)
    parts = time_spent(view).parts
    assert 4 <= parts["stalled"] < 5 and parts["redone"] > 45 * 0.008
    assert min(parts[name] for name in ("data", "evaluation", "checkpoint", "down")) > 0
    shown = cli("show").out
    assert "The others wait for rank 1" in shown and "in batches" in shown and "Goodput" in shown
