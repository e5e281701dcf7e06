"""Event files as runs: their names, choice of tags, state, and how they are detected."""

import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

import mlmetrics
from mlmetrics.readers import _events
from tests.support import pairs, require
from tests.support.events import NAME, THEN, curve, only_run, purge, scalar, steps_in, write

LATER = "events.out.tfevents.1700000001.elsewhere.1.0"
linux = pytest.mark.skipif(sys.platform != "linux", reason="it takes /proc")


def test_a_directory_is_one_run_with_its_sub_directories_in_the_names():
    write("sweep/trial", scalar("lr", 1, 0.5))
    write("sweep/trial/eval/hard", scalar("a/loss", 1, 4), scalar("a/loss", 2, 2))
    write("sweep/trial/eval/hard", scalar("a/loss", 3, 3), name=LATER)
    view = only_run("sweep/trial")
    assert (view.job, view.run_id, view.state) == ("sweep", "trial", "finished")
    assert (view.start_time, view.end_time) == (THEN, THEN + 3)
    assert view.metrics["eval/hard/a/loss"] == mlmetrics.Summary(
        last=3, step=3, timestamp=THEN + 3, count=3, min=2, min_step=2, max=4, max_step=1
    )
    assert pairs(view.history("lr")) == [(1, 0.5)]
    with pytest.raises(KeyError, match="eval/hard/a/loss"):
        view.history("loss")


def test_a_single_file_is_a_location_whatever_its_name():
    write("logs", scalar("other", 1), name=LATER)
    file = write("logs", scalar("loss", 1))
    assert steps_in(file) == steps_in(file.rename("logs/copy.bin")) == {"loss": [1]}


def test_each_makes_every_child_a_run():
    for name, loss in (("a", 3), ("b", 1), ("c", 2)):
        write(f"sweep/{name}/validation", scalar("loss", 1, loss))
    Path("sweep/checkpoints").mkdir()
    Path("sweep/latest").symlink_to("c")
    reader = mlmetrics.read("sweep", each=True)
    assert [(v.job, v.run_id) for v in reader.runs()] == [("sweep", name) for name in "abc"]
    assert reader.best("validation/loss", "min").run_id == "b"


def test_each_says_when_the_files_are_in_no_child(warnings_):
    write("logs", scalar("loss", 1))
    assert mlmetrics.read("logs", each=True).runs() == []
    assert "without `each`" in warnings_()[0]


def test_copies_under_way_links_and_pipes_add_nothing():
    file = write("logs/train", curve("loss", [1, 2]))
    for name in (f".{NAME}.Xq3fZ1", f"{NAME}_.gstmp", f"{NAME}.part", f".ipynb_checkpoints/{NAME}"):
        (file.parent / name).parent.mkdir(exist_ok=True)
        shutil.copy(file, file.parent / name)
    Path("logs/alias").symlink_to("train")
    Path("logs/train/loop").symlink_to("..")
    Path("logs/wandb").mkdir()
    Path("logs/wandb", NAME).symlink_to(file.absolute())
    Path("logs/latest.tfevents").symlink_to(file.absolute())
    write("another", curve("loss", [3]))
    Path("logs/project").symlink_to(Path.cwd())
    Path("logs/tfevents.dangling").symlink_to("nowhere")
    if hasattr(os, "mkfifo"):
        os.mkfifo("logs/tfevents.pipe")
    assert steps_in("logs") == {"train/loss": [1, 2]}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"tags": "loss"}, {"loss", "train/loss"}),
        ({"tags": ["train/loss", "top[1]"]}, {"train/loss", "top[1]"}),
        ({"tags": ["loss*"], "ignore": ["train/*"]}, {"loss", "loss_aux"}),
        ({"ignore": "loss"}, {"loss_aux", "top[1]", "validation/epoch_loss"}),
        ({"tags": "val/*", "canonical": True}, {"val/loss"}),
        ({"tags": "epoch_loss", "canonical": True}, {"val/loss"}),
    ],
)
def test_patterns_match_whole_names_or_tags(options, expected):
    write("logs", scalar("loss", 1), scalar("loss_aux", 1), scalar("top[1]", 1))
    write("logs/train", scalar("loss", 1))
    write("logs/validation", scalar("epoch_loss", 1))
    assert set(steps_in("logs", **options)) == expected


def test_patterns_that_leave_nothing_or_apply_to_nothing_are_reported(warnings_):
    write("logs", scalar("loss", 1))
    assert not only_run("logs", tags="los").metrics
    mlmetrics.init(dir="journals").finish()
    assert only_run("journals", tags="loss").state == "finished"
    assert ["'loss'" in warnings_()[0], "`tags`" in warnings_()[1]] == [True, True]
    with pytest.raises(TypeError, match="ignore"):
        mlmetrics.read("logs", ignore=[3])


