"""The cost of logging, beside prometheus_client and the last release, with a Pushgateway attached.

Each measure runs in a fresh process, in a directory of its own.
"""

import random
import statistics
import subprocess
import sys
import time
from functools import partial
from itertools import cycle
from pathlib import Path

from tests.benchmarks import report
from tests.benchmarks._measuring import TREE, apart, megabytes, workspace

LAST_RELEASE = "ea98896"
NAMES = [f"metric{number}" for number in range(10)]
# Values vary, as a store may compress or skip equal ones. Drawing them is no tracker's cost.
VALUES = [random.Random(seed).random() for seed in range(256)]


def repeat(log, values=VALUES):
    def run(steps):
        for step, value in zip(steps, cycle(values)):
            log("loss", value, step)

    return run


def repeat_mapping(log, width, *, copy=False):
    """With `copy`, each call gets a new dict, as a tracker may keep or change the one it gets."""
    draw, names = random.Random(width).random, [f"layer{n}/grad_norm" for n in range(width)]
    mappings = [{name: draw() for name in names} for _ in VALUES]

    def run(steps):
        endless = map(dict, cycle(mappings)) if copy else cycle(mappings)
        for step, values in zip(steps, endless, strict=False):
            log(values, step)

    return run


def cpu_per_call(run, steps):
    """The calling thread's CPU time in µs, less that of the bare loop."""
    start = time.thread_time()
    run(steps)
    middle = time.thread_time()
    for _step, _value in zip(steps, cycle(VALUES)):
        pass
    return (2 * middle - start - time.thread_time()) / len(steps) * 1e6


def calls():
    import numpy
    import prometheus_client
    import torch

    import mlmetrics

    gauge = prometheus_client.Gauge("metric", "", ["name"], registry=None)

    def set_gauge(steps):
        for _, value in zip(steps, cycle(VALUES)):
            gauge.labels("loss").set(value)

    def log_mapping(steps, log=mlmetrics.log):
        for step, value in zip(steps, cycle(VALUES)):
            log({"loss": value}, step)

    kinds = {
        "gauge": set_gauge,
        "float": repeat(mlmetrics.log),
        "mapping": log_mapping,
        "numpy": repeat(mlmetrics.log, list(numpy.float32(VALUES))),
        "torch": repeat(mlmetrics.log, list(torch.tensor(VALUES, requires_grad=True) * 1)),
    }
    # In turn, so that a noisy moment falls on all alike.
    rounds = [[cpu_per_call(run, range(10_000)) for run in kinds.values()] for _ in range(41)]
    return dict(zip(kinds, map(statistics.median, zip(*rounds, strict=True)), strict=True))


def background(rate):
    import mlmetrics

    mlmetrics.log_many(dict.fromkeys(NAMES, 0.5), 0)
    mlmetrics.flush()
    start, others, step = time.perf_counter(), time.process_time() - time.thread_time(), 0
    while (elapsed := time.perf_counter() - start) < 10:
        while step * 10 < elapsed * rate:
            step += 1
            for name in NAMES:
                mlmetrics.log(name, 0.5, step)
        time.sleep(0.01)
    return (time.process_time() - time.thread_time() - others) / elapsed * 100


def memory():
    import mlmetrics

    run = mlmetrics.init()
    run.flush(1)
    start, found = megabytes("VmRSS"), []
    for count in (1_000_000, 9_000_000):
        repeat(mlmetrics.log)(range(count))
        found.append(megabytes("VmHWM") - start)
    run.finish(timeout=5)
    disk = sum(path.stat().st_blocks * 512 for path in Path(".mlmetrics").rglob("*"))
    return *found, disk / 10_000_000


def import_time(module):
    code = f"import time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
    return float(subprocess.check_output([sys.executable, "-c", code])) * 1000


def main(server, release):
    measure = partial(apart, MLMETRICS_PUSHGATEWAY=server.url)
    # The process in which each was quickest: a shared machine can run at half speed for minutes.
    turns = [[measure(calls, tree=tree) for tree in (TREE, release)] for _ in range(2)]
    cost, before = (min(each, key=lambda c: c["float"]) for each in zip(*turns, strict=True))
    ratio = cost["float"] / cost["gauge"]
    report("Gauge.labels().set()", cost["gauge"], "µs")
    report("log() of a float", cost["float"], "µs")
    report("  to Gauge.labels().set()", ratio, "times", at_most=0.4)
    report(
        "  that ratio, to the last release's",
        ratio / (before["float"] / before["gauge"]),
        "times",
        at_most=1,
    )
    mapping = cost["mapping"] / cost["float"]
    report('log({"loss": x}, step) to log("loss", x, step)', mapping, "times", at_most=1.5)
    for kind in ("numpy", "torch"):
        report(f"a {kind} scalar to a float", cost[kind] / cost["float"], "times", at_most=3)

    report("background CPU at 1,000 points/s", measure(background, 1000), "%", at_most=1)
    report("background CPU when idle", measure(background, 0), "%")

    rounds = [[import_time(m) for m in ("mlmetrics", "prometheus_client")] for _ in range(15)]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    report("import mlmetrics", ours, "ms")
    report("  to import prometheus_client", ours / theirs, "times", at_most=0.5)

    server.stop()
    one, ten, disk = measure(memory)
    report("peak memory above the start, 1 million points, gateway down", one, "MB")
    report("peak memory above the start, 10 million points, gateway down", ten, "MB", at_most=30)
    report("disk", disk, "B/point", at_most=33)


if __name__ == "__main__":
    from tests.support.servers import Gateway

    with workspace(LAST_RELEASE) as (work, source), Gateway(work / "gateway") as server:
        main(server, source)
