import tempfile
from pathlib import Path

import pytest

import mlmetrics
from mlmetrics.testing import capture
from tests.support import pairs
from tests.support.faults import Memory


def test_the_view_is_live_inside_the_block_and_kept_after_it(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with capture() as view:
        mlmetrics.log("m", 1.0)
        assert (view.metrics["m"].last, view.state) == (1, "running")
        mlmetrics.log("m", 2.0)
    assert isinstance(view, mlmetrics.RunView)
    assert (pairs(view.history("m")), view.state) == ([(1, 1), (2, 2)], "finished")
    assert not list(Path().iterdir())


def test_code_that_calls_init_reaches_no_sink_or_directory(monkeypatch):
    monkeypatch.setenv("MLMETRICS_DISABLED", "1")
    sink = Memory()
    with capture() as view:
        mlmetrics.log("m", 1.0)
        mlmetrics.init("job", "r", dir="out", params={"lr": 1}, sinks=[sink])
        mlmetrics.log("m", 2.0)
    assert (view.job, view.run_id, view.params, view.metrics["m"].count) == (
        "job",
        "r",
        {"lr": 1},
        2,
    )
    assert (sink.batches, list(Path().iterdir())) == ([], [])


def test_the_surrounding_run_is_left_alone():
    with mlmetrics.init():
        with pytest.raises(ValueError), capture() as view:
            mlmetrics.log("inside", 1.0)
            raise ValueError
        mlmetrics.log("outside", 1.0)
    assert (list(view.metrics), view.state) == (["inside"], "failed")
    assert [list(view.metrics) for view in mlmetrics.read().runs()] == [["outside"]]
