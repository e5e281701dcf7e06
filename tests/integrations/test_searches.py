"""The examples for scikit-learn and KerasTuner. They run in this process, which saves imports."""

import runpy

import pytest

import mlmetrics
from mlmetrics.analysis import compare
from tests.support import ROOT, need


def run_example(name):
    need(name, "sklearn")
    return runpy.run_path(str(ROOT / "integrations/examples" / name / "search.py"))


def test_compare_finds_the_winner_of_the_grid_search():
    search = run_example("sklearn")["search"]
    best = compare(mlmetrics.read().runs("digits"), over="fold").groups[0]
    assert (best.params, best.n) == (search.best_params_, 5)
    assert best.mean == pytest.approx(search.best_score_)


def test_the_best_run_is_keras_tuners_best_trial():
    (trial,) = run_example("keras_tuner")["tuner"].oracle.get_best_trials()
    best = mlmetrics.read().best()
    assert (len(mlmetrics.read().runs()), best.objective) == (2, ("val/accuracy", "max"))
    assert best.params["rate"] == trial.hyperparameters["rate"] == 0.5
    assert best.metrics["val/accuracy"].max == pytest.approx(trial.score)
