import io
import os
import threading
import time
from pathlib import Path

import pytest
import requests

import mlmetrics
from mlmetrics._delivery.cursor import CursorFile
from mlmetrics._formats.prometheus.schema import group_path
from mlmetrics._journal import journal
from tests.support import pairs, until
from tests.support.cli import cli
from tests.support.runs import killed_run, record
from tests.support.servers import Prometheus

ROOT = Path(".mlmetrics")


def left(location=None):
    return sorted(view.run_id for view in mlmetrics.read(location).runs())


def tree():
    return sorted(path.relative_to(ROOT).as_posix() for path in ROOT.rglob("*"))


def days_ago(monkeypatch, days, *arguments, **options):
    now = time.time
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: now() - days * 86400)
        record(*arguments, **options)


def test_ended_and_lost_runs_go_and_a_live_one_stays():
    record("done", sinks=["jsonl=out.jsonl"])
    record("../odd id")
    killed_run("killed")
    with mlmetrics.Run("other", "live") as live:
        live.log("loss", 1)
        live.flush()
        result = cli("clean", "--yes")
        assert "Removed 3 of 4 runs" in result.err
        assert "Still running: 1" in cli("clean", "--run", "live", "--yes", status=1).err
        live.log("loss", 2)
    assert [name for name in tree() if not name.startswith("other")] == [".gitignore"]
    assert pairs(mlmetrics.read().run("live").history("loss")) == [(1, 1), (2, 2)]


def test_runs_are_chosen_by_job_age_and_state(monkeypatch):
    days_ago(monkeypatch, 10, "old")
    days_ago(monkeypatch, 10, "old-elsewhere", job="other")
    days_ago(monkeypatch, 3, "recent")
    record("broken", state="failed")
    cli("clean", "--job", "job", "--older-than", "1w", "-y")
    assert left() == ["broken", "old-elsewhere", "recent"]
    cli("clean", "--state", "failed", "-y")
    assert left() == ["old-elsewhere", "recent"]
    assert "Removed 0 of 0" in cli("clean", "--job", "gone", "-y").err
    assert "no run 'typo'" in cli("clean", "--run", "typo", "-y", status=1).err
    assert "give a unit" in cli("clean", "--older-than", "7", status=2).err


def test_a_dry_run_lists_and_changes_nothing():
    record("done")
    before = tree()
    result = cli("clean", "--dry-run")
    assert result.out.startswith("job  done  finished") and "Would remove 1 of 1" in result.err
    (row,) = cli("clean", "--dry-run", "--yes", "--json").json()
    assert (row["run_id"], row["removed"], tree()) == ("done", False, before)


@pytest.mark.parametrize(
    ("answer", "status", "said"),
    [("y\n", 0, "Removed 1"), ("\n", 1, "nothing is removed"), ("", 1, "add --yes")],
)
def test_it_asks_before_deleting_history(monkeypatch, answer, status, said):
    record("done")
    monkeypatch.setattr("sys.stdin", io.StringIO(answer))
    result = cli("clean", status=status)
    assert "Delete the history of 1 run" in result.err and said in result.err
    assert left() == ["done"] * status


@pytest.mark.parametrize("still_open", [True, False])
def test_a_run_that_resumes_while_it_asks_is_kept(monkeypatch, still_open):
    record("done")

    class Slow:
        def readline(self):
            mlmetrics.init("job", "done").log("loss", 9)
            (mlmetrics.flush if still_open else mlmetrics.finish)()
            return "y\n"

    monkeypatch.setattr("sys.stdin", Slow())
    assert "is kept" in cli("clean", status=1).err
    assert mlmetrics.read().run("done").metrics["loss"].count == 4


def test_a_run_that_starts_during_its_removal_keeps_its_history(monkeypatch, warnings_):
    record("again")
    unlink, wait_for_lock = Path.unlink, journal.wait_for_lock
    waiting, removed = threading.Event(), threading.Event()
    starter = threading.Thread(target=record, args=("again", 5))

    def start_first(path, **options):
        if not waiting.is_set():
            starter.start()
            assert waiting.wait(60)
        unlink(path, **options)

    def wait_out_the_removal(lock):
        if threading.current_thread() is starter:
            waiting.set()
            removed.wait(60)
        return wait_for_lock(lock)

    monkeypatch.setattr(Path, "unlink", start_first)
    monkeypatch.setattr(journal, "wait_for_lock", wait_out_the_removal)
    cli("clean", "-y")
    removed.set()
    starter.join()
    assert (mlmetrics.read().run("again").metrics["loss"].count, warnings_()) == (5, [])


