"""Kinds of location that another package adds through the group `mlmetrics.readers`."""

import json
import sys
from pathlib import Path

import pytest

import mlmetrics
from mlmetrics._util.log import WarnOnce
from mlmetrics.readers import Reader, RunView
from tests.support import run_script
from tests.support.cli import cli
from tests.support.runs import written

POINTS = {"a": [[1, 0.9, 10], [2, 0.5, 10], [3, 0.7, 10]], "b": [[1, 0.8, 0], [2, 0.6, 0]]}


class NotesReader(Reader):
    def __init__(self, path):
        self.path = path

    def find_runs(self, job, run_id):
        for name, points in json.loads(self.path.read_text()).items():
            yield RunView.from_points("notes", name, {"loss": points}, params={"kind": name})


def open_notes(location):
    path = Path("runs.notes" if location.startswith("notes://") else location)
    path = path / "runs.notes" if path.is_dir() else path
    return NotesReader(path) if path.suffix == ".notes" and path.exists() else None


def raises(location):
    raise RuntimeError("out of order")


def returns_text(location):
    return "a reader"


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(**plugins):
        info = tmp_path / "site" / "notes-1.0.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text("Name: notes\nVersion: 1.0\n")
        lines = (f"{name} = {__name__}:{value}\n" for name, value in plugins.items())
        (info / "entry_points.txt").write_text("[mlmetrics.readers]\n" + "".join(lines))
        monkeypatch.syspath_prepend(info.parent)

    monkeypatch.setattr("mlmetrics.readers._open._broken_plugins", WarnOnce())
    Path("folder").mkdir()
    for path in ("runs.notes", "folder/runs.notes"):
        Path(path).write_text(json.dumps(POINTS))
    return install


@pytest.mark.parametrize("location", ["runs.notes", "folder", "notes://me:hunter2@host/x"])
def test_a_plugin_adds_a_kind_of_file_folder_or_url(install, location):
    install(notes="open_notes")
    reader = mlmetrics.read(location)
    assert [view.run_id for view in reader.runs()] == ["b", "a"]
    assert reader.best("loss", "min").run_id == "a"
    assert reader.wait("b").history("loss") == [(1, 0.8, 0), (2, 0.6, 0)]
    assert reader.location == location.replace("me:hunter2@", "")


def test_a_plugins_url_needs_no_fsspec(install, monkeypatch):
    install(notes="open_notes")
    monkeypatch.setitem(sys.modules, "fsspec", None)
    assert len(mlmetrics.read("notes://x").runs()) == 2
    with pytest.raises(ImportError, match="pip install fsspec"):
        mlmetrics.read("s3://bucket")


def test_a_folder_that_appears_later_is_offered_too(install):
    install(notes="open_notes")
    reader = mlmetrics.read("later")
    assert reader.runs() == []
    Path("folder").rename("later")
    assert len(reader.runs()) == 2


def test_the_commands_take_a_plugins_location(install):
    install(notes="open_notes")
    assert "a has the lowest loss: 0.5000 at step 2" in cli("runs", "runs.notes").out
    assert cli("show", "runs.notes", "--json").json()["params"] == {"kind": "a"}
    assert cli("plot", "runs.notes", "--run", "b", "--json").json()[0]["y"] == [0.8, 0.6]
    assert cli("summarize", "runs.notes", "--json").json()["loss_final"]["value"] == 0.7
    assert "2 finished" in cli("watch", "notes://x", "--until-done").out
    assert "another program's" in cli("clean", "runs.notes", "--yes", status=1).err


def test_export_sends_every_point_whatever_its_time(install):
    install(notes="open_notes")
    many = [[step, 0.5, 0] for step in range(5000)]
    Path("runs.notes").write_text(json.dumps({**POINTS, "long": many}))
    cli("export", "runs.notes", "--to", "jsonl=out.jsonl")
    assert written() == {"a": [1, 2, 3], "b": [1, 2], "long": list(range(5000))}


def test_a_followed_run_gives_each_new_point_once_until_it_is_rewritten(install):
    def news(points):
        Path("runs.notes").write_text(json.dumps({"a": points}))
        reader._sources(None, None)
        feed.poll()
        steps = [point.step for _, point in feed.take(100).points]
        feed.commit(refused=False)
        return steps

    install(notes="open_notes")
    reader = mlmetrics.read("runs.notes")
    feed = reader._sources(None, "a")[0].feed(None)
    assert news(POINTS["a"]) == [1, 2, 3]
    assert news(POINTS["a"]) == []
    assert news([*POINTS["a"], [4, 0.1, 10], [5, 0.1, 10]]) == [4, 5]
    assert news(POINTS["b"]) == [1, 2]
    assert feed.take(100).attempt == 2


def test_each_broken_plugin_gives_one_warning_and_the_others_work(install, warnings_):
    install(a="missing", b="POINTS", c="raises", d="returns_text", notes="open_notes")
    for _ in range(2):
        assert len(mlmetrics.read("runs.notes").runs()) == 2
    faults = "has no attribute", "not callable", "RuntimeError: out of order", "returned a str"
    for name, fault, warning in zip("abcd", faults, warnings_(), strict=True):
        assert f"plug-in '{name}'" in warning
        assert fault in warning


def test_what_no_plugin_knows_keeps_its_error(install):
    install(notes="open_notes")
    Path("model.bin").write_bytes(b"weights" * 20)
    with pytest.raises(ValueError, match="not an event file"):
        mlmetrics.read("model.bin")


def test_no_plugin_is_looked_up_while_the_built_in_kinds_suffice():
    run_script("""
        import os, mlmetrics
        from mlmetrics._util import plugins
        asked = []
        plugins.installed = lambda group: asked.append(group) or {}
        os.mkdir("empty")
        waiting = mlmetrics.read()
        mlmetrics.read("empty").runs()
        mlmetrics.Run("j", "r", sinks=["tensorboard=board"]).finish()
        for reader in (waiting, mlmetrics.read(), mlmetrics.read("board")):
            assert len(reader.runs()) == 1
        mlmetrics.read("http://127.0.0.1:9091")  # It connects only when it is asked for runs.
        assert not asked, asked
    """)
