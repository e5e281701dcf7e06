"""Runs made in memory, for tests of what is decided from them."""

from dataclasses import replace
from itertools import count

from mlmetrics import Point
from mlmetrics._model.attempts import Attempt, Unknown
from mlmetrics._model.digest import Digest
from mlmetrics.readers import RunView

_STARTS = count(1_700_000_000, 1000)


def view(metrics, params=None, *, run_id=None, job="job", seconds_a_step=1, **fields):
    """A run that started after all those before it.

    Each metric is a value, a list of those of the steps from 1, or a mapping of steps to values.
    """
    start, points = next(_STARTS), {}
    for name, values in metrics.items():
        if not isinstance(values, dict):
            values = dict(enumerate(values if isinstance(values, list) else [values], 1))
        points[name] = [(s, value, start + s * seconds_a_step) for s, value in values.items()]
    run_id = run_id or f"run-{start}"
    return RunView.from_points(job, run_id, points, params=params, start_time=start, **fields)


def partial(run, metric, floor, ceiling):
    """The run after a resume that has lost points of the metric, whose values lay in this range."""
    summary = run.metrics[metric]
    low, high = (Point(1, value, run.start_time) for value in (summary.min, summary.max))
    digest = Digest(1, low, low, high, 1, 1, 1, 1, floor=floor, ceiling=ceiling)
    attempts = [Attempt(1, run.start_time, run.end_time)]
    return replace(run, partial=True, attempts=attempts, unknown=Unknown(False, {metric: digest}))


def seeds(values, metric="val/accuracy", **params):
    """A run for each value, with the seeds from 0."""
    return [view({metric: value}, {**params, "seed": seed}) for seed, value in enumerate(values)]
