"""How long `mlmetrics plot` takes for a million points, as a whole process."""

import argparse
import json
import math
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import mlmetrics
from tests.benchmarks import report

SPIKE = 50.0


def record(directory, count):
    noise = random.Random(1)
    with mlmetrics.Run("bench", "long", dir=directory) as run:
        for step in range(1, count + 1):
            loss = (0.2 + 2 * math.exp(-5 * step / count)) * noise.lognormvariate(0, 0.15)
            run.log("loss", SPIKE if step == count * 2 // 3 else loss, step)


def plot(*arguments):
    began = time.perf_counter()
    command = [sys.executable, "-m", "mlmetrics", "plot", *map(str, arguments)]
    out = subprocess.run(command, check=True, capture_output=True).stdout
    return time.perf_counter() - began, out


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true")
    count, repeats = (20_000, 1) if parser.parse_args().small else (1_000_000, 5)
    with tempfile.TemporaryDirectory() as temporary:
        long, short, png = (Path(temporary, name) for name in ("long", "short", "loss.png"))
        record(long, count)
        record(short, 100)
        plot(short, "-o", png)  # matplotlib builds its font cache once.
        cases = [
            (f"{count:,} points, in the terminal", [long], 1.0),
            (f"{count:,} points, to PNG", [long, "-o", png], 1.5),
            (
                f"{count:,} points, to PNG, --log --smooth",
                [long, "-o", png, "--log", "--smooth=0.99"],
                None,
            ),
            ("100 points, to PNG (the cost of matplotlib)", [short, "-o", png], None),
        ]
        for name, arguments, target in cases:
            seconds = statistics.median(plot(*arguments)[0] for _ in range(repeats))
            report(f"plot: {name}", seconds, "s", at_most=target)
        (curve,) = json.loads(plot(long, "--json")[1])
        report("plot: points left after thinning", len(curve["y"]), "points")
        report("plot: one-point spikes kept, of 1", curve["y"].count(SPIKE), at_least=1)


if __name__ == "__main__":
    main()
