"""Alerts of a run as it trains."""

import math
import multiprocessing
import pickle
import random
import threading
import time

import pytest

import mlmetrics
from mlmetrics.adapters.loop import Loop
from mlmetrics.alerts import Slowdown, Spike, Stall
from mlmetrics.analysis import health
from tests.support import run_script, start_script, until


def view():
    return mlmetrics.read().run("r")


def found():
    return [(alert.kind, alert.step) for alert in view().alerts]


def train(faults=(), steps=300, name="train/loss", **more):
    noise, faults = random.Random(0), dict(faults)
    for step in range(1, steps + 1):
        loss = (1 + 3 / math.sqrt(step)) * noise.lognormvariate(0, 0.05)
        mlmetrics.log({name: faults.get(step, loss), **more}, step)


def test_a_healthy_run_raises_nothing(caplog):
    with mlmetrics.init("j", "r"):
        train()
    assert found() == [] and caplog.messages == []
    assert not [each for each in threading.enumerate() if each.name == "mlmetrics-alerts"]


@pytest.mark.parametrize("name", ["train/loss", "loss", "Loss/train", "grad_norm"])
def test_a_spike_is_recorded_with_its_step_and_height_and_logged_once(name, caplog):
    with mlmetrics.init("j", "r"):
        train({200: 9.0, 201: 6.0}, name=name)
        assert not mlmetrics.should_stop()
    [alert] = view().alerts
    assert (alert.kind, alert.step, alert.value, alert.metric) == ("spike", 200, 9.0, name)
    assert caplog.messages == [f"Alert: {alert.message}"] and view().outcome == "finished"
    assert pickle.loads(pickle.dumps(view())).alerts == (alert,)


def test_a_loss_that_stays_nan_is_one_divergence():
    with mlmetrics.init("j", "r"):
        train(dict.fromkeys(range(5, 301), math.nan))
    assert found() == [("diverged", 5)]


def test_a_spike_is_found_among_many_other_metrics():
    with mlmetrics.init("j", "r"):
        mlmetrics.log({f"layer{index}/size": 1.0 for index in range(200)}, 0)
        train({100: 9.0}, 120, **{f"layer{index}/size": 1.0 for index in range(200)})
    assert found() == [("spike", 100)]


def test_another_metric_is_watched_if_it_is_named():
    with mlmetrics.init("j", "r", alerts=[Spike("kl*")]):
        train({100: 9.0}, name="kl_divergence")
    assert found() == [("spike", 100)]


@pytest.mark.parametrize("by_variable", [False, True])
def test_alerts_can_be_turned_off(by_variable, monkeypatch):
    monkeypatch.setenv("MLMETRICS_ALERTS", "0" if by_variable else "1")
    with mlmetrics.init("j", "r", alerts=None if by_variable else ()):
        train({200: 9.0, 250: math.nan})
    assert found() == []


@pytest.mark.parametrize("given", ["spike", [Spike], [Stall(), Stall(seconds=3)], 3])
def test_a_bad_alerts_argument_raises_before_anything_is_written(given, tmp_path):
    with pytest.raises((TypeError, ValueError), match="alerts"):
        mlmetrics.init("j", "r", alerts=given)
    assert not list(tmp_path.iterdir())


def hang_until_noticed():
    until(lambda: view().outcome == "stalled")


def test_a_stall_has_the_stacks_and_is_the_outcome_until_the_run_logs_again(monkeypatch):
    monkeypatch.setenv("MLMETRICS_INTERVAL", "0.05")
    with mlmetrics.init("j", "r", alerts=[Stall(seconds=0.4)]) as run:
        mlmetrics.log("train/loss", 1.0, 7)
        until(lambda: run.log("system/cpu_percent", 1.0, 7) or view().outcome == "stalled")
        assert view().state == "running"
        mlmetrics.log("train/loss", 1.0, 8)
        run.flush()
        assert view().outcome == "running"
        hang_until_noticed()
    first, second = view().alerts
    assert (first.step, second.step) == (7, 8) and "went on" in first.message
    assert first.value > 0.4 and "in hang_until_noticed" in second.stack
    assert view().outcome == "finished"


def test_a_run_that_is_killed_in_a_stall_stays_stalled_until_it_resumes():
    script = """
        import time, mlmetrics
        mlmetrics.init("j", "r", alerts=[mlmetrics.alerts.Stall(seconds=0.2)])
        mlmetrics.log("loss", 1.0, 1)
        print(flush=True)
        time.sleep(600)
    """
    with start_script(script) as process:
        try:
            process.stdout.readline()
            hang_until_noticed()
        finally:
            process.kill()
    assert (view().state, view().outcome) == ("lost", "stalled")
    with mlmetrics.init("j", "r") as run:
        run.flush()
        assert view().outcome == "running" and found() == [("stall", 1)]


def test_what_follows_the_last_step_is_no_stall():
    with mlmetrics.init("j", "r", total_steps=20, alerts=[Stall(seconds=0.2)]):
        train(steps=20)
        time.sleep(0.5)
    assert found() == []


