"""The training that the nightly job repeats: a small network on scikit-learn's digits."""

import argparse

from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

import mlmetrics


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lr", type=float, default=0.03)
    # Another seed each night, so that the earlier runs show how much is noise.
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(argv)

    x, y = load_digits(return_X_y=True)
    x_train, x_val, y_train, y_val = train_test_split(x / 16, y, random_state=0)
    model = MLPClassifier([64], learning_rate_init=args.lr, random_state=args.seed)
    with mlmetrics.init("nightly", params=args):
        for epoch in range(1, 11):
            model.partial_fit(x_train, y_train, classes=range(10))
            loss, accuracy = log_loss(y_val, model.predict_proba(x_val)), model.score(x_val, y_val)
            mlmetrics.log_many({"val/loss": loss, "val/accuracy": accuracy}, epoch)


if __name__ == "__main__":
    main()
