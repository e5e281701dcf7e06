"""Listing and ranking ten thousand runs."""

import random
import time
from functools import partial

import mlmetrics
from tests.benchmarks import report
from tests.benchmarks._measuring import SMALL, apart, command, least, workspace

RUNS = 1000 if SMALL else 10_000
NAMES = ["train/loss", "train/accuracy", "val/loss", "val/accuracy", "learning_rate"]


def record(directory, count):
    chance = random.Random(1)
    for number in range(count):
        params = {"lr": chance.random(), "batch": chance.choice([16, 32]), "seed": number % 5}
        with mlmetrics.Run("sweep", f"trial-{number}", dir=directory, params=params) as run:
            for step in range(1, 4):
                run.log_many({name: chance.random() for name in NAMES}, step)


def best(directory, calls):
    """The CPU seconds of a reader's last call."""
    reader = mlmetrics.read(directory)
    for _ in range(calls):
        began = time.process_time()
        reader.best("val/loss", "min")
    return time.process_time() - began


def main():
    with workspace() as (work, _):
        runs = work / "runs"
        apart(record, runs, RUNS, MLMETRICS_PROVENANCE="0")
        time.sleep(2)  # A run that has only just changed is not indexed.
        first = apart(best, runs, 1)
        report(f"best() of {RUNS:,} runs, the first call, which makes the index", first, "s")
        measures = {
            "best(), in a new process": partial(apart, best, runs, 1),
            "best(), of the same reader": partial(apart, best, runs, 2),
            "mlmetrics runs": lambda: command("runs", runs)[0],
        }
        for title, measure in measures.items():
            report(title, *least(measure), "s")


if __name__ == "__main__":
    main()
