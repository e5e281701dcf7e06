"""How many runs one store holds by remote write, and what one run costs there.

A run is simulated by a feed that makes its points up. Its sender and its sink are the real ones.
The stores are real, have their default settings, and share the machine's cores with the runs.
"""

import argparse
import heapq
import math
import multiprocessing
import os
import random
import re
import tempfile
import threading
import time
from array import array
from dataclasses import replace
from pathlib import Path
from unittest import mock

import psutil
import requests

import mlmetrics
from mlmetrics._delivery.feed import Chunk, Feed
from mlmetrics._delivery.sender import SinkSender
from mlmetrics._model import Attempt, Point
from mlmetrics._model.history import RunningSummary
from mlmetrics.sinks import RemoteWrite
from tests.benchmarks import report
from tests.support.remote import HOUR
from tests.support.servers import Prometheus, VictoriaMetrics

STORES = (VictoriaMetrics, Prometheus)
METRICS, PARAMS = 5, 10
# Metrics, params, the seconds between a metric's points, and the seconds between sends.
SHAPES = ((5, 10, 1, 5), (5, 10, 60, 60), (50, 50, 1, 5))
# A fleet is held while no point waits longer than this many intervals.
LATE = 1.25
THREADS = 32  # In each process. A real run has a thread of its own.
SPAWN = multiprocessing.get_context("spawn")


class LastState:
    def send(self, batch, timeout):
        self.run = batch.run

    def close(self):
        pass


def real_state(params):
    """What a real run tells its sinks, for the simulated ones to copy."""
    sink, values = LastState(), {f"param_{number}": number for number in range(params)}
    with (
        tempfile.TemporaryDirectory() as directory,
        mlmetrics.Run("fleet", params=values, dir=directory, sinks=[sink]),
    ):
        pass
    return replace(sink.run, state="running", end_time=None)


class SimulatedRun(Feed):
    """Logs each metric every `period` seconds: a falling, noisy float32, as a loss is."""

    def __init__(self, state, run_id, metrics, period=1):
        self.start = time.time()
        self.state, self.period = replace(state, run_id=run_id, start_time=self.start), period
        self.names = [f"train/metric_{number}" for number in range(metrics)]
        self.summaries, self.unsent, self.steps = {}, [], 0
        self.longest_wait = 0.0

    def poll(self):
        now = time.time()
        while (at := self.start + self.steps * self.period) <= now:
            self.steps += 1
            at = min(at + random.uniform(0, 0.05), now)
            values = array("f", (random.uniform(1, 2) / self.steps**0.5 for _ in self.names))
            for name, value in zip(self.names, values, strict=True):
                point = Point(self.steps, value, at)
                self.unsent.append((name, point))
                one = RunningSummary(1, point, point, point)
                if self.summaries.setdefault(name, one) is not one:
                    self.summaries[name].add(one)
        metrics = {name: each.summary() for name, each in self.summaries.items()}
        return replace(self.state, metrics=metrics, _attempts=(Attempt(1, self.start, now),))

    def take(self, max_points):
        points = self.unsent[:max_points]
        self.taken = len(points)
        return Chunk(points, self.taken, self.taken == len(self.unsent), bool(points))

    def commit(self, *, refused):
        self.longest_wait = max(self.longest_wait, self.waited())
        del self.unsent[: self.taken]

    def pending(self):
        return len(self.unsent)

    def waited(self):
        """The age of the oldest point that the store lacks."""
        sent = self.steps - len(self.unsent) // len(self.names)
        return time.time() - self.start - sent * self.period


