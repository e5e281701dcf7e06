"""A run id that is used again, and a run's state in a checkpoint."""

import json
import math
import time
from pathlib import Path

import pytest

import mlmetrics
from mlmetrics.stop import Budget, Plateau, Target
from tests.support import pairs


def attempt(values, *, first=1, state=None, **options):
    """Returns the view, and the run's state at its end."""
    with mlmetrics.init("job", "r", **options) as run:
        if state:
            run.load_state_dict(state)
        for step, value in enumerate(values, first):
            if not run.should_stop():
                run.log("loss", value, step)
        run.should_stop()
        saved = json.loads(json.dumps(run.state_dict(), allow_nan=False))
    return mlmetrics.read(options.get("dir")).run("r"), saved


@pytest.mark.parametrize(("first", "old"), [(0, [0.1]), (1, [0.3, 0.2, 0.1])])
def test_training_again_with_other_params_supersedes_the_old_best(first, old, warnings_):
    attempt(old, first=first, params={"lr": 0.1, "depth": 3})
    view, _ = attempt([0.9, 0.8], first=first, params={"lr": 0.001, "depth": 3})
    assert (view.metrics["loss"].min, view.metrics["loss"].count) == (0.8, 2)
    assert (view.params["lr"], view.earlier_params) == (0.001, {1: {"lr": 0.1}})
    assert len(view.history("loss", superseded=True)) == len(old) + 2
    assert "lr from 0.1 to 0.001" in warnings_()[0] and "depth" not in warnings_()[0]


def test_params_that_come_after_the_first_point_count_too():
    attempt([0.1, 0.1], params={"lr": 1})
    with mlmetrics.init("job", "r") as run:
        run.log("loss", 0.9, 1)
        run.log_params({"lr": 2})
    assert pairs(mlmetrics.read().run("r").history("loss")) == [(1, 0.9)]


def test_going_on_with_other_params_keeps_the_curve_and_says_so(warnings_):
    for first, epochs in ((1, 2), (3, 4), (5, 6)):
        with mlmetrics.init("job", "r", params={"epochs": epochs, "clip": math.nan}) as run:
            run.log("size", 7, 0)
            for step in (first, first + 1):
                run.log("loss", step, step)
    view = mlmetrics.read().run("r")
    assert view.metrics["loss"].count == 6
    assert view.earlier_params == {1: {"epochs": 2}, 2: {"epochs": 4}}
    assert [w.partition(": ")[2].partition(".")[0] for w in warnings_()] == [
        "epochs from 2 to 4",
        "epochs from 4 to 6",
    ]


def test_steps_that_go_back_without_a_resume_step_supersede_with_one_warning(warnings_):
    attempt([3, 2, 1], params={"lr": 1})
    view, _ = attempt([5, 4], first=2, params={"lr": 1})
    [warning] = warnings_()
    assert "trained again from step 2" in warning
    assert pairs(view.history("loss")) == [(1, 3), (2, 5), (3, 4)]


def test_stop_rules_forget_the_points_that_an_undeclared_restart_supersedes():
    rules = [Plateau("loss", "min", 3)]
    attempt([0.9, 0.1, 0.2, 0.3], stop=rules)
    view, _ = attempt([0.9, 0.8, 0.7, 0.7, 0.7, 0.7, 0.7], stop=rules)
    assert (view.metrics["loss"].step, view.metrics["loss"].count) == (6, 6)
    assert "since 0.7 at step 3" in view.stop_reason


def test_a_state_carries_a_run_over_several_empty_disks(warnings_):
    rules = [Plateau("loss", "min", 3)]
    first, saved = attempt([0.5, 0.1, math.nan], dir="a", stop=rules)
    _, saved = attempt([0.4], first=4, state=saved, dir="b", stop=rules)
    view, _ = attempt([0.3, 0.2], first=5, state=saved, dir="c", stop=rules)
    loss = view.metrics["loss"]
    assert (loss.min, loss.min_step, loss.max, loss.count, loss.step) == (0.1, 2, 0.5, 5, 5)
    assert (view.state, view.partial, view.start_time) == ("stopped", True, first.start_time)
    assert not first.partial and not warnings_()


def test_a_restart_with_nothing_to_train_erases_nothing(gateway):
    rules = [Target("loss", "min", 0.1)]
    before, saved = attempt([0.5, 0.1], dir="a", stop=rules, pushgateway=gateway.url)
    attempt([9], first=3, state=saved, dir="b", stop=rules, pushgateway=gateway.url)
    view = mlmetrics.read(gateway.url).run("r")
    assert (view.state, view.stop_reason) == ("stopped", before.stop_reason)
    assert (view.metrics["loss"].min, view.metrics["loss"].count) == (0.1, 2)


def test_a_rule_with_other_settings_does_not_inherit_the_stop():
    _, saved = attempt([1, 2], dir="a", stop=[Plateau("loss", "min", 1)])
    view, _ = attempt([3, 4, 5], first=3, state=saved, dir="b", stop=[Plateau("loss", "min", 3)])
    assert (view.state, view.metrics["loss"].step) == ("stopped", 4)


def test_training_time_and_default_steps_carry_on():
    _, saved = attempt([1, 2], dir="a")
    saved |= {"seconds": 3600, "start": time.time() - 7200}
    with mlmetrics.init("job", "r", dir="b", stop=[Budget(seconds=3600)]) as run:
        run.load_state_dict(saved)
        run.log("loss", 3)
        assert run.should_stop()
    view, again = attempt([], dir="b")
    assert pairs(view.history("loss")) == [(3, 3)] and 3600 <= again["seconds"] < 3660


def test_a_journal_that_has_the_points_counts_none_twice():
    _, saved = attempt([3, 2])
    attempt([0.1], first=3)
    view, _ = attempt([1], first=3, state=saved)
    assert (pairs(view.history("loss")), view.partial) == ([(1, 3), (2, 2), (3, 1)], False)
    assert (view.metrics["loss"].count, view.metrics["loss"].min) == (3, 1)


def test_a_run_that_returns_to_its_first_disk_takes_what_happened_elsewhere():
    _, saved = attempt([3, 2], dir="a")
    _, saved = attempt([0.1, 1], first=3, state=saved, dir="b")
    view, _ = attempt([4], first=5, state=saved, dir="a")
    assert (view.metrics["loss"].count, view.metrics["loss"].min) == (5, 0.1)
    for path in Path("a").rglob("run.json"):
        path.unlink()
    assert mlmetrics.read("a").run("r").metrics == view.metrics


def test_loading_this_attempts_own_state_changes_nothing():
    with mlmetrics.init("job", "r", stop=[Plateau("loss", "min", 2)]) as run:
        run.log("loss", 1)
        best = run.state_dict()
        for _ in range(2):
            run.log("loss", 2)
            run.load_state_dict(best)
        assert run.should_stop()
    assert mlmetrics.read().run("r").metrics["loss"].count == 3


@pytest.mark.parametrize("change", [{"version": 99}, {"metrics": {"m": [1]}}, {"seconds": "x"}])
def test_what_is_no_state_is_refused(change):
    run = mlmetrics.init()
    with pytest.raises(ValueError, match="state_dict"):
        run.load_state_dict(run.state_dict() | change)
