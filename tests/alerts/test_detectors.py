"""`analysis.health` on simulated runs. tests/benchmarks/alerts.py has the rates."""

import time

import pytest

import mlmetrics
from mlmetrics.alerts import Spike, Stall
from mlmetrics.analysis import health
from tests.support import require

np = require("numpy")
from tests.alerts import curves  # noqa: E402


def found(view, **options):
    return [(alert.kind, alert.step) for alert in health(view, **options)]


def loss(count=1000):
    return (1 + 3 / np.arange(1, count + 1) ** 0.5) * np.random.default_rng(0).lognormal(
        0, 0.05, count
    )


def test_at_most_one_healthy_run_in_a_hundred_raises_an_alert():
    rng = np.random.default_rng(1)
    runs = [curves.healthy(rng, noise, 1000) for noise in curves.NOISES for _ in range(34)]
    assert sum(bool(health(view)) for view in runs) <= len(runs) // 100


@pytest.mark.parametrize(
    ("kind", "size", "slack"),
    [("spike", 3, 0), ("diverged", 1, 150), ("stall", 1800, 1), ("slowdown", 2, 150)],
)
def test_planted_faults_are_found_at_their_step(kind, size, slack):
    rng, hits = np.random.default_rng(2), 0
    for _ in range(20):
        view, step = curves.faulty(rng, "log-normal, 0.1", 1500, kind, size)
        hits += any(each == kind and abs(at - step) <= slack for each, at in found(view))
    assert hits >= 18


def test_a_long_but_regular_pause_for_validation_is_no_stall_and_a_hang_is():
    seconds, validated = np.ones(1000), np.arange(50, 1000, 50)
    seconds[validated] += 600
    assert found(curves.view_of(loss(), seconds, validated)) == []
    seconds[725] += 7200
    assert found(curves.view_of(loss(), seconds, validated)) == [("stall", 725)]


def test_system_samples_are_no_progress():
    seconds = np.ones(1000)
    seconds[500] = 1000
    busy = [(500, 1.0, curves.START + at) for at in range(0, 2000, 5)]
    points = {"loss": curves.view_of(loss(), seconds).history("loss"), "system/cpu_percent": busy}
    assert found(mlmetrics.RunView.from_points("j", "r", points)) == [("stall", 500)]


def test_only_the_given_detectors_are_applied():
    values, seconds = loss(), np.ones(1000)
    values[300], seconds[600] = 20, 20
    view = curves.view_of(values, seconds)
    assert found(view) == found(view, alerts=[Spike()]) == [("spike", 301)]
    assert found(view, alerts=[Stall(seconds=10)]) == [("stall", 600)]
    assert found(view, alerts=()) == []


def test_a_rank_is_a_straggler_only_if_the_same_one_stays_slow():
    def view(ranks):
        slow = {"perf/slowest_rank": ranks, "perf/slowest_rank_ratio": np.full(1000, 2.0)}
        return curves.view_of(loss(), **slow)

    assert found(view(np.arange(1000) % 8)) == []
    [alert] = health(view(np.where(np.arange(1000) < 400, np.arange(1000) % 8, 5)))
    assert (alert.kind, alert.step, alert.value) == ("straggler", 400, 2.0)
    assert "rank 5" in alert.message


def test_event_files_give_the_alerts_that_the_run_recorded():
    values = loss(300)
    values[199] = 20
    with mlmetrics.init("j", "r", sinks=["tensorboard=logs"]):
        for step, value in enumerate(values, 1):
            mlmetrics.log("train/loss", value, step)
    [view], recorded = mlmetrics.read("logs").runs(), mlmetrics.read().run("r").alerts
    assert found(view) == [(each.kind, each.step) for each in recorded] == [("spike", 200)]


@pytest.mark.parametrize(
    "later", [{"accuracy": [100]}, {"loss": range(1, 50)}], ids=["a test", "another training"]
)
def test_a_pause_after_which_training_does_not_go_on_is_no_stall(later):
    points = {"loss": [(step, 1.0, curves.START + step) for step in range(1, 101)]}
    for name, steps in later.items():
        points.setdefault(name, []).extend((s, 1.0, curves.START + 1000 + s) for s in steps)
    assert found(mlmetrics.RunView.from_points("j", "r", points)) == []


def test_a_stall_is_found_in_a_later_phase_with_other_metrics():
    points = {
        "loss": [(step, 1.0, curves.START + step) for step in range(1, 101)],
        "tuning/loss": [(s, 1.0, curves.START + s + 1000 * (s > 110)) for s in range(101, 121)],
    }
    assert [kind for kind, _ in found(mlmetrics.RunView.from_points("j", "r", points))] == ["stall"]


def test_media_between_two_points_are_progress():
    with mlmetrics.init("j", "r", alerts=()):
        mlmetrics.log("loss", 1.0, 1)
        for _ in range(25):
            time.sleep(0.05)
            mlmetrics.log("sample", "text")
        mlmetrics.log("loss", 1.0, 2)
    assert found(mlmetrics.read().run("r"), alerts=[Stall(seconds=1.2)]) == []
