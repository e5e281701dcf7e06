"""What a Ray worker knows and does not tell: the user's directory, and when Ray ends the process.

Ray runs a trial or a training function in a temporary directory, and kills the process afterwards,
so no exit handler runs. Its callbacks are for the driver to give, which this package cannot.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from mlmetrics._host.interrupts import suppress


def start_directory() -> str:
    """In a worker of Ray Tune or Train: the directory that relative paths mean. Else ""."""
    if "ray" not in sys.modules:
        return ""
    if _train_worker() is None:
        return os.environ.get("TUNE_ORIG_WORKING_DIR", "")
    with suppress(AttributeError, IndexError):
        # The driver's directory is last, unless the job has been uploaded.
        paths = _process().core_worker.get_job_config().py_driver_sys_path
        if paths and os.path.isdir(paths[-1]):
            return str(paths[-1])
        storage = _train_context().storage_context
        if os.path.isdir(storage.experiment_fs_path):
            return str(storage.experiment_fs_path)
    return ""


def on_train_end(on_end: Callable[[BaseException | None, bool], None]) -> None:
    """In a worker of Ray Train: call `on_end` before Ray kills it. Ray waits 5 seconds for that.

    `on_end` gets the training function's exception, and whether the function is still running.
    """
    if (worker := _train_worker()) is None:
        return
    runner = _train_context().execution_context.training_thread_runner

    def report() -> None:
        error = runner.get_error()
        on_end(getattr(error, "_base_exc", error), runner.is_running())

    worker._callbacks.append(SimpleNamespace(before_worker_shutdown=report))


def _process() -> Any:
    return sys.modules["ray"]._private.worker.global_worker


def _train_context() -> Any:
    return sys.modules["ray.train.v2._internal.execution.context"].get_train_context()


def _train_worker() -> Any:
    """This process's actor, if it is a worker of Ray Train."""
    with suppress(AttributeError, KeyError):
        actor = _process().actors[_process().actor_id]
        if any(kind.__name__ == "RayTrainWorker" for kind in type(actor).__mro__):
            return actor
    return None
