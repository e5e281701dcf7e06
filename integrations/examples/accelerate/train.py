"""A classifier of scikit-learn's digits with Accelerate. Run it, then `mlmetrics show`."""

import torch
from accelerate import Accelerator
from sklearn.datasets import load_digits
from torch.utils.data import DataLoader, TensorDataset

import mlmetrics.adapters.accelerate  # noqa: F401

config = {"learning_rate": 0.5, "batch_size": 32, "epochs": 5}
accelerator = Accelerator(log_with="mlmetrics")
accelerator.init_trackers("digits", config)

images, labels = load_digits(return_X_y=True)
images, labels = torch.tensor(images / 16, dtype=torch.float32), torch.tensor(labels)
model = torch.nn.Linear(64, 10)
model, optimizer, loader = accelerator.prepare(
    model,
    torch.optim.SGD(model.parameters(), lr=config["learning_rate"]),
    DataLoader(TensorDataset(images[:1437], labels[:1437]), config["batch_size"]),
)

step = 0
for _ in range(config["epochs"]):
    for x, y in loader:
        loss = torch.nn.functional.cross_entropy(model(x), y)
        accelerator.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        step += 1
        accelerator.log({"train/batch_loss": loss}, step=step)
    with torch.no_grad():
        guesses = model(images[1437:].to(accelerator.device)).argmax(1).cpu()
    accelerator.log({"val/accuracy": (guesses == labels[1437:]).float().mean()}, step=step)

accelerator.end_training()
