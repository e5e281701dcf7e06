"""A classifier of scikit-learn's digits in Lightning. Run it, then `mlmetrics show`."""

import lightning
import torch
from sklearn.datasets import load_digits
from torch.utils.data import DataLoader, TensorDataset

import mlmetrics
from mlmetrics.adapters.lightning import MetricsLogger


class Classifier(lightning.LightningModule):
    def __init__(self, learning_rate):
        super().__init__()
        self.save_hyperparameters()
        # Zeros and a fixed order of batches make this the same training as in the other frameworks.
        self.linear = torch.nn.Linear(64, 10)
        for parameter in self.parameters():
            torch.nn.init.zeros_(parameter)

    def measure(self, phase, x, y):
        logits = self.linear(x)
        loss = torch.nn.functional.cross_entropy(logits, y)
        self.log(f"{phase}_loss", loss)
        self.log(f"{phase}_accuracy", (logits.argmax(1) == y).float().mean())
        return loss

    def training_step(self, batch):
        return self.measure("train", *batch)

    def validation_step(self, batch):
        self.measure("val", *batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=self.hparams.learning_rate)


images, labels = load_digits(return_X_y=True)
images, labels = torch.tensor(images / 16, dtype=torch.float32), torch.tensor(labels)
train_loader = DataLoader(TensorDataset(images[:1437], labels[:1437]), batch_size=32)
val_loader = DataLoader(TensorDataset(images[1437:], labels[1437:]), batch_size=32)

mlmetrics.log_params({"framework": "lightning"})  # The logger records the hyper-parameters.

trainer = lightning.Trainer(max_epochs=5, devices=1, logger=MetricsLogger())
trainer.fit(Classifier(learning_rate=0.5), train_loader, val_loader)
