"""What an image and a histogram cost the thread that logs them, beside wandb and TensorBoard."""

import os
import statistics
import time
from functools import partial
from importlib import import_module
from pathlib import Path

from tests.benchmarks import report
from tests.benchmarks._measuring import SMALL, apart

CALLS = 5 if SMALL else 40
KINDS = {"image": "a 224 by 224 image", "histogram": "a histogram of a million values"}


def inputs(kind):
    """Each call gets other values, so that nothing is stored only once."""
    numpy = import_module("numpy")
    random = numpy.random.default_rng(0)
    if kind == "histogram":
        return [random.standard_normal(1_000_000, numpy.float32) for _ in range(CALLS)]
    # Smooth with some noise, as a photograph is, and bytes, which no peer has to scale.
    coarse = random.integers(0, 240, (CALLS, 14, 14, 3)).repeat(16, 1).repeat(16, 2)
    return list((coarse + random.integers(0, 16, coarse.shape)).astype(numpy.uint8))


def open_tracker(name, kind):
    """The function that logs an array at a step, and the one that closes the tracker."""
    if name == "mlmetrics":
        mlmetrics = import_module("mlmetrics")
        make, run = getattr(mlmetrics.media, kind.title()), mlmetrics.init()
        return lambda array, step: run.log("x", make(array), step), run.finish
    if name == "wandb":
        wandb = import_module("wandb")
        make, run = getattr(wandb, kind.title()), wandb.init(dir=os.getcwd())
        return lambda array, step: run.log({"x": make(array)}, step), run.finish
    if name == "a copy":
        return lambda array, step: array.copy(), list
    writer = import_module("torch.utils.tensorboard").SummaryWriter("logs")
    options = {"dataformats": "HWC"} if kind == "image" else {}
    return partial(getattr(writer, f"add_{kind}"), "x", **options), writer.close


def measure(name, kind):
    """A call's median ms, by the clock and in the caller's CPU, and all threads' CPU a call."""
    arrays, (log, close) = inputs(kind), open_tracker(name, kind)
    log(arrays[0] + 1, 0)  # It imports what it needs.
    clock, cpu, began = [], [], time.process_time()
    for step, array in enumerate(arrays, 1):
        time.sleep(0.03)  # a training step
        start = time.perf_counter(), time.thread_time()
        log(array, step)
        clock.append(time.perf_counter() - start[0])
        cpu.append(time.thread_time() - start[1])
    close()
    whole = (time.process_time() - began) / CALLS
    if name == "mlmetrics":
        (view,) = import_module("mlmetrics").read(Path(".mlmetrics")).runs()
        assert len(view.media_history("x")) == CALLS + 1
    return [1e3 * each for each in (statistics.median(clock), statistics.median(cpu), whole)]


def main():
    for kind, title in KINDS.items():
        names = ("mlmetrics", "wandb", "SummaryWriter", "a copy")
        found = {name: apart(measure, name, kind) for name in names}
        for name, (clock, cpu, whole) in found.items():
            report(f"{title}, {name}: a call", clock, "ms")
            report(f"{title}, {name}: the caller's CPU", cpu, "ms")
            report(f"{title}, {name}: the process's CPU", whole, "ms")
        peer = min(found["wandb"][0], found["SummaryWriter"][0])
        report(f"{title}: the quicker peer's call over ours", peer / found["mlmetrics"][0], "times")


if __name__ == "__main__":
    main()
