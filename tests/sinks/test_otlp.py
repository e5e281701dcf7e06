"""No receiver installs here, so stand-ins decode with the official protocol package."""

import gzip
import math
import ssl
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
import requests

import mlmetrics
from mlmetrics._formats.prometheus import remote_write
from mlmetrics._util.log import WarnOnce
from mlmetrics._util.protobuf import sized
from mlmetrics.cli import main
from mlmetrics.sinks import Otlp
from tests.support import pairs, require, until
from tests.support.hosted import Endpoint
from tests.support.servers import Prometheus

service = require("opentelemetry.proto.collector.metrics.v1.metrics_service_pb2")
PROTOBUF = {"Content-Type": "application/x-protobuf"}
OTEL = "OTEL_EXPORTER_OTLP_"


class Row(NamedTuple):
    family: str
    attributes: dict
    time: int
    value: float


def attributes(message):
    return {each.key: each.value.string_value for each in message.attributes}


class Receiver(Endpoint):
    """`fault(rows)` may give another answer. `keeps(row)` says what a partial success keeps."""

    def __init__(self):
        super().__init__()
        self.rows, self.fault, self.keeps, self.says = [], lambda rows: None, lambda row: True, ""

    def answer(self, request):
        assert request.headers["Content-Type"] == PROTOBUF["Content-Type"]
        is_packed = request.headers["Content-Encoding"] == "gzip"
        body = gzip.decompress(request.body) if is_packed else request.body
        rows = []
        for source in service.ExportMetricsServiceRequest.FromString(body).resource_metrics:
            self.resource = attributes(source.resource)
            for metric in source.scope_metrics[0].metrics:
                for point in metric.gauge.data_points:
                    if point.flags:  # The end of a series.
                        continue
                    assert point.WhichOneof("value") == "as_double"
                    row = metric.name, attributes(point), point.time_unix_nano, point.as_double
                    rows.append(Row(*row))
        if answer := self.fault(rows):
            return answer
        self.rows += (kept := list(filter(self.keeps, rows)))
        partial = {"rejected_data_points": len(rows) - len(kept), "error_message": self.says}
        answer = service.ExportMetricsServiceResponse(partial_success=partial)
        return 200, answer.SerializeToString(), PROTOBUF

    def of(self, family, **wanted):
        rows = (row for row in self.rows if row.family == f"mlmetrics_{family}")
        return [row for row in rows if wanted.items() <= row.attributes.items()]

    def history(self, name):
        steps, values = (
            {
                (row.time, int(row.attributes.get("lane", 0))): row.value
                for row in self.of(f, metric=name)
            }
            for f in ("history_step", "history_value")
        )
        assert len(values) == len(self.of("history_value", metric=name)), "a point came twice"
        return [(steps[slot], values[slot]) for slot in sorted(values)]


class Prometheus3(Endpoint):
    """Translates as Prometheus 3.14's source does by default, and stores in a real Prometheus.

    Both versions refuse a whole request for one sample that is out of order.
    """

    def __init__(self, store):
        super().__init__()
        self.store, self.refusals, self.loses = store, [], lambda: False
        self.sink = f"otlp={self.url}/api/v1/otlp"

    def answer(self, request):
        if request.path != "/api/v1/otlp/v1/metrics":
            form = {"Content-Type": request.headers["Content-Type"]}
            answer = requests.post(self.store.url + request.path, request.body, headers=form)
            return answer.status_code, answer.content
        sources = service.ExportMetricsServiceRequest.FromString(request.body).resource_metrics
        body = remote_write.request([each for source in sources for each in self.series(source)])
        answer = requests.post(self.store.write_url, body, headers=remote_write.HEADERS)
        if not answer.ok:
            self.refusals.append(answer.text)
        return (504, "") if self.loses() else (200 if answer.ok else 400, answer.content)

    def series(self, source):
        def labels(family, named):
            named = {key.replace(".", "_"): text for key, text in named.items()}
            return remote_write.labels(family, named | target)

        resource, times = attributes(source.resource), []
        job = filter(None, (resource.pop(f"service.{key}", "") for key in ("namespace", "name")))
        target = {"job": "/".join(job), "instance": resource.pop("service.instance.id", "")}
        for metric in source.scope_metrics[0].metrics:
            for point in metric.gauge.data_points:
                named, at = labels(metric.name, attributes(point)), point.time_unix_nano // 10**6
                times.append(at)
                if point.flags:
                    yield remote_write.end_of_series(named, at)
                else:
                    yield from remote_write.singles([named], at, [point.as_double])
        for at in (min(times), max(times)) if resource else ():
            yield from remote_write.singles([labels("target_info", resource)], at, [1])


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with Prometheus(tmp_path_factory.mktemp("prometheus")) as server:
        yield server


