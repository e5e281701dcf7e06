"""What tests share: optional packages, waiting, and scripts in real processes."""

import importlib
import importlib.util
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def missing(what):
    """Skip for lack of `what`, except in CI, where everything must run."""
    if os.environ.get("CI"):
        pytest.fail(f"{what} is missing", pytrace=False)
    pytest.skip(f"{what} is missing", allow_module_level=True)


def need(*packages):
    """As `require`, for packages that only a subprocess imports."""
    for package in packages:
        if importlib.util.find_spec(package.partition(".")[0]) is None:
            missing(package)


def require(module):
    need(module)
    return importlib.import_module(module)


def until(condition, timeout=60.0):
    """The first true result of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


def start_script(source, *args, env=None, name="train.py", python=sys.executable, prefix=()):
    """Write `source` to a file in the working directory and start it."""
    Path(name).write_text(textwrap.dedent(source), encoding="utf-8")
    return subprocess.Popen(
        [*prefix, python, name, *map(str, args)],
        env={**os.environ, **(env or {})},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def wait_for(process, *, status=0, timeout=240):
    """The output of a process, which must end with `status`."""
    try:
        out, err = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired as error:
        # Its message leaves out the output, and pytest shows what is printed.
        for output in filter(None, (error.stdout, error.stderr)):
            print(output[-20_000:].decode(errors="replace"))
        raise
    finally:
        process.kill()
    assert process.returncode == status, f"exit status {process.returncode}\n{out}\n{err}"
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def run_script(source, *args, status=0, timeout=240, **options):
    return wait_for(start_script(source, *args, **options), status=status, timeout=timeout)


def pairs(history):
    """(step, value) of each point, to compare histories without their times."""
    return [(point.step, point.value) for point in history]
