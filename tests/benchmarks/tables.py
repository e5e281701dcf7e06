"""Reading a CSV log and our own JSON lines, beside release 0.2.0. Times are CPU times."""

import random
import subprocess
import tempfile
import time
from pathlib import Path

import mlmetrics
from tests.benchmarks import report
from tests.benchmarks._measuring import SMALL, TREE, apart, megabytes

RELEASE = "ea98896"  # 0.2.0
NAMES = [f"train/metric_{number}" for number in range(5)]


def write(folder, points):
    draw, folder = random.Random(0), Path(folder)
    rows = [[draw.random() for _ in NAMES] for _ in range(points // len(NAMES))]
    lines = (",".join(map(str, [step, *row])) for step, row in enumerate(rows))
    (folder / f"{points}.csv").write_text("\n".join([",".join(["step", *NAMES]), *lines, ""]))
    with mlmetrics.init("job", sinks=[f"jsonl={folder / f'{points}.jsonl'}"]) as run:
        for step, row in enumerate(rows):
            run.log(dict(zip(NAMES, row, strict=True)), step)
        assert run.flush(timeout=300)


def read(path):
    began = time.process_time()
    (view,) = mlmetrics.read(path).runs()
    assert sum(map(len, view.histories().values())) == int(Path(path).stem)
    return time.process_time() - began, megabytes("VmHWM") * 2**20


def per_point(root, suffix, sizes, tree):
    """Microseconds and bytes, from the difference between two sizes of file."""
    small, large = (apart(read, root / f"{size}{suffix}", tree=tree) for size in sizes)
    seconds, peak = ((b - a) / (sizes[1] - sizes[0]) for a, b in zip(small, large, strict=True))
    return seconds * 1e6, peak


def main(root, sizes):
    archive = subprocess.check_output(["git", "archive", RELEASE, "mlmetrics"], cwd=TREE)
    subprocess.run(["tar", "-x"], input=archive, cwd=root, check=True)
    for size in sizes:
        apart(write, root, size)
    for suffix, what, gain in ((".csv", "a CSV log", None), (".jsonl", "our JSON lines", 5)):
        before, now = (per_point(root, suffix, sizes, tree) for tree in (root, TREE))
        report(f"memory to read {what}", now[1], "B/point", at_most=64)
        report("  in release 0.2.0", before[1], "B/point")
        report(f"time to read {what}", now[0], "µs/point")
        report("  that of release 0.2.0 over it", before[0] / now[0], "x", at_least=gain)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), (20_000, 120_000) if SMALL else (50_000, 550_000))
