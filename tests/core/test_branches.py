"""A run that goes on from a step of another."""

import json

import pytest

import mlmetrics
from mlmetrics.adapters.loop import Loop
from mlmetrics.analysis import chart, diff
from mlmetrics.compat import wandb
from mlmetrics.stop import Plateau
from tests.support import pairs
from tests.support.cli import cli


def train(run_id, values, *, job="lm", state=None, **options):
    with mlmetrics.init(job, run_id, **options) as run:
        if state:
            run.load_state_dict(json.loads(json.dumps(state)))
        for value in values:
            assert not run.should_stop()
            run.log("loss", value)
        return run.state_dict()


def parent_of(run_id, location=None):
    parent = mlmetrics.read(location).run(run_id).parent
    return parent and (parent.job, parent.run_id, parent.step)


@pytest.mark.parametrize("how", ["state", "id", "view", "id in another job"])
def test_a_branch_has_its_own_params_values_and_rules(how, warnings_):
    job, rules = "first" if "job" in how else "lm", [Plateau("loss", "min", 2)]
    state = train("base", [3, 1, 2], job=job, params={"lr": 1, "depth": 2}, stop=rules)
    base = mlmetrics.read().run("base")
    options = (
        {"state": state}
        if how == "state"
        else {"fork_from": (base if how == "view" else "base", 3)}
    )
    train("cool", [5, 4, 3], params={"lr": 0}, stop=rules, **options)
    view = mlmetrics.read().run("cool")
    assert (parent_of("cool"), parent_of("base")) == ((job, "base", 3), None)
    assert pairs(view.history("loss")) == [(4, 5), (5, 4), (6, 3)]
    assert (view.metrics["loss"].min, view.params, view.partial) == (3, {"lr": 0}, False)
    assert len(view.attempts) == 1 and not warnings_()


def test_a_loop_that_loads_another_runs_state_makes_a_branch(warnings_):
    state = None
    for run_id, total in ("base", 20), ("cool", 40):
        with mlmetrics.init("lm", run_id):
            loop = Loop()
            if state:
                loop.load_state_dict(state)
            for _ in loop.steps(total):
                loop.log(loss=loop.step)
            state = loop.state_dict()
    assert parent_of("cool") == ("lm", "base", 20)
    assert not mlmetrics.read().run("cool").partial and not warnings_()


def test_a_branch_stays_one_through_an_empty_disk_and_a_store(gateway):
    base = train("base", [1, 1])
    own = train("cool", [5, 4], state=base)
    train("cool", [3], state=own, dir="other", pushgateway=gateway.url)
    for location in "other", gateway.url:
        assert parent_of("cool", location) == ("lm", "base", 2)
        loss = mlmetrics.read(location).run("cool").metrics["loss"]
        assert (loss.count, loss.min, loss.step) == (3, 3, 5)


def test_a_restart_that_loads_the_parent_first_keeps_its_own_points():
    base = train("base", [1, 1])
    own = train("cool", [5, 4], state=base)
    with mlmetrics.init("lm", "cool") as run:
        run.load_state_dict(base)
        run.load_state_dict(own)
        run.log("loss", 3)
    assert pairs(mlmetrics.read().run("cool").history("loss")) == [(3, 5), (4, 4), (5, 3)]


def test_charts_diff_and_show_know_the_ancestors():
    train("base", [9, 8, 7, 6])
    train("cool", [5, 4], fork_from=("base", 2))
    train("colder", [3], fork_from=("cool", 3))
    train("other", [2], fork_from=("base", 3))
    runs = {view.run_id: view for view in mlmetrics.read().runs()}
    [line] = chart([runs["colder"]], "loss").panels[0].lines
    assert (list(line.curve.xs), list(line.curve.ys)) == ([1, 2, 3, 4], [9, 8, 5, 3])
    for a, b, fork in ("base", "cool", ("base", 2)), ("colder", "other", ("base", 2)):
        found = diff(runs[a], runs[b])
        assert (found.fork.run_id, found.fork.step) == fork and "up to step 2" in found.verdict
    assert diff(runs["cool"], runs["colder"]).fork.step == 3
    assert "Branch of base from step 2" in cli("show", "--run", "cool").out


def test_wandbs_fork_from_goes_on_after_that_step():
    with wandb.init(project="lm", id="base") as run:
        for value in 3, 2, 1:
            run.log({"loss": value})
    with wandb.init(id="cool", fork_from="base?_step=1") as run:
        run.log({"loss": 5})
    assert parent_of("cool") == ("lm", "base", 1)
    assert pairs(mlmetrics.read().run("cool").history("loss")) == [(2, 5)]


@pytest.mark.parametrize("given", ["base", ("base",), ("base", "x"), ("", 1), (None, 1), ("r", 1)])
def test_what_names_no_other_run_and_step_is_refused(given):
    with pytest.raises((TypeError, ValueError), match="fork_from"):
        mlmetrics.init("lm", "r", fork_from=given)
    assert mlmetrics.read().runs() == []
