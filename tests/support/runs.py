"""Small runs, for tests that need some to be there."""

import json
import signal
from pathlib import Path

import mlmetrics
from tests.support import run_script


def record(run_id, points=3, *, job="job", state=None, **options):
    """A run whose loss is its step, from 1."""
    run = mlmetrics.Run(job, run_id, **options)
    for step in range(1, points + 1):
        run.log("loss", step, step=step)
    run.finish(state)


def written(path="out.jsonl"):
    """The steps that a jsonl sink has written so far, by run."""
    lines = Path(path).read_text().split("\n")[:-1] if Path(path).exists() else []
    steps = {}
    for row in map(json.loads, lines):
        steps.setdefault(row["run_id"], []).append(row["global_step"])
    return steps


def killed_run(run_id, points=3):
    """As `record`, in a process that is then killed."""
    source = f"""
        import os, signal, mlmetrics
        mlmetrics.init("job", {run_id!r})
        for step in range(1, {points} + 1):
            mlmetrics.log("loss", step, step=step)
        mlmetrics.flush()
        os.kill(os.getpid(), signal.SIGKILL)
    """
    run_script(source, status=-signal.SIGKILL)
