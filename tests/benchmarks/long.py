"""Reading ten million points, and following or resuming a long run."""

import logging
import math
import random
import statistics
import subprocess
import sys
import time
from functools import partial
from itertools import pairwise
from pathlib import Path

import psutil

import mlmetrics
from tests.benchmarks import report
from tests.benchmarks._measuring import (
    SMALL,
    TREE,
    apart,
    command,
    environment,
    least,
    megabytes,
    workspace,
)

POINTS = 1_000_000 if SMALL else 10_000_000


def record(directory, count):
    draw = random.Random(1).random
    with mlmetrics.Run("bench", "long", dir=directory) as run:
        for step in range(1, count + 1):
            run.log("loss", math.exp(-5 * step / count) + draw() / 10, step)


def record_two(directory, count):
    with mlmetrics.Run("bench", "long", dir=directory) as run:
        for step in range(1, count // 2 + 1):
            run.log("loss", 1 / step, step)
            run.log("accuracy", step / count, step)


def read(directory, call):
    """The CPU seconds of reading the history and making `call` of it, and the bytes a point."""
    import numpy
    import pandas  # noqa: F401 (a notebook has it)

    # A virtual machine's first use of memory can cost more than the reading, so that comes first.
    numpy.ones(8 * POINTS)
    Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak.
    view = mlmetrics.read(directory).run("long")
    before, began = megabytes("VmRSS"), time.process_time()
    result = view.to_pandas() if call == "to_pandas" else view.history("loss")
    result = result.by_step() if call == "by_step" else result
    took = time.process_time() - began
    return took, (megabytes("VmHWM") - before) * 2**20 / len(result)


def refresh(directory, count):
    """The CPU seconds and the bytes read for a frame of `watch` after one new point."""
    with mlmetrics.Run("bench", "live", dir=directory) as run:
        for step in range(1, count + 1):
            run.log("loss", 1 / step, step)
        line = [sys.executable, "-m", "mlmetrics", "watch", directory, "--interval=0.05"]
        with subprocess.Popen(
            line, cwd=directory, env=environment(TREE), stdout=subprocess.PIPE
        ) as watch:
            process, spent = psutil.Process(watch.pid), []
            try:
                for step in range(count + 1, count + 7):
                    while watch.stdout.readline().strip():  # A frame ends with an empty line.
                        pass
                    # In nanoseconds. psutil's CPU times are too coarse.
                    cpu = int(Path(f"/proc/{watch.pid}/schedstat").read_text().split()[0]) / 1e9
                    spent.append((cpu, process.io_counters().read_chars))
                    run.log("loss", 1 / step, step)
            finally:
                watch.kill()
    return [min(b - a for a, b in pairwise(each)) for each in zip(*spent, strict=True)]


def resumes(count):
    """The CPU seconds of each `init()` of a run that loses its last steps and resumes."""
    logging.disable(logging.WARNING)
    values, took = {f"metric{number}": 0.5 for number in range(10)}, []
    for attempt in range(count + 1):
        began = time.process_time()
        run = mlmetrics.init("bench", "run", resume_step=900 * attempt if attempt else None)
        took.append(time.process_time() - began)
        for step in range(900 * attempt + 1, 900 * attempt + 1001):
            run.log_many(values, step)
        run.finish()
    return took


def main():
    with workspace() as (work, _):
        apart(record, work / "long", POINTS)
        for call in ("history", "by_step", "to_pandas"):
            ((took, size),) = least(partial(apart, read, work / "long", call))
            report(f"{call}() of {POINTS:,} points", took, "s")
            report("  memory", size, "B/point", at_most=48)
        apart(record_two, work / "two", POINTS // 5)
        took = min(apart(read, work / "two", "to_pandas")[0] for _ in range(3))
        report(
            "to_pandas() of two interleaved metrics", took * 5e9 / POINTS, "ns/point", at_most=35
        )
        for name in ("show", "plot"):
            ((took, size),) = least(partial(command, name, work / "long"))
            report(f"{name} of {POINTS:,} points", took, "s")
            report("  memory", size, "MB", at_most=100)

        short, long = POINTS // 50, POINTS // 5
        few, many = (refresh(work / f"watched-{n}", n) for n in (short, long))
        report(f"watch: a refresh at {short:,} points", few[0] * 1000, "ms")
        report(f"  at {long:,}, to that", many[0] / few[0], "times", at_most=1.5)
        report("  the same for the bytes read", many[1] / few[1], "times", at_most=1.5)

        count = 40 if SMALL else 200
        took = apart(resumes, count + 4)
        early, late = (statistics.median(took[n - 4 : n + 5]) for n in (20, count))
        report("init(): the 20th resume", early * 1000, "ms")
        report(f"  the {count}th, to that", late / early, "times", at_most=2)


if __name__ == "__main__":
    main()
