"""How often the detectors raise a false alarm, how often they find a fault, and what they cost.

python -m tests.benchmarks.alerts [--runs N] [--steps N] [LOCATION ...]

Each LOCATION holds real runs that are known to be healthy, such as a folder of event files.
"""

import argparse
from collections import Counter

import numpy as np

import mlmetrics
from mlmetrics.analysis import health
from tests.alerts import curves

FAULTS = [
    *(("spike", size) for size in (1.5, 3, 10)),
    ("diverged", 1),
    *(("stall", size) for size in (300, 1800)),
    *(("slowdown", size) for size in (1.5, 2)),
]


def false_alarms(rng, runs, steps):
    print(f"Healthy runs that raise an alert, of {runs} of {steps:,} steps for each noise")
    total = 0
    for noise in curves.NOISES:
        found = [health(curves.healthy(rng, noise, steps)) for _ in range(runs)]
        kinds = Counter(kind for alerts in found for kind in {alert.kind for alert in alerts})
        total += sum(map(bool, found))
        print(f"  {noise:18} {sum(map(bool, found)):4} {dict(kinds) or ''}")
    print(f"  {'all':18} {total:4} = {total / runs / len(curves.NOISES):.2%}")


def is_found(rng, noise, steps, kind, size):
    view, step = curves.faulty(rng, noise, steps, kind, size)
    slack = {"spike": 0, "stall": 1}.get(kind, steps // 10)
    return any(a.kind == kind and abs(a.step - step) <= slack for a in health(view))


def detections(rng, runs, steps):
    print(f"\nPlanted faults that are found at their step, of {runs} each")
    print(" " * 20 + "".join(f"{kind} {size}".rjust(14) for kind, size in FAULTS))
    for noise in curves.NOISES:
        counts = [sum(is_found(rng, noise, steps, *fault) for _ in range(runs)) for fault in FAULTS]
        print(f"  {noise:18}" + "".join(f"{count / runs:14.0%}" for count in counts))


def trained(rng, batch, rate):
    """A real training: a small network on scikit-learn's digits, until it has overfitted."""
    from sklearn.datasets import load_digits

    x, y = load_digits(return_X_y=True)
    x, w1, w2 = x / 16, rng.normal(0, 0.2, (64, 32)), rng.normal(0, 0.2, (32, 10))
    losses, norms, rows = [], [], np.arange(batch)
    for _ in range(2000):
        chosen = rng.integers(len(x), size=batch)
        hidden = np.maximum(x[chosen] @ w1, 0)
        p = np.exp((logits := hidden @ w2) - logits.max(1, keepdims=True))
        p /= p.sum(1, keepdims=True)
        losses.append(-np.log(p[rows, y[chosen]] + 1e-12).mean())
        p[rows, y[chosen]] -= 1
        g2, g1 = hidden.T @ p / batch, x[chosen].T @ (p @ w2.T * (hidden > 0)) / batch
        norms.append(np.sqrt((g1**2).sum() + (g2**2).sum()))
        w1, w2 = w1 - rate * g1, w2 - rate * g2
    return curves.view_of(np.array(losses), grad_norm=np.array(norms))


def real_runs(rng, runs, locations):
    settings = [(batch, rate) for batch in (8, 32, 128) for rate in (0.03, 0.1)]
    found = [health(trained(rng, *settings[i % len(settings)])) for i in range(runs)]
    print(f"\nTrainings on digits that raise an alert: {sum(map(bool, found))} of {runs}")
    for location in locations:
        views = mlmetrics.read(location).runs()
        found = [alert for view in views for alert in health(view)]
        print(f"{location}: {len(views)} runs, {len(found)} alerts", *found, sep="\n  ")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("locations", nargs="*")
    args = parser.parse_args()
    rng = np.random.default_rng(args.seed)
    false_alarms(rng, args.runs, args.steps)
    detections(rng, args.runs // 8, args.steps)
    real_runs(rng, args.runs // 4, args.locations)


if __name__ == "__main__":
    main()
