"""How many runs one store holds by remote write, and how long reading them takes.

A run is simulated by a feed that makes its points up. Its sender and its sink are the real ones.
The stores are real, have their default settings, and share the machine's cores with the runs.
"""

import argparse
import heapq
import math
import multiprocessing
import os
import random
import tempfile
import threading
import time
from array import array
from dataclasses import replace
from pathlib import Path

import psutil
import requests

import mlmetrics
from mlmetrics._delivery.feed import Chunk, Feed
from mlmetrics._delivery.sender import SinkSender
from mlmetrics._model import Point
from mlmetrics._model.attempts import add_up
from mlmetrics._model.digest import digest_of
from mlmetrics._model.facts import AttemptFacts
from mlmetrics._model.history import History
from mlmetrics._model.run import fields_of_totals
from mlmetrics.sinks import RemoteWrite
from tests.benchmarks import report
from tests.support.servers import Prometheus, VictoriaMetrics

STORES = (VictoriaMetrics, Prometheus)
METRICS, PARAMS = 5, 10
# A fleet is held while no point waits longer than this many intervals.
LATE = 1.25
CORES = len(os.sched_getaffinity(0))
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
    for name in [name for name in os.environ if name.startswith("MLMETRICS_")]:
        del os.environ[name]
    with (
        tempfile.TemporaryDirectory() as directory,
        mlmetrics.Run("fleet", params=values, dir=directory, sinks=[sink]),
    ):
        pass
    return replace(sink.run, state="running", end_time=None, totals=None)


class SimulatedRun(Feed):
    """Logs each metric every `period` seconds: a falling, noisy float32, as a loss is."""

    def __init__(self, state, run_id, metrics, start, period=1):
        self.state = replace(state, run_id=run_id, start_time=start)
        self.start, self.period = start, period
        self.names = [f"train/metric_{number}" for number in range(metrics)]
        self.digests, self.unsent, self.steps = {}, [], 0
        self.longest_wait, self.sends, self.delivered = 0.0, 0, 0

    def poll(self):
        now, new = time.time(), {name: [] for name in self.names}
        while (at := self.start + self.steps * self.period) <= now:
            self.steps += 1
            at = min(at + random.uniform(0, 0.05), now)
            values = array("f", (random.uniform(1, 2) / self.steps**0.5 for _ in self.names))
            for name, value in zip(self.names, values, strict=True):
                point = Point(self.steps, value, at)
                self.unsent.append((name, point))
                new[name].append(point)
        for name, points in new.items():
            if points:
                old, digest = self.digests.get(name), digest_of(History(points))
                self.digests[name] = old.then(digest) if old else digest
        own = {"start": self.start, "end": now, "state": "running", "metrics": dict(self.digests)}
        totals = add_up([AttemptFacts(id=int(self.start * 1000), **own)])
        return replace(self.state, totals=totals, **fields_of_totals(totals, has_history=True))

    def take(self, max_points):
        points = self.unsent[:max_points]
        self.taken = len(points)
        return Chunk(points, self.taken, self.taken == len(self.unsent), bool(points))

    def commit(self, *, refused):
        self.longest_wait = max(self.longest_wait, self.waited())
        self.sends += 1
        self.delivered += 0 if refused else self.taken
        del self.unsent[: self.taken]

    def pending(self):
        return len(self.unsent)

    def waited(self):
        """The age of the oldest point that the store lacks."""
        sent = self.delivered // len(self.names)
        return time.time() - self.start - sent * self.period


def generate(url, interval, orders):
    """A process of runs. An order adds runs over one interval, and is answered after another."""
    state, sink = real_state(PARAMS), RemoteWrite(url)
    feeds, senders, errors = [], {}, []
    # Heaps of (time, number). New runs go first, so that an overloaded fleet still has them all.
    new, old, changed = [], [], threading.Condition()

    def next_due():
        with changed:
            while True:
                now, heaps = time.time(), [heap for heap in (new, old) if heap]
                for heap in heaps:
                    if heap[0][0] <= now:
                        changed.notify()
                        return heapq.heappop(heap)[1]
                changed.wait(min((heap[0][0] - now for heap in heaps), default=None))

    def take_turns():
        while True:
            number = next_due()
            if number not in senders:
                senders[number] = SinkSender(sink, feeds[number], interval)
            pause = senders[number].tick()
            if error := senders[number].stats().last_error:
                errors.append(error)
            with changed:
                heapq.heappush(old, (time.time() + pause, number))
                changed.notify()

    for _ in range(THREADS):
        threading.Thread(target=take_turns, daemon=True).start()
    orders.send("ready")
    while True:
        run_ids, began = orders.recv(), time.time()
        with changed:
            for index, run_id in enumerate(run_ids):
                start = began + interval * index / len(run_ids)
                heapq.heappush(new, (start, len(feeds)))
                feeds.append(SimulatedRun(state, run_id, METRICS, start))
            changed.notify()
        time.sleep(max(began + interval - time.time(), 0))
        before = sum(feed.sends for feed in feeds)
        time.sleep(interval)
        waited = max(max(feed.longest_wait, feed.waited()) for feed in feeds)
        sends = sum(feed.sends for feed in feeds) - before
        orders.send((waited, sends, sum(feed.delivered for feed in feeds), errors[:1]))


