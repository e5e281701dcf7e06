"""Logging beside other trackers, all to a local directory. Name some to run only those."""

import os
import statistics
import sys
import time
from importlib import import_module
from pathlib import Path

from tests.benchmarks import report
from tests.benchmarks._measuring import SMALL, apart
from tests.benchmarks._trackers import PEERS, open_tracker
from tests.benchmarks.core import cpu_per_call, repeat, repeat_mapping

WIDE = 1000
WIDTHS = (1, 2, 3, 5, 10, 20, 32, 100, WIDE)
OURS, WITHOUT_NUMPY = "mlmetrics", "mlmetrics without numpy"
# The steps of one name, and of WIDE names. Each is about two seconds' work.
STEPS = {
    OURS: (1_500_000, 15_000),
    WITHOUT_NUMPY: (0, 10_000),
    "expman-rs": (400_000, 500),
    "trackio": (40_000, 400),
    "wandb": (5_000, 400),
    "SummaryWriter": (15_000, 15),
    "tensorboardX": (10_000, 10),
    "mlflow": (200, 3),
}
# The quickest take more turns, and each counts at its best: a shared machine has slow spells.
QUICKEST = (OURS, WITHOUT_NUMPY, "expman-rs", "trackio")


def sustained(name, width, count):
    """The caller's CPU µs a point, the points a second with closing, and the bytes a point."""
    if name == OURS:
        import_module("numpy")  # As any training has.
    tracker = open_tracker(name.partition(" ")[0])
    if width > 1:
        run = repeat_mapping(tracker.log_many, width, copy=True)
    else:
        run = repeat(tracker.log) if tracker.log else repeat_mapping(tracker.log_many, 1)
    start = time.perf_counter()
    cost = cpu_per_call(run, range(1, count + 1))
    tracker.close()
    seconds, points = time.perf_counter() - start, count * width
    paths = [path for path in Path().rglob("*") if path.is_file() and not path.is_symlink()]
    return cost / width, points / seconds, sum(path.stat().st_size for path in paths) / points


def compare(title, width, names, *, rate):
    found = {name: [] for name in names if STEPS[name][width > 1]}
    for turn in range(1 if SMALL else 2):
        for name, results in found.items():
            if not turn or name in QUICKEST:
                results.append(apart(sustained, name, width, STEPS[name][width > 1]))
    speeds = {}
    for name, results in found.items():
        costs, rates, sizes = zip(*results, strict=True)
        speeds[name] = max(rates)
        report(f"{title}, {name}: the caller's CPU a point", min(costs), "µs")
        report("  sustained, with closing", speeds[name], "points/s")
        if width > 1:
            report("  disk", sizes[0], "B/point", at_most=10 if name == OURS else None)
    best = max(speeds.keys() - {OURS, WITHOUT_NUMPY}, key=speeds.get)
    for name in sorted(speeds.keys() & {OURS, WITHOUT_NUMPY}):
        ratio = speeds[name] / speeds[best]
        report(f"{title}, sustained: {name} to {best}", ratio, "times", at_least=rate)


def floor_of_three():
    """The least that Python must do to have three values in a mapped file when it returns."""
    import mmap
    import struct

    descriptor = os.open("floor", os.O_RDWR | os.O_CREAT)
    os.posix_fallocate(descriptor, 0, 8 << 20)
    write, pack = mmap.mmap(descriptor, 8 << 20).write, struct.Struct("dqddd").pack
    now = time.time

    def log(values, step):
        first, second, third = values.values()
        write(pack(now(), step, first, second, third))

    return log


def calls():
    """The CPU µs of a call with each of WIDTHS, for mlmetrics and expman-rs, and the floor."""
    logs = [open_tracker(name).log_many for name in (OURS, "expman-rs")]
    runs = [(repeat_mapping(log, width), width) for width in WIDTHS for log in logs]
    runs.append((repeat_mapping(floor_of_three(), 3), 3))

    def cost(run, width, turn):
        size = 3000 // (width + 2) + 5
        time.sleep(0.005)  # Neither pays for the other's background work.
        return cpu_per_call(run, range(turn * size, (turn + 1) * size))

    rounds = [[cost(*each, turn) for each in runs] for turn in range(31)]
    return list(map(statistics.median, zip(*rounds, strict=True)))


def main():
    chosen = [name for name in PEERS if name in sys.argv] or PEERS
    names = [OURS, WITHOUT_NUMPY, *chosen]
    compare("one name", 1, names, rate=None)
    compare(f"{WIDE:,} names", WIDE, names, rate=25)
    if "expman-rs" in chosen:  # Any other peer's call costs ten times as much.
        *costs, floor = apart(calls)
        for width, own, theirs in zip(WIDTHS, costs[::2], costs[1::2], strict=True):
            report(f"a mapping of {width:,}: the caller's CPU a call", own, "µs")
            report("  to expman-rs", own / theirs, "times", at_most=1 if width >= 3 else None)
        report("only the clock, packing and copying of 3, unchecked", floor, "µs")
        report("  to expman-rs", floor / costs[2 * WIDTHS.index(3) + 1], "times")


if __name__ == "__main__":
    main()
