"""Runs the `mlmetrics` command, in this process or in a real one."""

import io
import json
import os
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

from mlmetrics.cli import main


class Result(NamedTuple):
    out: str
    err: str

    def json(self):
        """Standard output, which must be JSON by the standard: no bare NaN."""
        return json.loads(self.out, parse_constant=_refuse)


def _refuse(constant):
    raise AssertionError(f"{constant} is not JSON")


def cli(*args, status=0):
    """The output of the command, run in this process. It must end with `status`."""
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        ended = main([str(arg) for arg in args])
    assert ended == status, f"exit status {ended}\n{out.getvalue()}\n{err.getvalue()}"
    return Result(out.getvalue(), err.getvalue())


def start_cli(*args, env=None, **options):
    """The command in a process of its own, for `wait_for`."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    return subprocess.Popen(
        [sys.executable, "-m", "mlmetrics", *map(str, args)],
        env={**os.environ, **(env or {})},
        **{**pipes, **options},
    )