@pytest.fixture
def prometheus(store):
    with Prometheus3(store) as server:
        yield server


@pytest.fixture(autouse=True)
def fresh_warnings(monkeypatch):
    monkeypatch.setattr("mlmetrics.sinks._otlp.settings._once", WarnOnce())


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server


def trained(receiver, steps=10, **arguments):
    run = mlmetrics.Run("job", sinks=[Otlp(receiver.url, interval=60)], **arguments)
    for step in range(1, steps + 1):
        run.log_many({"loss": 1 / step, "accuracy": step}, step)
    return run


def counts(run):
    [stats] = run.stats().sinks
    return stats.delivered, stats.given_up


def test_every_point_arrives_at_its_time_and_then_the_final_state(receiver, warnings_):
    run = trained(receiver, 2100, params={"lr": 0.1}, labels={"team": "vision"})
    run.log("odd 损失", math.nan, 2**53)
    assert run.finish(timeout=60)
    assert receiver.history("loss") == [(step, 1 / step) for step in range(1, 2101)]
    assert repr(receiver.history("odd 损失")) == repr([(float(2**53), math.nan)])
    first = receiver.of("history_value", metric="loss")[0]
    logged = mlmetrics.read().run(run.run_id).history("loss")[0].timestamp
    assert first.time / 1e9 == pytest.approx(logged, abs=1e-3, rel=0)
    assert first.attributes.pop("attempt_id").isdecimal()
    assert first.attributes == {"metric": "loss", "attempt": "1", "run": run.run_id, "via": "otlp"}
    assert receiver.resource == {"service.name": "job"}
    finished = receiver.of("run_state", state="finished")[-1]
    assert finished.value == 1 and receiver.rows[-1].time == finished.time > first.time
    assert receiver.of("min", metric="loss")[-1].value == 1 / 2100
    assert receiver.of("param_info", param="lr", value="0.1") and receiver.of(
        "run_info", team="vision"
    )
    assert {request.path for request in receiver.requests} == {"/v1/metrics"} and not warnings_()


@pytest.mark.parametrize("resource", ["", "service.name=trainer,service.instance.id=7,zone=a"])
def test_prometheus_stores_every_point_of_runs_that_overlap(prometheus, monkeypatch, resource):
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", resource)
    names = [(f"{job}{len(resource)}", run_id) for job, run_id in ("xa", "xb", "ya")]
    options = {"params": {"lr": 0.1}, "labels": {"team": "v"}, "sinks": [prometheus.sink]}
    runs = [mlmetrics.Run(*each, **options) for each in names]
    for start in (0, 100):
        for number, run in enumerate(runs):
            for step in range(start, start + 100):  # Many in each millisecond.
                run.log("loss", number + step, step)
        assert all(run.flush(60) for run in reversed(runs))
    assert all(run.finish(timeout=60) for run in runs) and not prometheus.refusals
    for number, (job, run_id) in enumerate(names):
        view = mlmetrics.read(prometheus.store.url).run(run_id, job)
        assert pairs(view.history("loss")) == [(step, number + step) for step in range(200)]
        assert (view.state, view.params, view.labels) == ("finished", {"lr": 0.1}, {"team": "v"})


def test_a_lost_answer_and_a_resume_on_another_disk_read_back_rightly(prometheus):
    with mlmetrics.Run("resumed", "a", sinks=[prometheus.sink]) as run:
        assert run.flush(60)
        prometheus.loses = iter([True, *[False] * 100]).__next__
        for step in range(1, 6):
            run.log("loss", 9, step)
        assert run.finish("terminated", timeout=60)
    with mlmetrics.Run("resumed", "a", dir="new", resume_step=3, sinks=[prometheus.sink]) as run:
        run.log("loss", 1, 4)
        assert run.finish(timeout=60)
    view = mlmetrics.read(prometheus.store.url).run("a", "resumed")
    assert pairs(view.history("loss")) == [(1, 9), (2, 9), (3, 9), (4, 1)]


