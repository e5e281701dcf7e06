"""The Prometheus and Grafana files in integrations/deploy, on a real Prometheus."""

import json
import math
import re
import shutil
import subprocess
import time

import pytest
import requests

import mlmetrics
from mlmetrics.sinks import RemoteWrite
from tests.support import ROOT, until
from tests.support.remote import ago, logged_ago, sink
from tests.support.servers import Gateway, Prometheus, binary, free_port

FILES = ROOT / "integrations/deploy/prometheus"
DASHBOARD = json.loads((ROOT / "integrations/deploy/grafana/dashboard.json").read_text())
PANELS = {panel["title"]: panel for panel in DASHBOARD["panels"]}
VARIABLES = {"$job": "sweep", "$run": ".+", "$metric": "train/loss"}
VARIABLES |= {"$__range": "1h", "$__interval": "1s"}
STATES = {"written": "finished", "both": "failed", "pushed": "running", "served": "running"}


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    """With the shipped configuration, and a run that arrives by each way."""
    directory, served = tmp_path_factory.mktemp("prometheus"), f"127.0.0.1:{free_port()}"
    shutil.copy(FILES / "alerts.yml", directory)
    with Gateway(directory / "gateway") as gateway:
        config = re.sub(
            r"interval: \d+s", "interval: 200ms", (FILES / "prometheus.yml").read_text()
        )
        config = config.replace("127.0.0.1:9091", gateway.address).replace("127.0.0.1:9400", served)
        with Prometheus(directory, config=config) as server:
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
    run = mlmetrics.Run("sweep", name, params={"lr": 0.1}, dir=directory / "runs", sinks=sinks)
    assert run.flush(60)
    run.log_params({"lr": 0.2})
    for step in range(1, 21):
        with logged_ago(2 * (21 - step)):
            run.log("train/loss", 1 / step, step)
    run.log("val/loss", math.nan if name == "both" else 0.5, 20)
    assert run.flush(60) if STATES[name] == "running" else run.finish(STATES[name], timeout=60)
    return run


def filled(text):
    for name, value in VARIABLES.items():
        text = text.replace(name, value)
    assert "$" not in text
    return text


def ask(server, target):
    now, form = time.time(), {"query": filled(target["expr"])}
    form |= {"start": now - 60, "end": now, "step": 1} if target["range"] else {"time": now}
    path = "/api/v1/query_range" if target["range"] else "/api/v1/query"
    answer = requests.post(server.url + path, form, timeout=60)
    assert answer.ok, answer.text
    return answer.json()["data"]["result"]


def by_run(server, title, label):
    found = ask(server, PANELS[title]["targets"][0])
    return sorted((series["metric"]["run"], series["metric"][label]) for series in found)


@pytest.mark.parametrize("command", ["check config prometheus.yml", "test rules alerts_test.yml"])
def test_promtool_is_content(command):
    done = subprocess.run([binary("promtool"), *command.split()], cwd=FILES, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


def test_a_diverged_run_raises_one_alert_and_healthy_ones_none(prometheus):
    [alert] = until(lambda: prometheus.query("ALERTS"))
    assert alert["metric"]["alertname"] == "TrainingRunDiverged"
    assert (alert["metric"]["run"], alert["metric"]["metric"]) == ("both", "val/loss")
    rules = requests.get(prometheus.url + "/api/v1/rules", timeout=60).json()["data"]["groups"]
    assert not [rule for rule in rules[0]["rules"] if rule.get("lastError")]


@pytest.mark.parametrize("title", sorted(PANELS.keys() - {"States"}))
def test_each_query_of_a_panel_shows_each_run_once(prometheus, title):
    for target in PANELS[title]["targets"]:
        runs = sorted(series["metric"]["run"] for series in ask(prometheus, target))
        assert runs == sorted(STATES), target["expr"]


def test_the_panels_show_the_right_states_params_and_curves(prometheus):
    assert by_run(prometheus, "Runs", "state") == sorted(STATES.items())
    assert by_run(prometheus, "Params", "value") == [(run, "0.2") for run in sorted(STATES)]
    counts = ask(prometheus, *PANELS["States"]["targets"])
    counts = {series["metric"]["state"]: series["value"][1] for series in counts}
    assert counts == {"finished": "1", "failed": "1", "running": "2"}
    curves = ask(prometheus, *PANELS["$metric"]["targets"])
    [written] = (series["values"] for series in curves if series["metric"]["run"] == "written")
    assert {float(value) for _, value in written} >= {1 / step for step in range(15, 21)}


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
        found[label] = requests.get(url, {"match[]": filled(selected)}, timeout=60).json()["data"]
    assert "sweep" in found["job"]
    assert (found["run"], found["metric"]) == (sorted(STATES), ["train/loss", "val/loss"])
