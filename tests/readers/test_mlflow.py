"""MLflow's stores, written by its own client."""

import math
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import mlmetrics
from tests.support import pairs, require
from tests.support.cli import cli
from tests.support.logs import curves
from tests.support.servers import free_port

mlflow = require("mlflow")


@pytest.fixture(params=["mlruns", "mlflow.db"])
def store(request, monkeypatch):
    """The store's path, its client, and the id of its only run."""
    path = Path(request.param).absolute()
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
        client = mlflow.MlflowClient(f"sqlite:///{path}" if path.suffix else str(path))
    run_id = client.create_run(
        client.create_experiment("air quality"), run_name="first"
    ).info.run_id
    for key, value in {"lr": 1e-5, "layers": [8, 4], "code": "007", "fast": True}.items():
        client.log_param(run_id, key, value)
    client.set_tag(run_id, "team", "vision")
    for step, value in enumerate((0.5, float("nan"), 0.75)):
        client.log_metric(run_id, "val_acc", value, 1700000000000 + step, step)
    return path, client, run_id


def test_a_store_is_read_followed_and_exported(store):
    path, client, run_id = store
    reader = mlmetrics.read(path, canonical=True)
    view = reader.run(run_id, "air quality")
    assert (view.state, view.name, view.labels) == ("running", "first", {"team": "vision"})
    assert view.params == {"lr": 1e-5, "layers": [8, 4], "code": "007", "fast": True}
    assert repr(pairs(view.history("val/accuracy"))) == "[(0, 0.5), (1, nan), (2, 0.75)]"
    export = ("export", f"mlflow={client.tracking_uri}", "--to", "jsonl=out.jsonl")
    assert "Sent 3 points" in cli(*export).err
    client.log_metric(run_id, "val_acc", 1.0, step=3)
    client.set_terminated(run_id, "FAILED")
    assert "Sent 1 point " in cli(*export).err
    assert repr(curves("out.jsonl")) == repr(curves(path))
    assert reader.wait(run_id, timeout=0).state == "failed"
    assert "into the source" in cli("export", path, "--to", export[1], status=2).err
    if path.is_dir():  # As git leaves it.
        shutil.rmtree(next(path.glob(f"*/{run_id}/artifacts")))
        assert repr(curves(path)) == repr(curves("out.jsonl"))


def test_infinities_repeats_and_a_searchs_parent_read_the_same_from_each_store(store):
    path, client, parent = store
    experiment = client.get_run(parent).info.experiment_id
    trial = client.create_run(experiment, tags={"mlflow.parentRunId": parent}).info.run_id
    for step, value in ((1, 0.5), (1, 0.5), (2, math.inf), (3, -math.inf)):
        client.log_metric(trial, "loss", value, 1700000000000 + step, step)
    moved = Path("c++ & 100%20 é#", path.name).absolute()
    os.renames(path, moved)
    uris = mlflow.utils.file_utils
    uri = uris.path_to_local_sqlite_uri(moved) if path.suffix else moved.as_uri()
    for location in (moved, f"mlflow={uri}"):
        view = mlmetrics.read(location).run(trial)
        assert pairs(view.history("loss")) == [(1, 0.5), (2, math.inf), (3, -math.inf)]
        assert view.labels == {"parent": parent}


def test_what_the_sink_has_sent_comes_back_under_its_own_names(monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    with mlmetrics.init("digits", "a", params={"lr": 0.1}, sinks=["mlflow=mlruns"]) as run:
        run.log("loss", 0.5, 1)
        run.stop("good enough")
        assert run.finish(timeout=120)
    view = mlmetrics.read("mlruns").run("a", "digits")
    assert (view.state, view.stop_reason, view.params) == ("stopped", "good enough", {"lr": 0.1})


def test_what_is_no_store_is_left_as_it_is():
    with closing(sqlite3.connect("other.db")) as database:
        database.execute("CREATE TABLE notes (text)")
    before = Path("other.db").read_bytes()
    for location in ("sqlite:///other.db", "mlflow=missing"):
        with pytest.raises(ValueError, match="is not an MLflow store"):
            mlmetrics.read(location)
    assert Path("other.db").read_bytes() == before and not Path("missing").exists()


def test_a_server_that_is_down_is_an_outage():
    with pytest.raises(ConnectionError, match="MLflow cannot read"):
        mlmetrics.read(f"mlflow=http://127.0.0.1:{free_port()}").runs()


def test_reading_changes_nothing_in_a_store_of_an_older_mlflow_or_from_git(store):
    path, _, run_id = store
    copy = Path("copy", path.name).absolute()
    copy.parent.mkdir()
    if path.is_dir():
        shutil.copytree(path, copy, ignore=shutil.ignore_patterns(".trash", "models"))
    else:
        shutil.copy(path, copy)
        with closing(sqlite3.connect(copy)) as database:
            database.execute("DROP TABLE logged_model_tags")

    def contents():
        return {each: each.is_file() and each.read_bytes() for each in Path().rglob("*")}

    before = contents()
    assert len(mlmetrics.read(copy).run(run_id).history("val_acc")) == 3
    assert contents() == before
