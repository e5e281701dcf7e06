"""Tests that choose runs."""

import math
from array import array

import pytest

import mlmetrics
from mlmetrics._model.where import parse, select
from tests.support.views import view

RUNS = [
    view(
        {"val/loss": [0.2, 0.5], "flux": [9, 1], "lr": 5.0, "loss": 1, "f1": array("f", [0.7])[0]},
        {"lr": 0.001, "opt": {"name": "adam"}, "amp": True, "layers": [64, 32], "loss": "mse"},
        run_id="a",
        labels={"team": "vision", "version": "1.10"},
        name="first try",
    ),
    view(
        {"val/loss": [0.9, 0.4], "flux": [1, 9], "loss": 3},
        {"lr": "1e-2", "opt": {"name": "a<b"}, "amp": 1, "a=b": 2, "clip": None, "seed": 2**60},
        run_id="b",
        labels={"version": "1.1"},
        state="failed",
    ),
    view({"val/loss": math.nan}, {"lr": 1, "seed": 2**60 + 1}, run_id="c", job="other"),
]


@pytest.mark.parametrize(
    ("tests", "ids"),
    [
        ("lr<0.01", "a"),
        (" lr <= 0.01 ", "ab"),
        ("lr==1.0", "c"),
        ("lr=0.01", "b"),
        (["lr>0.001", "state=FINISHED"], "c"),
        ("state!=failed", "ac"),
        ("job=other", "c"),
        ("name=first try", "a"),
        ("opt.name=adam", "a"),
        ("opt.name='a<b'", "b"),
        ("'a=b'>1", "b"),
        ("amp=true", "a"),
        ("amp=1", "b"),
        ("clip=None", "b"),
        ("layers=[64,32]", "a"),
        (f"seed={2**60}", "b"),
        ("team=vision", "a"),
        ("team!=vision", "bc"),
        ("label.version=1.1", "b"),
        ("val/loss<0.3", "a"),
        ("last.val/loss<0.45", "b"),
        ("max.val/loss>0", "ab"),
        ("val/loss=nan", "c"),
        ("flux>5", "b"),
        ("f1>=0.7", "a"),
        ("f1<0.7", ""),
        ("metric.lr>2", "a"),
        ("loss=mse", "a"),
        ("metric.loss>2", "b"),
    ],
)
def test_a_test_chooses_runs(tests, ids):
    assert "".join(run.run_id for run in select(RUNS, parse(tests))) == ids


@pytest.mark.parametrize(
    ("test", "message"),
    [
        ("lr", "not one test"),
        ("lr<", "not one test"),
        ("<3", "not one test"),
        ("lr=>3", "not one test"),
        ("lr<0.1 and amp=true", "not one test"),
        ("lr<2*3", "needs a number after <"),
        ("seed=0,1", "needs a number, since the param 'seed' is one"),
        ("loss<2", "write metric.loss"),
        ("state=done", "state must be one of"),
        ("rl<1", "no run has a param, label or metric 'rl'; the names are .*'lr'"),
        pytest.param("lr=" + "(" * 10**6, "at most 4,096 characters", id="long"),
    ],
)
def test_a_bad_test_is_an_error_that_says_why(test, message):
    with pytest.raises((ValueError, LookupError), match=message):
        select(RUNS, parse(test))


def test_a_name_that_no_run_has_yet_can_be_waited_for():
    assert select(RUNS, parse("later>1"), strict=False) == []


def test_a_reader_takes_tests():
    for lr in (0.1, 0.001):
        with mlmetrics.Run("job", str(lr), params={"lr": lr}) as run:
            run.log("loss", 1 - lr)
    reader = mlmetrics.read()
    assert [v.run_id for v in reader.runs(where=["lr<0.01", "state=finished"])] == ["0.001"]
    assert reader.best("loss", where="lr<0.01").run_id == "0.001"
    with pytest.raises(LookupError, match="no runs where 'lr>1'"):
        reader.best("loss", where="lr>1")
