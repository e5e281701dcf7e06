import json
import math
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

import mlmetrics
from mlmetrics._net.mlflow import Address
from mlmetrics.media import Histogram, Image, Table
from mlmetrics.sinks import Batch, _registry
from tests.support import ROOT, need, pairs, require, run_script, until
from tests.support.cli import cli
from tests.support.faults import Proxy
from tests.support.servers import Server

mlflow = require("mlflow")
need("uvicorn")


class Tracking(Server):
    """`mlflow server` on SQLite, with everything off that would reach beyond it."""

    ready, store = "/health", "sqlite:///mlflow.db"

    def start(self):
        quiet = {
            "MLFLOW_ALLOW_FILE_STORE": "true",
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "MLFLOW_MODEL_CATALOG_URI": "",
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
            # Where it finds docker, it removes containers that it takes for its own.
            "PATH": os.path.dirname(sys.executable),
            "TMPDIR": str(self.directory),
        }
        command = [sys.executable, "-m", "mlflow", "server", "--workers=1", "--host=127.0.0.1"]
        command += [f"--port={self.port}", f"--backend-store-uri={self.store}"]
        with open(self.directory / "server.log", "ab") as log:
            self.process = subprocess.Popen(
                command,
                stdout=log,
                stderr=log,
                cwd=self.directory,
                env={**os.environ, **quiet},
                start_new_session=True,
            )
        try:
            until(self._answers, timeout=200)
        except BaseException:
            self.stop()
            raise
        self.client = mlflow.MlflowClient(self.url)
        self.sink = f"mlflow={self.url}"
        return self

    def stop(self):
        os.killpg(self.process.pid, signal.SIGKILL)  # It serves from a child.
        self.process.wait()

    def only_run(self, experiment):
        (run,) = self.client.search_runs(
            [self.client.get_experiment_by_name(experiment).experiment_id]
        )
        return run

    def history(self, run, key):
        points = self.client.get_metric_history(run.info.run_id, key)
        return sorted((point.step, point.value) for point in points)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Tracking(tmp_path_factory.mktemp("mlflow")) as started:
        yield started


@pytest.fixture(scope="module")
def file_server(tmp_path_factory):
    tracking = Tracking(tmp_path_factory.mktemp("mlflow"))
    tracking.store = "mlruns"
    with tracking:
        yield tracking


@pytest.fixture(autouse=True)
def settings(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("MLFLOW_TRACKING", "MLFLOW_EXPERIMENT", "MLFLOW_RUN")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("MLMETRICS_EXIT_TIMEOUT", "120")


@pytest.fixture
def job(request):
    return request.node.name


def batches(proxy):
    bodies = [json.loads(seen.body) for seen in proxy.seen if seen.body]
    return [body for body in bodies if body.keys() & {"metrics", "params"}]


def test_a_run_arrives_with_its_steps_times_params_and_labels(server, job, capsys):
    params = {"lr": 0.1, "model": {"name": "mlp", "layers": [8, 4]}, "api_key": "hunter2"}
    with mlmetrics.init(job, "a", params=params, labels={"team": "x"}, sinks=[server.sink]) as run:
        run.log("val/loss", 0.1 + 0.2, step=10)
        run.log("val/loss", 0.25, step=2**53)
        run.log_many({"nan": math.nan, "inf": math.inf}, step=-1)
    view, found = mlmetrics.read().run("a"), server.only_run(job)
    points = server.client.get_metric_history(found.info.run_id, "val/loss")
    assert [(p.step, p.value, p.timestamp) for p in points] == [
        (p.step, p.value, round(p.timestamp * 1000)) for p in view.history("val/loss")
    ]
    assert math.isnan(found.data.metrics["nan"]) and found.data.metrics["inf"] > 1e308
    assert found.data.params == {
        "lr": "0.1",
        "model.name": "mlp",
        "model.layers": "[8, 4]",
        "api_key": "[redacted]",
    }
    assert (found.info.run_name, found.info.status) == ("a", "FINISHED")
    assert found.data.tags["team"] == "x"
    times = [round(moment * 1000) for moment in (view.start_time, view.end_time)]
    assert [found.info.start_time, found.info.end_time] == times
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("state", "status"), [("stopped", "FINISHED"), ("failed", "FAILED"), ("terminated", "KILLED")]
)
def test_the_final_state_becomes_a_status(server, job, state, status):
    run = mlmetrics.init(job, sinks=[server.sink])
    run.stop("enough")
    assert run.finish(state)
    found = server.only_run(job)
    assert (found.info.status, found.data.tags["mlmetrics.state"]) == (status, state)
    assert found.data.tags["mlmetrics.stop_reason"] == "enough"


