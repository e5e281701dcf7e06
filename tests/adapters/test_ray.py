"""`trial_run` under the real Ray Tune. One process makes all the searches: see ray_searches.py."""

import os
import pickle
import subprocess
import sys
import tempfile

import pytest

import mlmetrics
from tests.support import ROOT, missing, need, pairs, wait_for

pytestmark = pytest.mark.timeout(900)

# Ray probes outside addresses, so it gets a network with nothing but loopback. The namespace of
# processes ends whatever it leaves behind.
ISOLATED = ["unshare", "-rnpf", "--mount-proc", "--kill-child"]
ISOLATED += ["sh", "-c", 'PATH="$PATH:/usr/sbin" ip link set lo up && "$@"', "sh"]


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    """What Tune has seen, by search, and the reader of the runs."""
    need("ray", "keras", "torch", "tensorflow", "sklearn", "jax")
    try:
        subprocess.run([*ISOLATED, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        missing("a network namespace (unshare -rn, and ip)")
    folder = tmp_path_factory.mktemp("ray")
    env = {name: text for name, text in os.environ.items() if not name.startswith("MLMETRICS_")}
    path = os.pathsep.join(filter(None, [str(ROOT), env.get("PYTHONPATH")]))
    env.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    env.update(HOME=str(folder), PYTHONPATH=path, RAY_memory_monitor_refresh_ms="0")
    command = [*ISOLATED, sys.executable, ROOT / "tests/adapters/ray_searches.py"]
    options = {"cwd": folder, "text": True, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with tempfile.TemporaryDirectory() as short:  # The path of a socket has at most 107 bytes.
        process = subprocess.Popen(command, env={**env, "RAY_TMPDIR": short}, **options)
        (folder / "output.txt").write_text(wait_for(process, timeout=840).stdout)
    return pickle.loads((folder / "seen.pickle").read_bytes()), folder


def runs(searched, job):
    return mlmetrics.read(searched[1] / ".mlmetrics").runs(job)


def test_a_run_is_named_after_its_trial_and_has_its_config(searched):
    views = runs(searched, "torch")
    assert [view.run_id for view in views] == list(searched[0]["torch"])
    assert [view.name for view in views] == [f"digits_{view.run_id}" for view in views]
    assert [view.params["scale"] for view in views] == [4, 1, 30, 3.5]
    assert {view.objective for view in views} == {("val/loss", "min")}


@pytest.mark.parametrize("framework", ["keras", "torch", "tensorflow"])
def test_asha_stops_the_same_trials_at_the_same_steps_in_every_framework(searched, framework):
    views = runs(searched, framework)
    ends = [(view.state, view.metrics["val/loss"].step) for view in views]
    assert ends == [("finished", 15), ("finished", 15), ("stopped", 3), ("stopped", 6)]
    assert views[2].stop_reason.startswith("Ray Tune: stopped at step 3, where val/loss is ")
    for view, other in zip(views, runs(searched, "torch"), strict=True):
        reports, error = searched[0][framework][view.run_id]
        assert (error, view.error) == ("None", None)
        assert reports == [(s, pytest.approx(v)) for s, v in pairs(view.history("val/loss"))]
        for name in ("val/loss", "val/accuracy", "train/loss", "epoch"):
            expected = [(s, pytest.approx(v, rel=1e-4)) for s, v in pairs(other.history(name))]
            assert pairs(view.history(name)) == expected


def test_defer_does_not_change_when_a_trial_saves_and_stops(searched):
    [view], folder = runs(searched, "deferred"), searched[1]
    saved, begun = ((folder / name).read_text().split() for name in ("saved-at", "begun"))
    assert (saved, begun) == (["1", "2", "3"], ["3"])
    assert (view.state, view.metrics["loss"].count, view.metrics["other"].count) == (
        "stopped",
        3,
        3,
    )


def test_a_worker_of_ray_train_records_to_the_drivers_directory_and_ends_its_run(searched):
    ends = {view.run_id: (view.state, str(view.error)) for view in runs(searched, "train")}
    assert ends == {
        "returns": ("finished", "None"),
        "raises": ("failed", "MemoryError: out of memory (at step 1)"),
    }


def test_trials_on_two_nodes_reach_one_store_even_if_ray_kills_them(searched):
    seen, folder = searched
    assert [len(mlmetrics.read(node).runs()) for node in (folder / "nodes").iterdir()] == [1, 1]
    found = [(v.job, v.params["node"], v.state, v.metrics["loss"].step) for v in seen["gateway"]]
    assert found == [("nodes", "first", "finished", 4), ("nodes", "second", "stopped", 2)]


def restarted(searched, how):
    [view] = [view for view in runs(searched, "restarts") if view.params["how"] == how]
    return view


@pytest.mark.parametrize(
    ("how", "error", "reports"),
    [("saved", "OSError: the disk is full", 2), ("reported", "MemoryError: out of memory", 3)],
)
def test_a_trial_that_ray_restarts_resumes_its_run(searched, how, error, reports):
    view = restarted(searched, how)
    assert (searched[1] / f"began-{how}").read_text() == f"failed {error} (at step 3)"
    assert pairs(view.history("loss")) == [(1, 1), (2, 1), (3, 2), (4, 2)]
    assert (view.state, view.error) == ("finished", None)
    # The first attempt's points are not reported a second time.
    first = [(step + 1, 1) for step in range(reports)]
    assert searched[0]["restarts"][view.run_id][0] == [*first, (3, 2), (4, 2)]


def test_a_trial_that_restarts_on_an_empty_disk_keeps_its_best_value(searched):
    view = restarted(searched, "moved")
    assert pairs(view.history("loss")) == [(3, 2), (4, 2)]
    assert (view.state, view.metrics["loss"].min, view.metrics["loss"].count) == ("finished", 1, 4)


def test_the_example_runs(searched):
    [view] = [view for view in runs(searched, None) if view.job.startswith("train_")]
    assert (view.state, view.metrics["val/accuracy"].step) == ("finished", 8)


def test_tunes_own_logs_read_as_the_runs_do(searched):
    logs = mlmetrics.read(searched[1] / "results/torch").runs()
    by_scale = {view.params["scale"]: view.history("val/loss").values for view in logs}
    assert by_scale == {
        view.params["scale"]: view.history("val/loss").values for view in runs(searched, "torch")
    }
    retried = mlmetrics.read(searched[1] / "results/restarts").runs()
    assert [view.state != "failed" for view in retried] == [True] * 3


@pytest.mark.filterwarnings("ignore:.*meant to only be called")
def test_a_trainable_that_is_called_directly_makes_a_plain_run():
    need("ray")
    from mlmetrics.adapters.ray import trial_run

    with trial_run({"lr": 0.1, "depth": 2}, "val/accuracy", job="try", params={"depth": 3}):
        mlmetrics.log("val/accuracy", 0.5)
    [view] = mlmetrics.read().runs("try")
    assert (view.params, view.objective) == ({"lr": 0.1, "depth": 3}, ("val/accuracy", "max"))
    with pytest.raises(TypeError, match="it needs a metric"), trial_run({}, None, save=print):
        pass
