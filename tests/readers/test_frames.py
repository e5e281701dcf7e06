import math
import sys

import pytest

import mlmetrics
from tests.support import require


@pytest.fixture
def reader():
    with mlmetrics.Run("job", "a", params={"lr": 0.1, "state": "x"}, labels={"team": "v"}) as run:
        for loss in (3.0, 1.0, math.nan):
            run.log("loss", loss)
        run.log("accuracy", 0.5, step=2**53)
    with mlmetrics.Run("other", "b"):
        yield mlmetrics.read()


def test_a_reader_gives_a_row_for_each_run(reader):
    require("pandas")
    frame = reader.to_pandas()
    assert list(frame["state"]) == ["finished", "running"]
    first = frame.iloc[0]
    assert (first["param.lr"], first["param.state"], first["label.team"]) == (0.1, "x", "v")
    assert (first["min.loss"], first["min_step.loss"], first["step.loss"]) == (1.0, 2, 3)
    assert first["start_time"].timestamp() == pytest.approx(reader.run("a").start_time, abs=1e-5)
    assert frame.iloc[1][["end_time", "param.lr", "min.loss"]].isna().all()
    assert list(reader.to_pandas("other")["run_id"]) == ["b"]


def test_a_run_gives_a_row_for_each_point(reader):
    require("pandas")
    frame = reader.run("a").to_pandas()
    assert list(frame["metric"]) == ["accuracy", "loss", "loss", "loss"]
    assert list(frame["step"]) == [2**53, 1, 2, 3]
    assert list(frame["value"]) == pytest.approx([0.5, 3, 1, math.nan], nan_ok=True)
    logged = reader.run("a").history("accuracy")[0].timestamp
    assert frame["timestamp"][0].timestamp() == pytest.approx(logged, abs=1e-5)
    assert frame.pivot(index="step", columns="metric", values="value")["loss"][2] == 1


def test_empty_frames_have_their_columns(reader):
    require("pandas")
    assert list(reader.run("b").to_pandas()) == ["metric", "step", "value", "timestamp"]
    assert list(reader.to_pandas("none")["run_id"]) == []


def test_without_pandas_the_message_says_what_to_install(reader, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    for thing in (reader, reader.run("a")):
        with pytest.raises(ImportError, match="pip install pandas"):
            thing.to_pandas()


def test_reprs_are_readable(reader):
    view = reader.run("a")
    assert repr(view) == (
        "RunView(job='job', run_id='a', state='finished', params={'lr': 0.1, 'state': 'x'}, "
        "last={'loss': nan, 'accuracy': 0.5})"
    )
    assert repr(view.metrics["loss"]) == (
        "Summary(last=nan at step 3, min=1 at step 2, max=3 at step 1, count=3)"
    )


def test_the_repr_of_a_huge_run_is_short():
    with mlmetrics.Run("job", "huge", params={f"p{n}": "x" * 500 for n in range(1000)}) as run:
        run.log_many({f"{'long/' * 40}{number}": number for number in range(10_000)})
    text = repr(mlmetrics.read().run("huge"))
    assert len(text) < 700
    assert text.endswith("... 9,995 more})")