def test_a_lasting_slowdown_is_found_once():
    with mlmetrics.init("j", "r", alerts=[Slowdown(factor=3, seconds=0.3)]):
        for step in range(200):
            time.sleep(0.002 if step < 160 else 0.04)
            mlmetrics.log("loss", 1.0, step)
    [(kind, step)] = found()
    assert kind == "slowdown" and 130 <= step <= 170


def test_a_loop_shows_a_slowdown_between_its_records():
    with mlmetrics.init("j", "r", alerts=[Slowdown(factor=3, seconds=0.3)]):
        for step in Loop(every_n_steps=1000).steps(230):
            time.sleep(0.003 if step < 200 else 0.05)
    [(kind, step)] = found()
    assert kind == "slowdown" and 170 <= step <= 210


def test_the_users_alert_has_the_step_and_no_secret_and_is_not_repeated(warnings_):
    with mlmetrics.init("j", "r", alerts=()):
        mlmetrics.log("loss", 1.0, 12)
        for _ in range(3):
            mlmetrics.alert("cannot read https://me:hunter2@data.example/a", level="error")
        mlmetrics.alert(ValueError("no text"), level="loud")
    first, second = view().alerts
    assert (first.kind, first.step, first.level) == ("user", 12, "error")
    assert "hunter2" not in first.message and "data.example" in first.message
    assert (second.message, second.level) == ("no text", "warning")
    assert len(warnings_()) == 1 and "'loud'" in warnings_()[0]


def test_a_flood_of_the_users_alerts_is_cut_off_with_a_warning(warnings_):
    with mlmetrics.init("j", "r"):
        for step in range(500):
            mlmetrics.alert(f"bad batch {step}")
    assert len(view().alerts) == 100 and len(warnings_()) == 1


def test_a_worker_process_can_raise_an_alert():
    with mlmetrics.init("j", "r"):
        worker = multiprocessing.get_context("fork").Process(target=mlmetrics.alert, args=["x"])
        worker.start()
        worker.join()
    assert [alert.message for alert in view().alerts] == ["x"]


def test_the_last_points_are_judged_at_exit():
    script = "import mlmetrics; mlmetrics.init('j', 'r'); mlmetrics.log('loss', float('inf'), 3)"
    assert "loss has diverged" in run_script(script).stderr
    assert found() == [("diverged", 3)]


def test_wandbs_alert_is_the_users_own_and_waits_by_title():
    from mlmetrics.compat import wandb

    with wandb.init(project="j", id="r") as run:
        wandb.alert("Low accuracy", "0.1", level=wandb.AlertLevel.WARN, wait_duration=300)
        run.alert(title="Low accuracy", text="0.2")
        run.alert(title="Done", text="")
    told = [(alert.kind, alert.message, alert.level) for alert in view().alerts]
    assert told == [("user", "Low accuracy: 0.1", "warning"), ("user", "Done", "info")]


@pytest.mark.parametrize("by_steps", [True, False])
def test_a_loop_shows_a_spike_of_one_step_at_its_true_step_and_height(by_steps):
    noise = random.Random(0)
    with mlmetrics.init("j", "r"):
        loop = Loop(every_n_steps=50)
        for _ in loop.steps(400) if by_steps else loop.train(range(400)):
            loop.log(loss=90.0 if loop.step == 333 else noise.gauss(2, 0.05), grad_norm=1.0)
    assert [(each.kind, each.step, each.value) for each in view().alerts] == [("spike", 333, 90)]


def test_a_second_model_in_the_run_begins_with_no_spike_and_the_pause_is_no_stall():
    with mlmetrics.init("j", "r", alerts=[Spike(), Stall(seconds=0.3)]):
        for prefix in "ab":
            loop = Loop(every_n_steps=1)
            for _ in loop.epochs(1):
                for step in loop.train(range(1, 200)):
                    loop.log(loss=1 + 50 / step)
            time.sleep(0.5 * (prefix == "a"))
    assert found() == [] and list(health(view())) == []


def test_one_nan_does_not_hide_a_later_divergence():
    with mlmetrics.init("j", "r"):
        train(dict.fromkeys([10, 50, 51, *range(200, 301)], math.nan))
    assert found() == [("diverged", 10), ("diverged", 200)]
    assert [(alert.kind, alert.step) for alert in health(view())] == found()


def test_media_are_progress():
    with mlmetrics.init("j", "r", alerts=[Stall(seconds=0.2)]):
        mlmetrics.log("loss", 1.0, 1)
        hang_until_noticed()
        until(lambda: mlmetrics.log("sample", "text") or view().outcome == "running")


def test_a_block_around_the_steps_does_not_put_off_a_stall(monkeypatch):
    monkeypatch.setattr("mlmetrics.alerts._stalls._SHORTEST", 0.1)
    with mlmetrics.init("j", "r"), mlmetrics.timed("phase"):
        for step in Loop().steps(100):
            time.sleep(0.06)
            if step == 15:
                hang_until_noticed()
                break
