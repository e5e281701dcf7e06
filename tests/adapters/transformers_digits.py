"""The task of digits.py for Transformers' Trainer."""

import torch
import transformers

from mlmetrics.adapters.transformers import MetricsCallback
from tests.adapters.digits import DECAY, RATE, reference
from tests.adapters.trainers import torch_model


class Digits(torch.nn.Module):
    def __init__(self, task):
        super().__init__()
        self.linear = torch_model(task)

    def forward(self, x, labels):
        logits = self.linear(x)
        return {"loss": torch.nn.functional.cross_entropy(logits, labels), "logits": logits}


class InOrder(transformers.Trainer):
    def _get_train_sampler(self, *_):
        return torch.utils.data.SequentialSampler(self.train_dataset)

    def create_scheduler(self, *_, **__):
        self.lr_scheduler = torch.optim.lr_scheduler.ExponentialLR(self.optimizer, DECAY)


def rows(x, y):
    return [{"x": torch.tensor(row), "labels": int(label)} for row, label in zip(x, y, strict=True)]


def accuracy(prediction):
    hits = prediction.predictions.argmax(1) == prediction.label_ids
    return {"accuracy": hits.mean()}


def trainer(task, callbacks=(MetricsCallback,), *, kind=InOrder, data=None, **options):
    settings = {
        "num_train_epochs": task.epochs,
        "per_device_train_batch_size": 32,
        "per_device_eval_batch_size": 30,
        "optim": "sgd",
        "learning_rate": RATE,
        "max_grad_norm": 0,
        "eval_strategy": "epoch",
        "save_strategy": "no",
        "logging_strategy": "no",
    }
    arguments = transformers.TrainingArguments(
        "out", use_cpu=True, disable_tqdm=True, **{"report_to": "none", **settings, **options}
    )
    data = {
        "model": Digits(task),
        "compute_metrics": accuracy,
        "train_dataset": rows(task.x, task.y),
        "eval_dataset": rows(task.val_x, task.val_y),
        **(data or {}),
    }
    return kind(args=arguments, **data, callbacks=list(callbacks))


def expected(task, *arguments, **options):
    """The Trainer works out no metric of training but the loss."""
    found = reference(task, *arguments, **options)
    return {n: p for n, p in found.items() if n not in ("train/accuracy", "train/batch_accuracy")}