def cpu_seconds(*processes):
    return sum(sum(psutil.Process(each.pid).cpu_times()[:2]) for each in processes)


def scalar(server, expression):
    if isinstance(server, VictoriaMetrics):
        server.show_all()
    # VictoriaMetrics answers as of 30 s ago unless it is asked about a later time.
    asked = {"query": expression, "time": time.time() + 60, "nocache": 1}
    answer = requests.post(f"{server.url}/api/v1/query", asked, timeout=60)
    assert answer.ok, answer.text
    return sum(float(each["value"][1]) for each in answer.json()["data"]["result"])


def measure(server, workers, pipes, interval):
    """Report a size's second interval. Gives what keeps it from being held, and the points sent."""
    time.sleep(interval)
    began, store, generator = time.monotonic(), cpu_seconds(server.process), cpu_seconds(*workers)
    psutil.cpu_percent()
    waits, sends, points, errors = zip(*(pipe.recv() for pipe in pipes), strict=True)
    busy, took = psutil.cpu_percent() / 100 * psutil.cpu_count(), time.monotonic() - began
    store = (cpu_seconds(server.process) - store) / took
    generator = (cpu_seconds(*workers) - generator) / took
    report("  longest wait of a point", max(waits), "s")
    report("  sends", sum(sends) / interval, "a second")
    report("  the generator's CPU", generator, "cores")
    report("  the store's CPU", store, "cores")
    report("  the store's memory", psutil.Process(server.process.pid).memory_info().rss / 1e6, "MB")
    if any(errors):
        limit = f"the store ({max(errors)[0]})"
    elif max(waits) <= LATE * interval:
        limit = None
    elif busy - store - generator > CORES / 4:
        limit = "other work on this machine"
    else:
        # If it left most of the cores idle, the generator was waiting for answers.
        limit = "the generator" if generator > max(store, CORES / 2) else "the store"
    return limit, sum(points)


def step_up(server, title, sizes, interval):
    """Grow the fleet through every size, held or not. Gives the points that were sent."""
    pipes, workers, count, held, first_limit = [], [], 0, 0, None
    try:
        for _ in range(CORES):
            ours, theirs = SPAWN.Pipe()
            workers.append(SPAWN.Process(target=generate, args=(server.url, interval, theirs)))
            workers[-1].start()
            theirs.close()
            pipes.append(ours)
        for pipe in pipes:
            pipe.recv()
        for size in sizes:
            print(f"{title}, {size:,} runs", flush=True)
            for index, pipe in enumerate(pipes):
                pipe.send([f"run-{number}" for number in range(count + index, size, CORES)])
            limit, sent = measure(server, workers, pipes, interval)
            count, first_limit = size, first_limit or limit
            held = held if first_limit else size
    finally:
        for worker in workers:
            worker.kill()
            worker.join()
    report(f"{title}: held, at a send every {interval} s", held, "runs")
    print(f"  limited by {first_limit or 'nothing, at the largest size tried'}", flush=True)
    return sent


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
        sent = step_up(server, title, sizes, interval)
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
            report(f"{title}: {question}() {found}", took, "s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, nargs="+", default=[1000, 2000])
    parser.add_argument("--interval", type=int, default=15, help="seconds between a run's sends")
    parser.add_argument("--seconds", type=int, default=240, help="about the most that it takes")
    parser.add_argument("--small", action="store_true", help="only see that it works")
    options = parser.parse_args()
    if options.small:
        options.runs, options.interval = [20, 60], 4
    sizes = sorted(set(options.runs))
    # A size takes two intervals, and reading needs some time after the last.
    if options.seconds < (least := len(STORES) * (2 * options.interval * len(sizes) + 20)):
        parser.error(f"these sizes need --seconds {least} or more")
    end = time.monotonic() + options.seconds
    with tempfile.TemporaryDirectory() as directory:
        for index, store in enumerate(STORES):
            share = (end - time.monotonic()) / (len(STORES) - index)
            fleet(Path(directory), store, sizes, options.interval, time.monotonic() + share)


if __name__ == "__main__":
    main()
