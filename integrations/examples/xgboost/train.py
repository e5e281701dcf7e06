"""XGBoost on scikit-learn's digits, until it has converged. Run it, then `mlmetrics show`."""

import xgboost
from sklearn.datasets import load_digits

import mlmetrics
from mlmetrics.adapters.xgboost import MetricsCallback
from mlmetrics.stop import Plateau

params = {
    "objective": "multi:softprob",
    "num_class": 10,
    "max_depth": 3,
    "learning_rate": 0.3,
    "eval_metric": ["mlogloss", "merror"],
}
mlmetrics.init(
    params={"framework": "xgboost", **params},
    stop=[Plateau("val/logloss", "min", patience=5, min_delta=0.01)],
)

images, labels = load_digits(return_X_y=True)
train = xgboost.DMatrix(images[:1437], labels[:1437])
val = xgboost.DMatrix(images[1437:], labels[1437:])

sets = [(train, "train"), (val, "val")]
xgboost.train(params, train, 500, evals=sets, verbose_eval=False, callbacks=[MetricsCallback()])