def test_points_of_one_instant_keep_their_own_steps(receiver, monkeypatch):
    monkeypatch.setattr("mlmetrics._core.point_writer.time", lambda: 1.7e9)
    assert trained(receiver).finish(timeout=60)
    assert receiver.history("accuracy") == [(step, step) for step in range(1, 11)]


def test_a_resume_and_an_export_send_nothing_twice(receiver):
    assert trained(receiver, run_id="a").finish(timeout=60)
    with mlmetrics.Run("job", "a", resume_step=8) as run:
        run.log("accuracy", 99, 9)
    for _ in range(2):
        assert main(["export", ".mlmetrics", "--to", f"otlp={receiver.url}/v1/metrics"]) == 0
    assert receiver.history("accuracy") == [*((step, step) for step in range(1, 11)), (9, 99)]
    assert [row.value for row in receiver.of("attempt_resume_step", attempt="2")][-1] == 8


@pytest.mark.parametrize("status", [429, 503])
def test_a_retry_waits_for_retry_after_and_repeats_no_part_that_arrived(receiver, status):
    def fault(rows):
        if receiver.of("history_value") and not refused:
            refused.append(len(receiver.requests))
            return status, "", {"Retry-After": "1"}

    refused, receiver.fault = [], fault
    assert trained(receiver, 1500).finish(timeout=60)
    before, after = receiver.requests[refused[0] - 1 : refused[0] + 1]
    assert after.at - before.at >= 1
    assert receiver.history("accuracy") == [(step, step) for step in range(1, 1501)]


@pytest.mark.parametrize("status", [400, 500])
def test_another_error_is_not_retried_and_export_sends_it_later(receiver, warnings_, status):
    receiver.fault = lambda rows: (status, b"\x08\x03" + sized(18, b"n" * 65), PROTOBUF)
    run = trained(receiver)
    assert not run.finish(timeout=60)
    assert counts(run) == (0, 20) and f"HTTP {status}: {'n' * 65}." in warnings_()[0]
    receiver.fault = lambda rows: None
    assert main(["export", ".mlmetrics", "--to", f"otlp={receiver.url}"]) == 0
    assert len(receiver.history("loss")) == 10 and receiver.of("run_state", state="finished")


def test_a_partial_success_is_counted_and_not_retried(receiver, warnings_):
    receiver.keeps = lambda row: (
        "mlmetrics_history" not in row.family or row.attributes["metric"] == "loss"
    )
    receiver.says = "too many series"
    run = trained(receiver)
    assert not run.finish(timeout=60)
    assert counts(run) == (10, 10) and len(receiver.history("loss")) == 10
    assert any("rejected 20 data points: 'too many series'" in each for each in warnings_())


def test_a_receivers_warning_is_shown_once_and_loses_nothing(receiver, warnings_):
    receiver.says = "this endpoint is deprecated"
    assert trained(receiver).finish(timeout=60)
    [warning] = warnings_()
    assert receiver.says in warning


@pytest.mark.parametrize(("most", "due"), [(7, (200, 0)), (0, (0, 200))])
def test_a_request_that_is_too_large_is_halved(receiver, most, due):
    receiver.fault = lambda rows: len(rows) > most and (413, "")
    run = trained(receiver, 100)
    assert run.finish(timeout=60) == bool(most)
    assert counts(run) == due and len(receiver.requests) < 300
    assert len(receiver.history("loss")) == due[0] / 2


@pytest.mark.parametrize(
    ("variables", "spec", "path"),
    [
        ({"ENDPOINT": "{}/base/"}, "otlp", "/base/v1/metrics"),
        ({"ENDPOINT": "{}/base", "METRICS_ENDPOINT": "{}/own/"}, "otlp", "/own/"),
        ({"METRICS_ENDPOINT": "{}"}, "otlp", "/"),
        ({"ENDPOINT": "{}/base", "PROTOCOL": "grpc"}, "otlp={}/otlp", "/otlp/v1/metrics"),
    ],
)
def test_the_url_follows_the_standard_variables(receiver, monkeypatch, variables, spec, path):
    for name, value in variables.items():
        monkeypatch.setenv(OTEL + name, value.format(receiver.url))
    assert mlmetrics.Run(sinks=[spec.format(receiver.url)]).finish(timeout=60)
    assert {request.path for request in receiver.requests} == {path}


