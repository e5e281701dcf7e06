"""Pushing to the servicer that Katib's package generates, and the Experiments in its models."""

import copy
import json
import math
import os
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

import mlmetrics
from mlmetrics._core.handle import live_of
from mlmetrics._net.grpc import Channel
from tests.support import ROOT, require, run_script, until
from tests.support.katib import collect_json, collect_text, seconds

grpc, yaml = require("grpc"), require("yaml")
katib, kubernetes = require("kubeflow.katib"), require("kubernetes.client")
messages = require("kubeflow.katib.katib_api_pb2")
services = require("kubeflow.katib.katib_api_pb2_grpc")

FOLDER = ROOT / "integrations/deploy/katib"
EXPERIMENTS = {
    path.stem: document
    for path in sorted(FOLDER.glob("*.yaml"))
    for document in yaml.safe_load_all(path.read_text())
    if document["kind"] == "Experiment"
}


class Manager(services.DBManagerServicer):
    def __init__(self):
        self.requests, self.refusals, self.port = [], [], 0

    def start(self):
        self.server = grpc.server(ThreadPoolExecutor(2))
        services.add_DBManagerServicer_to_server(self, self.server)
        self.port = self.server.add_insecure_port(f"127.0.0.1:{self.port}")
        self.sink = f"katib-push=127.0.0.1:{self.port}"
        self.server.start()

    def ReportObservationLog(self, request, context):
        if self.refusals:
            context.abort(self.refusals.pop(), "the database says no")
        self.requests.append(request)
        return messages.ReportObservationLogReply()

    @property
    def rows(self):
        return [
            (log.metric.name, float(log.metric.value), seconds(log.time_stamp))
            for request in self.requests
            for log in request.observation_log.metric_logs
        ]


@pytest.fixture
def manager():
    servicer = Manager()
    servicer.start()
    yield servicer
    servicer.server.stop(0).wait()


def test_every_finite_point_arrives_once_under_the_trials_name(manager, monkeypatch):
    monkeypatch.setenv("KATIB_TRIAL_NAME", "digits-abc")
    with mlmetrics.Run(run_id="own", sinks=[manager.sink]) as run:
        run.log_many({"val/loss": math.nan, "train/batch_loss": 1})
        assert run.flush()
        run.log("val/loss", 1e-05)
        until(lambda: manager.rows)
        for step in range(10_000):
            run.log("val/loss", step / 7)
    points = mlmetrics.read().run("own").history("val/loss")[1:]
    assert [row[:2] for row in manager.rows] == [("val_loss", point.value) for point in points]
    assert abs(manager.rows[-1][2] - points[-1].timestamp) < 2e-6
    assert {request.trial_name for request in manager.requests} == {"digits-abc"}
    assert all(request.observation_log.metric_logs for request in manager.requests)


def test_an_outage_and_a_resume_lose_and_repeat_nothing(manager, warnings_):
    with mlmetrics.Run(run_id="trial", sinks=[manager.sink]) as run:
        manager.refusals.append(grpc.StatusCode.UNKNOWN)
        run.log("loss", 1)
        assert run.flush()
        manager.server.stop(0).wait()
        run.log("loss", 2)
        assert not run.finish(timeout=0.5)
    until(lambda: live_of(run).backend.sending.senders[0].worker.done)
    manager.start()
    with mlmetrics.Run(run_id="trial", sinks=[manager.sink]) as run:
        run.log("loss", 3)
    assert [row[1] for row in manager.rows] == [1, 2, 3]
    assert manager.requests[0].trial_name == "trial"
    assert "status 2: the database says no" in warnings_()[0]


def test_a_request_that_cannot_succeed_is_given_up(manager):
    manager.refusals.append(grpc.StatusCode.INVALID_ARGUMENT)
    with mlmetrics.Run(sinks=[manager.sink]) as run:
        run.log("loss", 1)
        assert not run.flush()
        run.log("loss", 2)
    assert [row[1] for row in manager.rows] == [2]
    assert run.stats().sinks[0].given_up == 1


def test_a_server_that_is_silent_or_not_grpc_is_named_as_such(gateway):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        channel = Channel("127.0.0.1", silent.getsockname()[1], "a test")
        with pytest.raises(TimeoutError, match=r"within 0\.1 s"):
            channel.call("/a/b", b"", 0.1)
    with pytest.raises(ConnectionError, match=r"gRPC|reset"):
        Channel("127.0.0.1", gateway.port, "a test").call("/a/b", b"", 60)


