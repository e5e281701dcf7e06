"""A small sweep: a network for scikit-learn's digits, at several settings, with three seeds each.

Look at it with `mlmetrics ui`, even while it runs.
"""

import itertools
import os

from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

import mlmetrics

JOB = os.environ.get("MLMETRICS_JOB", "digits")
EPOCHS = 30

images, labels = load_digits(return_X_y=True)
x, val_x, y, val_y = train_test_split(images / 16, labels, random_state=0)


def train(lr, width, seed):
    model = MLPClassifier(width, solver="sgd", learning_rate_init=lr, batch_size=64)
    model.set_params(random_state=seed)
    for epoch in range(1, EPOCHS + 1):
        model.partial_fit(x, y, classes=range(10))
        scores = {
            "train/loss": model.loss_,
            "train/accuracy": model.score(x, y),
            "val/loss": log_loss(val_y, model.predict_proba(val_x)),
            "val/accuracy": model.score(val_x, val_y),
        }
        mlmetrics.log(scores, step=epoch)


for lr, width, seed in itertools.product((0.01, 0.03, 0.1, 0.3), (16, 64), range(3)):
    with mlmetrics.init(
        JOB,
        params={"lr": lr, "width": width, "seed": seed},
        objective=("val/loss", "min"),
        total_steps=EPOCHS,
    ):
        train(lr, width, seed)
