"""XGBoost and LightGBM, side by side."""

import pickle

import pytest

import mlmetrics
from mlmetrics.stop import Budget, Plateau
from mlmetrics.testing import capture
from tests.adapters.digits import steps, values
from tests.adapters.old_pickles import load_old
from tests.support import pairs, require

xgboost, lightgbm, sklearn = map(require, ("xgboost", "lightgbm", "sklearn.base"))

from mlmetrics.adapters import lightgbm as for_lightgbm  # noqa: E402
from mlmetrics.adapters import xgboost as for_xgboost  # noqa: E402


class XGBoost:
    callback, logloss = for_xgboost.MetricsCallback, "mlogloss"

    def __init__(self, task):
        self.params = {"objective": "multi:softprob", "num_class": 10, "max_depth": 2, "eta": 0.25}
        self.params |= {"eval_metric": ["merror", "mlogloss"], "nthread": 1, "subsample": 0.5}
        self.data = xgboost.DMatrix(task.x[:300], task.y[:300])
        self.val = xgboost.DMatrix(task.val_x, task.val_y)

    def train(self, rounds, callbacks, names=("train", "valid"), model=None):
        """The model, and the library's own record."""
        record = {}
        sets = [(self.data if name == "train" else self.val, name) for name in names]
        options = {"evals": sets, "evals_result": record, "xgb_model": model, "verbose_eval": False}
        return xgboost.train(self.params, self.data, rounds, callbacks=callbacks, **options), record

    def cv(self, rounds, callbacks):
        found = xgboost.cv(self.params, self.data, rounds, callbacks=callbacks, as_pandas=False)
        return found["test-mlogloss-mean"]

    def estimator(self, callback):
        return xgboost.XGBClassifier(n_estimators=3, n_jobs=1, callbacks=[callback]), {"verbose": 0}

    def rounds(self, model):
        return model.num_boosted_rounds()

    def dump(self, model):
        return model.get_dump()

    def stopper(self):
        return xgboost.callback.EarlyStopping(2, min_delta=9.0, save_best=True)

    def schedule(self):
        return xgboost.callback.LearningRateScheduler(lambda done: 0.25 / (done + 2))


class LightGBM:
    callback, logloss = for_lightgbm.MetricsCallback, "multi_logloss"

    def __init__(self, task):
        self.params = {"objective": "multiclass", "num_class": 10, "num_leaves": 4, "eta": 0.25}
        self.params |= {"metric": ["multi_error", "multi_logloss"], "n_jobs": 1, "verbose": -1}
        self.data = lightgbm.Dataset(task.x[:300], task.y[:300], free_raw_data=False)
        self.val = lightgbm.Dataset(task.val_x, task.val_y, free_raw_data=False)

    def train(self, rounds, callbacks, names=("train", "valid"), model=None):
        record = {}
        sets = [self.data if name == "train" else self.val for name in names]
        options = {"valid_sets": sets, "valid_names": list(names), "init_model": model}
        callbacks = [*callbacks, lightgbm.record_evaluation(record)]
        return lightgbm.train(
            self.params, self.data, rounds, callbacks=callbacks, **options
        ), record

    def cv(self, rounds, callbacks):
        found = lightgbm.cv(self.params, self.data, rounds, nfold=3, callbacks=callbacks)
        return found["valid multi_logloss-mean"]

    def estimator(self, callback):
        model = lightgbm.LGBMClassifier(n_estimators=3, n_jobs=1, verbose=-1)
        return model, {"callbacks": [callback]}

    def rounds(self, model):
        return model.current_iteration()

    def dump(self, model):
        return model.model_to_string()

    def stopper(self):
        return lightgbm.early_stopping(2, min_delta=9.0, verbose=False)

    def schedule(self):
        return lightgbm.reset_parameter(learning_rate=lambda done: 0.25 / (done + 1))


@pytest.fixture(params=[XGBoost, LightGBM])
def library(request, task):
    return request.param(task)


def test_both_give_the_same_names_and_steps_and_their_own_values(library, warnings_):
    with capture() as view:
        model, record = library.train(23, [library.callback()])
    each_round = {f"{phase}/{name}" for phase in ("train", "val") for name in ("logloss", "error")}
    assert set(view.metrics) == each_round | {"learning_rate", "perf/steps_per_second"}
    for ours, theirs in (("train", "train"), ("val", "valid")):
        assert pairs(view.history(f"{ours}/logloss")) == list(
            enumerate(record[theirs][library.logloss], 1)
        )
    assert pairs(view.history("learning_rate")) == [(10, 0.25), (20, 0.25), (23, 0.25)]
    assert steps(view, "perf/steps_per_second") == [10, 20, 23]
    assert library.dump(model) == library.dump(library.train(23, [])[0])
    assert not warnings_()


def test_steps_go_on_when_a_model_is_continued_and_later_points_are_superseded(library):
    callback = library.callback()
    with mlmetrics.init("job", "a"):
        model, _ = library.train(4, [callback])
        library.train(3, [callback], model=model)
    with mlmetrics.init("job", "a"):
        library.train(2, [callback], model=model)
    view = mlmetrics.read().run("a")
    assert steps(view, "val/logloss") == [1, 2, 3, 4, 5, 6]
    assert len(view.history("val/logloss", superseded=True)) == 9