def test_a_trial_may_fork_while_it_pushes(manager):
    source = """
        import multiprocessing, mlmetrics
        for epoch in range(30):
            mlmetrics.log("loss", epoch)
            mlmetrics.flush(0)
            with multiprocessing.get_context("fork").Pool(2) as pool:
                assert pool.map(abs, [-1, -2]) == [1, 2]
    """
    run_script(source, env={"MLMETRICS_SINKS": manager.sink}, timeout=60)
    assert [row[1] for row in manager.rows] == list(range(30))


def trial_container(experiment):
    template = experiment["spec"]["trialTemplate"]
    containers = template["trialSpec"]["spec"]["template"]["spec"]["containers"]
    (container,) = (c for c in containers if c["name"] == template["primaryContainerName"])
    return container, {variable["name"]: variable.get("value") for variable in container["env"]}


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_an_experiment_fits_katibs_models(name):
    """A model drops the keys that it does not know, so each part must come back as it went in."""
    experiment, client = copy.deepcopy(EXPERIMENTS[name]), katib.ApiClient()
    template = experiment["spec"]["trialTemplate"]
    job = template["trialSpec"]
    # Katib's client cannot fill the models of today's Kubernetes package, so they read their own.
    sidecar = experiment["spec"]["metricsCollectorSpec"]["collector"].pop("customCollector", None)
    for model, part in [(kubernetes.V1Job, job), (kubernetes.V1Container, sidecar)]:
        if part:
            assert model.from_dict(part).model_dump(by_alias=True, exclude_none=True) == part
    parsed = client.deserialize(SimpleNamespace(data=json.dumps(experiment)), "V1beta1Experiment")
    assert client.sanitize_for_serialization(parsed) == experiment
    used = set(re.findall(r"\$\{trialParameters\.(\w+)\}", json.dumps(job)))
    assert used == {parameter["name"] for parameter in template["trialParameters"]}


def test_each_experiment_has_a_job_of_its_own():
    jobs = {trial_container(each)[1]["MLMETRICS_JOB"] for each in EXPERIMENTS.values()}
    assert len(jobs) == len(EXPERIMENTS) >= 3


@pytest.mark.parametrize(
    ("name", "kind"), [("stdout", "StdOut"), ("file", "File"), ("push", "Push")]
)
def test_an_experiments_trial_reports_what_it_asks_for(name, kind, manager):
    spec = EXPERIMENTS[name]["spec"]
    assert spec["metricsCollectorSpec"]["collector"]["kind"] == kind
    wanted = [spec["objective"]["objectiveMetricName"], *spec["objective"]["additionalMetricNames"]]
    container, settings = trial_container(EXPERIMENTS[name])
    # The cluster's address and paths become this test's own.
    if kind == "File":
        source = spec["metricsCollectorSpec"]["source"]["fileSystemPath"]
        assert (settings["MLMETRICS_SINKS"], source["format"]) == (
            f"katib-file={source['path']}",
            "JSON",
        )
        local = Path(source["path"]).name
        settings["MLMETRICS_SINKS"] = f"katib-file={local}"
    else:
        assert settings["MLMETRICS_SINKS"] == {"StdOut": "katib", "Push": "katib-push"}[kind]
        settings["MLMETRICS_SINKS"] = manager.sink if kind == "Push" else "katib"
    _, script, *arguments = (re.sub(r"\$\{.*\}", "0.02", word) for word in container["command"])
    output = subprocess.check_output(
        [sys.executable, FOLDER / script, *arguments],
        env={**os.environ, **settings, "KATIB_TRIAL_NAME": "trial-x"},
        stderr=subprocess.STDOUT,
        text=True,
    )
    if kind == "File":
        rows = collect_json(Path(local).read_text(), wanted)
    else:
        rows = manager.rows if kind == "Push" else collect_text(output, wanted)

    view = mlmetrics.read().run("trial-x", settings["MLMETRICS_JOB"])
    assert view.params["learning_rate"] == 0.02
    for metric in wanted:
        logged = [point.value for point in view.history(metric.replace("_", "/"))]
        assert [row[1] for row in rows if row[0] == metric] == logged and len(logged) == 10
