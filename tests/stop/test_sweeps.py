"""Which runs `MedianStop` compares with: in a sweep over tasks, and in one of Hydra's."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import mlmetrics
from mlmetrics.stop import MedianStop
from tests.support import ROOT, need, run_script, wait_for


def stops(loss, params, within, *, default=False):
    rule = MedianStop(mlmetrics.read(), "loss", "min", min_runs=1, within=within)
    with mlmetrics.init("sweep", stop=[rule]) as run:
        run.describe(params=params, default=default)
        run.log("loss", loss, 1)
        return run.should_stop() and run.stop_reason


@pytest.mark.parametrize("default", [False, True])
def test_within_compares_only_runs_that_share_those_params(default):
    def trial(loss, name, size):
        params = {"data": {"name": name}, "size": size, "lr": loss}
        return stops(loss, params, ["data.name", "size"], default=default)

    assert not any([trial(1, "easy", 8), trial(50, "hard", 8), trial(70, "hard", 9)])
    assert not trial(40, "hard", 8.0)
    assert trial(60, "hard", 8).endswith("other runs with the same data.name and size, 45")


def test_within_stops_no_run_that_lacks_the_param_and_says_so(warnings_):
    assert not stops(1, {"task": "a"}, "tsak")
    assert not stops(9, {"task": "a"}, "tsak")
    assert ["'tsak'" in text and "has: task" in text for text in warnings_()] == [True, True]
    with pytest.raises(TypeError, match="within must name params"):
        MedianStop(mlmetrics.read(), "loss", "min", within=3)


@pytest.mark.parametrize("subdir", ["${hydra.job.num}", "by/${loss}"])
def test_jobs_in_folders_of_their_own_see_their_sweep_and_no_other(subdir):
    need("hydra")
    script = """
        import hydra, mlmetrics
        from mlmetrics.stop import MedianStop
        rule = MedianStop(mlmetrics.read(), "loss", "min", min_runs=2)

        @hydra.main(version_base=None)
        def train(config):
            mlmetrics.init(run_id="same", stop=[rule])
            mlmetrics.log("loss", config.loss, 1)
            print("stop" if mlmetrics.should_stop() else "go")

        train()
    """
    with mlmetrics.init("train", dir=Path("sweeps/old", "0", ".mlmetrics")):
        mlmetrics.log("loss", 0, 1)
    options = "hydra.job.chdir=true", "hydra.sweep.dir=sweeps/new", f"hydra.sweep.subdir={subdir}"
    done = run_script(script, "-m", "+loss=2,6,5,3", *options)
    said = [line for line in done.stdout.splitlines() if line in ("go", "stop")]
    assert (said, done.stderr) == (["go", "go", "stop", "go"], "")


def test_the_hydra_example_prunes():
    need("hydra", "sklearn")
    shutil.copytree(ROOT / "integrations/examples/hydra", ".", dirs_exist_ok=True)
    command = [sys.executable, "train.py", "-m", "lr=0.1,0.3,0.001", "hydra.job.chdir=true"]
    wait_for(subprocess.Popen(command))
    [sweep] = Path("multirun").glob("*/*")
    views = [mlmetrics.read(sweep / job / ".mlmetrics").runs()[0] for job in "012"]
    ends = [(view.outcome, view.metrics["val/loss"].step) for view in views]
    assert ends == [("finished", 12), ("finished", 12), ("pruned", 3)]
