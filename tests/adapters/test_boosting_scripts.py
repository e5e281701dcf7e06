"""XGBoost and LightGBM as scripts use them: beside other callbacks, in sweeps and in searches."""

import copy
import pickle
from contextlib import suppress

import pytest

import mlmetrics
from mlmetrics.analysis import compare
from mlmetrics.stop import Plateau, Target
from mlmetrics.testing import capture
from tests.adapters.digits import caught, steps
from tests.adapters.test_boosting import LightGBM, XGBoost, lightgbm, xgboost
from tests.support import pairs, require

model_selection = require("sklearn.model_selection")
joblib = require("joblib")

pytestmark = pytest.mark.filterwarnings("ignore:.*eval_set.*")


@pytest.fixture(params=[XGBoost, LightGBM])
def library(request, task):
    return request.param(task)


def runs():
    mlmetrics.finish()
    return sorted(mlmetrics.read().runs(), key=lambda view: view.start_time)


def each_round(library, function):
    """A callback of the library that calls `function(round, add)`, with `add(metric, value)`."""

    class After(xgboost.callback.TrainingCallback):
        def after_iteration(self, model, epoch, log):
            function(epoch + 1, lambda k, value: log["valid"].setdefault(k, []).append(value))

    def after(env):
        results, make = env.evaluation_result_list, getattr(lightgbm, "EvalResult", lambda *a: a)
        function(env.iteration + 1, lambda k, value: results.append(make("valid", k, value, True)))

    return After() if isinstance(library, XGBoost) else after


@pytest.mark.parametrize("order", [1, -1])
def test_what_another_callback_adds_is_recorded_at_its_round(library, order):
    other = each_round(library, lambda done, add: done % 2 and add("f1", done / 10))
    mlmetrics.init(stop=[Target("val/f1", "max", 0.3)])
    model, _ = library.train(9, [library.callback(), other][::order])
    (view,) = runs()
    assert (pairs(view.history("val/f1")), library.rounds(model)) == ([(1, 0.1), (3, 0.3)], 3)


def test_it_is_copied_during_training(library):
    callback, copies = library.callback(prefix="p"), []
    take = lambda *_: copies.extend([pickle.loads(pickle.dumps(callback)), copy.deepcopy(callback)])  # noqa: E731
    with capture():
        library.train(2, [callback, each_round(library, take)])
    for each in copies[-2:]:
        with capture() as view:
            library.train(2, [each])
        assert steps(view, "p/val/logloss") == [1, 2]


def test_a_sweep_without_init_gives_a_run_for_each_training_and_fails_the_one_that_raised(library):
    callback, crash = library.callback(), each_round(library, lambda done, _: 1 / (done - 3))
    for rate, other in [(0.1, library.stopper()), (0.2, crash), (0.3, library.stopper())]:
        library.params["eta"] = rate
        with suppress(ZeroDivisionError):
            library.train(9, [callback, other])
    found = [(view.params["eta"], view.state, view.total_steps) for view in runs()]
    assert found == [(0.1, "finished", 9), (0.2, "failed", 9), (0.3, "finished", 9)]
    assert runs()[1].error.type in caught("ZeroDivisionError") and runs()[1].error.step == 3
    assert [steps(view, "val/logloss") for view in runs()] == [[1, 2, 3]] * 3


@pytest.mark.parametrize("params", [{"max_depth": -5}, {"num_class": 2}])
def test_an_error_of_xgboosts_own_fails_the_run(task, params):
    library = XGBoost(task)
    library.params |= params
    with mlmetrics.init(), pytest.raises(xgboost.core.XGBoostError):
        library.train(2, [library.callback()])
    assert runs()[0].state == "failed" and runs()[0].error.type in caught("XGBoostError")


