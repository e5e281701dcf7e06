import os
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import requests

import mlmetrics
from mlmetrics.sinks import _registry
from mlmetrics.sinks._base import BaseSink
from tests.support import ROOT, require, until
from tests.support.cli import cli
from tests.support.faults import Proxy
from tests.support.hosted import Endpoint
from tests.support.remote import scraping
from tests.support.servers import Gateway, Prometheus, VictoriaMetrics, free_port


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with Gateway(tmp_path_factory.mktemp("gateway")) as server:
        yield server


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    with Prometheus(tmp_path_factory.mktemp("prometheus")) as server:
        yield server


def findings(*options, status):
    """Those of the last thing checked, as one text."""
    report = cli("doctor", "--json", *options, status=status).json()
    assert report["ok"] == (status == 0)
    return "\n".join("{level}: {text} {fix}".format(**f) for f in report["checks"][-1]["findings"])


def problem(sink, *options):
    return findings("--to", sink, *options, status=1)


def fine(sink):
    text = findings("--to", sink, status=0)
    assert text.startswith("ok: ")
    return text


def test_each_setting_is_shown_with_its_source(monkeypatch):
    monkeypatch.setenv("MLMETRICS_INTERVAL", "2.5")
    monkeypatch.setenv("KATIB_TRIAL_NAME", "trial-1")
    monkeypatch.setenv("MLMETRICS_DIR", " ")
    rows = [line.split() for line in cli("doctor").out.splitlines()]
    assert ["MLMETRICS_INTERVAL", "environment", "2.5", "s"] in rows
    assert ["MLMETRICS_RUN_ID", "KATIB_TRIAL_NAME", "trial-1"] in rows
    assert ["MLMETRICS_DIR", "default", os.path.abspath(".mlmetrics")] in rows


def test_with_no_sink_it_says_that_nothing_leaves_the_directory():
    assert "set MLMETRICS_PUSHGATEWAY" in findings(status=0)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("MLMETRICS_PUSH_GATEWAY", "x", "Did you mean MLMETRICS_PUSHGATEWAY?"),
        ("MLMETRICS_PUSHGATEWAY_URL", "x", "Did you mean MLMETRICS_PUSHGATEWAY?"),
        ("MLMETRICS_SINK", "x", "Did you mean MLMETRICS_SINKS?"),
        ("ML_METRICS_DIR", "x", "Did you mean MLMETRICS_DIR?"),
        ("MLMETRICS_REMOTEWRITE_TOKEN", "x", "Did you mean MLMETRICS_REMOTE_WRITE_TOKEN?"),
        ("MLMETRICS_REMOTE_WRITE", "x", "as in MLMETRICS_SINKS=remote-write=TARGET"),
        ("MLMETRICS_INTERVAL", "5s", "MLMETRICS_INTERVAL must be a number of seconds"),
        ("MLMETRICS_IDLE_TIMEOUT", "-1", "MLMETRICS_IDLE_TIMEOUT must be a number of seconds"),
        ("MLMETRICS_DISABLED", "1", "nothing is recorded"),
        ("MLMETRICS_SINKS", "console,prometheus", "'prometheus' is not a kind of sink"),
        ("MLMETRICS_DIR", os.path.join(__file__, "runs"), "test_doctor.py is not a directory"),
    ],
)
def test_a_wrong_variable_is_a_problem(monkeypatch, name, value, message):
    monkeypatch.setenv(name, value)
    assert message in cli("doctor", status=1).out


def test_every_variable_in_the_package_is_known(monkeypatch):
    source = "".join(path.read_text("utf-8") for path in (ROOT / "mlmetrics").rglob("*.py"))
    names = set(re.findall(r'"(MLMETRICS_[A-Z_]+[A-Z])"', source))
    assert len(names) > 10
    for name in names:
        monkeypatch.setenv(name, "")
    assert "is not a setting" not in cli("doctor").out


def test_the_variables_of_a_kubernetes_service_are_not_typos(monkeypatch):
    for name in ("KUBERNETES_SERVICE_HOST", "MLMETRICS_PUSHGATEWAY_PORT_9091_TCP_ADDR"):
        monkeypatch.setenv(name, "127.0.0.1")
    assert "is not a setting" not in cli("doctor").out


def test_a_rank_that_records_nothing_is_pointed_out(monkeypatch):
    monkeypatch.setenv("RANK", "3")
    monkeypatch.setenv("WORLD_SIZE", "4")
    assert "this is rank 3 of 4" in cli("doctor").out


@pytest.mark.parametrize("kind", _registry.KINDS)
def test_every_kind_of_sink_can_be_examined(kind):
    assert _registry.class_of(kind).check is not BaseSink.check