@pytest.mark.parametrize(
    ("rule", "last"), [(Budget(steps=7), 7), (Plateau("val/logloss", "min", 3, min_delta=9), 4)]
)
def test_a_rule_ends_training_at_its_round(library, rule, last):
    with mlmetrics.init("job", "a", stop=[rule]):
        model, record = library.train(50, [library.callback()])
    view = mlmetrics.read().run("a")
    assert (view.state, library.rounds(model)) == ("stopped", last)
    assert view.metrics["val/logloss"].step == view.metrics["learning_rate"].step == last
    assert len(record["valid"][library.logloss]) == last


def test_the_round_at_which_the_library_stops_is_recorded_and_the_callback_reusable(library):
    callback = library.callback()
    with capture() as view:
        library.train(50, [library.stopper(), callback])
    assert steps(view, "val/logloss") == [1, 2, 3]
    with capture() as view:
        library.train(2, [pickle.loads(pickle.dumps(callback))])
        library.train(1, [callback])
        mlmetrics.log("afterwards", 0, step=None)
    assert (steps(view, "val/logloss"), steps(view, "afterwards")) == ([1, 2, 1], [1])


def test_the_learning_rate_is_the_one_that_the_round_used(library):
    with capture() as view:
        library.train(4, [library.schedule(), library.callback(every_n_steps=2)])
    assert values(view, "learning_rate") == pytest.approx([0.25 / 2, 0.25 / 4])


@pytest.mark.parametrize(
    ("names", "sets", "scopes"),
    [
        (["valid_0"], None, ["val"]),
        (["holdout"], None, ["val/holdout"]),
        (["train", "eval", "test"], None, ["train", "val", "test"]),
        (["valid_0", "valid_1"], None, ["val/valid_0", "val/valid_1"]),
        (["valid_0", "valid_1"], {"valid_0": "train"}, ["train", "val"]),
        (["valid", "eval"], None, ["val", "val/eval"]),
        ([], None, []),
    ],
)
def test_each_data_set_has_a_scope_of_its_own(library, names, sets, scopes):
    with capture() as view:
        library.train(2, [library.callback(sets=sets)], names)
    assert {n for n in view.metrics if n.endswith("/error")} == {f"{s}/error" for s in scopes}
    assert steps(view, "learning_rate") == [2]


def test_cross_validation_gives_the_mean_of_the_folds(library):
    with capture() as view:
        means = library.cv(3, [library.callback()])
    assert pairs(view.history("val/logloss")) == list(enumerate(means, 1))


@pytest.mark.filterwarnings("ignore:.*eval_set.*")
def test_an_estimator_is_cloned_fitted_and_pickled_with_it(library, task):
    estimator, options = library.estimator(library.callback())
    estimator = sklearn.clone(estimator)
    with capture() as view:
        estimator.fit(task.x[:300], task.y[:300], eval_set=[(task.val_x, task.val_y)], **options)
    assert steps(view, "val/logloss") == [1, 2, 3]
    assert pickle.loads(pickle.dumps(estimator)).score(task.val_x, task.val_y) > 0.3


def test_the_common_options_work_and_bad_ones_are_refused(library):
    options = {"prefix": "s", "functions": {"one": lambda: 1}, "rename": {"val/error": "goal"}}
    with capture() as view:
        library.train(9, [library.callback(every_n_steps=2, skip_after_step=5, **options)])
    assert (steps(view, "s/one"), steps(view, "s/goal")) == ([2, 4], [1, 2, 3, 4, 5])
    with pytest.raises(TypeError, match="sets must map"):
        library.callback(sets=["train"])
    with pytest.raises(TypeError, match="Unknown option 'period'"):
        library.callback(period=3)


def test_a_rule_ends_cross_validation(library):
    with mlmetrics.init(stop=[Budget(steps=2)]):
        assert len(library.cv(9, [library.callback()])) == 2


def test_the_round_at_which_a_rule_stops_counts_for_xgboosts_best_iteration(task):
    library = XGBoost(task)
    with mlmetrics.init(stop=[Budget(steps=3)]):
        model, _ = library.train(9, [library.callback(), xgboost.callback.EarlyStopping(rounds=5)])
    assert (model.num_boosted_rounds(), model.best_iteration) == (3, 2)


@pytest.mark.filterwarnings("ignore:.*eval_set.*")
def test_an_estimators_training_set_is_told_from_its_validation_set(library, task):
    estimator, options = library.estimator(library.callback())
    train, val = (task.x[:300], task.y[:300]), (task.val_x, task.val_y)
    with capture() as view:
        estimator.fit(*train, eval_set=[val, train], **options)
    losses = {name: s.last for name, s in view.metrics.items() if name.endswith("logloss")}
    assert losses.keys() == {"train/logloss", "val/logloss"}
    assert losses["train/logloss"] < losses["val/logloss"]


def test_a_callback_pickled_by_the_last_release_keeps_its_settings(library):
    with capture() as view:
        library.train(3, [load_old(type(library).__name__.lower())])
    assert steps(view, "old/val/holdout/logloss") == [1, 2, 3]
    assert steps(view, "old/learning_rate") == [2, 3]


@pytest.mark.parametrize(("name", "warnings"), [("validation_0", 1), ("valid", 0)])
def test_numbered_sets_outside_xgboosts_train_give_a_warning(task, name, warnings, warnings_):
    model, callback = XGBoost(task).train(1, [])[0], XGBoost.callback()
    with capture() as view:
        callback.before_training(model)
        callback.after_iteration(model, 0, {name: {"rmse": [0.5]}})
        callback.after_training(model)
    assert values(view, "val/rmse") == [0.5]
    assert ["sets=" in warning for warning in warnings_()] == [True] * warnings
