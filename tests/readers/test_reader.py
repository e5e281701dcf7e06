"""What a directory and a gateway answer alike."""

import math
import shutil
import threading

import pytest
import requests

import mlmetrics
from mlmetrics._journal import files
from tests.support.faults import Proxy


@pytest.fixture(params=["directory", "gateway"])
def reader(request, monkeypatch):
    if request.param == "directory":
        return mlmetrics.read()
    gateway = request.getfixturevalue("gateway")
    monkeypatch.setenv("MLMETRICS_PUSHGATEWAY", gateway.url)
    return mlmetrics.read(gateway.address)


def trial(run_id, values, job="job", state=None):
    run = mlmetrics.init(job, run_id)
    for value in values:
        run.log("m", value)
    assert run.finish(state)


def test_best_picks_by_mode_state_and_order(reader):
    trial("nan", [math.nan])
    trial("z first", [3, 1, 4])
    trial("a tie", [1, 2])
    trial("crashed", [0, 9], state="failed")
    trial("diverged", [2, math.inf])
    trial("elsewhere", [-5], job="other")
    assert reader.best("m", "min", "job").run_id == "z first"
    assert reader.best("m", "min", "job", by="last").run_id == "a tie"
    assert reader.best("m", "max", "job", by="last").run_id == "z first"
    assert reader.best("m", "max", states=["failed", "finished"]).run_id == "crashed"
    assert reader.best("m", "min").run_id == "elsewhere"
    with pytest.raises(ValueError, match="mode must be 'min' or 'max', not 'minimize'"):
        reader.best("m", "minimize")
    with pytest.raises(LookupError, match="no terminated run"):
        reader.best("m", "min", states=["terminated"])


def test_what_is_unknown_is_an_error_that_lists_the_known(reader):
    trial("r", [1])
    trial("r", [2], job="other")
    for ask, text in [
        (lambda: reader.run("x"), "no run 'x'; the runs are 'r'"),
        (lambda: reader.run("r", "jbo"), "the jobs are 'job', 'other'"),
        (lambda: reader.run("r"), "name the job"),
        (lambda: reader.run("r", "job").metrics["n"], "no metric 'n'; the metrics are 'm'"),
        (lambda: reader.best("n", "min"), "the metrics are 'm'"),
    ]:
        with pytest.raises(LookupError, match=text):
            ask()


def test_wait_covers_a_run_that_has_not_started(reader):
    with pytest.raises(TimeoutError, match="has not appeared"):
        reader.wait("r", timeout=0.05)
    thread = threading.Timer(0.1, trial, ["r", [1, 2]])
    thread.start()
    view = reader.wait("r", timeout=60)
    thread.join()
    assert (view.state, view.metrics["m"].last) == ("finished", 2)
    assert view.start_time <= view.metrics["m"].timestamp <= view.end_time


def test_wait_times_out_on_a_live_run(reader):
    mlmetrics.init(run_id="r").flush()
    with pytest.raises(TimeoutError, match="still running"):
        reader.wait("r", timeout=0.05)


def test_a_view_is_one_moment():
    run = mlmetrics.init(run_id="r")
    run.log("m", 1.0)
    reader = mlmetrics.read()
    view = reader.run("r")
    run.log("m", 2.0)
    assert (len(reader.run("r").history("m")), len(view.history("m"))) == (2, 1)
    with pytest.raises(KeyError, match="the metrics are 'm'"):
        view.history("n")


def test_a_jobs_or_a_runs_directory_is_a_location_too():
    trial("r", [1])
    for place in (".mlmetrics/job", ".mlmetrics/job/r"):
        assert mlmetrics.read(place).run("r", "job").metrics["m"].last == 1


def test_a_run_on_another_host_is_judged_by_its_heartbeat(monkeypatch):
    mlmetrics.init("job", "r").log("m", 1.0)
    shutil.copytree(".mlmetrics", "copy", ignore=shutil.ignore_patterns("*.tmp"))
    monkeypatch.setattr(files, "host", lambda: "another")
    view = mlmetrics.read("copy").run("r")
    assert view.state == "running"
    monkeypatch.setattr("time.time", lambda: view.start_time + 100)
    assert mlmetrics.read("copy").run("r").state == "lost"


def test_a_gateway_says_where_history_is_and_ignores_strangers(gateway):
    requests.put(f"{gateway.url}/metrics/job/other/run/x", "up 1\n").raise_for_status()
    mlmetrics.init(pushgateway=gateway.url).log("m", 1.0)
    mlmetrics.finish()
    (view,) = mlmetrics.read(gateway.url).runs()
    with pytest.raises(LookupError, match=r"no history.*MLMETRICS_DIR"):
        view.history("m")


def test_threads_share_polls_of_a_gateway(gateway):
    with Proxy(gateway.url) as proxy:
        reader = mlmetrics.read(proxy.url)
        reader.runs()
        before = len(proxy.seen)
        together = threading.Barrier(30)
        threads = [
            threading.Thread(target=lambda: (together.wait(), reader.runs())) for _ in range(30)
        ]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        assert 1 <= len(proxy.seen) - before < 15