def test_requests_keep_within_mlflows_limits(server, job):
    params = {f"p{number}": "损" * 7000 if number < 40 else 1 for number in range(250)}
    with Proxy(server.url) as proxy:
        run = mlmetrics.init(job, params=params, sinks=[f"mlflow={proxy.url}"])
        for step in range(2500):
            run.log("loss", step / 7, step)
        assert run.finish()
    found = server.only_run(job)
    assert server.history(found, "loss") == [(step, step / 7) for step in range(2500)]
    assert (len(found.data.params), found.data.params["p0"]) == (250, "损" * 6000)
    assert max(len(seen.body) for seen in proxy.seen) < 10**6
    assert len(batches(proxy)) < 15


def test_names_are_made_legal_and_stay_apart(server, job):
    names = ["a@b", "a#b", "a_b", "a/b", "a//b", "/a", "a/", ".", "..", "a/../b", "...a", "损失"]
    names += ["a\n", "x" * 255 + "1", "x" * 255 + "2", "a:b", "top 5.x-y"]
    values = {name: number for number, name in enumerate(names)}
    with mlmetrics.init(job, "it's `odd`", params=values, sinks=[server.sink]) as run:
        run.log_many(values)
    data = server.only_run(job).data
    assert sorted(data.metrics.values()) == list(range(len(names)))
    assert data.params == {key: str(int(value)) for key, value in data.metrics.items()}
    assert data.metrics.keys() & values.keys() == {"a_b", "a/b", "损失", "top 5.x-y"}


def test_a_resumed_run_is_the_same_run_and_a_changed_param_goes_to_a_tag(server, job):
    with mlmetrics.init(job, "a", params={"lr": 0.1}, sinks=[server.sink]) as run:
        run.log("loss", 1)
    with mlmetrics.init(job, "a", params={"lr": 0.2}, sinks=[server.sink]) as run:
        run.log("loss", 2)
        assert run.flush()
        assert server.only_run(job).info.status == "RUNNING"
    with mlmetrics.init(job, "a", dir="another machine", sinks=[server.sink]) as run:
        run.log("loss", 3, step=3)
    found = server.only_run(job)
    assert server.history(found, "loss") == [(1, 1), (2, 2), (3, 3)]
    assert (found.data.params["lr"], found.data.tags["mlmetrics.param.lr"]) == ("0.1", "0.2")
    assert found.info.status == "FINISHED"


def test_an_active_mlflow_run_is_joined_and_left_open(server, job, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.url)
    with mlflow.start_run(experiment_id=server.client.create_experiment(job), run_name="theirs"):
        with mlmetrics.init("ours", sinks=["mlflow"]) as run:
            assert run.flush()
            mlflow.log_param("lr", "high")
            run.log_params({"lr": 0.1, "depth": 3})
            run.log("loss", 0.5)
        found = server.only_run(job)
    assert (found.info.run_name, found.info.status) == ("theirs", "RUNNING")
    assert (found.data.metrics, found.data.params) == ({"loss": 0.5}, {"lr": "high", "depth": "3"})
    assert server.client.get_experiment_by_name("ours") is None


