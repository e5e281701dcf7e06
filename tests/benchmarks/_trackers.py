"""Each tracker behind one interface. All write to the working directory, and start no server."""

import os
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

PEERS = ("expman-rs", "trackio", "wandb", "SummaryWriter", "tensorboardX", "mlflow")


class Tracker(NamedTuple):
    log_many: Callable  # (mapping, step)
    close: Callable
    log: Callable | None = None  # (name, value, step), where that is not a mapping of one


def open_tracker(name):
    """A new run, with the tracker's default settings unless a comment says otherwise."""
    if name == "mlmetrics":
        import mlmetrics

        mlmetrics.init()
        return Tracker(mlmetrics.log, mlmetrics.finish, mlmetrics.log)
    if name == "expman-rs":
        import expman

        # Like mlmetrics by default, it samples no hardware and leaves the console alone.
        run = expman.Experiment("bench", redirect_console=False, system_metrics_interval_secs=0)
        return Tracker(run.log_vector, run.close)
    if name in ("SummaryWriter", "tensorboardX"):
        sys.modules["tensorflow"] = None  # Both are quicker without it.
        module = import_module("torch.utils.tensorboard" if name == "SummaryWriter" else name)
        writer = module.SummaryWriter("events")

        def add_each(values, step):
            for tag, value in values.items():
                writer.add_scalar(tag, value, step)

        return Tracker(add_each, writer.close, writer.add_scalar)
    os.environ["TRACKIO_DIR"] = os.getcwd()
    tracker = import_module(name)
    if name == "mlflow":
        tracker.set_tracking_uri("sqlite:///mlflow.db")
        tracker.config.enable_async_logging()  # Otherwise each call waits for the database.
        tracker.start_run()

        def close():
            tracker.flush_async_logging()
            tracker.end_run()

        return Tracker(tracker.log_metrics, close, tracker.log_metric)
    return Tracker(tracker.init(project="bench").log, tracker.finish)


def count_stored(name, directory, metric):
    """How many points of `metric` can be read from what the tracker has left in `directory`."""
    import sqlite3

    import mlmetrics

    directory = Path(directory)
    if name == "expman-rs":
        import expman

        (run,) = directory.rglob("run.yaml")
        return sum(row.get(metric) is not None for row in expman.read_metrics(str(run.parent)))
    if name in ("trackio", "mlflow"):
        (path,) = directory.glob("*.db")
        column = "key" if name == "mlflow" else "CAST(metrics AS TEXT)"
        query = f"SELECT count(*) FROM metrics WHERE instr({column}, ?)"
        return sqlite3.connect(path).execute(query, [metric]).fetchone()[0]
    folder = {"mlmetrics": ".mlmetrics", "wandb": "wandb"}.get(name, "events")
    views = mlmetrics.read(directory / folder).runs()
    return sum(view.metrics[metric].count for view in views if metric in view.metrics)
