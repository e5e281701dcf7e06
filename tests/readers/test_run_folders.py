"""Runs that are not where `init()` would put them."""

import os
import shutil
from pathlib import Path

import pytest

import mlmetrics
from mlmetrics.readers import _run_folders
from tests.support.cli import cli
from tests.support.runs import record, written


def ids(location=None, job=None):
    return [view.run_id for view in mlmetrics.read(location).runs(job)]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("job/a", "job/renamed"),
        ("job/a", "other/a"),
        ("job/a", "best"),
        ("job", "renamed"),
        ("job", "archive/2025/job"),
    ],
)
def test_a_moved_run_is_found_by_its_id_and_its_job(old, new):
    record("a")
    record("b")
    record("c", job="other")
    os.renames(f".mlmetrics/{old}", f".mlmetrics/{new}")
    reader = mlmetrics.read()
    assert (ids(), ids(job="job"), ids(job="other")) == (["a", "b", "c"], ["a", "b"], ["c"])
    assert reader.run("a") == reader.run("a", "job") == reader.wait("a", timeout=0)
    assert reader.annotate("a", name="moved").name == "moved"
    cli("export", ".mlmetrics", "--job", "job", "--run", "a", "--to", "jsonl=out.jsonl")
    assert written() == {"a": [1, 2, 3]}


@pytest.mark.parametrize("directory", [".mlmetrics", "runs"])
def test_scattered_runs_are_found_from_any_folder_above(directory):
    for trial in "012":
        home = Path("multirun/2026-01-01/10-00-00", trial)
        record(f"t{trial}", dir=home / directory, sinks=[f"tensorboard={home}/board"])
        (home / "metrics.csv").write_text("step,loss\n1,9\n")
    for location in (".", "multirun", "multirun/2026-01-01/10-00-00"):
        assert ids(location) == ids(location, "job") == ["t0", "t1", "t2"]
        assert mlmetrics.read(location).run("t1").metrics["loss"].last == 3


def test_a_working_directory_stands_for_its_runs_and_not_for_their_copies():
    record("a")
    assert ids(".") == ["a"]
    record("b", sinks=["tensorboard=board"])
    assert mlmetrics.read(".").runs() == mlmetrics.read().runs()


def test_scattered_runs_with_one_id_are_told_apart_by_their_paths():
    for trial in (1, 2):
        record("train", points=trial, dir=f"sweep/{trial}/.mlmetrics")
    assert ids("sweep") == ids("sweep", "job") == ["train@1", "train@2"]
    reader = mlmetrics.read("sweep")
    assert reader.annotate("train@2", name="second").metrics["loss"].count == 2
    assert reader.run("train@1").name is None
    cli("export", "sweep", "--to", "jsonl=out.jsonl")
    assert written() == {"train@1": [1], "train@2": [1, 2]}


def test_a_copy_leaves_the_original_its_id_and_a_link_is_no_second_run():
    record("a")
    shutil.copytree(".mlmetrics/job/a", ".mlmetrics/backup/a")
    Path(".mlmetrics/job/latest").symlink_to("a")
    Path(".mlmetrics/job/up").symlink_to("..")
    assert ids() == ids(job="job") == ["a", "a@backup/a"]
    assert [mlmetrics.read().run(run_id).run_id for run_id in ids()] == ids()


def test_a_reader_notices_changes_in_folders_that_it_has_listed(monkeypatch):
    monkeypatch.setattr(_run_folders, "SETTLED", -1)
    record("a")
    Path(".mlmetrics/job/b").mkdir()
    os.utime(".mlmetrics/job", (1, 1))
    reader = mlmetrics.read()
    assert len(reader.runs("job")) == 1
    record("b")
    assert len(reader.runs("job")) == 2
    os.rename(".mlmetrics/job/a", ".mlmetrics/job/z")
    assert [view.run_id for view in reader.runs("job")] == ["a", "b"]
