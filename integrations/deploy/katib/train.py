"""A trial for the Experiments here. It knows nothing of Katib: MLMETRICS_SINKS does that."""

import argparse
import time

from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.neural_network import MLPClassifier

import mlmetrics

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--learning-rate", type=float, default=0.01)
parser.add_argument("--epochs", type=int, default=10)
# An epoch takes milliseconds, so a trial would end before Katib could stop it early.
parser.add_argument("--epoch-seconds", type=float, default=0, help="pause in each epoch")
args = parser.parse_args()
mlmetrics.init(params=args, objective="val/loss:min", total_steps=args.epochs)

images, labels = load_digits(return_X_y=True)
x, y, val_x, val_y = images[:1437] / 16, labels[:1437], images[1437:] / 16, labels[1437:]
model = MLPClassifier((64,), learning_rate_init=args.learning_rate, random_state=0)
for epoch in range(1, args.epochs + 1):
    model.partial_fit(x, y, classes=range(10))
    time.sleep(args.epoch_seconds)
    metrics = {
        "train/loss": model.loss_,
        "val/loss": log_loss(val_y, model.predict_proba(val_x)),
        "val/accuracy": model.score(val_x, val_y),
    }
    mlmetrics.log_many(metrics, step=epoch)