def generate(url, interval, orders):
    """A process of runs. An order adds runs over one interval, and is answered after another."""
    state, sink = real_state(PARAMS), RemoteWrite(url)
    runs, due, changed, errors = [], [], threading.Condition(), []

    def schedule(number, at):
        with changed:
            heapq.heappush(due, (at, number))
            changed.notify()

    def take_turns():
        while True:
            with changed:
                while (wait := due[0][0] - time.time() if due else 1) > 0:
                    changed.wait(wait)
                _, number = heapq.heappop(due)
                changed.notify()
            sender = runs[number][1]
            pause = sender.tick()
            if error := sender.stats().last_error:
                errors.append(error)
            schedule(number, time.time() + pause)

    for _ in range(THREADS):
        threading.Thread(target=take_turns, daemon=True).start()
    orders.send("ready")
    while True:
        new, began = orders.recv(), time.time()
        for index, run_id in enumerate(new):
            time.sleep(max(began + interval * index / len(new) - time.time(), 0))
            feed = SimulatedRun(state, run_id, METRICS)
            feed.start = began + interval * index / len(new)  # A late start is lateness too.
            runs.append((feed, SinkSender(sink, feed, interval)))
            schedule(len(runs) - 1, feed.start)
        time.sleep(max(began + 2 * interval - time.time(), 0))
        waited = max(max(feed.longest_wait, feed.waited()) for feed, _ in runs)
        orders.send((waited, sum(sender.stats().delivered for _, sender in runs), errors[:1]))


def cpu_seconds(processes):
    return [
        sum(sum(psutil.Process(each.pid).cpu_times()[:2]) for each in group) for group in processes
    ]


def scalar(server, expression):
    if isinstance(server, VictoriaMetrics):
        server.show_all()
    # VictoriaMetrics answers as of 30 s ago unless it is asked about a later time.
    asked = {"query": expression, "time": time.time() + 60, "nocache": 1}
    answer = requests.post(f"{server.url}/api/v1/query", asked, timeout=60)
    assert answer.ok, answer.text
    return sum(float(each["value"][1]) for each in answer.json()["data"]["result"])


def step_up(server, title, sizes, interval):
    """Grow the fleet until it is not held. Gives the runs and the points that were sent."""
    pipes, workers, count, held = [], [], 0, 0
    cores = len(os.sched_getaffinity(0))
    limit = "nothing, at the largest size tried"
    try:
        for _ in range(cores):
            ours, theirs = SPAWN.Pipe()
            workers.append(SPAWN.Process(target=generate, args=(server.url, interval, theirs)))
            workers[-1].start()
            theirs.close()
            pipes.append(ours)
        assert all(pipe.recv() == "ready" for pipe in pipes)
        for size in sizes:
            for index, pipe in enumerate(pipes):
                pipe.send([f"run-{number}" for number in range(count + index, size, cores)])
            count = size
            time.sleep(interval)
            began, before = time.monotonic(), cpu_seconds([[server.process], workers])
            psutil.cpu_percent()
            waits, points, errors = zip(*(pipe.recv() for pipe in pipes), strict=True)
            busy, took = psutil.cpu_percent(), time.monotonic() - began
            after = cpu_seconds([[server.process], workers])
            store, generator = ((b - a) / took for a, b in zip(before, after, strict=True))
            memory = psutil.Process(server.process.pid).memory_info().rss / 1e6
            report(f"{title}, {size:,} runs: longest wait of a point", max(waits), "s")
            report("  the store's CPU", store, "cores")
            report("  the store's memory", memory, "MB")
            report("  the generator's CPU", generator, "cores")
            if any(errors):
                limit = f"the store ({max(errors)[0]})"
            elif max(waits) <= LATE * interval:
                held = size
                continue
            elif busy * cores / 100 - store - generator > 0.25 * cores:
                limit = "other work on this machine"
            else:
                # With cores to spare, the senders were waiting for answers.
                limit = "the generator" if generator > max(store, cores / 2) else "the store"
            break
    finally:
        for worker in workers:
            worker.kill()
            worker.join()
    report(f"{title}: held, at a send every {interval} s", held, "runs")
    print(f"  limited by {limit}", flush=True)
    return count, sum(points)


def timed_read(url, question):
    reader, began = mlmetrics.read(url), time.perf_counter()
    if question == "runs":
        found = f"lists {len(reader.runs('fleet')):,} runs"
    else:
        best = reader.best("train/metric_0", "min", "fleet", states=("running", "lost"))
        found = f"is {best.run_id}"
    return found, time.perf_counter() - began


