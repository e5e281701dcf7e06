"""Alerts and time spent in the commands and in Prometheus."""

import json
import random
import time

import pytest

import mlmetrics
from mlmetrics.alerts import Stall
from mlmetrics.analysis import chart
from tests.support import until
from tests.support.cli import cli


def spike(run):
    noise = random.Random(0)
    for step in range(1, 201):
        run.log("train/loss", 9.0 if step == 150 else noise.gauss(2, 0.02), step)


@pytest.fixture
def hung(gateway):
    """A run that has spiked and now hangs, beside one that is well."""
    with mlmetrics.Run("j", "well") as run:
        run.log("train/loss", 3.0, 1)
    options = {"alerts": [mlmetrics.alerts.Spike(), Stall(seconds=0.2)], "total_steps": 900}
    with mlmetrics.Run("j", "hung", pushgateway=gateway.url, **options) as run:
        spike(run)
        until(lambda: mlmetrics.read().run("hung").outcome == "stalled")
        assert run.flush(60)
        yield run


def test_the_commands_and_the_gateway_show_a_hung_run(hung, gateway):
    listed = cli("runs").out
    assert "spike, stall" in listed and "hung: Training has stalled after step 200" in listed
    shown = cli("show", "--run", "hung").out
    assert "hung of job j: stalled" in shown and "step 200 of 900\n" in shown
    assert "train/loss spiked to 9 at step 150" in shown and "In the stall after step 200" in shown
    assert "^ marks an alert" in cli("plot", "--run", "hung").out
    [entry] = json.loads(cli("runs", "--where", "outcome=stalled", "--json").out)
    assert [(each["kind"], each["step"]) for each in entry["alerts"]] == [
        ("spike", 150),
        ("stall", 200),
    ]
    pushed, own = (mlmetrics.read(place).run("hung") for place in (gateway.url, ".mlmetrics"))
    assert pushed.outcome == "stalled" and pushed.alerts[0] == own.alerts[0]


def test_system_samples_survive_a_resume_and_are_drawn_against_time():
    for resume_step, steps in ((None, range(1, 10)), (4, range(5, 8))):
        with mlmetrics.init("j", "r", resume_step=resume_step):
            for step in steps:
                mlmetrics.log({"loss": 1.0, "system/memory_bytes": step}, step)
                time.sleep(0.002)
    view = mlmetrics.read().run("r")
    memory = view.metrics["system/memory_bytes"]
    assert (len(view.history("loss")), len(view.history("system/memory_bytes"))) == (7, 12)
    assert (memory.count, memory.max, memory.last) == (12, 9, 7)
    assert (chart([view], "system/memory_bytes").x, chart([view], "loss").x) == ("time", "step")
