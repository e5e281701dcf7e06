"""A character-level language model that counts steps, not epochs, and resumes from its checkpoint.

Run `python train.py 100`, then `python train.py 200`, then `mlmetrics show`.
"""

import inspect
import sys
from pathlib import Path

import torch

import mlmetrics
from mlmetrics.adapters.torch import Loop

TOTAL = int(sys.argv[1]) if len(sys.argv) > 1 else 200
BATCH_SIZE, CONTEXT, CHECKPOINT = 16, 32, Path("checkpoint.pt")

mlmetrics.init("language-model", "characters", params={"batch_size": BATCH_SIZE})

# The text is a module of the standard library, so nothing is downloaded.
text = torch.tensor(list(inspect.getsource(inspect).encode()))
windows = text.unfold(0, CONTEXT + 1, CONTEXT)
train_loader = torch.utils.data.DataLoader(windows[200:], BATCH_SIZE, shuffle=True)
val_loader = torch.utils.data.DataLoader(windows[:200], 100)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = torch.nn.Embedding(256, 32)
        self.memory = torch.nn.GRU(32, 32, batch_first=True)
        self.head = torch.nn.Linear(32, 256)

    def forward(self, batch):
        logits = self.head(self.memory(self.embedding(batch[:, :-1]))[0])
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), batch[:, 1:].flatten())


model = Model()
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
loop = Loop(optimizer)
parts = {"model": model, "optimizer": optimizer, "loop": loop}
if CHECKPOINT.exists():
    for name, state in torch.load(CHECKPOINT).items():
        parts[name].load_state_dict(state)

for batch in loop.steps(TOTAL, train_loader):
    loss = model(batch)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    loop.log(loss=loss)
    loop.count_tokens(batch[:, 1:].numel())
    if loop.step % 50 == 0:
        with torch.no_grad():
            for batch in loop.val(val_loader):
                loop.log(loss=model(batch))
        torch.save({name: part.state_dict() for name, part in parts.items()}, CHECKPOINT)
