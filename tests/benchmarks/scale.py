"""Many runs on one server, a backlog exported, and a long history read back.

The servers are real and on loopback. They share the machine's cores with the runs.
"""

import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil

import mlmetrics
from mlmetrics._formats.prometheus import remote_write
from mlmetrics._formats.prometheus.timeline import Timeline
from mlmetrics._model.history import Pairs
from tests.benchmarks import report
from tests.support.remote import exact, logged_ago
from tests.support.servers import Gateway, Prometheus

NAMES = ["train/loss", "train/accuracy", "val/loss", "val/accuracy", "learning_rate"]
# Few enough for the usual limit of 1,024 open files.
RUNS_IN_A_PROCESS = 100


def in_processes(function, *arguments):
    """The results of one call for each element of the arguments, all at once."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(len(arguments[0]), context) as pool:
        return list(pool.map(function, *arguments))


def train(setting):
    """Runs that log each metric once a second. Gives how long each took to finish, if it did."""
    directory, sink, count, seconds, barrier = setting
    # This process stands for a hundred. Its 300 threads would each poll for the GIL every 5 ms.
    sys.setswitchinterval(1)
    runs = [mlmetrics.Run("sweep", dir=directory, sinks=[sink]) for _ in range(count)]
    barrier.wait(120)
    began, draw = time.monotonic(), random.Random().random
    for step in range(1, seconds + 1):
        for run in runs:
            run.log_many({name: draw() for name in NAMES}, step)
        time.sleep(max(began + step - time.monotonic(), 0))
    barrier.wait(120)
    took = []
    for run in runs:
        began = time.monotonic()
        if run.finish():
            took.append(time.monotonic() - began)
    return took


def sweep(title, directory, sink, count, seconds):
    """All runs are open at once. Gives them as their journals have them."""
    processes = -(-count // RUNS_IN_A_PROCESS)
    with multiprocessing.get_context("spawn").Manager() as manager:
        setting = directory, sink, count // processes, seconds, manager.Barrier(processes)
        took = [each for part in in_processes(train, [setting] * processes) for each in part]
    report(f"{title}: not finished within the exit timeout", count - len(took), "runs", at_most=0)
    report(f"{title}: longest finish()", max(took, default=0), "s")
    return mlmetrics.read(directory).runs()


def listed(title, server):
    began = time.perf_counter()
    views = {view.run_id: view for view in mlmetrics.read(server.url).runs()}
    report(f"{title}: reading every run's state", time.perf_counter() - began, "s")
    return views


def on_a_gateway(work, count, seconds):
    title = f"{count:,} runs on one Pushgateway"
    with Gateway(work / "gateway") as server:
        local = sweep(title, work / "pushed", f"pushgateway={server.url}", count, seconds)
        remote = listed(title, server)
    right = sum(
        (view := remote.get(run.run_id)) is not None
        and (view.state, view.metrics) == ("finished", run.metrics)
        for run in local
    )
    report(f"{title}: with every final value", right, "runs", at_least=count)


def by_remote_write(work, count, seconds):
    title = f"{count:,} runs by remote write"
    with Prometheus(work / "prometheus") as server:
        local = sweep(title, work / "written", f"remote-write={server.url}", count, seconds)
        remote, right = listed(title, server), 0
        for run in local:
            found = remote[run.run_id].histories() if run.run_id in remote else {}
            for name, history in run.histories().items():
                right += len(history) * (exact(found.get(name, ())) == exact(history))
    report(f"{title}: points read back equal", right, "points", at_least=count * seconds * 5)


def encoder_rate(view):
    """Of giving points their times and packing them, without the journal or a server."""
    histories = view.histories()
    points = Pairs.of([(name, point) for name in histories for point in histories[name][:800]])
    began = time.perf_counter()
    for _ in range(25):
        remote_write.request(
            [
                remote_write.series(times, [len(times)], ([b"values"], values), ([b"steps"], steps))
                for _, times, steps, values, _ in Timeline().assign(points, resent=False)
            ]
        )
    return 25 * len(points) / (time.perf_counter() - began)


def read_back(url):
    """Points, seconds, and the growth of this process's peak memory in bytes."""
    [view] = mlmetrics.read(url).runs()
    process, peak, done = psutil.Process(), 0, threading.Event()

    def watch():
        nonlocal peak
        while not done.wait(0.005):
            peak = max(peak, process.memory_info().rss)

    before, began = process.memory_info().rss, time.perf_counter()
    threading.Thread(target=watch, daemon=True).start()
    count = sum(map(len, view.histories().values()))
    done.set()
    return count, time.perf_counter() - began, peak - before


def backlog(work, count):
    directory, steps, draw = work / "offline", count // len(NAMES), random.Random(0).random
    with mlmetrics.Run("offline", dir=directory) as run:
        # Half an hour's training, so that no point has to wait for the clock.
        for first in range(0, steps, 1000):
            with logged_ago(1800 * (1 - first / steps)):
                for step in range(first, first + 1000):
                    run.log_many({name: draw() for name in NAMES}, step + 1)
    encoder = encoder_rate(mlmetrics.read(directory).run(run.run_id))
    report("remote-write encoder", encoder, "points/s")
    with Prometheus(work / "backlog") as server:
        command = [sys.executable, "-m", "mlmetrics", "export", directory]
        began = time.perf_counter()
        subprocess.run(
            [*command, f"--to=remote-write={server.url}"],
            check=True,
            capture_output=True,
            timeout=120,
        )
        rate, target = count / (time.perf_counter() - began), min(200_000, round(encoder / 2))
        report(f"export of {count:,} points, with start-up", rate, "points/s", at_least=target)
        [(found, seconds, grown)] = in_processes(read_back, [server.url])
    title = f"reading {count:,} points from Prometheus"
    report(f"{title}: found", found, "points", at_least=count)
    report(f"{title}: time", seconds, "s")
    # The result itself takes 24 bytes a point.
    report(f"{title}: memory beyond the result", (grown - 24 * found) / 1e6, "MB", at_most=64)


def main():
    small = "--small" in sys.argv
    for name in [name for name in os.environ if name.startswith("MLMETRICS_")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as directory:
        work = Path(directory)
        on_a_gateway(work, *((20, 3) if small else (200, 30)))
        by_remote_write(work, *((40, 3) if small else (1000, 30)))
        backlog(work, 200_000 if small else 1_000_000)


if __name__ == "__main__":
    main()
