"""The public EpochTracker, as an adapter in another package uses it."""

import pytest

from mlmetrics.adapters import EpochTracker
from mlmetrics.adapters.loop import Loop
from mlmetrics.testing import capture
from tests.support import pairs

BATCHES = [(4, 1.0), (4, 2.0), (2, 9.0)]


def points(view):
    return {n: pairs(h) for n, h in view.histories().items() if "perf/" not in n}


def test_events_give_the_same_metrics_as_a_loop():
    options = {"every_n_steps": 2, "prefix": "student"}
    with capture() as from_loop:
        loop = Loop(**options)
        for _ in loop.epochs(2):
            for size, value in loop.train(BATCHES):
                loop.log(acc=value, lr=0.5, n=size)
            for size, value in loop.val(BATCHES):
                loop.log(acc=value, n=size)
    with capture() as from_events:
        tracker = EpochTracker(rates=lambda: {"learning_rate": 0.5}, **options)
        tracker.start()
        for _ in range(2):
            tracker.begin_epoch()
            for size, value in BATCHES:
                tracker.add({"acc": value}, weight=size)
                tracker.advance(tracker.step + 1, samples=size)
            tracker.end_epoch()
            tracker.begin_pass("validation")
            for size, value in BATCHES:
                tracker.add({"acc": value}, weight=size)
            tracker.end_pass()
        tracker.close()
    assert points(from_events) == points(from_loop)
    assert points(from_events)["student/val/accuracy"] == [(3, 3), (6, 3)]


def test_an_epoch_before_start_is_refused():
    with pytest.raises(RuntimeError, match=r"start\(\)"):
        EpochTracker().begin_epoch()