def test_healthy_sinks_pass_and_nothing_is_left_behind(gateway, prometheus, monkeypatch):
    port = free_port()
    sinks = [f"remote-write={prometheus.url}", f"scrape=:{port}", "katib", "console"]
    sinks += ["katib-file=a/katib.log", "jsonl=b/points.jsonl", "tensorboard=c/logs"]
    monkeypatch.setenv("MLMETRICS_PUSHGATEWAY", gateway.address)
    monkeypatch.setenv("MLMETRICS_SINKS", ",".join(sinks))
    out = cli("doctor").out
    assert out.count("\n  ok ") == 9
    assert f"pushgateway={gateway.url} (from MLMETRICS_PUSHGATEWAY)" in out
    assert out.endswith("\nNo problems.\n")
    assert os.listdir() == []
    assert requests.get(f"{gateway.url}/api/v1/metrics", timeout=30).json()["data"] == []
    assert prometheus.query('{__name__=~".+"}') == []
    socket.create_server(("127.0.0.1", port)).close()


def test_a_server_of_the_other_kind_is_recognised(gateway, prometheus):
    for url in (prometheus.url, prometheus.write_url):
        text = problem(f"pushgateway={url}")
        assert "it is a Prometheus, not a Pushgateway" in text
        assert text.endswith(f"remote-write={prometheus.url}")
    assert problem(f"remote-write={gateway.url}").endswith(f"use pushgateway={gateway.url}")
    assert "which carbon never does" in problem(f"graphite={gateway.address}")
    assert "does not answer queries" in findings("--prometheus", gateway.url, status=1)


def test_a_wrong_path_or_scheme_is_corrected(gateway, prometheus):
    assert problem(f"pushgateway={gateway.url}/metrics").endswith(f"Use {gateway.url}")
    assert problem(f"remote-write={prometheus.url}/write").endswith(f"Use {prometheus.write_url}")
    assert problem(f"pushgateway=https://{gateway.address}").endswith("Write http://.")


def test_victoriametrics_takes_the_probe(tmp_path_factory):
    with VictoriaMetrics(tmp_path_factory.mktemp("victoria")) as server:
        assert "accepts remote write" in fine(f"remote-write={server.url}")


