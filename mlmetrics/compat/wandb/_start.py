"""Starts, resumes or joins the mlmetrics run behind `wandb.init()`."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import mlmetrics
from mlmetrics._journal import files
from mlmetrics._util.checks import one_of
from mlmetrics._util.env import default_root, env
from mlmetrics._util.files import Descriptor, try_lock, unlock
from mlmetrics._util.threads import wait_until
from mlmetrics.compat.wandb._recorder import Recorder
from mlmetrics.compat.wandb.errors import UnsupportedError, UsageError

# How long a process in shared mode waits for another one to open the run.
_OPENING = 30.0

# `mlmetrics.init` or `mlmetrics.Run`, with the arguments that do not depend on an earlier run.
Opener = Callable[..., mlmetrics.Run]


class Started(NamedTuple):
    """`earlier` is the run as it was, if it is resumed or joined."""

    recorder: Recorder
    job: str
    run_id: str
    earlier: mlmetrics.RunView | None
    first_step: int = 0  # of a run that starts anew


def start(open_run: Opener, job: str | None, run_id: str | None, resume: Any) -> Started:
    """Start a run, or resume one as wandb's argument `resume` asks."""
    if resume:
        one_of(resume, "resume", ("allow", "must", "never", "auto"))
    earlier = _find(job, run_id) if run_id or env("MLMETRICS_RUN_ID") else None
    if resume == "auto" and not (run_id or env("MLMETRICS_RUN_ID")):
        latest = _find(job, None)
        earlier = latest if latest and latest.state in ("failed", "lost", "terminated") else None
    if resume == "must" and not earlier:
        raise UsageError(f"resume='must', but there is no run {run_id!r} in {default_root()}")
    if resume == "never" and earlier:
        raise UsageError(f"resume='never', but there is a run {run_id!r}; give another id")
    if earlier is None:
        return _started(open_run(job, run_id), None)
    # As in wandb, an id that is used again without `resume` starts that run's history anew.
    run = open_run(earlier.job, earlier.run_id, resume_step=None if resume else -1)
    return _started(run, earlier if resume else None)


def rewind(open_run: Opener, job: str | None, moment: str) -> Started:
    """For `resume_from`: resume a run after one of its steps, and supersede the later rows."""
    run_id, step = parse_moment(moment, "resume_from")
    if not (earlier := _find(job, run_id)):
        raise UsageError(f"resume_from: there is no run {run_id!r} in {default_root()}")
    before = Recorder(files.run_directory(default_root(), earlier.job, earlier.run_id))
    if own := [name for note in before.notes() for name in note.get("own_steps", ())]:
        raise UnsupportedError(
            f"resume_from cannot tell which points of {own[0]!r} to keep, as that metric is not "
            "at wandb's steps; use resume='must', or another id"
        )
    started = _started(open_run(earlier.job, earlier.run_id, resume_step=step), earlier)
    started.recorder.note(step=step + 1)
    return started


def fork(open_run: Opener, job: str | None, run_id: str | None, moment: str) -> Started:
    """For `fork_from`: start a branch, whose rows follow that step of its parent."""
    parent_id, step = parse_moment(moment, "fork_from")
    parent = _find(job, parent_id)
    opener = partial(open_run, fork_from=(parent or parent_id, step))
    started = start(opener, parent.job if parent else job, run_id, None)
    return started._replace(first_step=step + 1)


def parse_moment(moment: object, option: str) -> tuple[str, int]:
    """The run id and the step of wandb's `ID?_step=N`."""
    if not (found := re.fullmatch(r"([^?]+)\?_step=(\d{1,15})", str(moment))):
        raise UsageError(f"{option} must be like 'abc123?_step=200', not {moment!r}")
    return found[1], int(found[2])


def start_shared(open_run: Opener, job: str | None, run_id: str, *, is_primary: bool) -> Started:
    """For `mode="shared"`: join the run if another process has it open, or is to open it."""
    with _one_at_a_time():
        found = _find(job, run_id)
        if is_primary and not (found and found.state == "running"):
            job = found.job if found else job
            return _started(open_run(job, run_id, rank=0), found)
        if found is None:  # The primary process comes later, and resumes this.
            run = mlmetrics.Run(job, run_id, rank=0)
            run.finish(timeout=0)
        job = found.job if found else run.job
    directory = files.run_directory(default_root().absolute(), job, run_id)
    return Started(Recorder(directory), job, run_id, found)


def _started(run: mlmetrics.Run, earlier: mlmetrics.RunView | None) -> Started:
    return Started(Recorder.owning(run), run.job, run.run_id, earlier)


def _find(job: str | None, run_id: str | None) -> mlmetrics.RunView | None:
    """The latest run that has this job and id, where they are given."""
    job, run_id = job or env("MLMETRICS_JOB"), run_id or env("MLMETRICS_RUN_ID")
    views = mlmetrics.read().find_runs(job, run_id)
    views = [view for view in views if job in (None, view.job) and run_id in (None, view.run_id)]
    return max(views, key=lambda view: view.start_time, default=None)


@contextmanager
def _one_at_a_time() -> Iterator[None]:
    """Without this, two processes that start together could each find no run, and make two."""
    lock = None
    with suppress(OSError):
        files.make_root(default_root())
        lock = held = Descriptor(default_root() / ".wandb.lock", os.O_RDWR | os.O_CREAT)
        wait_until(lambda: try_lock(held) is not False, time.monotonic() + _OPENING)
    try:
        yield
    finally:
        if lock:
            unlock(lock)