def test_a_script_needs_only_mlflows_own_variables(server, job):
    env = {
        "MLMETRICS_SINKS": "mlflow",
        "MLFLOW_TRACKING_URI": server.url,
        "MLFLOW_EXPERIMENT_NAME": job,
    }
    run_script("import mlmetrics; mlmetrics.log('loss', 0.5); 1 / 0", env=env, status=1)
    found = server.only_run(job)
    assert (found.data.metrics, found.info.status) == ({"loss": 0.5}, "FAILED")


def test_an_outage_is_reported_at_once_and_then_made_up_for(server, job, warnings_):
    with Proxy(server.url) as proxy:
        proxy.fault = 503, {}, "down"
        run = mlmetrics.init(job, sinks=[f"mlflow={proxy.url}"])
        run.log("loss", 1)
        until(warnings_, timeout=20)  # MLflow's own retries would take minutes.
        proxy.fault = None
        assert run.finish()
    assert server.history(server.only_run(job), "loss") == [(1, 1)]
    assert "503" in warnings_()[0] and "works again" in warnings_()[-1]


def test_lost_answers_double_neither_the_run_nor_a_point(file_server, job, monkeypatch):
    sizes, create_run, request = [], mlflow.MlflowClient.create_run, Address.request

    def lose_the_new_run(*arguments):
        create_run(*arguments)
        raise mlflow.MlflowException("timed out")

    def store_half_of_the_second(self, path, timeout, body=None):
        if body:
            sizes.append(len(body["metrics"]))
        if body and len(sizes) == 2:
            request(self, path, timeout, {**body, "metrics": body["metrics"][:400]})
            raise mlflow.MlflowException("the disk is full")
        return request(self, path, timeout, body)

    monkeypatch.setattr(mlflow.MlflowClient, "create_run", lose_the_new_run)
    monkeypatch.setattr(Address, "request", store_half_of_the_second)
    with mlmetrics.init(job, "a") as run:  # A backlog, so that it is all one batch.
        for step in range(2500):
            run.log("loss", 0.5, step)
    assert mlmetrics.init(job, "a", sinks=[file_server.sink]).finish()
    assert sizes == [1000, 1000, 600, 500]
    found = file_server.history(file_server.only_run(job), "loss")
    assert found == [(step, 0.5) for step in range(2500)]


@pytest.mark.parametrize("kind", ["folder", "file_server", "server"])
def test_names_that_clash_as_files_come_back_whole(request, monkeypatch, job, kind):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    sink = "mlflow=50%25 of runs" if kind == "folder" else request.getfixturevalue(kind).sink
    names = ["loss", "loss/aux", "top/5/a", "top", "Loss", "top@1"]
    values = {name: number for number, name in enumerate(names)}
    for step, order in enumerate((names, names[::-1])):
        params = {name: values[name] + step for name in order}
        with mlmetrics.init(job, "a", dir=str(step), params=params, sinks=[sink]) as run:
            run.log_many({name: values[name] for name in order}, step)
    view = mlmetrics.read(sink).run("a", job)
    assert (view.state, view.labels, view.params) == ("finished", {}, params)
    found = {name: pairs(history) for name, history in view.histories().items()}
    assert found == {name: [(0, value), (1, value)] for name, value in values.items()}
    if kind == "server":  # An SQL store takes them as they are.
        stored = request.getfixturevalue(kind).only_run(job).data
        assert stored.metrics.keys() > set(names[:-1]) and "mlmetrics.probe" not in stored.tags


@pytest.mark.parametrize("active", [False, True])
def test_trials_are_nested_in_their_search(server, job, monkeypatch, active):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.url)
    experiment = server.client.create_experiment(job)
    block = mlflow.start_run(experiment_id=experiment) if active else nullcontext()
    with block, mlmetrics.Run(job, "search", sinks=["mlflow"]) as search:
        assert search.flush()
        for number in (1, 2):
            with mlmetrics.Run(
                job, f"t{number}", labels={"parent": "search"}, sinks=["mlflow"]
            ) as t:
                t.log("loss", number, 1)
    runs = {r.data.tags["mlmetrics.run_id"]: r for r in server.client.search_runs([experiment])}
    parents = {name: run.data.tags.get("mlflow.parentRunId") for name, run in runs.items()}
    assert parents == {"search": None, **dict.fromkeys(("t1", "t2"), runs["search"].info.run_id)}
    assert [runs[name].data.metrics for name in ("search", "t2")] == [{}, {"loss": 2}]


