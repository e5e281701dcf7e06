"""What each tracker loses when the training process is killed with SIGKILL.

With `--close` the runs are closed instead, which shows that the counting misses nothing.
"""

import itertools
import random
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

from tests.benchmarks import report
from tests.benchmarks._measuring import SMALL, TREE, environment
from tests.benchmarks._trackers import PEERS, count_stored, open_tracker

NAMES = ["loss", "accuracy", "lr"]
PAUSE, SECONDS = 0.05, 6


def train(name, last):
    """Logs until it is killed or at the step `last`, and notes each call that has returned."""
    tracker = open_tracker(name)
    Path("ready").touch()
    sys.stdin.readline()
    with open("returned", "wb", buffering=0) as returned:
        for step in itertools.islice(itertools.count(1), last):
            tracker.log_many({name: random.random() for name in NAMES}, step)
            returned.write(b".")
            time.sleep(PAUSE)
    tracker.close()


def turn(names, closes):
    """For each tracker, the calls that had returned and those of them that cannot be read."""
    with ExitStack() as stack:
        folders = {n: Path(stack.enter_context(tempfile.TemporaryDirectory())) for n in names}
        quiet = dict.fromkeys(["stdout", "stderr"], subprocess.DEVNULL)
        processes = []
        for name, folder in folders.items():
            code = f"from {__spec__.name} import train; train({name!r}, {40 if closes else None})"
            options = {"cwd": folder, "env": environment(TREE), "stdin": subprocess.PIPE, **quiet}
            processes.append(psutil.Popen([sys.executable, "-c", code], **options))
            stack.callback(lambda process=processes[-1]: process.poll() is None and process.kill())
        while not all((folder / "ready").exists() for folder in folders.values()):
            assert all(process.poll() is None for process in processes), "a tracker has failed"
            time.sleep(0.1)
        for process in processes:
            process.stdin.close()
        time.sleep(SECONDS + random.random())
        # A helper process, such as wandb's, is left to save what it can.
        helpers = [child for process in processes for child in process.children(recursive=True)]
        for process in () if closes else processes:
            process.kill()
        for process in processes:
            process.wait(60)
        for helper in psutil.wait_procs(helpers, timeout=10)[1]:
            helper.kill()
        found = []
        for name, folder in folders.items():
            returned = (folder / "returned").stat().st_size
            found.append((returned, max(returned - count_stored(name, folder, NAMES[-1]), 0)))
        return found


def main():
    names = ["mlmetrics", *([name for name in PEERS if name in sys.argv] or PEERS)]
    turns = [turn(names, "--close" in sys.argv) for _ in range(1 if SMALL else 3)]
    for name, results in zip(names, zip(*turns, strict=True), strict=True):
        returned, lost = zip(*results, strict=True)
        title = f"{name}: calls lost of about {sum(returned) // len(turns)}, at most"
        report(title, max(lost), at_most=0 if name == "mlmetrics" else None)
        report("  at least", min(lost))


if __name__ == "__main__":
    main()
