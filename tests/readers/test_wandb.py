"""The files that the real wandb writes offline."""

import math
import shutil
from pathlib import Path

import pytest

import mlmetrics
from tests.support import need, pairs, run_script
from tests.support.events import only_run

SCRIPT = """
    import os
    os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", WANDB_SILENT="true")
    os.environ.update(dict.fromkeys(["WANDB_CACHE_DIR", "WANDB_CONFIG_DIR"], os.getcwd()))
    import wandb

    config = {"lr": 0.1, "net": {"depth": 2}, "api_key": "abc123"}
    with wandb.init(project="toy", id="one", name="first", tags=["a"], config=config) as run:
        run.config.update({"late": True})
        run.define_metric("val/*", step_metric="epoch")
        for step in range(2000):
            run.log({"loss": step / 8, "by": {"class": step}}, step=2 * step)
        run.log({"val/f1": 0.5, "epoch": 7, "odd": float("nan"), "text": "x" * 100_000})
        run.summary["test_f1"] = 0.25
    run = wandb.init(project="toy", id="two")
    run.log({"loss": -1.0})
    run.finish(exit_code=1)

    os.mkdir("../synced"), os.chdir("../synced"), wandb.teardown()
    from tensorboardX import SummaryWriter

    with wandb.init(project="toy", id="synced", sync_tensorboard=True):
        with SummaryWriter("runs/today") as writer:
            for step in (512, 1024):
                writer.add_scalar("losses/value_loss", 300 / step, step)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    need("wandb", "tensorboardX")
    (home := tmp_path_factory.mktemp("scripts") / "plain").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        run_script(SCRIPT)
    return home / "wandb"


def test_a_folder_has_each_run_once_as_the_script_logged_it(folder, warnings_):
    one, two = mlmetrics.read(folder).runs()
    assert (one.job, one.run_id, one.name, one.state) == ("toy", "one", "first", "finished")
    assert (two.run_id, two.state, pairs(two.history("loss"))) == ("two", "failed", [(0, -1)])
    assert one.params["api_key"] != "abc123" and one.labels == {"tags": "a"}
    assert [one.params[name] for name in ("lr", "net.depth", "late")] == [0.1, 2, True]
    assert pairs(one.history("loss")) == [(2 * step, step / 8) for step in range(2000)]
    assert pairs(one.history("val/f1")) == [(7, 0.5)] and one.metrics["by.class"].last == 1999
    assert math.isnan(one.metrics["odd"].last) and one.metrics["test_f1"].last == 0.25
    assert ["left out: 'text'" in text for text in warnings_()] == [True]
    assert [view.run_id for view in mlmetrics.read(folder.parent).runs()] == ["one", "two"]
    assert only_run(next(folder.glob("offline-*/run-two.wandb"))) == two


def test_a_run_that_was_killed_is_lost_and_keeps_its_points(folder, monkeypatch):
    monkeypatch.setenv("MLMETRICS_IDLE_TIMEOUT", "0.001")
    file = Path(shutil.copy(next(folder.glob("offline-*/run-one.wandb")), "."))
    file.write_bytes(file.read_bytes()[:100_000])
    view = only_run(file)
    steps = list(view.history("loss").steps)
    assert view.state == "lost" and len(steps) > 100 and steps == [*range(0, 2 * len(steps), 2)]


def test_damage_costs_only_its_block(folder, warnings_):
    content = bytearray(next(folder.glob("offline-*/run-one.wandb")).read_bytes())
    content[40_000] ^= 1
    Path("run-one.wandb").write_bytes(content)
    loss = only_run("run-one.wandb").metrics["loss"]
    assert loss.step == 3998 and 1500 < loss.count < 2000
    assert any("is damaged at byte" in text for text in warnings_())


def test_a_run_that_syncs_tensorboard_is_listed_once_with_the_events_steps(folder):
    view = only_run(folder.parent.with_name("synced"))
    assert (view.run_id, list(view.metrics)) == ("synced", ["losses/value_loss"])
    assert list(view.history("losses/value_loss").steps) == [512, 1024]
