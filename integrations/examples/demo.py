"""Train one classifier in three frameworks, and print the runs as a tuner reads them.

They are read from MLMETRICS_PUSHGATEWAY if that is set, else from a Pushgateway started here if
one is installed, else from the local directory. Then run a small sweep, and write its report.
"""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import mlmetrics.cli

HERE = Path(__file__).resolve().parent
FRAMEWORKS = ("keras", "pytorch", "tensorflow")
JOB = "demo"
TOLERANCE = 1e-4


@contextlib.contextmanager
def pushgateway():
    """The URL of a Pushgateway, or None."""
    if url := os.environ.get("MLMETRICS_PUSHGATEWAY"):
        yield url if "://" in url else f"http://{url}"
        return
    path = os.pathsep.join([*os.get_exec_path(), str(HERE.parents[1] / ".venv/servers/bin")])
    programs = (shutil.which(name, path=path) for name in ("prometheus-pushgateway", "pushgateway"))
    if not (program := next(filter(None, programs), None)):
        yield None
        return
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = probe.getsockname()
    flags = ["--web.listen-address={}:{}".format(*address), "--persistence.file="]
    with subprocess.Popen([program, *flags], stderr=subprocess.DEVNULL) as server:
        try:
            yield "http://{}:{}".format(*address) if comes_up(server, address) else None
        finally:
            server.terminate()


def comes_up(server, address):
    deadline = time.monotonic() + 30
    while server.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError), socket.create_connection(address, timeout=1):
            return True
        time.sleep(0.05)
    print(f"{server.args[0]} did not start, so the demo goes on without it.")
    return False


def train(framework, run_id, url):
    print(f"Training with {framework}: integrations/examples/{framework}/train.py", flush=True)
    env = {**os.environ, "MLMETRICS_JOB": JOB, "MLMETRICS_RUN_ID": run_id}
    if url:
        env["MLMETRICS_PUSHGATEWAY"] = url
    script = [sys.executable, HERE / framework / "train.py"]
    result = subprocess.run(script, env=env, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{result.stdout}{result.stderr}\nThe {framework} example failed.")


def compare(views):
    """Print the last values side by side. Gives the largest relative difference."""
    print(f"{'metric':26}{'step':>5}", *(f"{name:>12}" for name in FRAMEWORKS), "  difference")
    largest = 0.0
    for name in sorted({name for view in views for name in view.metrics}):
        if name == "perf/data_wait_fraction":
            continue  # Keras and sessions do not show their wait for data.
        summaries = [view.metrics.get(name) for view in views]
        if None in summaries or len({(each.step, each.count) for each in summaries}) > 1:
            sys.exit(f"The runs do not all have {name} at the same steps.")
        row = [f"{name:26}{summaries[0].step:5}"]
        if name.startswith("perf/"):
            row += [f"{each.last:12,.0f}" for each in summaries]
        else:
            columns = [[getattr(s, field) for s in summaries] for field in ("last", "min", "max")]
            difference = max((max(c) - min(c)) / (max(map(abs, c)) or 1) for c in columns)
            largest = max(largest, difference)
            row += [*(f"{each.last:12.7f}" for each in summaries), f"{difference:12.1e}"]
        print(*row)
    return largest


def sweep(job):
    """Run the example sweep, say which configuration won, and write the report."""
    print("\nRunning a sweep: integrations/examples/sweep/train.py\n", flush=True)
    env = {**os.environ, "MLMETRICS_JOB": job}
    subprocess.run([sys.executable, HERE / "sweep/train.py"], env=env, check=True)
    report = Path(os.environ.get("MLMETRICS_DIR") or ".mlmetrics", f"{job}.html").expanduser()
    for command in (["compare"], ["report", "-o", str(report)]):
        if status := mlmetrics.cli.main([*command, "--job", job]):
            sys.exit(status)
    print(f"\nOpen {report.absolute().as_uri()}")


def main():
    stamp = time.strftime("%Y%m%d-%H%M%S")
    run_ids = [f"{stamp}-{framework}" for framework in FRAMEWORKS]
    with pushgateway() as url:
        for framework, run_id in zip(FRAMEWORKS, run_ids, strict=True):
            train(framework, run_id, url)
        try:
            reader = mlmetrics.read(url)
            views = [reader.run(run_id, JOB) for run_id in run_ids]
        except Exception as error:
            sys.exit(f"The runs could not be read: {error}")
        print(f"\nAs read from {'the Pushgateway' if url else 'the local directory'}:\n")
        largest = compare(views)
    print(f"\nLargest relative difference in any last, least or greatest value: {largest:.1e}")
    if largest > TOLERANCE:
        sys.exit(f"That is more than the {TOLERANCE:g} that rounding explains.")
    print(f"The runs stay on disk: mlmetrics runs --job {JOB}")
    sweep(f"sweep-{stamp}")


if __name__ == "__main__":
    main()
