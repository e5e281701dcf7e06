"""For benchmarks: measures in fresh processes, of this tree and of a release beside it."""

import compileall
import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

TREE = Path(__file__).parents[2]
RELEASE = "b5a7b75"  # 0.1.0
SMALL = "--small" in sys.argv

OFFLINE = {
    "OPENBLAS_NUM_THREADS": "1",  # Idle threads that spin would count as CPU time.
    "DO_NOT_TRACK": "1",
    "GRADIO_ANALYTICS_ENABLED": "False",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_MODE": "offline",
    "WANDB_SILENT": "true",
}


@contextmanager
def workspace(commit=RELEASE):
    """A scratch directory, and in it the source of the release at `commit`."""
    with tempfile.TemporaryDirectory() as directory:
        release = Path(directory, "release")
        release.mkdir()
        archive = subprocess.check_output(["git", "archive", commit, "mlmetrics"], cwd=TREE)
        subprocess.run(["tar", "-x"], input=archive, cwd=release, check=True)
        for tree in (release, TREE):
            compileall.compile_dir(tree / "mlmetrics", quiet=1)
        yield Path(directory), release


def environment(tree, **settings):
    own = {name: text for name, text in os.environ.items() if not name.startswith("MLMETRICS_")}
    return own | OFFLINE | {"PYTHONPATH": f"{tree}{os.pathsep}{TREE}", **settings}


def apart(function, *arguments, tree=TREE, **settings):
    """The result of a benchmark's function, in a new process and directory, on `tree`'s package."""
    module = sys.modules[function.__module__].__spec__.name
    code = (
        f"import json, pathlib, sys; from {module} import {function.__name__} as function; "
        "pathlib.Path('result').write_text(json.dumps(function(*json.loads(sys.argv[1]))))"
    )
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-c", code, json.dumps(arguments, default=str)]
        env = environment(tree, **settings)
        done = subprocess.run(command, cwd=scratch, env=env, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return json.loads(Path(scratch, "result").read_text())


def command(*arguments, tree=TREE):
    """The CPU seconds and peak megabytes of a whole `mlmetrics` command."""
    # The peak that a parent is told of can be its own, so the command reports it.
    code = (
        "import sys, time; from mlmetrics.cli import main; assert main() == 0; "
        "peak = open('/proc/self/status').read().split('VmHWM:')[1].split()[0]; "
        "print(time.process_time(), int(peak) / 1024, file=sys.stderr)"
    )
    with tempfile.TemporaryDirectory() as scratch:
        line = [sys.executable, "-c", code, *map(str, arguments)]
        done = subprocess.run(line, cwd=scratch, env=environment(tree), capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return tuple(map(float, done.stderr.split()[-2:]))


def least(*measures, turns=3):
    """Each one's least result. They take turns, so that a slow spell falls on all alike."""
    rounds = [[measure() for measure in measures] for _ in range(1 if SMALL else turns)]
    return [min(results) for results in zip(*rounds, strict=True)]


def megabytes(field):
    """A figure of this process, such as VmRSS or VmHWM."""
    line = next(x for x in Path("/proc/self/status").read_text().splitlines() if field in x)
    return int(line.split()[1]) / 1024
