"""Jobs that are awkward to show, all in one directory, so that tests can share one server."""

import contextlib
import math
import random
from itertools import product

import mlmetrics
from mlmetrics.adapters.loop import Loop

LONG, SPIKE_AT, SPIKE = 12_000, 7_001, 45.0
LONG_NAME = "wide-resnet-with-cosine-schedule-and-label-smoothing-and-mixup-and-ema-variant-"


def noisy(seed):
    noise = random.Random(seed)
    return [SPIKE if step == SPIKE_AT else noise.gauss(2, 0.3) for step in range(LONG)]


def record(directory, job, run_id, metrics, **about):
    """Each metric is a list of its values, from step 0."""
    with mlmetrics.init(job, run_id, dir=directory, **about) as run:
        for name, values in metrics.items():
            for step, value in enumerate(values):
                run.log(name, value, step=step)


def record_jobs(directory):
    def add(*args, **about):
        record(directory, *args, **about)

    for seed in range(3):
        add("long", f"s{seed}", {"loss": noisy(seed)}, params={"seed": seed})
        for depth in (2, 4):
            factor = 10 if (seed, depth) == (2, 2) else 1
            losses = [factor * depth / step for step in range(1, 41)]
            metrics = {
                "val/loss": losses,
                "train/loss": [loss / 2 for loss in losses],
                "reward": [-loss for loss in losses],
            }
            about = {"params": {"depth": depth, "seed": seed}, "objective": "val/loss:min"}
            add("seeds", f"d{depth}s{seed}", metrics, **about)

    for number in range(30):
        params = {"wd": number / 10, "size": number % 3}
        metrics = {"loss": [number + 1, number], "flux": [1, -number, 2 * number, 3]}
        add("many", f"m{number}", {**metrics, "peak_bytes": [number * 2.0**31]}, params=params)

    # The runs with the lowest loss are those that did not end well.
    add("fates", "good", {"loss": [3, 2]}, params={"lr": 1})
    add("fates", "fair", {"loss": [3, 2.5]}, params={"lr": 2})
    add(
        "fates", "blown", {"loss": [3, 0.1, math.inf, -math.inf, 1e200, math.nan]}, params={"lr": 3}
    )
    for run_id, error, lr in (("crashed", OSError, 4), ("ended", KeyboardInterrupt, 5)):
        run = mlmetrics.init("fates", run_id, dir=directory, params={"lr": lr})
        with contextlib.suppress(error), run:
            run.log("loss", 1 / lr, step=0)
            raise error

    for lr, name in enumerate(("twin", "twin", f"{LONG_NAME}a", f"{LONG_NAME}b")):
        add("names", None, {"score_x": [lr]}, name=name)

    for task, level in (("easy", 0.9), ("fair", 0.7), ("hard", 0.4)):
        for (method, gain), seed in product((("base", 0), ("ours", 0.05), ("same", 0)), range(3)):
            value = level + gain + random.Random(f"{task}{method}{seed}").gauss(0, 0.005)
            params = {"method": method, "task": task, "seed": seed}
            add("tasks", None, {"accuracy": [value]}, params=params, objective="accuracy:max")

    layers = {f"grads/block{n}": [n, n] for n in range(60)}
    parts = {f"part{n}/norm": [n, n] for n in range(40)}
    add("layers", "deep", {"loss": [2, 1], **layers, **parts})

    with mlmetrics.init("steps", "loop", dir=directory):
        loop = Loop()
        for turn in range(1, 4):
            for _ in loop.train(range(100), steps=10):
                loop.log(loss=1 / turn, n=1)
