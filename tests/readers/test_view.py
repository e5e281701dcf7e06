"""Views of plain data, and pickles and copies of every source's views."""

import copy
import math
import pickle
import shutil

import pytest

import mlmetrics
from mlmetrics.readers import NoHistory, NotFound, RunView
from mlmetrics.sinks import Http
from mlmetrics.testing import capture
from tests.support.remote import sink
from tests.support.servers import Prometheus


def values(view, **options):
    return list(view.history("m", **options).values)


def log_resumed(**options):
    """Steps 1 to 3, of which a resume replaces the last."""
    with mlmetrics.init("j", "r", params={"lr": 0.1}, **options) as run:
        for step in (1, 2, 3):
            run.log("m", step, step)
    with mlmetrics.init("j", "r", resume_step=2, **options) as run:
        run.log("m", 30, 3)
        assert run.finish(timeout=60)


def test_plain_data_gives_summaries_times_and_safe_params():
    points = {"m": iter([(1, 3, 20), (2, 1, 30), (3, math.nan, 40)]), "n": [(1, 0, 10)], "none": []}
    params = {"optimizer": {"lr": 0.1}, "api_key": "hunter2"}
    view = RunView.from_points("j", "r", points, params=params, labels={"fold": 3})
    assert (view.state, view.start_time, view.end_time) == ("finished", 10, 40)
    assert (view.metrics["m"].min, view.metrics["m"].min_step, view.metrics["m"].count) == (1, 2, 3)
    assert list(view.history("m").steps) == [1, 2, 3]
    assert list(view.histories()) == ["m", "n"]
    assert view.params == {"optimizer.lr": 0.1, "api_key": "[redacted]"}
    assert view.labels == {"fold": "3"}
    assert RunView.from_points("j", "r", {}, state="running").end_time is None


@pytest.mark.parametrize(
    ("given", "text"),
    [
        ({"points": {"m": [0.5]}}, "each point of 'm' must be"),
        ({"points": {"m": [(1, 0.5)]}}, "each point of 'm' must be"),
        ({"points": {"m": [(1.5, 0.5, 0)]}}, "integer step"),
        ({"points": {"m": [(1, 0.5, math.nan)]}}, "a time is not finite"),
        ({"run_id": 7}, "is text, not 7"),
        ({"state": "done"}, "state must be one of running, finished"),
        ({"end_time": "noon"}, "end_time must be a finite number"),
    ],
)
def test_bad_plain_data_is_refused(given, text):
    with pytest.raises(ValueError, match=text):
        RunView.from_points(**{"job": "j", "run_id": "r", "points": {}, **given})


@pytest.mark.parametrize("source", [".mlmetrics", "board/j/r"])
def test_a_pickle_holds_the_histories_and_outlives_the_files(source):
    log_resumed(sinks=["tensorboard=board"])
    view = mlmetrics.read(source).run("r")
    for copied in (copy.copy(view), copy.deepcopy(view)):
        assert (copied, values(copied)) == (view, [1, 2, 30])
    assert copy.deepcopy(view).params is not view.params
    stored = pickle.dumps(view)
    shutil.rmtree(source)
    loaded = pickle.loads(pickle.dumps(pickle.loads(stored)))
    assert (loaded, loaded.attempts) == (view, view.attempts)
    assert (values(loaded), values(loaded, superseded=True)) == ([1, 2, 30], [1, 2, 3, 30])
    with pytest.raises(NotFound):
        loaded.metrics["n"]


def test_a_servers_view_is_pickled_without_credentials(gateway, tmp_path):
    with Prometheus(tmp_path) as server:
        log_resumed(sinks=[sink(server)], pushgateway=gateway.url)
        urls = (s.url.replace("//", "//me:hunter2@") for s in (server, gateway))
        http = Http(headers={"X-Key": "hunter2"})
        views = [mlmetrics.read(url, http=http).run("r") for url in urls]
        stored = pickle.dumps(views)
    assert b"hunter2" not in stored
    written, pushed = pickle.loads(stored)
    assert [written, pushed] == views == copy.deepcopy(views)
    assert (values(written), values(written, superseded=True)) == ([1, 2, 30], [1, 2, 3, 30])
    with pytest.raises(NoHistory, match="is a Pushgateway"):
        pushed.histories()


def test_a_captured_view_is_pickled_and_copied_as_it_is_then():
    with capture() as view:
        mlmetrics.log("m", 1)
        frozen = pickle.loads(pickle.dumps(view)), copy.copy(view), copy.deepcopy(view)
        mlmetrics.log("m", 2)
    assert [values(each) for each in frozen] == [[1]] * 3


def test_a_view_made_without_points_has_no_history():
    view = pickle.loads(pickle.dumps(RunView(job="j", run_id="r", state="failed", start_time=0)))
    with pytest.raises(NoHistory):
        view.histories()


def test_not_found_survives_pickling_as_itself():
    with pytest.raises(NotFound) as raised:
        mlmetrics.read("nowhere").run("r")
    loaded = pickle.loads(pickle.dumps(raised.value))
    assert (type(loaded), str(loaded)) == (NotFound, str(raised.value))