@pytest.mark.parametrize("good_rounds", [0, 2])
def test_an_error_in_a_metric_of_lightgbms_fails_the_run(task, good_rounds):
    library, left = LightGBM(task), [1.0] * good_rounds
    options = {"valid_sets": [library.val], "feval": lambda *_: ("own", left.pop(), True)}
    with mlmetrics.init(), pytest.raises(IndexError):
        lightgbm.train(library.params, library.data, 5, callbacks=[library.callback()], **options)
    assert runs()[0].state == "failed" and runs()[0].error.type in caught("IndexError")


def test_the_users_params_win_and_describing_can_be_turned_off(library):
    mlmetrics.init(params={"eta": "mine"})
    library.train(1, [library.callback()])
    mlmetrics.init()
    library.train(1, [library.callback(describe=False)])
    first, second = runs()
    assert (first.params["eta"], first.params["num_class"], second.params) == ("mine", 10, {})
    assert not first.params.keys() & {"nthread", "n_jobs", "verbose"}


def searched(library, task, grid, **options):
    estimator, extra = library.estimator(library.callback())
    search = model_selection.GridSearchCV(
        estimator.set_params(n_estimators=30), grid, cv=2, **options
    )
    validation = [(task.val_x[:90], task.val_y[:90] % 2)]
    return search.fit(task.x[:300], task.y[:300] % 2, eval_set=validation, **extra)


def test_each_fit_of_a_search_is_a_run_with_fresh_rules_whatever_n_jobs(library, task, warnings_):
    found = []
    for backend, jobs in [("loky", 1), ("threading", 2), ("loky", 2)]:
        job, rule = f"{backend}{jobs}", Plateau("val/logloss", "min", 3, min_delta=0.05)
        with mlmetrics.init(job, "parent", stop=[rule]), joblib.parallel_backend(backend):
            search = searched(library, task, {"max_depth": [1, 4]}, n_jobs=jobs)
        views = [view for view in mlmetrics.read().runs(job) if view.run_id != "parent"]
        best, _ = compare(mlmetrics.read().runs(job), over="fold").groups  # the refit is no third
        assert all(view.at_best()["val/logloss"].step > 3 for view in views)
        assert (best.params, best.mean) == (search.best_params_, pytest.approx(search.best_score_))
        assert [view.state for view in views] == ["stopped"] * 4
        key = lambda view: (view.params.get("max_depth"), view.params.get("fold"))  # noqa: E731
        found.append({key(v): pairs(v.history("val/logloss")) for v in mlmetrics.read().runs(job)})
    assert found[0] == found[1] == found[2]
    assert len(found[0]) == 5 and all(3 < len(curve) < 30 for curve in found[0].values())
    assert warnings_() == []


@pytest.mark.filterwarnings("ignore")
def test_a_fit_that_a_search_catches_is_failed_and_the_refit_is_not(task):
    searched(XGBoost(task), task, {"max_depth": [2, -5]})
    found = [(view.params["max_depth"], view.state) for view in runs()]
    assert found == [(2, "finished")] * 2 + [(-5, "failed")] * 2 + [(2, "finished")]
    assert runs()[2].error.type == "XGBoostError"


def cross_validate(task):
    estimator, _ = XGBoost(task).estimator(XGBoost.callback(every_n_steps=1))
    return model_selection.cross_val_score(estimator, task.x[:300], task.y[:300] % 2, cv=3)


def test_each_fold_of_cross_validate_is_a_run(task):
    scores = cross_validate(task)
    assert [view.metrics["cv/score"].last for view in runs()] == list(scores)
    assert len({view.params["fold"] for view in runs()}) == 3


def test_the_folds_of_an_optuna_trial_stay_in_its_run_and_reach_the_pruner(task, warnings_):
    trial = require("optuna").create_study().ask()
    with require("mlmetrics.adapters.optuna").trial_run(trial, "learning_rate"):
        cross_validate(task)
    assert list(trial.study.trials[0].intermediate_values) == list(range(1, 10))
    assert (len(runs()), warnings_()) == (1, [])
