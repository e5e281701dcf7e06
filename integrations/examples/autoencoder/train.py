"""An autoencoder of scikit-learn's digits, with its reconstructions, weights and worst cases.

Run it, then `mlmetrics ui`. An argument sets the size of the code: `python train.py 4`.
"""

import sys

import torch
from sklearn.datasets import load_digits
from torch import nn

import mlmetrics
from mlmetrics.adapters.torch import Loop
from mlmetrics.media import Histogram, Image, Table

size = int(sys.argv[1]) if sys.argv[1:] else 12
mlmetrics.init("autoencoder", name=f"code-{size}", params={"code_size": size})

digits = load_digits()
images = torch.tensor(digits.images / 16, dtype=torch.float32).unsqueeze(1)  # N, C, H, W
train, val, labels = images[:1536], images[1536:], digits.target[1536:]

torch.manual_seed(0)
encoder = nn.Sequential(nn.Flatten(), nn.Linear(64, size), nn.Tanh())
decoder = nn.Sequential(nn.Linear(size, 64), nn.Sigmoid(), nn.Unflatten(1, (1, 8, 8)))
model = nn.ModuleDict({"encoder": encoder, "decoder": decoder})
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

loop = Loop(optimizer, watch=model)
for _ in loop.epochs(25):
    for x in loop.train(train.split(64)):
        loss = nn.functional.mse_loss(decoder(encoder(x)), x)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loop.log(loss=loss)

    with torch.no_grad():
        codes = encoder(val)
        rebuilt = decoder(codes)
    errors = (rebuilt - val).square().mean((1, 2, 3))
    worst = [
        (labels[i], errors[i], Image(val[i]), Image(rebuilt[i])) for i in errors.topk(8).indices
    ]
    mlmetrics.log(
        {
            "val/loss": errors.mean(),
            "reconstructions": Image(
                torch.cat([val[:8], rebuilt[:8]]), caption="above: the inputs"
            ),
            "codes": Histogram(codes),
            "worst": Table(worst, columns=["digit", "error", "input", "output"]),
            "remark": f"The hardest digit is a {worst[0][0]}.",
        }
    )