def test_canonical_never_merges_two_tags():
    tags = ("loss", "epoch_loss", "epoch_acc", "epoch_binary_accuracy", "epoch_mean_squared_error")
    write("logs/train", *(scalar(tag, 0, value) for value, tag in enumerate(tags)))
    metrics = only_run("logs", canonical=True).metrics
    assert {name: summary.last for name, summary in metrics.items()} == {
        "train/loss": 0,
        "train/epoch_loss": 1,
        "train/acc": 2,
        "train/binary_accuracy": 3,
        "train/mse": 4,
    }


def test_keras_epochs_count_from_one_when_no_file_has_the_optimizers_step():
    write("logs/train", curve("epoch_loss", [0, 1]))
    assert steps_in("logs", canonical=True) == {"train/loss": [1, 2]}


def test_a_keras_epoch_whose_evaluation_is_missing_gets_its_step_from_the_others():
    evaluation = scalar("evaluation_loss_vs_iterations", 45, at=THEN - 0.5)
    write("logs/validation", evaluation, curve("epoch_loss", [0, 1]))
    assert steps_in("logs", canonical=True, tags="val/*") == {"val/loss": [45, 90]}


def test_lightning_loaders_and_parameter_groups_get_the_adapters_names():
    names = {
        "val_loss/dataloader_idx_1": "val/1/loss",
        "val/acc_epoch": "val/accuracy",
        "val_acc_step": "val_acc_step",
        "eval_f1": "val/f1",
        "dev_ratio": "dev_ratio",
        "lr-Adam/pg1": "learning_rate",
        "lr-Adam/pg2": "learning_rate/1",
        "lr-Adam/pg2-momentum": "lr-Adam/pg2-momentum",
    }
    write("version_0", *(scalar(tag, 1, value) for value, tag in enumerate(names)))
    metrics = only_run("version_0", canonical=True).metrics
    assert sorted(metrics, key=lambda name: metrics[name].last) == list(names.values())


def test_canonical_leaves_a_plain_loop_alone():
    write("logs", scalar("train_loss", 1), scalar("train/loss", 1), scalar("epoch", 1))
    assert steps_in("logs", canonical=True) == steps_in("logs")


@pytest.mark.parametrize("kept", [0, 1000])
def test_markers_withdraw_earlier_points_of_their_own_directory(kept, monkeypatch):
    monkeypatch.setattr(_events, "_KEPT_POINTS", kept)
    write("logs/eval", curve("loss", [9]))
    write("logs", curve("loss", range(1, 10)), purge(7), curve("loss", [7, 8]), curve("late", [8]))
    reader = mlmetrics.read("logs")
    before = reader.run("logs")
    write("logs", purge(4), curve("loss", [4, 5]), purge(9), name=LATER)
    after = reader.run("logs")
    assert [point.step for point in before.history("loss")] == list(range(1, 9))
    assert steps_in("logs") == {"loss": [1, 2, 3, 4, 5], "eval/loss": [9]}
    assert after.metrics == only_run("logs").metrics and after.metrics["loss"].max == 5
    assert len(after.history("loss", superseded=True)) == 13


def test_a_marker_spares_what_another_writer_logs_after_it():
    write("logs", purge(0, at=THEN + 2.5), name=LATER)
    write("logs", curve("loss", range(5)))
    assert steps_in("logs") == {"loss": [3, 4]}


def test_a_marker_with_a_made_up_time_withdraws_all_that_was_logged_before_its_file():
    write("logs", curve("loss", range(5)))
    write("logs", purge(2, at=THEN + 2), name=f"events.out.tfevents.{int(THEN) + 100}.host")
    assert steps_in("logs") == {"loss": [0, 1]}


def test_repeated_steps_stay_without_a_marker():
    write("logs", curve("loss", [1, 2, 3, 2, 3]))
    assert steps_in("logs") == {"loss": [1, 2, 3, 2, 3]}


def test_a_reader_notices_that_a_file_is_another_one():
    file = write("logs", curve("loss", range(20)))
    reader = mlmetrics.read("logs")
    assert reader.run("logs").metrics["loss"].count == 20
    file.unlink()
    write("logs", curve("loss", range(10)), curve("loss", range(30, 50)))
    assert reader.run("logs").histories() == only_run("logs").histories()
    assert reader.run("logs").metrics["loss"].count == 30


def test_a_run_is_running_until_its_files_have_been_idle(monkeypatch):
    write("logs", curve("loss", [1, 2], live=True))
    view = only_run("logs")
    assert (view.state, view.end_time) == ("running", None)
    assert mlmetrics.read("logs").best("loss", "min").run_id == "logs"
    monkeypatch.setenv("MLMETRICS_IDLE_TIMEOUT", "0.3")
    assert mlmetrics.read("logs").wait("logs", timeout=30).state == "finished"


def test_an_empty_file_keeps_a_run_running_only_if_its_name_is_recent():
    write("logs", curve("loss", [1, 2]))
    Path("logs", f"{NAME}.sagemaker-uploaded").touch()
    assert only_run("logs").state == "finished"
    Path("logs", f"events.out.tfevents.{time.time():.0f}.elsewhere").touch()
    assert only_run("logs").state == "running"


