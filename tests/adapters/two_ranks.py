"""What test_distributed.py runs under torchrun: one run for each case."""

import contextlib
import json
import os
import time
from pathlib import Path

import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate
from torch.nn.parallel import DistributedDataParallel

import mlmetrics
from mlmetrics.adapters._common.reduction import collector
from mlmetrics.adapters.torch import Loop
from mlmetrics.stop import Plateau
from tests.adapters.digits import DECAY, RATE, Task
from tests.adapters.trainers import torch_model

RANK = int(os.environ["RANK"])
torch.distributed.init_process_group(
    "gloo", Path("ranks").resolve().as_uri(), rank=RANK, world_size=2
)
seen = {}


def digits():
    """Each rank has a third or two thirds of each batch, and of the validation batches."""
    task = Task()
    model = DistributedDataParallel(torch_model(task))
    optimizer = torch.optim.SGD(model.parameters(), lr=RATE)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, DECAY)
    loop = Loop(optimizer)

    def share(items):
        return items[len(items) // 3 :] if RANK else items[: len(items) // 3]

    def forward(model, x, y):
        logits, y = model(torch.tensor(x)), torch.tensor(y)
        loss = torch.nn.functional.cross_entropy(logits, y)
        loop.log(loss=loss, accuracy=(logits.argmax(1) == y).float().mean())
        return loss

    for _ in loop.epochs(task.epochs):
        for x, y, whole in loop.train([(share(x), share(y), len(y)) for x, y in task.train]):
            optimizer.zero_grad()
            (forward(model, x, y) * 2 * len(y) / whole).backward()
            optimizer.step()
            scheduler.step()
        for x, y in loop.val(share(task.val)):
            forward(model.module, x, y)


def counting(lengths, *, wrap=list, join=False, leave_at=None, **options):
    """Batch i has the loss i on rank 0 and 100 + i on rank 1."""
    model = DistributedDataParallel(torch.nn.Linear(1, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    loop = Loop(optimizer, **options)
    for _ in loop.epochs(2):
        with model.join() if join else contextlib.nullcontext():
            for index in loop.train(wrap(range(1, lengths[RANK] + 1))):
                model(torch.ones(1)).sum().backward()
                optimizer.step()
                loop.log(loss=100 * RANK + index)
                mlmetrics.log("own", RANK * loop.step)
                if index == leave_at:
                    break
        for _ in loop.val(range(RANK)):
            loop.log(loss=7)
    return loop.step


def validating(ranks, *, trainers=(0, 1), by_range=False):
    """Rank r has the validation loss 10 * r + the epoch, and the others wait for it to end."""
    model = torch.nn.Linear(1, 1)
    model = DistributedDataParallel(model) if len(trainers) == 2 else model
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    loop, began = Loop(optimizer), time.monotonic()
    for epoch in range(4) if by_range or RANK not in trainers else loop.epochs(4):
        for _ in loop.train(range(3)) if RANK in trainers else ():
            model(torch.ones(1)).sum().backward()
            optimizer.step()
            loop.log(loss=RANK)
        if RANK == 1:
            time.sleep(0.1)  # Rank 0 ends its pass before this one begins.
        for _ in loop.val(range(2)) if RANK in ranks else ():
            loop.log(loss=10 * RANK + epoch)
        torch.distributed.barrier()
        if by_range and mlmetrics.should_stop():
            break
    return [loop.step, time.monotonic() - began]


def stopped_by_hand():
    model = DistributedDataParallel(torch.nn.Linear(1, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    loop = Loop(optimizer)
    for step in loop.steps(100):
        model(torch.ones(1)).sum().backward()
        optimizer.step()
        if RANK == 1 and step == 13:
            mlmetrics.current_run().stop("own is high")
    return loop.step


def dtensors():
    mesh = init_device_mesh("cpu", (2,))
    share = DTensor.from_local(torch.tensor(RANK + 1.0), mesh, [Partial()])
    mlmetrics.log({"share": share, "whole": share.redistribute(mesh, [Replicate()])})
    loop = Loop()
    for _ in loop.train(range(1)):
        loop.log(part=share)


def keras_fit():
    """Keras reduces by itself. Its backend is torch, by the environment."""
    import keras

    from mlmetrics.adapters.keras import MetricsCallback

    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, use_bias=False)])
    model.compile("sgd", "mae")
    y = torch.arange(1.0, 51.0)[:, None] + 100 * RANK
    model.fit(y * 0, y, batch_size=1, shuffle=False, verbose=0, callbacks=[MetricsCallback()])
    return int(model.optimizer.iterations.value)


class Above:
    def __init__(self, metric, limit):
        self.metric, self.limit = metric, limit

    def check(self, point):
        return f"{self.metric} is high" if point.value > self.limit else None


def case(name, train, *arguments, stop=(), **options):
    with mlmetrics.init("ranks", name, stop=stop):
        seen[name] = train(*arguments, **options)


case("digits", digits)
case("first is short", counting, (5, 25), join=True)
case("second is short", counting, (25, 5), join=True, wrap=iter)
case("one is empty", counting, (0, 5), join=True)
case("break", counting, (25, 25), leave_at=13)
case("timed", counting, (5, 5), every_n_secs=1e9 if RANK == 0 else 1e-9)
case("reduced rule", counting, (50, 50), stop=[Above("train/batch_loss", 60)])
case("keras", keras_fit, stop=[Above("train/batch_loss", 60)])
case("one rank's rule", counting, (50, 50), stop=[Above("own", 12.5)] if RANK else [])
case("by hand", stopped_by_hand)
case("rank 0 trains", validating, [0], trainers=[0])
for ranks in ([0], [1], [0, 1]):
    case(f"{ranks} validate", validating, ranks)
    case(f"{ranks} validate, with a rule", validating, ranks, stop=[Plateau("val/loss", "min", 1)])
case("own break", validating, [0, 1], by_range=True, stop=[Plateau("val/loss", "min", 1)])
case("dtensor", dtensors)

with mlmetrics.init("ranks", "refused", stop=[Above("own", 0)]):
    try:
        next(Loop(distributed=False).epochs(1))
    except ValueError as error:
        seen["refused"] = str(error)

Path(f"rank{RANK}.json").write_text(json.dumps(seen))

# The worst end: one rank dies in mid-epoch, while the other waits for it.
collector.HOLD_FOR_BUSY = 1800.0, 3.0
torch.distributed.barrier()
with mlmetrics.init("ranks", "death"):
    loop = Loop()
    for index in loop.train(range(30)):
        loop.log(loss=RANK)
        if RANK == 1 and index == 14:
            os._exit(0)
