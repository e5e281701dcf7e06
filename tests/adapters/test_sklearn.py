"""log_search, against what scikit-learn itself reports."""

import pytest

import mlmetrics
from mlmetrics.adapters.sklearn import log_search
from mlmetrics.analysis import compare
from tests.support import require

require("sklearn.experimental.enable_halving_search_cv")

from sklearn import datasets, model_selection  # noqa: E402
from sklearn.linear_model import Ridge  # noqa: E402
from sklearn.pipeline import Pipeline  # noqa: E402
from sklearn.tree import DecisionTreeRegressor  # noqa: E402

X, Y = datasets.load_diabetes(return_X_y=True)
ALPHAS = {"alpha": [100.0, 0.1, 3.0]}


def ranked(metric=None):
    return compare(mlmetrics.read().runs(), metric, over="fold").groups


def test_a_searchs_candidates_are_ranked_by_their_mean(warnings_):
    options = {"cv": 3, "scoring": "neg_mean_squared_error", "return_train_score": True}
    search = model_selection.GridSearchCV(Ridge(tol=0.5), ALPHAS, **options).fit(X, Y)
    ids = log_search(search, "ridge", params={"data": "diabetes"})
    assert [group.params["alpha"] for group in ranked()] == [0.1, 3.0, 100.0]
    means = sorted(search.cv_results_["mean_test_score"], reverse=True)
    assert [group.mean for group in ranked()] == pytest.approx(means)
    view = mlmetrics.read().run(ids[-1], "ridge")
    expected = {"alpha": 3.0, "fold": 2, "data": "diabetes", "estimator": "Ridge", "tol": 0.5}
    assert view.params.items() >= expected.items()
    train = view.metrics["train/neg_mean_squared_error"].last
    assert train == search.cv_results_["split2_train_score"][2]
    assert (len(ids), warnings_()) == (9, [])


@pytest.mark.parametrize(
    "cv",
    [
        4,
        model_selection.RepeatedKFold(n_splits=3, n_repeats=2),
        model_selection.ShuffleSplit(2),
        model_selection.ShuffleSplit(2, train_size=0.3),
        model_selection.ShuffleSplit(2, train_size=100, test_size=300),
        model_selection.TimeSeriesSplit(3),
        [(Y > 100, Y <= 100), (list(range(50)), list(range(50, 60)))],
    ],
)
def test_each_fold_records_its_ratio_of_test_to_training_size(cv):
    search = model_selection.GridSearchCV(Ridge(), {"alpha": [1]}, cv=cv).fit(X, Y)
    log_search(search, "search", labels={"team": "a"})
    splits = list(model_selection.check_cv(cv).split(X))
    log_search(model_selection.cross_validate(Ridge(), X, Y, cv=splits, return_indices=True), "cv")
    sizes = [len(Y[test]) / len(Y[train]) for train, test in splits]
    for job in ("search", "cv"):
        ratios = [float(run.labels["test_train_ratio"]) for run in mlmetrics.read().runs(job)]
        assert ratios == pytest.approx(sizes, rel=0.03)
    assert mlmetrics.read().runs("search")[0].labels["team"] == "a"


def test_a_ratio_that_cannot_be_known_is_not_made_up():
    cv = model_selection.ShuffleSplit(2, test_size=100)
    log_search(model_selection.GridSearchCV(Ridge(), {"alpha": [1]}, cv=cv).fit(X, Y))
    assert [run.labels for run in mlmetrics.read().runs()] == [{}, {}]


def test_the_scorer_of_refit_is_the_objective_and_a_negated_error_is_named_so():
    scoring = {"mae": "neg_mean_absolute_error", "r2": "r2"}
    search = model_selection.GridSearchCV(Ridge(), ALPHAS, cv=2, scoring=scoring, refit="r2")
    log_search(search.fit(X, Y))
    assert ranked()[0].mean == pytest.approx(search.best_score_)
    assert ranked("val/neg_mae")[0].params == {"alpha": 0.1}


@pytest.mark.filterwarnings("ignore")
def test_a_fit_that_raised_is_a_failed_run_and_a_replaced_step_keeps_no_settings():
    steps = [Ridge(-1), DecisionTreeRegressor(max_depth=2)]
    search = model_selection.GridSearchCV(Pipeline([("last", Ridge())]), {"last": steps}, cv=2)
    log_search(search.fit(X, Y))
    tree, ridge = ranked()
    assert (tree.n, ridge.n, ridge.failed) == (2, 0, 2)
    assert "last__alpha" not in tree.runs[0].params


def test_in_a_halving_search_only_the_last_candidates_can_win():
    grid = {"alpha": [100.0, 0.1, 3.0, 0.3]}
    search = model_selection.HalvingGridSearchCV(Ridge(), grid, cv=2, factor=3, random_state=0)
    log_search(search.fit(X, Y))
    assert ranked()[0].params == search.best_params_
    assert ranked()[0].mean == pytest.approx(search.best_score_)
    assert [group.runs[0].state for group in ranked()] == ["finished"] * 2 + ["stopped"] * 2


@pytest.mark.parametrize("told", ["estimator", "return_estimator", "params", "nothing"])
def test_results_of_cross_validate_are_compared_with_one_another(told):
    means = []
    for model in (Ridge(30.0), Ridge(0.1)):
        kept = told == "return_estimator"
        result = model_selection.cross_validate(model, X, Y, cv=3, return_estimator=kept)
        given = {"estimator": model, "params": {"alpha": model.alpha}}
        log_search(result, **({told: given[told]} if told in given else {}))
        means.insert(0, result["test_score"].mean())
    assert [group.mean for group in ranked()] == pytest.approx(means)
    assert told == "nothing" or ranked()[0].params == {"alpha": 0.1}


def test_bare_scores_and_a_frame_of_results_are_taken_too():
    scores = model_selection.cross_val_score(Ridge(), X, Y, cv=2)
    log_search(scores, "scores")
    assert ranked()[0].values == tuple(scores)
    search = model_selection.GridSearchCV(Ridge(), ALPHAS, cv=2).fit(X, Y)
    log_search(require("pandas").DataFrame(search.cv_results_).sort_values("rank_test_score"), "df")
    assert compare(mlmetrics.read().runs("df"), over="fold").groups[0].params == {"alpha": 0.1}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (model_selection.GridSearchCV(Ridge(), ALPHAS), "been fitted"),
        ("results.csv", "not a str"),
        ({"mean_test_score": [1.0]}, "no scores of single folds"),
        ({"params": ["{'alpha': 1}"], "split0_test_score": [1.0]}, "read from a file"),
    ],
)
def test_what_is_no_result_is_refused(given, message):
    with pytest.raises((TypeError, ValueError), match=message):
        log_search(given)


def test_inside_a_run_the_fits_go_where_it_goes():
    with mlmetrics.init("outer", dir="elsewhere", params={"data": 1}, sinks=["jsonl=all.jsonl"]):
        ids = log_search([0.5, 0.25])
        mlmetrics.log("afterwards", 1)
    for reader in map(mlmetrics.read, ("elsewhere", "all.jsonl")):
        views = [reader.run(each, "outer") for each in ids]
        assert [view.metrics["val/score"].last for view in views] == [0.5, 0.25]
        assert (len(reader.runs()), views[0].params["data"]) == (3, 1)
