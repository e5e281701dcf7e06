"""A Ray Tune search with ASHA, in which each trial is a run and survives a restart.

python tune_digits.py --trials 8
mlmetrics runs
"""

import argparse
import pickle
from pathlib import Path

from ray import tune
from ray.tune.schedulers import ASHAScheduler
from sklearn.datasets import load_digits
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

import mlmetrics
from mlmetrics.adapters.ray import trial_run

EPOCHS = 8


def train(config):
    x, y = load_digits(return_X_y=True)
    x, val_x, y, val_y = train_test_split(x / 16, y, random_state=0)
    epoch, model = 0, SGDClassifier(loss="log_loss", alpha=config["alpha"], random_state=0)
    if checkpoint := tune.get_checkpoint():
        with checkpoint.as_directory() as directory:
            epoch, model = pickle.loads(Path(directory, "state.pkl").read_bytes())

    def save(directory):
        Path(directory, "state.pkl").write_bytes(pickle.dumps((epoch, model)))

    with trial_run(config, "val/loss", save=save):
        while epoch < EPOCHS:  # Or any training with an adapter.
            model.partial_fit(x, y, classes=range(10))
            epoch += 1
            loss = log_loss(val_y, model.predict_proba(val_x))
            mlmetrics.log({"val/loss": loss, "val/accuracy": model.score(val_x, val_y)}, epoch)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--trials", type=int, default=8)
    results = tune.Tuner(
        train,
        param_space={"alpha": tune.loguniform(1e-5, 1e-1)},
        tune_config=tune.TuneConfig(
            metric="val/loss",
            mode="min",
            scheduler=ASHAScheduler(grace_period=2, reduction_factor=2),
            num_samples=parser.parse_args(arguments).trials,
        ),
        run_config=tune.RunConfig(failure_config=tune.FailureConfig(max_failures=2)),
    ).fit()
    print("The best config is", results.get_best_result(scope="all").config)


if __name__ == "__main__":
    main()
