"""A Hydra sweep on scikit-learn's digits, which prunes the jobs that fall behind the median.

    python train.py --multirun lr=0.1,0.3,0.001,0.003 width=16,64
    mlmetrics runs

With `hydra.job.chdir=true` each job records in its own folder: use `mlmetrics runs multirun`.
"""

import hydra
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

import mlmetrics
from mlmetrics.stop import MedianStop


@hydra.main(config_path=".", config_name="config", version_base=None)
def train(config):
    images, labels = load_digits(return_X_y=True)
    x, val_x, y, val_y = train_test_split(images / 16, labels, random_state=0)
    model = MLPClassifier(config.width, solver="sgd", learning_rate_init=config.lr, random_state=0)

    # A narrow network is compared only with other narrow ones.
    prune = MedianStop(mlmetrics.read(), "val/loss", "min", min_runs=2, warmup=3, within=["width"])
    with mlmetrics.init("digits", params=config, objective=("val/loss", "min"), stop=[prune]):
        for epoch in range(1, config.epochs + 1):
            model.partial_fit(x, y, classes=range(10))
            loss = log_loss(val_y, model.predict_proba(val_x))
            mlmetrics.log("val/loss", loss, step=epoch)
            if mlmetrics.should_stop():
                break
    return loss  # for a sweeper such as Optuna's


if __name__ == "__main__":
    train()
