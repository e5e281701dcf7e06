"""How did a job of Hydra's `--multirun` end? Hydra raises its exception only after the last job."""

from __future__ import annotations

import sys
from collections.abc import Callable

from mlmetrics._host import calls, frames


def watch(on_end: Callable[[BaseException | None], None]) -> None:
    """If the caller is within such a job, call `on_end` with its exception after its callbacks."""
    frame = frames.caller("hydra", "run_job")
    if frame is None or frame.f_locals.get("job_subdir_key") is None:
        return
    job_return = frame.f_locals.get("ret")

    def report(error: BaseException | None = None) -> None:
        result = getattr(job_return, "_return_value", None)  # The property prints and raises.
        on_end(error or (result if isinstance(result, Exception) else None))

    if sys.version_info >= (3, 12):
        calls.watch(frame, report)
    else:
        from mlmetrics._host.before_312 import hydra_jobs

        hydra_jobs.after_callbacks(frame.f_locals["callbacks"], report)
