"""The Prometheus, Alertmanager and Grafana files in integrations/deploy, on the real servers."""

import json
import math
import re
import shutil
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import requests

import mlmetrics
from mlmetrics.analysis import progress
from mlmetrics.sinks import RemoteWrite
from tests.support import ROOT, require, until
from tests.support.dashboard import DASHBOARD, PANELS, answer, filled
from tests.support.remote import ago, logged_ago, sink
from tests.support.runs import record
from tests.support.servers import (
    Alertmanager,
    Gateway,
    Prometheus,
    VictoriaMetrics,
    binary,
    free_port,
)

FILES = ROOT / "integrations/deploy/prometheus"
VARIABLES = {"$job": "sweep", "$run": ".+", "$metric": "train/loss"}
VARIABLES |= {"$__range": "1h", "$__interval": "1s"}
STATES = {"written": "finished", "both": "failed", "pushed": "running", "served": "running"}


def configured(directory, *, gateway, served=None, alertmanager=None):
    """A Prometheus with the shipped files, at a faster pace and with the test's own addresses."""
    shutil.copy(FILES / "alerts.yml", directory)
    config = re.sub(r"interval: \d+s", "interval: 200ms", (FILES / "prometheus.yml").read_text())
    for port, address in {9091: gateway, 9400: served, 9093: alertmanager}.items():
        config = config.replace(f'["127.0.0.1:{port}"]', f'["{address}"]' if address else "[]")
    # An alert that fires before Prometheus has found its Alertmanager is sent again at once.
    return Prometheus(directory, "--rules.alert.resend-delay=200ms", config=config)


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    """With the shipped configuration, and a run that arrives by each way."""
    directory, served = tmp_path_factory.mktemp("prometheus"), f"127.0.0.1:{free_port()}"
    with (
        Gateway(directory / "gateway") as gateway,
        configured(directory, gateway=gateway.address, served=served) as server,
    ):
        pushed = f"pushgateway={gateway.url}"
        ways = {"written": [sink(server)], "both": [sink(server), pushed]}
        ways |= {"pushed": [pushed], "served": [f"scrape={served}"]}
        runs = [train(directory, name, sinks) for name, sinks in ways.items()]
        scraped = 'mlmetrics_step{via="",metric="train/loss"} == 20'
        until(lambda: len(server.query(scraped)) == 3)
        until(lambda: server.query('mlmetrics_run_state{via="",state="failed"} == 1'))
        yield server
        for run in runs:
            run.finish(timeout=1)


def train(directory, name, sinks):
    with ago(60):
        run = mlmetrics.Run(
            "sweep", name, params={"lr": 0.1}, total_steps=80, dir=directory / "runs", sinks=sinks
        )
    assert run.flush(60)
    run.log_params({"lr": 0.2})
    for step in range(1, 21):
        with logged_ago(2 * (21 - step)):
            run.log("train/loss", 1 / step, step)
        assert step > 1 or run.flush(60)
    run.log("val/loss", math.nan if name == "both" else 0.5, 20)
    assert run.flush(60) if STATES[name] == "running" else run.finish(STATES[name], timeout=60)
    return run


def ask(server, target):
    now = time.time()
    return answer(server, target, VARIABLES, now - 60, now)


def by_run(server, title, label):
    found = ask(server, PANELS[title]["targets"][0])
    return sorted((series["metric"]["run"], series["metric"][label]) for series in found)


@pytest.mark.parametrize("command", ["check config prometheus.yml", "test rules alerts_test.yml"])
def test_promtool_is_content(command):
    done = subprocess.run([binary("promtool"), *command.split()], cwd=FILES, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


def test_a_diverged_and_failed_run_raises_each_alert_once_and_healthy_ones_none(prometheus):
    until(lambda: len(prometheus.query("ALERTS")) >= 2)
    alerts = [series["metric"] for series in prometheus.query("ALERTS")]
    assert sorted((alert["alertname"], alert["run"], alert.get("metric")) for alert in alerts) == [
        ("TrainingRunDiverged", "both", "val/loss"),
        ("TrainingRunFailed", "both", None),
    ]
    rules = requests.get(prometheus.url + "/api/v1/rules", timeout=60).json()["data"]["groups"]
    assert not [rule for rule in rules[0]["rules"] if rule.get("lastError")]


@pytest.fixture
def webhook():
    """Its address, and the alerts that it has received at each path."""
    received = {}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            received[self.path] = json.loads(body)["alerts"]
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}", received
        server.shutdown()


def test_a_failure_reaches_the_webhook_of_the_runs_team(gateway, webhook, tmp_path, monkeypatch):
    address, received = webhook
    routes = (FILES.parent / "alertmanager/alertmanager.yml").read_text()
    routes = routes.replace("127.0.0.1:5001", address).replace("wait: 30s", "wait: 100ms")
    labels = {"team": "vision", "namespace": "ml"}
    with monkeypatch.context() as patch:
        patch.setenv("MLMETRICS_LABELS", "team=vision,namespace=ml")
        run = mlmetrics.Run("job", "ours", objective="loss:min", pushgateway=gateway.url)
    with pytest.raises(OSError), run:
        raise OSError("{{ no }} token=hunter22")
    record("nobodys", state="failed", pushgateway=gateway.url)
    record("well", labels={"team": "speech"}, pushgateway=gateway.url)
    with (
        Alertmanager(tmp_path / "alertmanager", config=routes) as alertmanager,
        configured(tmp_path, gateway=gateway.address, alertmanager=alertmanager.address),
    ):
        until(lambda: len(received) >= 2)
    common = {"alertname": "TrainingRunFailed", "severity": "warning", "job": "job"}
    assert {path: [alert["labels"] for alert in alerts] for path, alerts in received.items()} == {
        "/vision": [{**common, "run": "ours", **labels}],
        "/platform": [{**common, "run": "nobodys"}],
    }
    assert received["/vision"][0]["annotations"] == {
        "summary": "Run ours of job has failed.",
        "description": "OSError: {{ no }} token=[redacted]",
    }