def test_a_run_that_is_being_sent_is_kept():
    record("done")
    sender = CursorFile(ROOT / "job/done", "somewhere", print)
    assert sender.lock()
    assert "being sent" in cli("clean", "-y", status=1).err
    assert left() == ["done"]


def test_files_of_others_stay():
    record("done")
    record("linked", dir="elsewhere")
    (ROOT / "job/done/model.pt").write_text("weights")
    (ROOT / "job/link").symlink_to(Path("elsewhere/job/linked").absolute())
    (ROOT / "diary").mkdir()
    (ROOT / "diary/0001.journal").write_text("Dear diary, " * 10)
    result = cli("clean", "-y")
    assert "through a link" in result.err
    kept = {".gitignore", "diary", "diary/0001.journal", "job", "job/done", "job/done/model.pt"}
    assert {name for name in tree() if not name.startswith("job/link")} == kept
    assert left("elsewhere") == ["linked"]


def test_a_gateway_loses_only_our_ended_and_lost_groups(gateway):
    for run_id in ("done", "a/b ..", "shared"):
        record(run_id, pushgateway=gateway.url)
    killed_run("killed")
    cli("export", ROOT, "--run", "killed", "--to", f"pushgateway={gateway.url}")
    for path in (group_path("job", "shared"), group_path("job", "theirs"), "/metrics/job/job"):
        requests.post(gateway.url + path, data="backup_bytes 1\n").raise_for_status()
    with mlmetrics.Run("job", "live", pushgateway=gateway.url) as live:
        live.flush()
        assert "Would remove 3 of 5" in cli("clean", gateway.url, "--dry-run").err
        assert "Removed 0" in cli("clean", gateway.url, "--older-than", "1h").err
        result = cli("clean", gateway.url)
        assert "also holds backup_bytes" in result.err and "Removed 3 of 5" in result.err
        until(lambda: left(gateway.url) == ["live", "shared"])
    assert requests.get(gateway.url + "/metrics").text.count("\nbackup_bytes{") == 3
    assert len(left()) == 5


def test_a_live_run_with_a_slow_clock_stays_on_the_gateway(gateway, monkeypatch):
    now = time.time
    with mlmetrics.Run("job", "slow", pushgateway=gateway.url) as live:
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda: now() - 3600)
            live.log("loss", 1)
            live.flush()
        assert mlmetrics.read(gateway.url).run("slow").state == "running"
        assert "Removed 0 of 1" in cli("clean", gateway.url).err


def test_other_places_are_refused(tmp_path):
    record("done", sinks=["tensorboard=logs"])
    assert "holds event files" in cli("clean", "logs", "-y", status=1).err
    assert os.listdir("logs/job/done")
    with Prometheus(tmp_path / "prometheus") as prometheus:
        assert "retention" in cli("clean", prometheus.url, status=1).err


def test_runs_labelled_keep_are_spared_until_forced():
    for name in ("a", "b", "c", "d"):
        record(name, labels={"keep": "no"} if name == "c" else {})
    cli("annotate", "--run", "a", "--run", "b", "--label", "keep=paper")
    assert cli("clean", "--yes").err.count("is kept: it has the label keep") == 2
    assert left() == ["a", "b"]
    cli("clean", "--run", "a", "--yes", status=1)
    cli("clean", "--run", "a", "--run", "b", "--run", "a", "--force", "--yes")
    assert left() == []


def test_one_wrong_name_or_label_among_several_changes_nothing():
    record("a")
    cli("clean", "--run", "a", "--run", "typo", "--yes", status=1)
    cli("annotate", "--run", "a", "--run", "typo", "--label", "k=1", status=1)
    cli("annotate", "--run", "a", "--label", "k=1", "--label", "k=2", status=2)
    assert mlmetrics.read().run("a").labels == {}


@pytest.mark.parametrize("kind", ["pushgateway", "jsonl"])
def test_a_run_that_a_sink_lacks_is_spared_until_it_is_exported_or_forced(kind, gateway):
    Path("blocked").touch()
    sink = f"{kind}={gateway.url if kind == 'pushgateway' else 'blocked/out.jsonl'}"
    gateway.stop()
    for name in ("a", "b"):
        run = mlmetrics.Run("job", name, sinks=[sink])
        run.log("loss", 1)
        assert not run.finish(timeout=0.1)
    assert cli("clean", "--yes").err.count(f"not yet delivered to {kind}=") == 2
    cli("clean", "--run", "b", "--force", "--yes")
    assert left() == ["a"]
    gateway.start()
    Path("blocked").unlink()
    cli("export", ROOT, "--to", sink)
    cli("clean", "--yes")
    assert tree() == [".gitignore"]
