"""Sub-directories of event files: results of add_hparams, parts of a run, and separate runs."""

import pytest

import mlmetrics
from tests.support import require
from tests.support.cli import cli
from tests.support.events import curve, only_run, write


@pytest.fixture
def writer():
    return require("tensorboardX").SummaryWriter


@pytest.mark.parametrize("named", [False, True])
def test_add_hparams_gives_params_and_the_same_metrics_in_each_run(writer, named):
    for name, loss in (("worse", 0.75), ("better", 0.25)):
        with writer(f"runs/{name}") as board:
            board.add_scalar("loss", 2 + loss, 5)
            results = {"val/loss": loss, "loss": loss}
            board.add_hparams({"lr": loss}, results, name if named else None)
    for run in mlmetrics.read("runs").runs():
        lr = run.params["lr"]
        last = {name: summary.last for name, summary in run.metrics.items()}
        assert last == {"loss": 2 + lr, "hparams/loss": lr, "val/loss": lr}
    out, err = cli("runs", "runs")
    assert "better has the lowest val/loss" in out and not err


def test_calls_with_different_params_are_different_trials(writer):
    with writer("runs") as board:
        for lr in (0.5, 0.25):
            board.add_hparams({"lr": lr}, {"loss": lr})
    assert mlmetrics.read("runs").best("loss").params == {"lr": 0.25}


@pytest.mark.parametrize(
    ("folders", "ids"),
    [
        ("a b", "a b"),
        ("a", "a"),
        (". a", "a logs"),
        ("adam/0 adam/1 sgd/0", "adam/0 adam/1 sgd/0"),
        ("version_0/train version_1/train", "version_0 version_1"),
        ("a/train a/validation b/train b/validation", "a b"),
        ("train train2 train3", "train train2 train3"),
        ("train/a train/b", "train/a train/b"),
        ("lr_test size_test", "lr_test size_test"),
        ("a/tensorboard b/tb", "a b"),
        ("train validation", "logs"),
        (". eval", "logs"),
        ("eval_small eval_large", "logs"),
        ("loss_first loss_second", "logs"),
        ("rank0 rank1", "logs"),
    ],
)
def test_a_folder_of_event_files_is_a_run_unless_it_is_a_part_of_one(warnings_, folders, ids):
    for folder in folders.split():
        write(f"logs/{folder}", curve("loss", [1, 2]))
    views = mlmetrics.read("logs").runs()
    assert sorted(view.run_id for view in views) == ids.split() and not warnings_()
    points = sum(summary.count for view in views for summary in view.metrics.values())
    assert points == 2 * len(folders.split())


def test_a_sub_folder_that_adds_only_new_tags_is_a_part_of_the_run():
    write("logs", curve("loss", [1, 2]))
    write("logs/system", curve("memory", [1, 2]))
    assert set(only_run("logs").metrics) == {"loss", "system/memory"}


def test_each_makes_one_run_of_all_that_a_child_holds():
    for folder in ("a/generator", "a/critic"):
        write(f"logs/{folder}", curve("loss", [1]))
    assert set(only_run("logs", each=True).metrics) == {"generator/loss", "critic/loss"}
