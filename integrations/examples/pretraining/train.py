"""Pre-trains a tiny language model on two ranks, and meets the faults of a long training.

Run `torchrun --nproc-per-node=2 train.py`, which crashes. Run it again, as a scheduler would, and
it resumes from its checkpoint without the faults. Then run `mlmetrics show` or `mlmetrics ui`.
"""

import inspect
import time
from pathlib import Path

import torch
from torch.nn.parallel import DistributedDataParallel

import mlmetrics
from mlmetrics.adapters.torch import Loop
from mlmetrics.alerts import Slowdown, Spike, Stall, Straggler

TOTAL, BATCH_SIZE, CONTEXT, CHECKPOINT = 260, 32, 16, Path("checkpoint.pt")

torch.distributed.init_process_group("gloo")
rank = torch.distributed.get_rank()
has_faults = not CHECKPOINT.exists()
torch.manual_seed(rank)

# A real training leaves `alerts` out. This one is too short to learn what is slow.
alerts = [Spike(), Stall(seconds=2.5), Slowdown(seconds=1.2), Straggler()]
mlmetrics.init("pretraining", "tiny", params={"batch_size": BATCH_SIZE}, alerts=alerts)

# The text is a module of the standard library, so nothing is downloaded.
text = torch.tensor(list(inspect.getsource(inspect).encode()))
windows = text.unfold(0, CONTEXT + 1, CONTEXT)
model = DistributedDataParallel(
    torch.nn.Sequential(torch.nn.Embedding(256, 32), torch.nn.Linear(32, 256))
)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
loop = Loop(optimizer, every_n_steps=10)
parts = {"model": model, "optimizer": optimizer, "loop": loop}
if CHECKPOINT.exists():
    for name, state in torch.load(CHECKPOINT).items():
        parts[name].load_state_dict(state)


def batches():
    while True:
        step, batch = loop.step + 1, windows[torch.randint(200, len(windows), [BATCH_SIZE])]
        time.sleep(0.008)  # as if it came from a disk
        if has_faults and step == 120:
            batch = torch.randint_like(batch, 256)  # A corrupt shard: the loss spikes.
        if has_faults and rank == 1 and 140 < step <= 190:
            time.sleep(0.08)  # One node's disk is slow, and all wait for it.
        if has_faults and step == 215:
            time.sleep(4)  # The file server hangs.
        yield batch


def loss_of(batch):
    logits = model(batch[:, :-1]).flatten(0, 1)
    return torch.nn.functional.cross_entropy(logits, batch[:, 1:].flatten())


for batch in loop.steps(TOTAL, batches()):
    loss = loss_of(batch)
    if has_faults and loop.step >= 224:
        loss = loss * float("nan")  # An overflow: the training diverges.
    if has_faults and rank == 1 and loop.step == 245:
        raise MemoryError("out of memory")
    optimizer.zero_grad()
    loss.backward()
    norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    loop.log(loss=loss, grad_norm=norm)
    if loop.step % 100 == 0:
        with torch.no_grad():
            for batch in loop.val(windows[:200].split(100)):
                loop.log(loss=loss_of(batch))
        with mlmetrics.timed("checkpoint"):
            if rank == 0:
                torch.save({name: part.state_dict() for name, part in parts.items()}, CHECKPOINT)

mlmetrics.finish()
torch.distributed.destroy_process_group()
