import math
import os
import socket
import subprocess
import sys
import threading
import time

import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

import mlmetrics
from mlmetrics.sinks._prometheus import scrape
from tests.support import run_script, until
from tests.support.remote import scraping
from tests.support.servers import Prometheus, binary, free_port

ODD = 'a "b"\\\n# HELP c/é'


@pytest.fixture
def port(monkeypatch):
    monkeypatch.setattr(scrape, "_pages", scrape._Pages())
    return free_port()


def page(port):
    return requests.get(f"http://127.0.0.1:{port}/metrics", timeout=30).text


def samples(text):
    return {
        (sample.name, frozenset(item for item in sample.labels.items() if item[1])): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name.startswith("mlmetrics_") and "_by_attempt_" not in sample.name
    }


def states(port):
    found = ((name, dict(labels), value) for (name, labels), value in samples(page(port)).items())
    return {k["run"]: k["state"] for name, k, value in found if name.endswith("_state") and value}


def test_the_page_has_the_series_that_a_gateway_has(port, gateway):
    sinks = [f"scrape=:{port}"]
    with mlmetrics.Run("keeps", "the port open", sinks=sinks, pushgateway=gateway.url) as keeper:
        with mlmetrics.Run(
            ODD, ODD, params={"lr": 0.1}, labels={"team": "x"}, sinks=sinks, pushgateway=gateway.url
        ) as run:
            run.log_many({"loss": 0.25, ODD: -math.inf}, step=3)
        keeper.flush()
        served, pushed = samples(page(port)), samples(requests.get(gateway.url + "/metrics").text)
    assert served.keys() == pushed.keys()
    ended = [key for key in served if ("run", ODD) in key[1]]
    assert len(ended) > 20
    assert {key: served[key] for key in ended} == {key: pushed[key] for key in ended}


def test_promtool_accepts_a_page_of_several_runs(port):
    with (
        mlmetrics.Run("job", "one", params={"name": ODD}, sinks=[f"scrape=:{port}"]) as one,
        mlmetrics.Run("job", ODD, sinks=[f"scrape=localhost:{port}"]) as two,
    ):
        for run in (one, two):
            run.log_many({"loss": 1.0, ODD: math.nan})
            assert run.flush()
        assert states(port) == {"one": "running", ODD: "running"}
        command = [binary("promtool"), "check", "metrics"]
        checked = subprocess.run(command, input=page(port).encode(), capture_output=True)
    assert (checked.returncode, checked.stderr) == (0, b"")


def test_prometheus_scrapes_a_live_run(port, tmp_path):
    config = f"""
scrape_configs:
  - job_name: trainers
    honor_labels: true
    scrape_interval: 200ms
    static_configs: [{{targets: ["127.0.0.1:{port}"]}}]
"""
    with (
        Prometheus(tmp_path / "prometheus", config=config) as prometheus,
        mlmetrics.Run("job", "one", sinks=[f"scrape=:{port}"]) as run,
    ):
        query = 'mlmetrics_value{job="job", run="one", metric="val/loss"} == %s'
        for value in (0.5, 0.1):
            run.log("val/loss", value)
            run.flush()
            until(lambda: prometheus.query(query % value))  # noqa: B023
        view = mlmetrics.read(prometheus.url).run("one")
        assert (view.job, view.state, view.metrics["val/loss"].max) == ("job", "running", 0.5)


@pytest.mark.parametrize("target", [":{}", "{}", "localhost:{}", "127.0.0.1:{}"])
def test_without_a_host_it_listens_on_loopback(port, target):
    with mlmetrics.Run(sinks=["scrape=" + target.format(port)]) as run:
        (server,) = scrape._pages.servers.values()
        assert server.socket.getsockname() == ("127.0.0.1", port)
        assert run.stats().sinks[0].name == f"scrape=127.0.0.1:{port}"


@pytest.mark.parametrize("sink", ["scrape", "scrape=host", "scrape=:0", "scrape=:70000"])
def test_a_bad_address_is_refused_at_init(sink):
    with pytest.raises(ValueError, match=r"sinks: scrape: it needs a port.*scrape=:9400"):
        mlmetrics.init(sinks=[sink])


def test_a_port_in_use_is_explained_and_training_goes_on(port, warnings_):
    with socket.create_server(("127.0.0.1", port)), mlmetrics.init(sinks=f"scrape=:{port}"):
        mlmetrics.log("loss", 1)
    (warning,) = warnings_()
    assert f"port {port} of 127.0.0.1 is in use" in warning
    assert mlmetrics.read().runs()[0].metrics["loss"].last == 1


def test_a_sweep_shows_its_earlier_runs_within_a_bound(port, monkeypatch):
    monkeypatch.setattr(scrape, "_ENDED_BYTES", 4000)
    for trial in range(8):
        with mlmetrics.Run("sweep", f"t{trial}", sinks=[f"scrape=:{port}"]) as run:
            run.log("loss", trial)
    with mlmetrics.Run("sweep", "t7", sinks=[f"scrape=:{port}"]) as resumed:
        resumed.flush()
        assert states(port) == {"t5": "finished", "t6": "finished", "t7": "running"}
        assert page(port).count('mlmetrics_value{job="sweep",metric="loss",run="t7"}') == 1


def test_the_last_run_leaves_no_thread_or_socket_though_a_client_hangs(port):
    before = set(threading.enumerate())
    with mlmetrics.Run(sinks=[f"scrape=:{port}"]):
        idle = socket.create_connection(("127.0.0.1", port), timeout=30)
        assert requests.get(f"http://127.0.0.1:{port}/other").status_code == 404
    with idle:
        assert idle.recv(1) == b""
    assert set(threading.enumerate()) <= before
    socket.create_server(("127.0.0.1", port)).close()


@pytest.mark.skipif(not hasattr(os, "fork") or sys.platform == "darwin", reason="needs fork")
def test_a_forked_worker_does_not_keep_the_port(port):
    source = """
        import os, socket, sys, mlmetrics
        port = int(sys.argv[1])
        (started, starts), (ended, ends) = os.pipe(), os.pipe()
        with mlmetrics.init(sinks=f"scrape=:{port}"):
            if os.fork() == 0:
                os.close(ends)
                os.write(starts, b".")
                os.read(ended, 1)
                os._exit(0)
            os.read(started, 1)
        socket.create_server(("127.0.0.1", port))
    """
    run_script(source, port)


def test_the_end_of_a_run_waits_for_the_scrape_that_is_due(port, tmp_path):
    config = scraping(f"127.0.0.1:{port}").replace("200ms", "1s")
    with Prometheus(tmp_path / "prometheus", config=config) as server:
        run = mlmetrics.Run(sinks=[f"scrape=:{port}"])
        until(lambda: server.query("sum_over_time(up[1h]) >= 2"))
        run.log("loss", 0.25)
        assert run.finish(timeout=30)
        until(lambda: server.query("up == 0"))
        view = mlmetrics.read(server.url).run(run.run_id)
    assert (view.state, view.metrics["loss"].last) == ("finished", 0.25)


@pytest.mark.parametrize("seconds_ago", [(), (1,), (61, 1), (40, 30)])
def test_the_end_of_a_run_waits_for_no_scrape_that_is_not_due(port, monkeypatch, seconds_ago):
    run, waits = mlmetrics.Run(sinks=[f"scrape=:{port}"]), []
    [server] = scrape._pages.servers.values()
    for seconds in seconds_ago:
        server.note_scrape(time.monotonic() - seconds)
    monkeypatch.setattr(server._scraped, "wait", waits.append)
    assert run.finish(timeout=30) and not waits