@pytest.mark.parametrize("title", sorted(PANELS.keys() - {"States", "Alerts"}))
def test_each_query_of_a_panel_shows_each_run_once(prometheus, title):
    for target in PANELS[title]["targets"]:
        runs = sorted(series["metric"]["run"] for series in ask(prometheus, target))
        due = ["pushed", "served"] if "remaining" in target["expr"] else sorted(STATES)
        assert runs == due, target["expr"]


def test_a_runs_alert_reaches_the_dashboard_and_readers_once(prometheus):
    assert by_run(prometheus, "Alerts", "kind") == [("both", "diverged")]
    [marks] = ask(prometheus, {**DASHBOARD["annotations"]["list"][0], "range": True})
    [alert] = mlmetrics.read(prometheus.url).run("both").alerts
    assert (alert.kind, alert.step, alert.metric) == ("diverged", 20, "val/loss")
    assert float(marks["values"][0][1]) == pytest.approx(1000 * alert.time, abs=1)


def test_progress_and_time_left_reach_the_dashboard_and_readers(prometheus):
    done, left = (ask(prometheus, target) for target in PANELS["Runs"]["targets"][-2:])
    assert {series["value"][1] for series in done} == {"0.25"}
    # 60 steps of two seconds. The 20 seconds before the first step do not count.
    due = pytest.approx(120, rel=0.08)
    assert [float(series["value"][1]) for series in left] == [due, due]
    assert progress(mlmetrics.read(prometheus.url).run("pushed")).seconds_left == due


def test_the_panels_show_the_right_states_params_and_curves(prometheus):
    assert by_run(prometheus, "Runs", "state") == sorted(STATES.items())
    assert by_run(prometheus, "Params", "value") == [(run, "0.2") for run in sorted(STATES)]
    counts = ask(prometheus, *PANELS["States"]["targets"])
    counts = {series["metric"]["state"]: series["value"][1] for series in counts}
    assert counts == {"finished": "1", "failed": "1", "running": "2"}
    curves = ask(prometheus, *PANELS["$metric"]["targets"])
    [written] = (series["values"] for series in curves if series["metric"]["run"] == "written")
    assert {float(value) for _, value in written} >= {1 / step for step in range(15, 21)}


def test_a_changed_param_shows_its_newest_value_long_after_the_runs_end(prometheus):
    later = time.time() + 1800
    found = answer(prometheus, *PANELS["Params"]["targets"], VARIABLES, later - 3600, later)
    values = [series["metric"]["value"] for series in found if series["metric"]["run"] == "written"]
    assert values == ["0.2"]


def test_a_silent_run_is_shown_as_lost(prometheus, monkeypatch):
    with ago(600):
        run = mlmetrics.Run("silent", "r", sinks=[RemoteWrite(prometheus.url, interval=30)])
        assert run.flush(60)
    monkeypatch.setitem(VARIABLES, "$job", "silent")
    assert by_run(prometheus, "Runs", "state") == [("r", "lost")]
    assert run.finish(timeout=60)


def test_each_variable_has_values(prometheus):
    found = {}
    for variable in DASHBOARD["templating"]["list"][1:]:
        selected, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        url = f"{prometheus.url}/api/v1/label/{label}/values"
        found[label] = requests.get(
            url, {"match[]": filled(selected, VARIABLES)}, timeout=60
        ).json()["data"]
    assert "sweep" in found["job"]
    assert (found["run"], found["metric"]) == (sorted(STATES), ["train/loss", "val/loss"])


@pytest.mark.parametrize("kind", [Prometheus, VictoriaMetrics])
def test_divergence_is_found_in_either_store(kind, tmp_path):
    # The rules that it depends on are written out, since VictoriaMetrics records none by itself.
    expressions = {}
    for rule in require("yaml").safe_load((FILES / "alerts.yml").read_text())["groups"][0]["rules"]:
        text = rule["expr"]
        for name, known in expressions.items():
            text = text.replace(f"{name}[1h]", f"({known})[1h:1s]").replace(name, f"({known})")
        expressions[rule.get("record") or rule["alert"]] = text
    diverged = {"nan": [1, math.nan], "first": [math.nan], "inf": [1, math.inf], "low": [-math.inf]}
    flags = ["-search.latencyOffset=0s"] if kind is VictoriaMetrics else []
    with kind(tmp_path, *flags) as store:
        for name, values in {**diverged, "fine": [2, 1e30], "recovered": [math.nan, 1]}.items():
            with mlmetrics.Run("job", name, sinks=[sink(store)]) as run:
                for value in values:
                    run.log_many({"val/loss": value, "other": math.nan})

        def firing():
            getattr(store, "show_all", lambda: None)()
            query = {"query": expressions["TrainingRunDiverged"]}
            answer = requests.post(f"{store.url}/api/v1/query", query, timeout=60).json()
            return {(r["metric"]["run"], r["metric"]["metric"]) for r in answer["data"]["result"]}

        until(lambda: firing() == {(name, "val/loss") for name in diverged})
