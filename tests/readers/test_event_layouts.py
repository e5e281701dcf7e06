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
    for run in mlmetrics.read("runs", each=True).runs():
        lr = run.params["lr"]
        last = {name: summary.last for name, summary in run.metrics.items()}
        assert last == {"loss": 2 + lr, "hparams/loss": lr, "val/loss": lr}
    out, err = cli("runs", "runs", "--each")
    assert "better has the lowest val/loss" in out and not err


def test_calls_with_different_params_are_different_trials(writer):
    with writer("runs") as board:
        for lr in (0.5, 0.25):
            board.add_hparams({"lr": lr}, {"loss": lr})
    out, err = cli("runs", "runs", "--json")
    assert "add --each" in err and '"loss"' not in out
    assert mlmetrics.read("runs", each=True).best("loss").params == {"lr": 0.25}


@pytest.mark.parametrize(
    ("folders", "tag", "hinted"),
    [
        ("a b", "loss", True),
        ("version_0/train version_1/train", "loss", True),
        ("train validation", "epoch_loss", False),
        ("eval_small eval_large", "loss", False),
        ("loss_first loss_second", "loss", False),
        ("rank0 rank1", "loss", False),
    ],
)
def test_a_directory_of_several_runs_hints_at_each(warnings_, folders, tag, hinted):
    for folder in folders.split():
        write(f"logs/{folder}", curve(tag, [1, 2]))
    only_run("logs")
    assert ["--each" in text for text in warnings_()] == [True] * hinted
