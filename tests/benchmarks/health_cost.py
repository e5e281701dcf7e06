"""What alerts cost a live run, and what finding the slowest of 1,024 ranks costs a record.

python -m tests.benchmarks.health_cost
"""

import pickle
import random
import subprocess
import sys
import tempfile
import threading
import time

import mlmetrics
from mlmetrics.adapters._common.means import Sums
from mlmetrics.adapters._common.records import Record
from mlmetrics.alerts._steps import RankTimes, StepFacts

SHORT_RUN = """
import sys, time, mlmetrics
began = time.process_time()
with mlmetrics.init(dir=sys.argv[1], alerts=None if sys.argv[2] == "on" else ()):
    for step in range(100):
        mlmetrics.log("loss", 1 / (step + 1))
print(time.process_time() - began)
"""


def background(directory, names, rate, seconds=12):
    """The alerts thread's share of a core, after its first look has loaded the detectors."""
    others = {f"layer{index}/size": 1.0 for index in range(names - 1)}
    with mlmetrics.init(dir=directory):
        [thread] = (each for each in threading.enumerate() if each.name == "mlmetrics-alerts")
        clock, began, step, first = time.pthread_getcpuclockid(thread.ident), time.time(), 0, None
        while (elapsed := time.time() - began) < seconds:
            if first is None and elapsed > 2:
                first = time.clock_gettime(clock), elapsed
            while step < elapsed * rate:
                mlmetrics.log({"loss": random.gauss(2, 0.05), **others}, step := step + 1)
            time.sleep(0.01)
        return (time.clock_gettime(clock) - first[0]) / (elapsed - first[1])


def short_run(directory, alerts):
    command = [sys.executable, "-c", SHORT_RUN, directory, alerts]
    return min(float(subprocess.check_output(command)) for _ in range(5))


def record_of(rank, has_facts, steps=50):
    sums, facts = Sums(), StepFacts()
    for metric in ("loss", "grad_norm"):
        sums.add(metric, 100.0, 50.0)
        for step in range(steps if has_facts else 0):
            facts.add(metric, step, random.random(), 32.0)
    facts.ranks = [RankTimes(rank, 1.0, random.random(), 0.1)] * has_facts
    return pickle.dumps(Record(kind="batches", step=steps, sums=sums, facts=facts))


def ranks(count, has_facts):
    """What rank 0 does with a record: the bytes of each rank, its seconds, and the new series."""
    sent = [record_of(rank, has_facts) for rank in range(count)]
    began = time.process_time()
    record, *others = map(pickle.loads, sent)
    for other in others:
        record.merge(other)
    metrics = record.facts.metrics()
    return len(sent[0]), time.process_time() - began, len(metrics)


def main():
    with tempfile.TemporaryDirectory() as directory:
        for names, rate in ((10, 10), (10, 1000), (1000, 10)):
            share = background(directory, names, rate)
            print(f"{names} names at {rate} steps a second: {share:.2%} of a core")
        on, off = (short_run(directory, alerts) * 1000 for alerts in ("on", "off"))
        print(
            f"A run of 100 points and its imports: {on:.0f} ms of CPU, {off:.0f} ms without alerts"
        )
    for count in (4, 1024):
        for has_facts in (False, True):
            size, seconds, series = ranks(count, has_facts)
            print(
                f"{count} ranks, a record of 50 steps {'with' if has_facts else 'without'} health: "
                f"{size} bytes a rank, {seconds * 1000:.1f} ms to merge, {series} more metrics"
            )


if __name__ == "__main__":
    main()