@pytest.mark.parametrize("own_store", [None, "the same", "another"])
def test_an_experiments_id_counts_only_in_its_own_store(server, job, monkeypatch, own_store):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", server.client.create_experiment(f"by id {job}"))
    if own_store:
        uri = server.url if own_store == "the same" else "sqlite:///mine.db"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    assert mlmetrics.init(job, sinks=[server.sink]).finish()
    assert server.only_run(job if own_store == "another" else f"by id {job}")


def test_an_export_follows_a_store_that_was_wiped_and_joins_no_active_run(server, job, monkeypatch):
    with mlmetrics.init(job, "a") as run:
        run.log("loss", 1)
    other = server.client.create_run(server.client.create_experiment(f"{job} other"))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.url)
    monkeypatch.setenv("MLFLOW_RUN_ID", other.info.run_id)
    view = mlmetrics.read().run("a")
    sink = _registry.make("mlflow", "--to")
    sink.open(["0" * 32, False])
    sink.send(Batch(run=view, points=[("loss", *view.history("loss"))]), 60)
    assert server.history(server.only_run(job), "loss") == [(1, 1)]
    assert not server.only_run(f"{job} other").data.metrics


def test_points_for_a_deleted_run_are_given_up(server, job, warnings_):
    run = mlmetrics.init(job, sinks=[server.sink])
    assert run.flush()
    server.client.delete_run(server.only_run(job).info.run_id)
    run.log("loss", 1)
    assert not run.finish()
    assert run.stats().sinks[0].given_up == 1
    assert "deleted" in warnings_()[0]


@pytest.mark.parametrize(
    ("target", "shown"),
    [
        ("http://me:secret@127.0.0.1:5000/", "http://127.0.0.1:5000"),
        ("127.0.0.1:5000", "http://127.0.0.1:5000"),
        ("sqlite:///runs.db", "sqlite:///{here}/runs.db"),
        ("runs", "{here}/runs"),
    ],
)
def test_the_description_holds_anywhere_and_shows_no_password(target, shown):
    sink = _registry.make(f"mlflow={target}", "sinks")
    assert sink.spec == "mlflow=" + shown.format(here=os.getcwd())
    assert not os.listdir()


def test_a_missing_mlflow_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(ImportError, match="pip install mlflow-skinny"):
        mlmetrics.init(sinks=["mlflow"])


def test_doctor_tells_mlflow_from_other_servers_and_creates_nothing(server, gateway):
    experiments = len(server.client.search_experiments())
    assert "it is an MLflow tracking server" in cli("doctor", "--to", server.sink).out
    assert len(server.client.search_experiments()) == experiments
    other = "doctor", "--to", f"mlflow={gateway.url}"
    assert "does not answer as MLflow does" in cli(*other, status=1).out
    gateway.stop()
    assert "Connection refused" in cli(*other, status=1).out
    with Proxy(server.url) as proxy:
        proxy.fault = 401, {}, "Log in"
        assert "not authorised" in cli("doctor", "--to", f"mlflow={proxy.url}", status=1).out
    assert "a run can create it" in cli("doctor", "--to", "mlflow=sqlite:///store.db").out
    assert os.listdir() == []


def test_a_version_below_the_extras_warns(monkeypatch, warnings_):
    monkeypatch.setattr(mlflow, "__version__", "2.17.2")
    _registry.make("mlflow=sqlite:///unused.db")
    assert "mlflow 2.18 or later" in warnings_()[0]
    assert '"mlflow-skinny>=2.18"' in (ROOT / "pyproject.toml").read_text()


