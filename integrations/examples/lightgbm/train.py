"""LightGBM on scikit-learn's digits, until it has converged. Run it, then `mlmetrics show`."""

import lightgbm
from sklearn.datasets import load_digits

import mlmetrics
from mlmetrics.adapters.lightgbm import MetricsCallback
from mlmetrics.stop import Plateau

params = {
    "objective": "multiclass",
    "num_class": 10,
    "num_leaves": 8,
    "learning_rate": 0.3,
    "metric": ["multi_logloss", "multi_error"],
    "verbose": -1,
}
mlmetrics.init(
    params={"framework": "lightgbm", **params},
    stop=[Plateau("val/logloss", "min", patience=5, min_delta=0.01)],
)

images, labels = load_digits(return_X_y=True)
train = lightgbm.Dataset(images[:1437], labels[:1437])
val = lightgbm.Dataset(images[1437:], labels[1437:], reference=train)

lightgbm.train(params, train, 500, valid_sets=[train, val], callbacks=[MetricsCallback()])