def fleet(work, store, sizes, interval, deadline):
    title = store.__name__
    with store(work / title) as server:
        count, sent = step_up(server, title, sizes, interval)
        stored = scalar(server, "sum(count_over_time(mlmetrics_history_value[1h]))")
        report(f"{title}: points stored", stored, "points", at_least=sent)
        questions = ["runs", "best"]
        for index, question in enumerate(questions):
            allowed = max((deadline - time.monotonic()) / (len(questions) - index), 5)
            with SPAWN.Pool(1) as pool:
                answer = pool.apply_async(timed_read, (server.url, question))
                try:
                    found, took = answer.get(allowed)
                except multiprocessing.TimeoutError:
                    found, took = "was cut off after", allowed
                except ConnectionError as error:
                    found, took = f"failed ({error})", math.nan
            report(f"{title}, {count:,} runs: {question}() {found}", took, "s")


def train_for_an_hour(servers, metrics, params, period, interval):
    """The last hour, on a clock that jumps from one send to the next."""
    state, end = real_state(params), time.time()
    for server in servers:
        clock = end - HOUR
        with mock.patch("time.time", lambda: clock):  # noqa: B023
            feed = SimulatedRun(state, "20260101-120000-abcdef", metrics, period)
            sender = SinkSender(RemoteWrite(server.url), feed, interval)
            while clock < end:
                clock += sender.tick()
        assert sender.stats().delivered == feed.steps * metrics, sender.stats()


def own_metric(server, pattern):
    page = requests.get(f"{server.url}/metrics", timeout=60).text
    return sum(map(float, re.findall(rf"^{pattern} (\S+)$", page, re.M)))


def sizing(work, shape):
    """Disk is that of the samples once they are compacted, without the index and the log."""
    title = "{} metrics, {} params, a point every {} s, a send every {} s".format(*shape)
    work = work / "-".join(map(str, shape))
    with (
        Prometheus(work / "prometheus", "--web.enable-admin-api") as prometheus,
        VictoriaMetrics(work / "victoria") as victoria,
    ):
        process = psutil.Process(prometheus.process.pid)
        before = process.io_counters().read_chars
        train_for_an_hour([prometheus, victoria], *shape)
        received = process.io_counters().read_chars - before
        series = own_metric(prometheus, "prometheus_tsdb_head_series")
        samples = own_metric(prometheus, r"prometheus_tsdb_head_samples_appended_total\S*")
        snapshot = f"{prometheus.url}/api/v1/admin/tsdb/snapshot"
        requests.post(snapshot, timeout=60).raise_for_status()
        chunks = prometheus.directory.glob("data/snapshots/*/*/chunks/*")
        in_prometheus = sum(file.stat().st_size for file in chunks)
        victoria.show_all()
        victoria.shut_down()
        files = victoria.directory.glob("data/data/**/*.bin")
        in_victoria = sum(file.stat().st_size for file in files)
    report(f"{title}: series", series)
    report("  samples", samples, "an hour")
    report("  sent, with HTTP's headers", received / 1e6, "MB/hour")
    report("  on Prometheus's disk", in_prometheus / 1e6, "MB/hour")
    report("  on VictoriaMetrics's disk", in_victoria / 1e6, "MB/hour")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, nargs="*", default=[1000, 4000, 10_000])
    parser.add_argument("--interval", type=int, default=15, help="seconds between a run's sends")
    parser.add_argument("--seconds", type=int, default=240, help="about the most that it takes")
    parser.add_argument("--small", action="store_true", help="only see that it works")
    options = parser.parse_args()
    if options.small:
        options.runs, options.interval = [20, 60], 4
    for name in [name for name in os.environ if name.startswith("MLMETRICS_")]:
        del os.environ[name]
    end = time.monotonic() + options.seconds
    with tempfile.TemporaryDirectory() as directory:
        for shape in SHAPES[1:2] if options.small else SHAPES:
            sizing(Path(directory), shape)
        for index, store in enumerate(STORES if options.runs else ()):
            share = (end - time.monotonic()) / (len(STORES) - index)
            # A size takes two intervals, and reading needs some time. The largest sizes are kept.
            fit = max(int((share - 15) / (2 * options.interval)), 1)
            sizes = sorted(options.runs)[-fit:]
            fleet(Path(directory), store, sizes, options.interval, time.monotonic() + share)


if __name__ == "__main__":
    main()
