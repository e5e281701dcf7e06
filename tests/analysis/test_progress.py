from dataclasses import replace

import pytest

from mlmetrics._model import Attempt
from mlmetrics._model.loader import HistoryLoader
from mlmetrics.analysis import progress
from mlmetrics.readers import RunView
from mlmetrics.readers._view import without_history


def running(points, **fields):
    """A run that began at time 0, with a loss at each (step, time)."""
    fields = {"state": "running", "total_steps": 1000, **fields}
    metrics = {"loss": [(step, 1, at) for step, at in points], "system/cpu": [(5000, 1, 1)]}
    return RunView.from_points("job", "run", metrics, start_time=0, **fields)


@pytest.mark.parametrize(
    ("points", "fraction", "left"),
    [
        ([(1, 600), (250, 1098)], 0.25, 1500),  # It took ten minutes to start.
        ([(900, 5), (950, 105)], 0.95, 100),  # It began from another run's checkpoint.
        ([(10, 5)], 0.01, None),
        ([(10, 5), (1200, 9)], 1, None),
    ],
)
def test_the_time_left_follows_from_the_pace_of_training(points, fraction, left):
    found = progress(running(points))
    assert (found.fraction, found.seconds_left) == (fraction, left)


def test_a_resumed_run_has_the_pace_of_its_own_attempt():
    run = running([(1, 1), (400, 4000), (410, 9010), (500, 9100)])
    run = replace(run, attempts=(Attempt(1, 0, 4000), Attempt(2, 9000, 9100, resume_step=400)))
    assert progress(run).seconds_left == 500
    assert progress(replace(run, loader=HistoryLoader(without_history("none")))).seconds_left == 500


def test_there_is_no_progress_without_a_total_and_no_time_left_after_the_end():
    assert progress(running([(1, 1), (2, 2)], total_steps=None)) is None
    assert progress(running([(1, 1), (2, 2)], state="lost")).seconds_left is None
