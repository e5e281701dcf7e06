import pytest

import mlmetrics
from mlmetrics.stop import Budget
from tests.adapters.digits import steps
from tests.adapters.test_keras import MetricsCallback, data, echo
from tests.support import require

keras_tuner = require("keras_tuner")


@pytest.fixture(autouse=True)
def no_collection(monkeypatch):
    """KerasTuner collects garbage before each trial, which takes seconds among all the tests'."""
    monkeypatch.setattr("gc.collect", lambda *_: 0)


class Losses(keras_tuner.HyperModel):
    """Its validation loss is its hyper-parameter `loss`. With 0 it cannot be built."""

    def build(self, hp):
        if not hp.Choice("loss", [3, 0, 2]):
            raise ValueError("too large\nby far")
        return echo(metrics=["mean_squared_error"])

    def fit(self, hp, model, **options):
        size, val = hp.Fixed("size", 1), data([hp["loss"]])
        return model.fit(*data([1, 1]), size, validation_data=val, epochs=3, **options)


def search(hypermodel, objective, trials=3, **options):
    tuner = keras_tuner.GridSearch(hypermodel, objective, max_trials=trials, **options)
    tuner.search(verbose=0, callbacks=[MetricsCallback()])
    return {view.params.get("loss"): view for view in mlmetrics.read().runs()}


def test_each_trial_is_a_run_with_its_params_objective_state_and_fresh_rules(warnings_):
    with mlmetrics.init("sweep", "outer", params={"data": "ones"}, stop=[Budget(steps=4)]):
        views = search(Losses(), "val_mean_squared_error")
        mlmetrics.log("afterwards", 1)
    best = mlmetrics.read().best(job="sweep")
    assert (best.run_id, best.objective) == (views[2].run_id, ("val/mse", "min"))
    assert best.params.items() >= {"loss": 2, "size": 1, "data": "ones"}.items()
    assert (best.name, best.labels["trial"]) == ("trial-2", "2")
    assert steps(views[3], "val/mse") == steps(best, "val/mse") == [2, 4]
    assert (views[0].state, views[0].error.type) == ("failed", "ValueError")
    assert views[0].error.message == "too large\nby far"
    assert (list(mlmetrics.read().run("outer").metrics), warnings_()) == (["afterwards"], [])


def test_of_several_executions_the_objective_is_the_tuners_score(warnings_):
    (view,) = search(Losses(), "val_loss", 1, executions_per_trial=2).values()
    assert (view.objective, view.metrics["tuner/score"].last) == (("tuner/score", "min"), 3)
    assert (steps(view, "val/loss"), warnings_()) == ([2, 4, 6, 8, 10, 12], [])


def test_a_score_that_is_not_the_curves_best_gives_a_warning(warnings_):
    class Other(Losses):
        def fit(self, hp, model, **options):
            super().fit(hp, model, **options)
            return {"val_loss": 8.0}

    (view,) = search(Other(), "val_loss", 1).values()
    (warning,) = warnings_()
    assert view.metrics["tuner/score"].last == 8 and "tuner/score" in warning
