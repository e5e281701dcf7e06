"""What test_ranks.py runs under torchrun. Rank 1 computes slowly, or rank 2 loads slowly."""

import sys
import time

import torch
from torch.utils.data import DataLoader, IterableDataset

import mlmetrics
from mlmetrics.adapters.torch import Loop

torch.distributed.init_process_group("gloo")
RANK, STEPS = torch.distributed.get_rank(), 10


class Data(IterableDataset):
    def __init__(self, is_slow=False):
        self.seconds = 0.1 if is_slow and RANK == 2 else 0

    def __iter__(self):
        while True:
            time.sleep(self.seconds)
            yield {"x": torch.ones(2, 1)}


class Model(torch.nn.Module):
    def __init__(self, is_slow=False):
        super().__init__()
        self.layer, self.seconds = torch.nn.Linear(1, 1), 0.11 if is_slow and RANK == 1 else 0.01

    def forward(self, x):
        time.sleep(self.seconds)
        return {"loss": self.layer(x).abs().mean()}


def with_loop(model, data, steps=STEPS, fault=lambda step: 0.0):
    model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), 0.0)
    loop = Loop(optimizer, every_n_steps=5)
    for batch in loop.steps(steps, data):
        model(**batch)["loss"].backward()
        optimizer.step()
        loop.log(loss=1.0 + fault(loop.step), n=2)


def with_lightning(model, data):
    import lightning

    from mlmetrics.adapters.lightning import MetricsCallback

    class Module(lightning.LightningModule):
        def training_step(self, batch):
            return self.model(**batch)["loss"]

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.0)

    (module := Module()).model = model
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    callbacks = [MetricsCallback(every_n_steps=5)]
    trainer = lightning.Trainer(max_steps=STEPS, devices=3, callbacks=callbacks, **quiet)
    trainer.fit(module, DataLoader(data, batch_size=None))


def with_transformers(model, data):
    from transformers import Trainer, TrainingArguments

    from mlmetrics.adapters.transformers import MetricsCallback

    class OwnData(Trainer):
        def get_train_dataloader(self):
            return DataLoader(data, batch_size=None)

    arguments = TrainingArguments("out", max_steps=STEPS, use_cpu=True, save_strategy="no")
    callbacks = [MetricsCallback(every_n_steps=5)]
    OwnData(model, arguments, train_dataset=data, callbacks=callbacks).train()


def crash(step):
    if step == 3 and RANK == 1:
        raise MemoryError("no room")
    time.sleep(600 * (step == 3 and RANK == 0))  # as in a collective that waits
    return 0.0


for framework in sys.argv[1:]:
    for case, parts in {"compute": (Model(True), Data()), "data": (Model(), Data(True))}.items():
        with mlmetrics.init("j", f"{framework}-{case}"):
            globals()[f"with_{framework}"](*parts)
with mlmetrics.init("j", "straggler"):
    with_loop(Model(True), Data(), 50, lambda step: 30.0 * (step == 48 and RANK == 2))
mlmetrics.init("j", "crash")
with_loop(Model(), Data(), fault=crash)
