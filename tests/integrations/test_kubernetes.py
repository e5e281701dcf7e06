"""What the manifests run, tried without a cluster. tests/cluster gives them to an API server."""

import os
import re
import subprocess
import sys

import pytest

import mlmetrics
from tests.support import need, until
from tests.support.cli import cli
from tests.support.manifests import DEPLOY, every_pod, load
from tests.support.remote import HOUR, ago
from tests.support.runs import record
from tests.support.servers import Gateway

PODS = dict(every_pod())


def container(path):
    [only] = PODS[path]["spec"]["containers"]
    return only


@pytest.fixture
def kit_gateway(tmp_path):
    """A gateway with the Deployment's arguments."""

    class Deployed(Gateway):
        def command(self):
            arguments = container("kubernetes/gateway.yaml")["args"]
            local = [argument.replace("=/data/", "=./") for argument in arguments]
            return [word for word in super().command() if "persistence" not in word] + local

    with Deployed(tmp_path / "gateway") as server:
        yield server


def states(gateway):
    return {view.run_id: view.state for view in mlmetrics.read(gateway.url).runs()}


def test_the_prometheus_rule_is_generated_from_the_current_alerts():
    [rule], [alerts] = load("kubernetes/rules.yaml"), load("prometheus/alerts.yml")
    assert rule["spec"] == alerts, "run: sh integrations/deploy/kubernetes/generate-rules.sh"


@pytest.mark.parametrize("path", PODS)
def test_each_container_has_resources_and_a_tagged_image(path):
    for each in PODS[path]["spec"]["containers"]:
        assert each["resources"]["requests"].keys() == {"cpu", "memory"}
        assert "memory" in each["resources"]["limits"]
        assert re.search(r":v?\d+\.\d+\.\d+$", each["image"])


@pytest.mark.parametrize("path", sorted(PODS.keys() - {"kubernetes/gateway.yaml"}))
def test_a_pod_that_must_end_gets_no_istio_sidecar(path):
    assert PODS[path]["metadata"]["labels"]["sidecar.istio.io/inject"] == "false"


def test_the_expiry_removes_old_runs_and_keeps_recent_live_waiting_and_best_ones(kit_gateway):
    with ago(8 * HOUR):
        record("best", 1, pushgateway=kit_gateway.url)
        record("of a sweep that is over", job="other", pushgateway=kit_gateway.url)
    with ago(7 * HOUR):
        record("old", pushgateway=kit_gateway.url)
        live = mlmetrics.Run("job", "live", pushgateway=kit_gateway.url)
    for name, days in (("waits", 3), ("given up", 15)):
        with ago(days * 24 * HOUR):
            record(name, state="terminated", pushgateway=kit_gateway.url)
    with ago(5 * HOUR):
        record("recent", pushgateway=kit_gateway.url)
    live.log("loss", 1)
    assert live.flush(60)
    kept = {"recent": "finished", "best": "finished", "live": "running", "waits": "terminated"}
    gone = {"old": "finished", "of a sweep that is over": "finished", "given up": "terminated"}
    until(lambda: states(kit_gateway) == kept | gone)

    *_, service = load("kubernetes/gateway.yaml")
    url = f"http://{service['metadata']['name']}:{service['spec']['ports'][0]['port']}"
    program, *words = container("kubernetes/expiry.yaml")["command"]
    assert program == "mlmetrics" and url in words
    assert "Removed 3 of 7" in cli(*(kit_gateway.url if w == url else w for w in words)).err
    until(lambda: states(kit_gateway) == kept)
    live.finish()


def test_the_gateway_keeps_ended_runs_through_a_restart(kit_gateway):
    record("done", pushgateway=kit_gateway.url)
    kit_gateway.process.terminate()
    kit_gateway.process.wait()
    assert states(kit_gateway.start()) == {"done": "finished"}


def environment(path, labels):
    """The variables that a kubelet would set, in a pod to which controllers added `labels`."""
    labels = {**PODS[path]["metadata"]["labels"], **labels}
    fields = {f"metadata.labels['{key}']": value for key, value in labels.items()}
    fields["metadata.namespace"] = "ml"
    env = {}
    for variable in container(path)["env"]:
        if "value" in variable:
            value = re.sub(r"\$\((\w+)\)", lambda match: env[match[1]], variable["value"])
        else:
            value = fields[variable["valueFrom"]["fieldRef"]["fieldPath"]]
        env[variable["name"]] = value
    return env


@pytest.mark.parametrize(
    ("path", "labels", "run_id"),
    [
        (
            "kubernetes/examples/job.yaml",
            {"batch.kubernetes.io/job-name": "digits", "batch.kubernetes.io/controller-uid": "1f"},
            "digits-1f",
        ),
        ("kubernetes/examples/trainjob.yaml", {"jobset.sigs.k8s.io/jobset-name": "d-1"}, "ml.d-1"),
    ],
)
def test_an_example_names_its_run_after_its_job_and_not_its_pod(path, labels, run_id, kit_gateway):
    need("sklearn")
    env = environment(path, labels)
    assert env["MLMETRICS_LABELS"] == "team=vision,namespace=ml"
    env |= {"MLMETRICS_PUSHGATEWAY": kit_gateway.url}
    script = [sys.executable, DEPLOY / "katib/train.py", "--epochs=2", "--epoch-seconds=0.01"]
    subprocess.run(script, env={**os.environ, **env}, check=True)
    until(lambda: states(kit_gateway) == {run_id: "finished"})
