"""A script written for wandb. Only its import has changed.

python train.py --alpha 0.001
mlmetrics show
"""

import argparse

from sklearn.datasets import load_digits
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

from mlmetrics.compat import wandb  # was: import wandb

parser = argparse.ArgumentParser()
parser.add_argument("--alpha", type=float, default=1e-4)
parser.add_argument("--epochs", type=int, default=5)

x, y = load_digits(return_X_y=True)
x, val_x, y, val_y = train_test_split(x / 16, y, random_state=0)

with wandb.init(project="digits", config=parser.parse_args(), tags=["linear"]) as run:
    wandb.define_metric("val/*", step_metric="epoch", summary="max")
    model = SGDClassifier(loss="log_loss", alpha=wandb.config.alpha, random_state=0)
    for epoch in range(1, wandb.config.epochs + 1):
        for start in range(0, len(x), 128):
            batch_x, batch_y = x[start : start + 128], y[start : start + 128]
            model.partial_fit(batch_x, batch_y, classes=range(10))
            loss = log_loss(batch_y, model.predict_proba(batch_x), labels=range(10))
            wandb.log({"train/batch_loss": loss})
        wandb.log({"epoch": epoch, "val/accuracy": model.score(val_x, val_y)})
    run.summary["best_accuracy"] = run.summary["val/accuracy"]["max"]
