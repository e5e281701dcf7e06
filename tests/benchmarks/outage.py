"""Twenty short trials with the gateway down, as a ratio to the same trials with it up.

The one trial that meets the outage first, and waits the whole exit timeout, is reported apart.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time

import mlmetrics
from tests.benchmarks import report
from tests.benchmarks._measuring import TREE, environment
from tests.support.servers import Gateway

TRIALS = 20
SCRIPT = """
import sys, time, mlmetrics
for name in sys.argv[1:]:
    with mlmetrics.init("sweep", name):
        for step in range(1, 31):
            time.sleep(0.01)
            mlmetrics.log("loss", 1 / step, step)
"""


def train(gateway, directory, groups):
    """The seconds that it takes, with a process for each group of trials."""
    settings = environment(TREE, MLMETRICS_PUSHGATEWAY=gateway.url, MLMETRICS_DIR=directory)
    began = time.monotonic()
    for names in groups:
        command = [sys.executable, "-c", SCRIPT, *names]
        subprocess.run(command, env=settings, check=True, capture_output=True)
    return time.monotonic() - began


def main():
    names = [f"trial-{number}" for number in range(TRIALS)]
    for where, groups in ("one process", [names]), ("20 processes", [[name] for name in names]):
        with tempfile.TemporaryDirectory() as root, Gateway(root) as gateway:
            up = train(gateway, os.path.join(root, "up"), groups)
            report(f"{TRIALS} trials in {where}, gateway up", up, "s")
            for fault in "hangs", "refuses":
                directory = os.path.join(root, fault)
                gateway.process.send_signal(signal.SIGSTOP) if fault == "hangs" else gateway.stop()
                report("  the first trial", train(gateway, directory, [["first"]]), "s")
                ratio = train(gateway, directory, groups) / up
                report(f"  gateway {fault}", ratio, "times", at_most=1.5)
                gateway.stop()
                gateway.start()
                train(gateway, directory, [["next"]])
                sent = len(mlmetrics.read(gateway.url).runs()) - 2
                report("    sent by the next run", sent, "runs", at_least=TRIALS)


if __name__ == "__main__":
    main()