def test_headers_compression_tls_and_the_resource_follow_the_standard_variables(monkeypatch):
    authority, context = require("trustme").CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode, client = ssl.CERT_REQUIRED, authority.issue_cert("client")
    files = {"CERTIFICATE": authority.cert_pem, "CLIENT_KEY": client.private_key_pem}
    for name, pem in {**files, "CLIENT_CERTIFICATE": client.cert_chain_pems[0]}.items():
        Path(name).write_bytes(pem.bytes())
        monkeypatch.setenv(OTEL + name, name)
    monkeypatch.setenv(OTEL + "HEADERS", "Api-Key=for-traces")
    monkeypatch.setenv(OTEL + "METRICS_HEADERS", "Authorization=Basic%20YQ==, Team=theirs")
    monkeypatch.setenv("MLMETRICS_OTLP_HEADERS", "Team=ours")
    monkeypatch.setenv(OTEL + "COMPRESSION", "GZIP")
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "zone=a%2Cb,service.name=low")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "trainer")
    receiver = Receiver()
    receiver.socket = context.wrap_socket(receiver.socket, server_side=True)
    receiver.url = receiver.url.replace("http", "https")
    with receiver:
        assert trained(receiver).finish(timeout=60)
    headers = receiver.requests[-1].headers
    names = "Authorization", "Team", "Api-Key", "Content-Encoding"
    assert [headers[name] for name in names] == ["Basic YQ==", "ours", None, "gzip"]
    given = {"service.name": "trainer", "zone": "a,b", "mlmetrics.job": "job"}
    assert receiver.resource.items() >= given.items()
    assert len(receiver.of("history_value", zone="a,b", mlmetrics_job="job")) == 20


@pytest.mark.parametrize(("value", "seconds"), [("1000", "1"), ("0.05", "0.05")])
def test_a_timeout_is_in_milliseconds_unless_it_is_small(monkeypatch, warnings_, value, seconds):
    monkeypatch.setenv(OTEL + "TIMEOUT", value)
    with Receiver() as unanswering:
        unanswering.shutdown()  # It still listens.
        run = trained(unanswering)
        run.flush(0)
        until(warnings_)
        assert not run.finish(timeout=0)
    assert f"within {seconds} s" in warnings_()[0]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("PROTOCOL", "grpc"), ("METRICS_COMPRESSION", "zstd"), ("TIMEOUT", "10s")],
        *[("HEADERS", "hunter22"), ("CERTIFICATE", "absent.pem"), ("CLIENT_KEY", "key.pem")],
        *[("METRICS_ENDPOINT", "unix:///hunter22"), ("CLIENT_CERTIFICATE", "absent.pem")],
    ],
)
def test_a_bad_variable_is_named_and_ignored(receiver, monkeypatch, warnings_, name, value):
    monkeypatch.setenv(OTEL + "ENDPOINT", receiver.url)
    monkeypatch.setenv(OTEL + name, value)
    with mlmetrics.Run(sinks=["otlp"]) as run:
        run.log("loss", 0.5, 1)
    [warning] = warnings_()
    assert OTEL + name in warning and "hunter22" not in warning
    assert receiver.history("loss") == [(1, 0.5)]


def test_a_bad_resource_attribute_costs_only_itself(receiver, monkeypatch, warnings_):
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "junk,zone=a")
    assert trained(receiver).finish(timeout=60)
    assert receiver.resource["zone"] == "a" and "OTEL_RESOURCE_ATTRIBUTES" in warnings_()[0]


def test_a_missing_package_is_named(receiver, monkeypatch):
    monkeypatch.setitem(sys.modules, service.__name__, None)
    with pytest.raises(ImportError, match="pip install opentelemetry-proto"):
        Otlp(receiver.url)


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (None, "accepts OTLP"),
        ((404, "404 page not found"), "pipeline for metrics"),
        ((401, ""), "OTEL_EXPORTER_OTLP_HEADERS"),
        ((200, "<!DOCTYPE html>"), "web page"),
    ],
)
def test_doctor_checks_the_receiver_and_stores_nothing(receiver, capsys, answer, said):
    receiver.fault = lambda rows: answer
    assert main(["doctor", "--to", f"otlp={receiver.url}"]) == int(answer is not None)
    assert said in capsys.readouterr().out and not receiver.rows


def test_a_web_page_is_no_delivery(receiver):
    receiver.fault = lambda rows: (200, "<html>Sign in</html>")
    run = trained(receiver)
    assert not run.finish(timeout=60) and counts(run) == (0, 20)