@pytest.fixture(scope="module")
def databricks(server):
    with Proxy(server.url) as proxy:
        proxy.answers = {"/api/2.0/preview/scim/v2/Me": (200, {}, '{"userName":"ann@lab.example"}')}
        yield proxy.url


@pytest.mark.parametrize(
    ("job", "due"),
    [
        ("train", "/Users/ann@lab.example/train"),
        ("a/b", "/Users/ann@lab.example/a_b__[0-9a-f]{8}"),
        ("/Users/me/x", "/Users/me/x"),
    ],
)
def test_databricks_gets_a_path_in_the_user_s_own_folder(server, databricks, monkeypatch, job, due):
    """Through MLflow's client for Databricks, which a tracking server answers as well."""
    settings = {"HOST": databricks, "TOKEN": "any", "AUTH_TYPE": "pat", "CONFIG_FILE": os.devnull}
    for name, value in settings.items():
        monkeypatch.setenv(f"DATABRICKS_{name}", value)
    monkeypatch.setenv("MLFLOW_ENABLE_DB_SDK", "false")
    run = mlmetrics.Run(job, sinks=["mlflow=databricks"])
    run.log("loss", 0.5, 1)
    assert run.finish()
    [name] = (
        each.name for each in server.client.search_experiments() if re.fullmatch(due, each.name)
    )
    assert server.history(server.only_run(name), "loss") == [(1, 0.5)]


def test_a_store_that_has_been_replaced_gets_the_whole_run_again(monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    with mlmetrics.init("job", "a", sinks=["mlflow=store"]) as run:
        run.log("loss", 0.5, 1)
    assert "Sent 0 points" in cli("export", ".mlmetrics", "--to", "mlflow=store").err
    (experiment,) = (each for each in Path("store").glob("[0-9]*") if each.name != "0")
    shutil.rmtree(experiment)
    assert "Sent 1 point " in cli("export", ".mlmetrics", "--to", "mlflow=store").err


def test_images_text_and_tables_arrive_as_artifacts_once(server, job, warnings_):
    image = Image([[0.0, 1.0]], caption="two pixels")
    with mlmetrics.init(job, "a", sinks=[server.sink]) as run:
        table = Table([["a", 0.5, image], ["b", math.nan, image]], columns=["word", "loss", "x"])
        run.log({"val/image": image, "../sample": "ünï", "rows": table, "h": Histogram([1, 3])}, 7)
    assert ["cannot hold histograms' buckets" in text for text in warnings_()] == [True]
    cli("export", ".mlmetrics", "--again", "--to", server.sink)
    found = server.only_run(job)
    assert found.data.metrics["h/mean"] == 2 and found.data.tags["mlflow.loggedImages"] == "True"
    Path("got").mkdir()
    root = Path(server.client.download_artifacts(found.info.run_id, "", "got"))
    (picture,), (text,) = root.glob("images/val~image+step+7+*.png"), root.glob("text/*/*")
    assert (picture.read_bytes(), text.read_text("utf-8")) == (image.data, "ünï")
    assert [path.read_text() for path in root.glob("captions/*/*")] == ["two pixels"]
    (listed,) = json.loads(found.data.tags["mlflow.loggedArtifacts"])
    stored = json.loads((root / listed["path"]).read_text())
    assert stored["columns"] == ["word", "loss", "x"]
    assert [row[:2] for row in stored["data"]] == [["a", 0.5], ["b", None]]
    assert (root / stored["data"][1][2]["filepath"]).read_bytes() == image.data


def test_a_store_of_artifacts_that_refuses_does_not_hold_up_the_metrics(server, job, warnings_):
    Path("file").touch()
    server.client.create_experiment(job, str(Path("file/below").absolute()))
    with mlmetrics.init(job, "a", sinks=[server.sink]) as run:
        run.log({"loss": 1.0, "sample": "text"}, 1)
    found = server.only_run(job)
    assert (found.info.status, server.history(found, "loss")) == ("FINISHED", [(1, 1)])
    assert sum("cannot store media" in text for text in warnings_()) == 1
