"""Small runs, for tests that need some to be there."""

import signal

import mlmetrics
from tests.support import run_script


def record(run_id, points=3, *, job="job", state=None, **options):
    """A run whose loss is its step, from 1."""
    run = mlmetrics.Run(job, run_id, **options)
    for step in range(1, points + 1):
        run.log("loss", step, step=step)
    run.finish(state)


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