def test_tls_faults_name_their_fix(tmp_path_factory, monkeypatch):
    authority, directory = require("trustme").CA(), tmp_path_factory.mktemp("tls")
    authority.cert_pem.write_to_path("ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(directory / "s")
    (directory / "web.yml").write_text("tls_server_config: {cert_file: s, key_file: s}")
    with Gateway(directory, "--web.config.file=web.yml") as server:
        assert "Write https://" in problem(f"pushgateway={server.url}")
        secure = f"pushgateway=https://{server.address}"
        assert "Set MLMETRICS_PUSHGATEWAY_CA_BUNDLE" in problem(secure)
        monkeypatch.setenv("MLMETRICS_PUSHGATEWAY_CA_BUNDLE", "ca.pem")
        fine(secure)


@pytest.mark.parametrize("kind", ["pushgateway", "remote-write", "graphite", "katib-push"])
def test_a_dead_server_cannot_be_reached(kind):
    if kind == "katib-push":
        require("h2")
    assert "it cannot be reached" in problem(f"{kind}=127.0.0.1:{free_port()}")


def test_a_server_that_never_answers_is_given_up_on():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        sink = f"pushgateway=127.0.0.1:{silent.getsockname()[1]}"
        assert "no whole answer within 0.2 s" in problem(sink, "--timeout", "0.2")


def test_a_login_page_is_not_taken_for_a_server(gateway):
    with Proxy(gateway.url) as proxy:
        proxy.fault = 200, {}, "<html>Sign in</html>"
        assert "answers with a web page" in problem(f"remote-write={proxy.url}")
        assert findings("--to", f"pushgateway={proxy.url}", status=0).startswith("warning")


@pytest.mark.parametrize("form", [[], ["--json"]])
def test_refused_credentials_are_reported_and_never_shown(gateway, monkeypatch, form):
    with Proxy(gateway.url) as proxy:
        proxy.fault = 401, {}, "no such token: hunter22"
        address = proxy.url.removeprefix("http://")
        variables = {
            "PUSHGATEWAY": f"http://ada:hunter22@{address}?key=hunter22",
            "SINKS": f"remote-write={address},ada:hunter22@{address},pushgateway=a:hunter22/x@y",
            "REMOTE_WRITE_TOKEN": "hunter22",
            "REMOTE_WRITE_HEADERS": "X-Key=hunter22",
            "PUSHGATEWAY_PASWORD": "hunter22",
        }
        for name, value in variables.items():
            monkeypatch.setenv(f"MLMETRICS_{name}", value)
        out, err = cli("doctor", *form, "--prometheus", f"ada:hunter22@{address}", status=1)
    assert out.count("it is not authorised") == 3
    assert "Check MLMETRICS_PUSHGATEWAY_TOKEN" in out
    assert "hunter22" not in out + err


def test_a_disabled_receiver_and_a_gateway_that_nobody_scrapes(gateway, prometheus, tmp_path):
    to = f"pushgateway={gateway.url}"
    assert "does not scrape any Pushgateway" in problem(to, "--prometheus", prometheus.url)
    with Prometheus(tmp_path / "plain", receiver=False) as plain:
        assert "--web.enable-remote-write-receiver" in problem(f"remote-write={plain.url}")


@pytest.mark.parametrize("honor", [True, False])
def test_a_scrape_job_without_honor_labels_is_found_out(tmp_path, honor):
    with (
        Gateway(tmp_path / "gateway") as gateway,
        Prometheus(tmp_path / "server", config=scraping(gateway.address, honor=honor)) as server,
    ):
        assert mlmetrics.Run(pushgateway=gateway.url).finish(timeout=60)
        until(lambda: server.query("mlmetrics_run_state"))
        options = "--to", f"pushgateway={gateway.url}", "--prometheus", server.url
        text = findings(*options, status=0 if honor else 1)
        assert ("current series of 1 run" if honor else "honor_labels: true") in text
        gateway.stop()
        until(lambda: not server.query("pushgateway_build_info"))
        assert "a scrape fails" in findings(*options, status=1)


def test_a_port_in_use_and_paths_under_a_file_are_reported():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        text = findings("--to", f"scrape=:{taken.getsockname()[1]}", status=0)
    assert re.match(r"warning: port \d+ of 127.0.0.1 is in use", text)
    Path("file").touch()
    for sink in ("jsonl=file/a.jsonl", "katib-file=file/a.log", "tensorboard=file/logs"):
        assert "file is not a directory" in problem(sink)


def test_katibs_manager_is_only_asked_a_question(monkeypatch):
    grpc, asked = require("grpc"), []
    monkeypatch.setenv("KATIB_TRIAL_NAME", "trial-1")
    get = grpc.unary_unary_rpc_method_handler(lambda request, context: asked.append(request) or b"")
    for service, status in (("api.v1.beta1.DBManager", 0), ("another.Service", 1)):
        handler = grpc.method_handlers_generic_handler(service, {"GetObservationLog": get})
        with ThreadPoolExecutor(1) as pool:
            server = grpc.server(pool, [handler])
            port = server.add_insecure_port("127.0.0.1:0")
            server.start()
            try:
                text = findings("--to", f"katib-push=127.0.0.1:{port}", status=status)
            finally:
                server.stop(0).wait()
        assert ("does not answer as Katib's" if status else "the trial is trial-1") in text
    assert asked == [b"\n\x10mlmetrics-doctor"]


def test_trainer_is_sent_its_token_and_no_status(gateway, monkeypatch):
    assert "KUBEFLOW_TRAINER_SERVER_URL is not set" in problem("trainjob")
    Path("token").write_text("secret")
    with Proxy(gateway.url) as server:
        monkeypatch.setenv("KUBEFLOW_TRAINER_SERVER_URL", server.url)
        monkeypatch.setenv("KUBEFLOW_TRAINER_SERVER_TOKEN", "token")
        server.fault = 422, {}, "Invalid payload"
        fine("trainjob")
        server.fault = 403, {}, "Forbidden"
        assert "not authorised" in problem("trainjob")
    assert {(seen.headers["Authorization"], seen.body) for seen in server.seen} == {
        ("Bearer secret", b"{")
    }


@pytest.mark.parametrize("flags", [(), ("--push.disable-consistency-check",)])
def test_a_crowded_gateway_gets_the_advice_to_move_to_remote_write(tmp_path, monkeypatch, flags):
    monkeypatch.setattr("mlmetrics.sinks._prometheus.gateway_load.MOST_SERIES", 1000)
    with Gateway(tmp_path / "gateway", *flags) as server:
        for names in (50, 15):
            fine(f"pushgateway={server.url}")
            with mlmetrics.Run(pushgateway=server.url) as run:
                run.log_many({f"m{number}": 1 for number in range(names)})
        until(lambda: "of 2 runs" in findings("--to", f"pushgateway={server.url}", status=0))
        text = findings("--to", f"pushgateway={server.url}", status=0)
    assert text.startswith("warning: it holds 1,") and "remote-write=" in text
    assert f"mlmetrics clean {server.url}" in text
    assert ("--push.disable-consistency-check" in text) == (not flags)


def test_a_gateway_that_is_too_slow_to_read_gets_that_advice_too():
    def answer(request):
        return (400, "text format parsing error") if request.command == "PUT" else (504, "")

    with Endpoint(answer) as proxy:
        text = findings("--to", f"pushgateway={proxy.url}", status=0)
    assert "too full" in text and "remote-write=" in text
