"""The speed that a loop keeps when it logs a device's values at every step.

    python -m tests.benchmarks.defer [--seconds 60] [jax] [cuda]

A step takes about 10 ms on the device, after the host has waited 3 ms for its batch. A loop that
does not read its values overlaps the two. Stretches with each way of logging take turns, and the
figure is the median ratio to the neighbouring stretch without logging. It includes the final flush.
`jax` uses JAX's default device, and `cuda` PyTorch, if there is a GPU.
"""

import argparse
import shutil
import statistics
import tempfile
import time

import mlmetrics
from tests.benchmarks import report

WIDTH, STEPS, STEP_SECONDS, LOADING_SECONDS = 1024, 50, 0.010, 0.003
NAMES = ["loss", *(f"norm/{number}" for number in range(9))]


def in_jax(size):
    """Like the other, gives a step that returns its metrics, a wait, and the device's name."""
    import jax

    def loss_of(weights, x):
        return ((jax.numpy.tanh(x @ weights) - 0.5) ** 2).mean()

    def update(weights, x):
        loss, gradient = jax.value_and_grad(loss_of)(weights, x)
        norms = [jax.numpy.linalg.norm(row) for row in gradient[: len(NAMES) - 1]]
        return weights - 0.01 * gradient, dict(zip(NAMES, [loss, *norms], strict=True))

    update = jax.jit(update)
    x, state = jax.random.normal(jax.random.key(0), (size, WIDTH)), [jax.numpy.eye(WIDTH)]

    def step():
        state[0], metrics = update(state[0], x)
        return metrics

    return step, lambda: state[0].block_until_ready(), f"JAX on {x.device.device_kind}"


def in_torch(size):
    import torch

    x, model = torch.randn(size, WIDTH, device="cuda"), torch.nn.Linear(WIDTH, WIDTH, device="cuda")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def step():
        optimizer.zero_grad()
        loss = (model(x).tanh() - 0.5).square().mean()
        loss.backward()
        optimizer.step()
        norms = [row.norm() for row in model.weight.grad[: len(NAMES) - 1]]
        return dict(zip(NAMES, [loss, *norms], strict=True))

    return step, torch.cuda.synchronize, f"PyTorch on {torch.cuda.get_device_name()}"


def calibrated(make):
    size = 128
    for _ in range(8):
        step, wait, name = make(size)
        seconds = min(stretch(step, wait, loading=0, steps=10) for _ in range(5))
        if abs(seconds / STEP_SECONDS - 1) < 0.15:
            break
        size = max(1, round(size * STEP_SECONDS / seconds))
    return step, wait, name


def stretch(step, wait, run=None, log=None, loading=LOADING_SECONDS, steps=STEPS):
    """The seconds of one step."""
    start = time.perf_counter()
    for _ in range(steps):
        time.sleep(loading)
        metrics = step()
        if log:
            log(run, metrics)
    if run:
        run.flush()
    wait()
    return (time.perf_counter() - start) / steps


def one(run, metrics):
    run.log("loss", metrics["loss"])


def ten(run, metrics):
    run.log_many(metrics)


def ten_items(run, metrics):
    run.log_many({name: value.item() for name, value in metrics.items()})


def measure(make, seconds, directory):
    step, wait, device = calibrated(make)
    with (
        mlmetrics.Run(dir=directory) as waiting,
        mlmetrics.Run(dir=directory, defer=True) as deferring,
    ):
        ways = {
            "item() of ten": (waiting, ten_items),
            "log() of one": (waiting, one),
            "log_many() of ten": (waiting, ten),
            "log() of one, deferred": (deferring, one),
            "log_many() of ten, deferred": (deferring, ten),
        }
        for way in ways.values():
            stretch(step, wait, *way, steps=3)
        kept, plain, deadline = {label: [] for label in ways}, [], time.monotonic() + seconds
        while len(plain) < 3 * len(ways) or time.monotonic() < deadline:
            for label, way in ways.items():
                plain.append(stretch(step, wait))
                kept[label].append(100 * plain[-1] / stretch(step, wait, *way))
        assert deferring.stats().logged == 11 * (3 + STEPS * len(plain) // len(ways))
    report(f"{device}: a step without logging", 1000 * statistics.median(plain), "ms")
    for label, ratios in kept.items():
        target = 95 if "deferred" in label else None
        report(f"  speed kept with {label}", statistics.median(ratios), "%", at_least=target)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help="jax, cuda")
    parser.add_argument("--seconds", type=float, default=60, help="for each framework")
    arguments = parser.parse_args()
    for name in arguments.names or (["cuda", "jax"] if shutil.which("nvidia-smi") else ["jax"]):
        with tempfile.TemporaryDirectory() as directory:
            measure({"jax": in_jax, "cuda": in_torch}[name], arguments.seconds, directory)


if __name__ == "__main__":
    main()
