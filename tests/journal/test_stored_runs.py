"""Runs as released versions stored them. Never regenerate these; add a folder for a new format."""

import math
import shutil

import pytest

import mlmetrics
from tests.support import ROOT, pairs


@pytest.fixture(params=["with checkpoints", "journals alone"])
def stored(request):
    ignored = shutil.ignore_patterns("run.json") if request.param == "journals alone" else None
    shutil.copytree(ROOT / "tests/fixtures/format-1", ".mlmetrics", ignore=ignored)
    return mlmetrics.read()


def test_a_resumed_run_of_format_1_reads_whole(stored, warnings_):
    view = stored.run("trial 1")
    assert (view.job, view.state, view.stop_reason) == ("Digits/v1", "stopped", "enough")
    assert (view.params, view.labels) == (
        {"lr": 0.05, "model.layers": [64, 10]},
        {"team": "vision"},
    )
    assert {name: pairs(history) for name, history in view.histories().items()} == {
        "train/loss": [(1, 1), (2, 1 / 2), (3, 1 / 3), (4, 1 / 4), (5, math.inf), (6, 1 / 8)],
        "准确率": [(step, step / 8) for step in range(1, 5)],
        "worker": [(5, 2)],
    }
    assert len(view.history("train/loss", superseded=True)) == 8
    loss = view.metrics["train/loss"]
    assert (loss.last, loss.count, loss.min_step, loss.max) == (1 / 8, 6, 6, 1)
    assert view.start_time < loss.timestamp < view.end_time
    assert not warnings_()


def test_a_killed_run_of_format_1_reads_and_resumes(stored):
    assert stored.run("killed").state == "lost"
    with mlmetrics.init("digits", "killed"):
        mlmetrics.log("loss", 0.25)
    assert str(pairs(stored.run("killed").history("loss"))) == "[(1, 0.5), (2, nan), (3, 0.25)]"


@pytest.fixture(params=["with checkpoints", "journals alone"])
def second(request):
    ignored = shutil.ignore_patterns("run.json") if request.param == "journals alone" else None
    shutil.copytree(ROOT / "tests/fixtures/journals-0.2.0", ".mlmetrics", ignore=ignored)
    return mlmetrics.read()


def test_the_runs_of_the_second_release_keep_their_ends(second, warnings_):
    assert {view.run_id: (view.state, str(view.error or "")) for view in second.runs()} == {
        "first": ("failed", "ValueError: no data (at step 3)"),
        "hidden-exit": ("failed", "SystemExit: exit status 4 (at step 7)"),
        "hidden-success": ("finished", ""),
        "carried": ("finished", ""),
        "changed": ("stopped", ""),
        "both-count": ("finished", ""),
    }
    assert not warnings_()


def test_the_runs_of_the_second_release_keep_their_points_and_descriptions(second):
    assert pairs(second.run("first").history("loss")) == [(1, 0.5), (2, 0.25), (3, 0.125)]
    assert len(second.run("both-count").history("loss", superseded=True)) == 5
    carried = second.run("carried").metrics["loss"]
    assert (carried.count, carried.min, carried.last) == (3, 0.25, 0.3)
    changed = second.run("changed")
    assert pairs(changed.history("loss")) == [(1, 0.3), (2, 0.15)]
    assert (changed.name, changed.note, changed.labels) == ("Renamed", "again", {"keep": "yes"})
    assert (changed.params, changed.earlier_params) == ({"lr": 0.2}, {1: {"lr": 0.1}})


@pytest.mark.parametrize("left_out", [(), ("run.json",)])
def test_a_run_of_format_2_reads_whole_and_resumes(left_out, warnings_):
    ignored = shutil.ignore_patterns(*left_out)
    shutil.copytree(ROOT / "tests/fixtures/format-2", ".mlmetrics", ignore=ignored)
    with mlmetrics.init("digits", "wide"):
        mlmetrics.log("w7", -1.0, 5)
    view = mlmetrics.read().run("wide")
    assert pairs(view.history("w7")) == [(1, 7), (2, 14), (3, 0.5), (4, 0.5), (5, -1)]
    assert len(view.history("w39", superseded=True)) == 5
    assert [each.state for each in view.attempts] == ["failed", "finished", "finished"]
    assert [alert.message for alert in view.alerts] == ["Shard 7 is short."]
    assert [point.value.text for point in view.media_history("sample")] == ["short", "long " * 300]
    assert view.media_history("weights")[0].value.max == 3 and not warnings_()
