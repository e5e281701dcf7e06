"""Trials of a search that run on several threads at once."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest

import mlmetrics
from mlmetrics.adapters._common.trials import Trial


@pytest.mark.parametrize("start", ["with", "init", "none"])
def test_a_trial_that_begins_during_another_has_the_same_parent(start, warnings_):
    parent = None if start == "none" else mlmetrics.init("j", "parent")
    first_began, second_began = threading.Event(), threading.Event()

    def fit(began):
        trial = Trial()
        began.set()
        assert second_began.wait(60)
        trial.end()
        return trial.parent and trial.parent.run_id

    with parent if start == "with" else nullcontext(), ThreadPoolExecutor(2) as pool:
        first = pool.submit(fit, first_began)
        assert first_began.wait(60)
        parents = [pool.submit(fit, second_began).result(), first.result()]
    assert parents == [parent and "parent"] * 2
    assert warnings_() == []
