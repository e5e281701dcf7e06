"""The task of digits.py as a LightningModule."""

import lightning
import torch

from mlmetrics.adapters.lightning import MetricsCallback
from tests.adapters.digits import DECAY, RATE
from tests.adapters.trainers import torch_model

QUIET = {
    "accelerator": "cpu",
    "logger": False,
    "enable_checkpointing": False,
    "enable_model_summary": False,
    "enable_progress_bar": False,
}


class Digits(lightning.LightningModule):
    """`how` goes to each `self.log` of training."""

    def __init__(self, task, **how):
        super().__init__()
        self.linear, self.how = torch_model(task), how

    def measure(self, batch):
        logits, y = self.linear(batch[0]), batch[1]
        return torch.nn.functional.cross_entropy(logits, y), (logits.argmax(1) == y).float().mean()

    def training_step(self, batch, index):
        loss, accuracy = self.measure(batch)
        self.log_dict({"train_loss": loss, "train_acc": accuracy}, **self.how)
        return loss

    def validation_step(self, batch, index, dataloader_idx=0):
        loss, accuracy = self.measure(batch)
        self.log_dict({"val_loss": loss, "val/acc": accuracy})

    test_step = validation_step

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), lr=RATE)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, DECAY)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


def loader(batches):
    return torch.utils.data.DataLoader(batches, batch_size=None)


def trainer(task, callbacks=None, **options):
    callbacks = [MetricsCallback()] if callbacks is None else callbacks
    return lightning.Trainer(**{**QUIET, "max_epochs": task.epochs, **options}, callbacks=callbacks)


def fit(task, module=None, callbacks=None, *, resume=None, **options):
    fitted = trainer(task, callbacks, **options)
    module = Digits(task) if module is None else module
    fitted.fit(module, loader(task.train), loader(task.val), ckpt_path=resume)
    return fitted
