"""A classifier of scikit-learn's digits in PyTorch. Run it, then `mlmetrics show`."""

import torch
from sklearn.datasets import load_digits
from torch.utils.data import DataLoader, TensorDataset

import mlmetrics
from mlmetrics.adapters.torch import Loop

mlmetrics.log_params({"framework": "pytorch", "learning_rate": 0.5, "batch_size": 32})

images, labels = load_digits(return_X_y=True)
images, labels = torch.tensor(images / 16, dtype=torch.float32), torch.tensor(labels)
train_loader = DataLoader(TensorDataset(images[:1437], labels[:1437]), batch_size=32)
val_loader = DataLoader(TensorDataset(images[1437:], labels[1437:]), batch_size=32)

# Zeros and a fixed order of batches make this the same training as in the other frameworks.
model = torch.nn.Linear(64, 10)
for parameter in model.parameters():
    torch.nn.init.zeros_(parameter)
optimizer = torch.optim.SGD(model.parameters(), lr=0.5)


def measure(x, y):
    logits = model(x)
    return torch.nn.functional.cross_entropy(logits, y), (logits.argmax(1) == y).float().mean()


loop = Loop(optimizer)
for _ in loop.epochs(5):
    for x, y in loop.train(train_loader):
        loss, accuracy = measure(x, y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loop.log(loss=loss, accuracy=accuracy)
    with torch.no_grad():
        for x, y in loop.val(val_loader):
            loss, accuracy = measure(x, y)
            loop.log(loss=loss, accuracy=accuracy)