def test_long_epochs_lengthen_the_idle_time():
    now = time.time()
    write("slow", *(scalar("loss", n, at=now - 900 - 600 * (3 - n)) for n in range(4)))
    write("fast", *(scalar("loss", n, at=now - 900 - (3 - n)) for n in range(4)))
    assert (only_run("slow").state, only_run("fast").state) == ("running", "finished")


def test_a_file_with_old_times_that_grows_is_running():
    write("logs", curve("loss", [1]))
    reader = mlmetrics.read("logs")
    assert reader.run("logs").state == "finished"
    write("logs", curve("loss", [2]))
    assert reader.run("logs").state == "running"


@linux
def test_a_run_ends_with_its_writing_process_even_before_that_is_reaped(monkeypatch):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as writer:
        name = f"events.out.tfevents.1.{socket.gethostname()}.{writer.pid}.0.v2"
        write("logs", scalar("loss", 1, at=time.time() - 1000), name=name)
        reader = mlmetrics.read("logs")
        assert reader.run("logs").state == "running"
        os.write(writer.stdin.fileno(), b"\n")
        assert reader.wait("logs", timeout=60).state == "finished"
    write("logs", curve("loss", [2], live=True), name=name)
    assert only_run("logs").state == "finished"
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "set")  # It may be in another container.
    assert only_run("logs").state == "running"


@pytest.mark.parametrize(
    ("entry", "cause"),
    [(None, "does not exist"), ("", "directory is empty"), ("model.pt", "neither runs nor event")],
)
def test_a_place_without_runs_says_why(entry, cause, warnings_):
    if entry is not None:
        Path("logs").mkdir()
        Path("logs", entry).touch()
    reader = mlmetrics.read("logs")
    with pytest.raises(TimeoutError, match=cause):
        reader.wait("logs", timeout=0)
    assert not warnings_()
    assert reader.runs() == reader.runs() == []
    with pytest.raises(KeyError, match=cause):
        reader.run("logs")
    (warning,) = warnings_()
    assert cause in warning


@pytest.mark.parametrize("kind", ["events", "journal"])
def test_a_place_becomes_whichever_kind_appears(kind, warnings_):
    def trial():
        if kind == "events":
            write("draft", scalar("loss", 1)).parent.rename("logs")
        else:
            with mlmetrics.Run(run_id="logs", dir="logs") as run:
                run.log("loss", 1)

    reader, later = mlmetrics.read("logs"), threading.Timer(0.1, trial)
    later.start()
    assert reader.wait("logs", timeout=60).metrics["loss"].last == 1
    later.join()
    assert reader.best("loss", "min").run_id == "logs" and not warnings_()


@pytest.mark.parametrize("each", [False, True])
def test_a_journal_does_not_hide_the_event_files_of_another_run(each):
    mlmetrics.init(run_id="journal", dir="both").finish()
    write("both/board", scalar("loss", 1))
    assert [view.run_id for view in mlmetrics.read("both", each=each).runs()] == [
        "board",
        "journal",
    ]


def test_detection_stops_at_the_first_run(monkeypatch):
    mlmetrics.init(job="job", run_id="a", dir="runs").finish()
    for number in range(1000):
        Path(f"runs/job/b{number}").mkdir()
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))
    mlmetrics.read("runs")
    assert len(listed) <= 2


def test_a_part_of_a_journal_is_not_taken_for_events():
    mlmetrics.init(job="job", run_id="a", dir="runs").finish()
    with pytest.raises(ValueError, match="read the directory"):
        mlmetrics.read(next(Path("runs/job/a").glob("*.journal")))


def test_an_object_store_is_read_and_followed_through_fsspec(tmp_path):
    store, root = require("fsspec").filesystem("memory"), f"memory://{tmp_path.name}"
    reader = mlmetrics.read(f"{root}/sweep", each=True)
    for last in (3, 6):
        content = write("local", curve("loss", range(last - 3, last))).read_bytes()
        store.pipe(f"{root}/sweep/a/train/{NAME}", content)
        store.pipe(f"{root}/sweep/a/.hidden/{NAME}", content)
        view = reader.run("a")
        assert {name: len(h) for name, h in view.histories().items()} == {"train/loss": last}
    assert steps_in(f"{root}/sweep/a/train/{NAME}") == steps_in((tmp_path / "local").as_uri())
    store.rm(root, recursive=True)


@pytest.mark.parametrize("at", [0.0, THEN * 1000])
def test_a_run_in_an_object_store_ends_whatever_times_its_events_have(at, monkeypatch):
    require("fsspec")
    monkeypatch.setenv("MLMETRICS_IDLE_TIMEOUT", "0.2")
    Path("logs").mkdir()
    Path("logs", NAME).write_bytes(scalar("loss", 1, at=at))
    assert mlmetrics.read(Path("logs").absolute().as_uri()).wait("logs", timeout=10).metrics


def test_a_url_without_fsspec_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(ImportError, match="pip install fsspec"):
        mlmetrics.read("memory://logs")
