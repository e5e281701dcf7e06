"""Against a stand-in for Trainer's status server, which needs Kubernetes, with its limits."""

import json
import math
import ssl
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

import mlmetrics
from mlmetrics.sinks import TrainJob
from tests.support import require
from tests.support.katib import seconds
from tests.support.remote import ago, logged_ago

PATH = "/apis/trainer.kubeflow.org/v1alpha1/namespaces/n/trainjobs/j/status"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        status = json.loads(body)["trainerStatus"]
        texts = [metric[key] for metric in status.get("metrics", ()) for key in ("name", "value")]
        valid = (
            (self.path, len(body) <= 65536, len(texts) <= 512) == (PATH, True, True)
            and all(isinstance(text, str) and 0 < len(text) <= 64 for text in texts)
            and status.get("progressPercentage", 0) in range(101)
            and status.get("estimatedRemainingSeconds", 0) in range(2**31)
            and seconds(status["lastUpdatedTime"])
        )
        allowed = self.headers["Authorization"] == f"Bearer {self.server.token}"
        if valid and allowed:
            self.server.statuses.append(status)
        self.send_response(403 if not allowed else 200 if valid else 422)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def trainer(isolated, monkeypatch):
    authority, context = require("trustme").CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path("ca.crt")
    Path("token").write_text("first\n")
    monkeypatch.setenv("DISABLE_KUBEFLOW_INTEGRATION", "TRUE")  # Another test may import Trainer.
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.token, server.statuses = "first", []
        url = f"https://127.0.0.1:{server.server_port}{PATH}"
        for name, value in {"URL": url, "CA_CERT": "ca.crt", "TOKEN": "token"}.items():
            monkeypatch.setenv(f"KUBEFLOW_TRAINER_SERVER_{name}", value)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def metrics(status):
    return {metric["name"]: metric["value"] for metric in status["metrics"]}


@pytest.mark.parametrize(("of_run", "of_sink"), [(200, None), (None, 200), (50, 200)])
def test_the_status_holds_the_last_finite_values_and_the_progress(trainer, of_run, of_sink):
    with mlmetrics.Run(total_steps=of_run, sinks=[TrainJob(total_steps=of_sink)]) as run:
        run.log_many({"val/loss": 0.5, "train/batch_loss": 1, "bad": math.nan}, 50)
        assert run.flush()
        run.log("train/batch_loss", 2, 50)
        assert run.flush()
        run.log("val/accuracy", 1e-05, 60)
    first, second, last = *trainer.statuses[:2], trainer.statuses[-1]
    assert metrics(last) == {"val_loss": "0.5", "val_accuracy": "1e-05"}
    assert last["progressPercentage"] == 100
    assert (metrics(first), first["progressPercentage"]) == ({"val_loss": "0.5"}, 25)
    assert metrics(second) != metrics(first)  # An unchanged status is not sent again.


@pytest.mark.parametrize(("of_run", "of_sink"), [(1000, None), (10, 1000)])
def test_the_time_left_leaves_out_the_time_to_start(trainer, of_run, of_sink):
    with ago(700):
        run = mlmetrics.Run(total_steps=of_run, sinks=[TrainJob(total_steps=of_sink)])
    for step, seconds_ago in [(10, 100), (210, 0)]:
        with logged_ago(seconds_ago):
            run.log("loss", 1, step)
            run.log("system/cpu", 1, 5000)
        assert run.flush()
    status = trainer.statuses[-1]
    assert status["progressPercentage"] == 21
    assert status["estimatedRemainingSeconds"] == pytest.approx(395, rel=0.05)
    assert run.finish() and trainer.statuses[-1]["estimatedRemainingSeconds"] == 0


@pytest.mark.parametrize("disabled", ["FALSE", "TRUE"])
def test_the_status_has_one_writer_under_transformers(trainer, monkeypatch, warnings_, disabled):
    torch, transformers = require("torch"), require("transformers")
    monkeypatch.setenv("DISABLE_KUBEFLOW_INTEGRATION", disabled)

    class Model(torch.nn.Linear):
        def forward(self, x):
            return {"loss": super().forward(x).square().mean()}

    with mlmetrics.Run(sinks=["trainjob"]) as run:
        arguments = transformers.TrainingArguments("out", use_cpu=True, save_strategy="no")
        examples = [{"x": torch.ones(2)}] * 8
        transformers.Trainer(Model(2, 1), arguments, train_dataset=examples).train()
        run.log("ours", 1)
    ours = {"ours" in metrics(status) for status in trainer.statuses}
    assert ours == {disabled == "TRUE"} and trainer.statuses[-1]["progressPercentage"] == 100
    assert ("DISABLE_KUBEFLOW_INTEGRATION" in "".join(warnings_())) == (disabled == "FALSE")


def test_a_rotated_token_is_picked_up_and_never_shown(trainer, warnings_):
    with mlmetrics.Run(sinks=["trainjob"]) as run:
        trainer.token = "second"
        run.log("loss", 1)
        assert not run.flush()
        Path("token").write_text("second")
        assert run.flush()
        assert metrics(trainer.statuses[-1]) == {"loss": "1.0"}
    assert "HTTP 403" in warnings_()[0] and "first" not in "".join(warnings_())


def test_trainers_limits_are_kept_with_a_warning(trainer, warnings_):
    with mlmetrics.Run(sinks=["trainjob"]) as run:
        run.log_many({f"{index:03}{'x' * 100}": -1.2345678901234567e-300 for index in range(300)})
    assert len(metrics(trainer.statuses[-1])) == 256
    (warning,) = warnings_()
    assert "MLMETRICS_TRAINJOB_METRICS" in warning


def test_a_list_narrows_it_and_a_failed_run_is_not_complete(trainer, monkeypatch):
    monkeypatch.setenv("MLMETRICS_TRAINJOB_METRICS", "b")
    run = mlmetrics.Run(sinks=["trainjob"])
    run.log_many({"a": 1, "b": 2})
    assert run.finish("failed")
    assert metrics(trainer.statuses[-1]) == {"b": "2.0"}
    assert "progressPercentage" not in trainer.statuses[-1]


def test_outside_a_trainjob_it_says_what_is_missing():
    with pytest.raises(ValueError, match=r"KUBEFLOW_TRAINER_SERVER_URL is not set.*feature gate"):
        mlmetrics.init(sinks=["trainjob"])
