"""The index of ended runs gives what their files give, and is never stale."""

import dataclasses
import math
import os
import shutil
from pathlib import Path

import pytest

import mlmetrics
from mlmetrics._journal import files, format
from mlmetrics._journal.state import JournalState
from mlmetrics._model import RunInfo
from mlmetrics._util.files import load, store
from mlmetrics.cli import main

INDEX = Path(".mlmetrics/job/+index.json")


@pytest.fixture(autouse=True)
def index_at_once(monkeypatch):
    monkeypatch.setattr("mlmetrics.readers._index._LEAST_NEW", 1)
    monkeypatch.setattr("mlmetrics.readers._index.SETTLED", -1)


@pytest.fixture
def reader():
    """A reader that has listed two runs, of which one has every field set."""
    about = {"labels": {"team": "a"}, "name": "N", "objective": ("loss", "min"), "total_steps": 9}
    with mlmetrics.Run("job", "a", params={"lr": 1, "sizes": [1, 2]}, **about) as run:
        run.log_many({"loss": 2.0, "nan": math.nan}, 1)
        run.log("loss", 1.5, 2)
    with pytest.raises(KeyError), mlmetrics.Run("job", "a", params={"lr": 2}, resume_step=1) as run:
        run.log("loss", 1.0, 2)
        raise KeyError("gone")
    with mlmetrics.Run("job", "b") as run:
        run.log("loss", 3.0)
    reader = mlmetrics.read()
    reader.runs()
    assert INDEX.exists()
    return reader


def described(view):
    fields = {each.name: getattr(view, each.name) for each in dataclasses.fields(RunInfo)}
    del fields["totals"]  # Only an export needs it, and that reads the journal.
    fields["metrics"] = {name: dataclasses.asdict(each) for name, each in view.metrics.items()}
    return repr((fields, view.histories(), view.histories(superseded=True)))


def assert_fresh(reader):
    """Asking for one run by its id does not use the index."""
    for each in (reader, mlmetrics.read()):
        views = each.runs()
        direct = [mlmetrics.read().run(view.run_id) for view in views]
        assert list(map(described, views)) == list(map(described, direct))
    return {view.run_id: view for view in views}


def test_a_second_listing_opens_no_run_and_gives_the_same(reader, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(JournalState, "__init__", lambda *_: pytest.fail("a run was opened"))
        first, _ = mlmetrics.read().runs()
        assert reader.best("loss", "min").run_id == "b"
    assert first.error and first.earlier_params and first.objective.mode == "min"
    reader.runs()[0].params["sizes"].append(7)
    reader.runs()[1].params["lr"] = 7
    assert_fresh(reader)
    assert os.name == "nt" or INDEX.stat().st_mode & 0o077 == 0


def test_a_resume_shows_and_leaves_an_earlier_view_as_it_was(reader):
    before = mlmetrics.read().runs()[1]
    with mlmetrics.Run("job", "b", resume_step=0) as run:
        run.log("loss", 0.5, 1)
        assert [each.runs()[1].state for each in (reader, mlmetrics.read())] == ["running"] * 2
    assert assert_fresh(reader)["b"].metrics["loss"].last == 0.5
    assert list(before.history("loss").values) == [3.0]


def test_an_annotation_shows(reader):
    mlmetrics.read().annotate("b", note="keep")
    assert assert_fresh(reader)["b"].note == "keep"


def test_another_run_under_the_same_id_shows(reader):
    shutil.rmtree(".mlmetrics/job/b")
    assert list(assert_fresh(reader)) == ["a"]
    with mlmetrics.Run("job", "b") as run:
        run.log("loss", 4.0)
    assert assert_fresh(reader)["b"].metrics["loss"].last == 4.0


def test_a_late_point_shows_though_the_files_time_is_set_back(reader):
    journal = Path(".mlmetrics/job/b", files.journal_name(1))
    before = journal.stat()
    with journal.open("ab") as file:
        file.write(format.seal(format.pack_point(1e9, 0.25, 2, format.tag(format.POINT, 0))))
    os.utime(journal, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert assert_fresh(reader)["b"].metrics["loss"].count == 2


def test_damage_is_reported_each_time(reader, warnings_):
    Path(".mlmetrics/job/b/run.json").write_text("{")
    for _ in range(2):
        mlmetrics.read().runs()
    assert sum("run.json is damaged" in text for text in warnings_()) == 2


@pytest.mark.parametrize("content", [b"", b'{"crc":"0d4cbb29","body":[]}'])
def test_a_damaged_index_is_made_again(reader, content):
    INDEX.write_bytes(content)
    assert list(assert_fresh(reader)) == ["a", "b"]
    assert INDEX.stat().st_size > 100


def test_a_run_that_has_only_just_changed_is_not_indexed(monkeypatch):
    monkeypatch.setattr("mlmetrics.readers._index.SETTLED", 3600)
    mlmetrics.Run("job", "a").finish()
    assert mlmetrics.read().runs() and not INDEX.exists()


def test_cleaning_leaves_no_copy_of_a_run(reader):
    assert main(["clean", "--job", "job", "--yes"]) == 0
    assert not INDEX.parent.exists()


def test_summaries_come_back_exactly():
    with mlmetrics.Run("job", "a") as run:
        run.log_many({"nan": math.nan, "inf": -math.inf, "zero": -0.0, "tiny": 5e-324}, -(2**53))
        run.log_many({"inf": 0.1, "zero": math.inf}, 2**53)
    mlmetrics.read().runs()
    assert INDEX.exists()
    metrics = assert_fresh(mlmetrics.read())["a"].metrics
    assert (metrics["nan"].min, metrics["nan"].max_step, metrics["inf"].step) == (None, None, 2**53)


def test_a_summary_that_cannot_be_packed_is_read_from_the_run():
    with mlmetrics.Run("job", "a") as run:
        run.log("loss", 1.0)
    content = load(checkpoint := Path(".mlmetrics/job/a", files.CHECKPOINT))
    content["attempts"]["own"][0]["metrics"]["loss"][0] = 2**70
    store(checkpoint, content)
    for _ in range(2):
        assert mlmetrics.read().runs()[0].metrics["loss"].count == 2**70
