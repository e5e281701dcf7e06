"""The cost of logging, against its peers, with a Pushgateway attached.

Each measure runs in a fresh process, in a directory of its own.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.benchmarks import report

OFFLINE = {
    "DO_NOT_TRACK": "1",
    "GRADIO_ANALYTICS_ENABLED": "False",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_MODE": "offline",
    "WANDB_SILENT": "true",
}
NAMES = [f"metric{number}" for number in range(10)]


def open_logger(name):
    """A function that logs a value at each of some steps, and one that closes."""
    if name == "mlmetrics":
        import mlmetrics

        mlmetrics.init()
        return repeat(mlmetrics.log), mlmetrics.finish
    if name in ("SummaryWriter", "tensorboardX"):
        sys.modules["tensorflow"] = None  # Both are quicker without it.
        module = "torch.utils.tensorboard" if name == "SummaryWriter" else name
        writer = __import__(module, fromlist=["_"]).SummaryWriter("events")
        return repeat(writer.add_scalar), writer.close
    if name == "mlflow":
        import mlflow

        mlflow.set_tracking_uri("sqlite:///mlflow.db")
        mlflow.config.enable_async_logging()
        mlflow.start_run()
        return repeat(mlflow.log_metric), lambda: (mlflow.flush_async_logging(), mlflow.end_run())
    os.environ["TRACKIO_DIR"] = os.getcwd()
    tracker = __import__(name)
    tracker.init(project="bench")

    def log(steps):
        for step in steps:
            tracker.log({"loss": 0.5}, step=step)

    return log, tracker.finish


def repeat(log, value=0.5):
    def run(steps):
        for step in steps:
            log("loss", value, step)

    return run


def cpu_per_call(run, steps):
    """The calling thread's CPU time in µs, less that of the bare loop."""
    start = time.thread_time()
    run(steps)
    middle = time.thread_time()
    for _ in steps:
        pass
    return (2 * middle - start - time.thread_time()) / len(steps) * 1e6


def peer(name, count):
    log, close = open_logger(name)
    log([0])
    size = count // 20
    start = time.perf_counter()
    costs = [cpu_per_call(log, range(n * size + 1, (n + 1) * size + 1)) for n in range(20)]
    close()
    return statistics.median(costs), count / (time.perf_counter() - start)


def calls():
    import numpy
    import prometheus_client
    import torch

    import mlmetrics

    gauge = prometheus_client.Gauge("metric", "", ["name"], registry=None)
    values = dict.fromkeys(NAMES, 0.5)

    def set_gauge(steps):
        for _ in steps:
            gauge.labels("loss").set(0.5)

    def log_many(steps, log_many=mlmetrics.log_many):
        for step in steps[::10]:
            log_many(values, step)

    kinds = {
        "gauge": set_gauge,
        "float": repeat(mlmetrics.log),
        "many": log_many,
        "numpy": repeat(mlmetrics.log, numpy.float32(0.5)),
        "torch": repeat(mlmetrics.log, torch.ones((), requires_grad=True) * 0.5),
    }
    # In turn, so that a noisy moment falls on all alike.
    rounds = [[cpu_per_call(run, range(20_000)) for run in kinds.values()] for _ in range(41)]
    return dict(zip(kinds, map(statistics.median, zip(*rounds, strict=True)), strict=True))


def background(rate):
    import mlmetrics

    mlmetrics.log_many(dict.fromkeys(NAMES, 0.5), 0)
    mlmetrics.flush()
    start, others, step = time.perf_counter(), time.process_time() - time.thread_time(), 0
    while (elapsed := time.perf_counter() - start) < 20:
        while step * 10 < elapsed * rate:
            step += 1
            for name in NAMES:
                mlmetrics.log(name, 0.5, step)
        time.sleep(0.01)
    return (time.process_time() - time.thread_time() - others) / elapsed * 100


