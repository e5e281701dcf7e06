"""Logging beside other trackers, which run offline. Name some to run only those."""

import os
import statistics
import sys
import time
from importlib import import_module

from tests.benchmarks import report
from tests.benchmarks._measuring import SMALL, apart, workspace
from tests.benchmarks.core import cpu_per_call, repeat

WIDE = 1000
# The steps of one name, and of WIDE names. Each is a few seconds' work.
STEPS = {
    "trackio": (50_000, 1000),
    "SummaryWriter": (50_000, 30),
    "tensorboardX": (50_000, 30),
    "wandb": (20_000, 200),
    "mlflow": (1_000, 5),
    "mlmetrics": (3_000_000, 3000),
}


def open_logger(name):
    """Functions that log one value at each of some steps, log a mapping at a step, and close."""
    if name == "mlmetrics":
        import mlmetrics

        mlmetrics.init()
        return repeat(mlmetrics.log), mlmetrics.log_many, mlmetrics.finish
    if name in ("SummaryWriter", "tensorboardX"):
        sys.modules["tensorflow"] = None  # Both are quicker without it.
        module = import_module("torch.utils.tensorboard" if name == "SummaryWriter" else name)
        writer = module.SummaryWriter("events")

        def add_each(values, step):
            for tag, value in values.items():
                writer.add_scalar(tag, value, step)

        return repeat(writer.add_scalar), add_each, writer.close
    tracker = import_module(name)
    if name == "mlflow":
        tracker.set_tracking_uri("sqlite:///mlflow.db")
        tracker.config.enable_async_logging()
        tracker.start_run()

        def close():
            tracker.flush_async_logging()
            tracker.end_run()

        return repeat(tracker.log_metric), tracker.log_metrics, close
    tracker.init(project="bench")

    def log(steps):
        for step in steps:
            tracker.log({"loss": 0.5}, step=step)

    return log, lambda values, step: tracker.log(values, step=step), tracker.finish


def narrow(name, count):
    """The CPU µs of a call, and the points a second with closing."""
    os.environ["TRACKIO_DIR"] = os.getcwd()
    log, _, close = open_logger(name)
    log([0])
    size = count // 20
    start = time.perf_counter()
    costs = [cpu_per_call(log, range(n * size + 1, (n + 1) * size + 1)) for n in range(20)]
    close()
    return statistics.median(costs), count / (time.perf_counter() - start)


def wide(name, count):
    """The calling thread's CPU µs a point, and the points a second with closing."""
    os.environ["TRACKIO_DIR"] = os.getcwd()
    _, log_many, close = open_logger(name)
    values = {f"layer{n}/grad_norm": 1 / (n + 3) for n in range(WIDE)}
    start, cpu = time.perf_counter(), time.thread_time()
    for step in range(1, count + 1):
        log_many(dict(values), step)
    cpu = time.thread_time() - cpu
    close()
    return cpu / (count * WIDE) * 1e6, count * WIDE / (time.perf_counter() - start)


def compare(title, measure, counts, url, *, call, rate):
    def once(name):
        return apart(measure, name, counts[name], MLMETRICS_PUSHGATEWAY=url)

    # In turn, and each at its best: a shared machine can run at half speed for minutes.
    turns = [{name: once(name) for name in counts} for _ in range(1 if SMALL else 2)]
    found = {n: (min(t[n][0] for t in turns), max(t[n][1] for t in turns)) for n in counts}
    for name, (cost, speed) in found.items():
        report(f"{title}, {name}: the caller's CPU a point", cost, "µs")
        report(f"{title}, {name}: sustained, with closing", speed, "points/s")
    own_cost, own_speed = found.pop("mlmetrics")
    costs, speeds = zip(*found.values(), strict=True)
    report("  the best peer's CPU to ours", min(costs) / own_cost, "times", at_least=call)
    report(
        "  our sustained rate to the best peer's", own_speed / max(speeds), "times", at_least=rate
    )


def main():
    from tests.support.servers import Gateway

    chosen = [name for name in STEPS if name in sys.argv]
    names = [*chosen, "mlmetrics"] if chosen else STEPS
    with workspace() as (work, _), Gateway(work / "gateway") as server:
        compare("one name", narrow, {n: STEPS[n][0] for n in names}, server.url, call=15, rate=20)
        counts = {name: STEPS[name][1] for name in names}
        compare(f"{WIDE:,} names", wide, counts, server.url, call=None, rate=30)


if __name__ == "__main__":
    main()