def memory():
    import mlmetrics

    def megabytes(field):
        line = next(x for x in Path("/proc/self/status").read_text().splitlines() if field in x)
        return int(line.split()[1]) / 1024

    run = mlmetrics.init()
    run.flush(1)
    start, found = megabytes("VmRSS"), []
    for count in (1_000_000, 9_000_000):
        repeat(mlmetrics.log)(range(count))
        found.append(megabytes("VmHWM") - start)
    run.finish(timeout=5)
    disk = sum(path.stat().st_blocks * 512 for path in Path(".mlmetrics").rglob("*"))
    return *found, disk / 10_000_000


def summaries():
    import mlmetrics

    def read(directory):
        start = time.perf_counter()
        assert len(mlmetrics.read(directory).runs()) == 1000
        return time.perf_counter() - start

    for directory, steps in (("short", 1), ("long", 1000)):
        for _ in range(1000):
            with mlmetrics.init(dir=directory):
                for step in range(steps):
                    mlmetrics.log_many(dict.fromkeys(NAMES, 0.5), step)
    return [
        min(times) for times in zip(*[(read("short"), read("long")) for _ in range(5)], strict=True)
    ]


def import_time(module):
    code = f"import time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
    return float(subprocess.check_output([sys.executable, "-c", code])) * 1000


def apart(function, *arguments, gateway=""):
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", __spec__.name, function.__name__, json.dumps(arguments)]
        settings = {"MLMETRICS_PUSHGATEWAY": gateway, "PYTHONPATH": os.getcwd(), **OFFLINE}
        done = subprocess.run(command, cwd=scratch, env=os.environ | settings, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return json.loads(Path(scratch, "result").read_text())


def main(url, stop_gateway):
    cost = apart(calls, gateway=url)
    report("Gauge.labels().set()", cost["gauge"], "µs")
    report("log() of a float", cost["float"], "µs")
    report("  to Gauge.labels().set()", cost["float"] / cost["gauge"], "times", at_most=0.6)
    report("log_many() of 10, a value, to log()", cost["many"] / cost["float"], "times", at_most=1)
    for kind in ("numpy", "torch"):
        report(f"a {kind} scalar to a float", cost[kind] / cost["float"], "times", at_most=3)

    counts = {"trackio": 50_000, "SummaryWriter": 50_000, "tensorboardX": 50_000}
    counts |= {"wandb": 20_000, "mlflow": 2_000, "mlmetrics": 3_000_000}
    # In turn, and each at its best: a shared machine can run at half speed for minutes.
    turns = [
        {name: apart(peer, name, n, gateway=url) for name, n in counts.items()} for _ in range(5)
    ]
    found = {
        name: (min(t[name][0] for t in turns), max(t[name][1] for t in turns)) for name in counts
    }
    for name, (call, rate) in found.items():
        report(f"{name}: a call", call, "µs")
        report(f"{name}: sustained, with closing", rate, "points/s")
    call, rate = found.pop("mlmetrics")
    best_call, best_rate = min(c for c, _ in found.values()), max(r for _, r in found.values())
    report("the best peer's call to log()", best_call / call, "times", at_least=15)
    report("sustained rate to the best peer's", rate / best_rate, "times", at_least=20)

    report("background CPU at 1,000 points/s", apart(background, 1000, gateway=url), "%", at_most=1)
    report("background CPU when idle", apart(background, 0, gateway=url), "%")

    rounds = [[import_time(m) for m in ("mlmetrics", "prometheus_client")] for _ in range(15)]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    report("import mlmetrics", ours, "ms")
    report("  to import prometheus_client", ours / theirs, "times", at_most=0.5)

    stop_gateway()
    one, ten, disk = apart(memory, gateway=url)
    report("peak memory above the start, 1 million points, gateway down", one, "MB")
    report("peak memory above the start, 10 million points, gateway down", ten, "MB", at_most=30)
    report("disk", disk, "B/point", at_most=33)

    short, long = apart(summaries)
    report("summaries of 1,000 finished runs of 10 points", short, "s")
    report("  of 10,000 points each, to that", long / short, "times")


if __name__ == "__main__":
    if len(sys.argv) == 3:
        Path("result").write_text(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
    else:
        from tests.support.servers import Gateway

        with tempfile.TemporaryDirectory() as home, Gateway(home) as server:
            main(server.url, server.stop)
