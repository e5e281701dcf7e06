import itertools
import math
import random
import struct
import time
from pathlib import Path

import pytest
import requests

import mlmetrics
from mlmetrics._core.handle import live_of
from mlmetrics.cli import main
from mlmetrics.sinks import Http, RemoteWrite
from tests.support import start_script, until
from tests.support.faults import Proxy
from tests.support.remote import (
    DAY,
    HOUR,
    OUT_OF_ORDER,
    ago,
    assert_same,
    assert_same_state,
    export,
    logged_ago,
    sink,
    stored,
)
from tests.support.servers import Prometheus, VictoriaMetrics

UNAVAILABLE = 503, {}, "not now"
STALE_MARKER = struct.unpack("<d", struct.pack("<Q", 0x7FF0000000000002))[0]


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    with Prometheus(tmp_path_factory.mktemp("prometheus")) as server:
        # A sample from the present, as any Prometheus in use has, sets its age limit.
        directory = tmp_path_factory.mktemp("first")
        assert mlmetrics.Run(dir=directory, sinks=[sink(server)]).finish(timeout=60)
        yield server


@pytest.fixture
def proxy(prometheus):
    with Proxy(prometheus.url) as server:
        yield server


def log(run, steps, name="loss"):
    for step in steps:
        run.log(name, 1 / step, step)


def log_bursts(run, steps):
    """20 metrics, as fast as they come."""
    draw = random.Random(steps[0]).random
    for step in steps:
        values = {f"layer{i}/norm": (i + 1) * (1 + draw()) for i in range(20)}
        if step % 97 == 0:
            values[f"layer{step % 20}/norm"] = math.nan
        run.log_many(values, step)


def writes(proxy):
    return [seen.body for seen in proxy.seen if seen.headers["Content-Encoding"] == "snappy"]


def write_url(proxy, can_ask):
    """Only beside the usual path does the sink look for a query API."""
    if not can_ask:
        proxy.upstream += "/api/v1"
    return proxy.url + "/write" * (not can_ask)


def place_file():
    [path] = Path(".mlmetrics").rglob("sent-*.json")
    return path


def test_100000_points_read_back_equal_though_prometheus_is_killed_midway(tmp_path):
    with Prometheus(tmp_path / "server") as server:
        run = mlmetrics.Run(sinks=[RemoteWrite(server.url, interval=0.05)])
        log_bursts(run, range(1, 2501))
        until(lambda: run.stats().sinks[0].delivered >= 10_000)
        server.stop()
        log_bursts(run, range(2501, 5001))
        assert not run.flush(1)
        server.start()
        assert run.finish(timeout=120)
        assert run.stats().sinks[0].delivered == 100_000
        assert_same(server, run)
        assert stored(server, run) == 100_000


def test_100000_points_read_back_from_victoriametrics_within_its_precision(tmp_path):
    with VictoriaMetrics(tmp_path / "server") as server:
        run = mlmetrics.Run(sinks=[RemoteWrite(server.url, interval=0.05)])
        log_bursts(run, range(1, 2501))
        until(lambda: run.stats().sinks[0].delivered >= 10_000)
        server.shut_down()
        log_bursts(run, range(2501, 5001))
        server.start()
        assert run.finish(timeout=120)
        # It keeps a replay, which readers must not show.
        assert export(server, "--again") == 0
        server.show_all()
        remote = mlmetrics.read(server.url).wait(run.run_id, timeout=120).histories()
    local = mlmetrics.read().run(run.run_id).histories()
    assert sum(map(len, remote.values())) == 100_000
    for name, history in local.items():
        assert [p.step for p in remote[name]] == [p.step for p in history]
        due = pytest.approx([p.value for p in history], rel=1e-10, nan_ok=True)
        assert [p.value for p in remote[name]] == due


def test_a_point_has_its_own_time_and_a_burst_the_following_milliseconds(prometheus):
    with mlmetrics.Run(sinks=[sink(prometheus)]) as run:
        for second in (30, 20, 10):
            with logged_ago(second):
                run.log("slow", second)
        for value in range(300):
            run.log("burst", value, step=7)
    ended = time.time()
    remote, local = assert_same(prometheus, run), mlmetrics.read().run(run.run_id)
    for found, logged in zip(remote.history("slow"), local.history("slow"), strict=True):
        assert found.timestamp == pytest.approx(logged.timestamp, abs=0.001, rel=0)
    times = [round(point.timestamp * 1000) for point in remote.history("burst")]
    assert times == list(range(times[0], times[0] + 300))
    assert times[-1] / 1000 <= ended


def test_a_burst_of_one_metric_arrives_before_exit_and_reads_back_in_order(prometheus):
    run = mlmetrics.Run(sinks=[sink(prometheus)])
    log(run, range(1, 30_001))
    assert run.finish(timeout=60)
    view = assert_same(prometheus, run)
    assert view.history("loss")[-1].timestamp < view.end_time + 3
    assert stored(prometheus, run) == 30_000


@pytest.fixture
def one_lane(monkeypatch):
    """Makes a short burst wait for the clock, as one of millions of points does."""
    monkeypatch.setattr("mlmetrics._formats.prometheus.timeline._ONE_LANE", 10**9)


@pytest.mark.usefixtures("one_lane")
def test_a_burst_waits_quietly_for_the_clock_and_export_sends_what_exit_left(prometheus, warnings_):
    run = mlmetrics.Run(sinks=[sink(prometheus)])
    log(run, range(1, 4001))
    assert not run.finish(timeout=0.5)
    [warning] = warnings_()
    assert "wait for the clock" in warning and "mlmetrics export" in warning
    assert export(prometheus) == 0
    assert assert_same(prometheus, run).history("loss")[-1].timestamp <= time.time()
    assert stored(prometheus, run) == 4000


@pytest.mark.usefixtures("one_lane")
def test_a_run_is_not_lost_while_its_burst_waits(prometheus):
    run = mlmetrics.Run(sinks=[RemoteWrite(prometheus.url, interval=0.05)])
    reader, states = mlmetrics.read(prometheus.url), set()
    assert run.flush(60)
    for _ in range(7000):
        run.log("loss", 0.5, step=1)
    until(lambda: states.add(reader.run(run.run_id).state) or not run.stats().sinks[0].pending)
    assert run.finish(timeout=60)
    assert states == {"running"}


def test_points_from_the_future_are_held_back_with_a_warning(prometheus, warnings_):
    run = mlmetrics.Run(sinks=[sink(prometheus)])
    with logged_ago(-3 * HOUR):
        run.log("loss", 1.0)
    assert not run.finish(timeout=30)
    assert "check the clocks" in warnings_()[0]
    assert not prometheus.query(f'mlmetrics_history_value{{run="{run.run_id}"}}[1d] offset -4h')
    assert run.stats().sinks[0].pending == 1


def test_every_kind_of_value_and_step_arrives_exactly(prometheus):
    values = [STALE_MARKER, math.nan, math.inf, -math.inf, -0.0, 5e-324, 1.7976931348623157e308]
    steps = [2**53, -(2**53), 0, 5, 5, 3, 2**53 - 1]
    with mlmetrics.Run(sinks=[sink(prometheus)]) as run:
        for value, step in zip(values, steps, strict=True):
            run.log("odd", value, step)
        run.log("marker", STALE_MARKER)
    assert_same(prometheus, run)
    [last] = prometheus.query(f'mlmetrics_value{{run="{run.run_id}",metric="marker"}}')
    assert last["value"][1] == "NaN"


def test_a_retry_is_the_same_bytes_though_more_was_logged(prometheus, proxy, warnings_):
    proxy.fault = UNAVAILABLE
    run = mlmetrics.Run(sinks=[RemoteWrite(proxy.url, interval=0.05)])
    run.log_many({"loss": 1.0, "accuracy": 0.5}, 1)
    until(lambda: any(b"history" in body for body in writes(proxy)))
    log(run, range(2, 50))
    proxy.seen.clear()
    until(lambda: len(proxy.seen) >= 3)
    assert len(set(writes(proxy))) == 1
    proxy.fault = None
    assert run.finish(timeout=60)
    assert_same(prometheus, run)
    assert "HTTP 503" in warnings_()[0] and "works again" in warnings_()[1]


def test_a_server_that_takes_only_the_state_is_not_said_to_work_again(tmp_path, warnings_):
    with Prometheus(tmp_path / "prometheus") as server:
        with mlmetrics.Run(sinks=[sink(server)]) as run:
            run.log("loss", 1)
        with mlmetrics.Run(sinks=[sink(server)]) as run:
            with logged_ago(DAY):
                run.log("loss", 1)
            assert not run.flush()
    assert "older than the server accepts" in warnings_()[0]
    assert not any("works again" in warning for warning in warnings_())


@pytest.mark.parametrize("can_ask", [True, False])
def test_a_try_that_was_applied_but_not_answered_gives_no_double(prometheus, proxy, can_ask):
    run = mlmetrics.Run(sinks=[RemoteWrite(write_url(proxy, can_ask), interval=60)])
    log(run, range(1, 11))
    assert run.flush(60)
    proxy.fault = UNAVAILABLE
    log(run, range(11, 21))
    proxy.seen.clear()
    run.flush(0)
    body = until(lambda: [body for body in writes(proxy) if b"history_value" in body])[0]
    assert requests.post(prometheus.write_url, body, timeout=60).status_code == 204
    log(run, range(21, 31))
    proxy.fault = None
    assert run.finish(timeout=60)
    assert_same(prometheus, run)
    assert stored(prometheus, run) == 30


@pytest.mark.parametrize("can_ask", [True, False])
def test_a_kill_between_sending_and_noting_it_loses_nothing(prometheus, proxy, can_ask):
    url = write_url(proxy, can_ask)
    run = mlmetrics.Run(sinks=[RemoteWrite(url, interval=60)])
    log(run, range(1, 101))
    assert run.flush(60)
    noted = place_file().read_bytes()
    log(run, range(101, 201))
    assert run.flush(60)
    proxy.fault = UNAVAILABLE
    log(run, range(201, 301))
    assert not run.finish(timeout=0.2)
    until(lambda: live_of(run).backend.sending.senders[0].worker.done)
    place_file().write_bytes(noted)
    proxy.fault = None
    assert main(["export", ".mlmetrics", "--to", f"remote-write={url}"]) == 0
    assert_same(prometheus, run)
    assert not can_ask or stored(prometheus, run) == 300


def test_the_next_attempt_sends_what_a_killed_one_left(prometheus):
    source = """
        import sys, mlmetrics
        mlmetrics.init("killed", "killed", sinks=[sys.argv[1]])
        for step in range(1, 601):
            mlmetrics.log("loss", 1 / step, step)
            if step == 200:
                assert mlmetrics.flush(60)
        print(flush=True)
        input()
    """
    with start_script(source, sink(prometheus), env={"MLMETRICS_INTERVAL": "60"}) as process:
        process.stdout.readline()
        process.kill()
    run = mlmetrics.Run("killed", "killed", sinks=[sink(prometheus)], resume_step=500)
    log(run, range(501, 551))
    assert run.finish(timeout=60)
    assert len(assert_same(prometheus, run).history("loss")) == 550
    assert stored(prometheus, run) == 650


def test_exporting_again_doubles_nothing(prometheus):
    with mlmetrics.Run() as run:
        log(run, range(1, 201))
    assert [export(prometheus), export(prometheus), export(prometheus, "--again")] == [0, 0, 0]
    assert_same(prometheus, run)
    assert stored(prometheus, run) == 200


@pytest.mark.parametrize("window", [None, "2h"])
def test_old_points_are_refused_alone_and_can_be_sent_later(tmp_path, warnings_, window):
    directory = tmp_path / "server"
    with Prometheus(directory, config=OUT_OF_ORDER % window if window else "") as server:
        run = mlmetrics.Run(sinks=[RemoteWrite(server.url, interval=60)])
        assert run.flush(60)
        with logged_ago(5 * HOUR):
            log(run, range(1, 5001))
        log(run, range(5001, 5101))
        assert not run.finish(timeout=60)
        [stats] = run.stats().sinks
        assert (stats.delivered, stats.given_up, stats.pending) == (100, 5000, 0)
        assert "out_of_order_time_window" in warnings_()[0]
        view = mlmetrics.read(server.url).run(run.run_id)
        assert view.state == "finished"
        assert [point.step for point in view.history("loss")] == list(range(5001, 5101))
        assert "has 100 of these 5,100 points" in warnings_()[-1]
        assert export(server) == 1

        server.stop()
        (directory / "prometheus.yml").write_text(OUT_OF_ORDER % "7d")
        server.start()
        assert export(server) == 0
        first = assert_same(server, run).history("loss")[0]
        logged = mlmetrics.read().run(run.run_id).history("loss")[0]
        assert first.timestamp == pytest.approx(logged.timestamp, abs=0.001, rel=0)
        assert stored(server, run) == 5100


def test_of_a_backlog_across_the_age_limit_all_that_is_young_enough_arrives(prometheus):
    with mlmetrics.Run() as run:
        for minutes in range(300, 0, -1):
            with logged_ago(minutes * 60 - 30):
                run.log("loss", minutes)
    assert export(prometheus) == 1
    history = mlmetrics.read(prometheus.url).run(run.run_id).history("loss")
    assert [point.value for point in history][-60:] == list(range(60, 0, -1))


def test_refused_points_take_their_place_between_later_ones(prometheus, proxy):
    run = mlmetrics.Run(sinks=[RemoteWrite(proxy.url, interval=60)])
    for first in range(1, 1000, 200):
        proxy.fault = (401, {}, "the token has expired") if first in (201, 601) else None
        for step in range(first, first + 200):
            run.log("loss", step, step=1)  # One measurement, so all at the same time.
        run.flush(60)
    assert not run.finish(timeout=60)
    assert run.stats().sinks[0].given_up == 400
    assert export(proxy) == 0
    assert_same(prometheus, run)
    assert stored(prometheus, run) == 1000


def test_a_refused_state_takes_no_points_along_and_is_sent_later(prometheus):
    class Picky(Proxy):
        picky = True

        @property
        def upstream(self):
            refuses = self.picky and b"mlmetrics_run_state" in self.seen[-1].body
            return prometheus.url + "/nowhere" * refuses

        @upstream.setter
        def upstream(self, url):
            pass

    with Picky(None) as proxy:
        run = mlmetrics.Run(sinks=[RemoteWrite(proxy.url, interval=60)])
        log(run, range(1, 11))
        assert not run.finish(timeout=60)
        [stats] = run.stats().sinks
        assert (stats.delivered, stats.given_up) == (10, 0)
        proxy.picky = False
        assert export(proxy) == 0
    assert_same(prometheus, run)
    assert stored(prometheus, run) == 10


def test_a_disabled_receiver_is_explained_and_loses_nothing(tmp_path, warnings_):
    with Prometheus(tmp_path / "server", receiver=False) as server:
        run = mlmetrics.Run(sinks=[sink(server)])
        log(run, range(1, 11))
        assert not run.finish(timeout=60)
        assert "--web.enable-remote-write-receiver" in warnings_()[0]
        server.stop()
        server.flags = ["--web.enable-remote-write-receiver"]
        server.start()
        assert export(server) == 0
        assert_same(server, run)


def test_a_run_of_days_ago_is_exported_and_read(tmp_path):
    with ago(9 * DAY), mlmetrics.Run(params={"lr": 0.1}) as run:
        log(run, range(1, 9001))
    with Prometheus(tmp_path / "server", config=OUT_OF_ORDER % "30d") as server:
        assert mlmetrics.Run(dir="other", sinks=[sink(server)]).finish(timeout=60)
        assert export(server) == 0
        assert_same(server, run)
        # It was never shown as running, which with so old a heartbeat means lost.
        states = server.query(f'mlmetrics_run_state{{run="{run.run_id}",state="running"}}[1h]')
        assert [value for _, value in states[0]["values"]] == ["0"]


def test_a_params_old_value_leaves_instant_queries(prometheus):
    with mlmetrics.Run(params={"lr": 0.1}, sinks=[sink(prometheus)]) as run:
        assert run.flush(60)
        run.log_params({"lr": 0.2})
    [series] = prometheus.query(f'mlmetrics_param_info{{run="{run.run_id}"}}')
    assert series["metric"]["value"] == "0.2"
    assert series["metric"]["via"] == "remote-write"


def test_wide_steps_go_in_few_requests_and_read_back_equal(prometheus, proxy):
    run = mlmetrics.Run(sinks=[RemoteWrite(proxy.url, interval=60)])
    for step in range(1, 41):
        run.log_many({f"layer{n}/norm": n / step for n in range(1500 - step % 7 // 6)}, step)
    assert run.finish(timeout=120)
    points = [body for body in writes(proxy) if b"history_value" in body]
    # Each request repeats the labels of its series, so a name should be in few of them.
    assert sum(b"layer7/norm" in body for body in points) <= 3
    assert max(map(len, points)) < 1_000_000
    assert_same(prometheus, run)


@pytest.mark.usefixtures("one_lane")
def test_a_burst_after_a_wide_step_is_not_taken_for_a_wrong_clock(prometheus, warnings_):
    run = mlmetrics.Run(sinks=[RemoteWrite(prometheus.url, interval=60)])
    run.log_many({f"layer{n}/norm": n for n in range(3000)}, 1)
    log(run, range(1, 90_000))
    run.flush(0)
    assert "wait for the clock" in until(lambda: run.stats().sinks[0].last_error)
    assert not warnings_() and not run.finish(timeout=0)


@pytest.mark.parametrize("waiting", [False, True])
@pytest.mark.usefixtures("one_lane")
def test_the_final_state_goes_ahead_of_a_burst_that_outlasts_the_timeout(
    prometheus, warnings_, waiting
):
    run = mlmetrics.Run(sinks=[RemoteWrite(prometheus.url, interval=60)])
    assert run.flush(60)
    log(run, range(1, 30_001))
    if waiting:
        run.flush(0)
        until(lambda: run.stats().sinks[0].last_error)
    assert not run.finish(timeout=4)
    view = mlmetrics.read(prometheus.url).run(run.run_id)
    assert_same_state(view, mlmetrics.read().run(run.run_id))
    assert len(view.history("loss")) < 30_000
    assert "of these 30,000 points" in warnings_()[-1]


def test_a_slow_server_gets_the_latest_and_the_final_state_before_its_backlog(
    prometheus, proxy, warnings_, monkeypatch
):
    monkeypatch.setattr(RemoteWrite, "max_batch_points", 10)
    monkeypatch.setattr("mlmetrics._delivery.backlog._GROWING_FOR", 0.5)
    proxy.delay = 0.05
    run = mlmetrics.Run(sinks=[RemoteWrite(proxy.url, interval=0.1)])
    reader, steps = mlmetrics.read(prometheus.url), itertools.count(1)

    def log_more():
        with logged_ago(600):
            log(run, [next(steps) for _ in range(1000)])

    log_more()
    until(lambda: run.stats().sinks[0].delivered)
    until(lambda: log_more() or warnings_())
    assert "falls behind" in warnings_()[0] and "logged faster" in warnings_()[0]
    run.log("last", 1.0)
    until(lambda: "last" in reader.run(run.run_id).metrics)
    assert not run.finish(timeout=3)
    assert_same_state(reader.run(run.run_id), mlmetrics.read().run(run.run_id))
    assert "points a second, but they were logged faster" in warnings_()[1]
    assert 0 < stored(prometheus, run) < run.stats().logged


def test_a_batch_that_takes_longer_than_a_send_may_is_no_outage(
    prometheus, proxy, warnings_, monkeypatch
):
    monkeypatch.setattr("mlmetrics.sinks._prometheus.remote_write_client._REQUEST_BYTES", 1)
    monkeypatch.setattr("mlmetrics._delivery.sender.SEND_TIMEOUT", 2.0)
    proxy.delay = 0.1
    run = mlmetrics.Run(sinks=[RemoteWrite(proxy.url, interval=60)])
    run.log_many({f"m{number}": number for number in range(25)}, 1)
    assert run.flush(60) and run.finish(timeout=60)
    assert_same(prometheus, run)
    assert stored(prometheus, run) == 25 and not warnings_()


def test_a_run_with_many_names_fits_a_proxys_request_limit(prometheus, proxy):
    run = mlmetrics.Run(sinks=[RemoteWrite(proxy.url, interval=60)])
    run.log_many({f"class/{index}/recall": index for index in range(2500)}, 1)
    assert run.finish(timeout=120)
    assert max(map(len, writes(proxy))) < 1_000_000
    assert_same(prometheus, run)


def test_credentials_and_tenant_go_with_the_protocols_headers(proxy, monkeypatch):
    monkeypatch.setenv("MLMETRICS_SINKS", sink(proxy))
    monkeypatch.setenv("MLMETRICS_REMOTE_WRITE_TOKEN", "from-the-variable")
    monkeypatch.setenv("MLMETRICS_REMOTE_WRITE_HEADERS", "X-Scope-OrgID=vision")
    assert mlmetrics.Run().finish(timeout=60)
    headers = proxy.seen[0].headers
    assert headers["Authorization"] == "Bearer from-the-variable"
    assert headers["X-Scope-OrgID"] == "vision"
    assert headers["Content-Type"] == "application/x-protobuf"
    assert headers["X-Prometheus-Remote-Write-Version"] == "0.1.0"
    own = RemoteWrite(proxy.url, http=Http(token="from-the-code"))
    assert mlmetrics.Run(sinks=[own]).finish(timeout=60)
    assert proxy.seen[-1].headers["Authorization"] == "Bearer from-the-code"


def test_one_sink_object_serves_several_runs(prometheus):
    shared = RemoteWrite(prometheus.write_url)
    runs = [mlmetrics.Run(sinks=[shared]) for _ in range(3)]
    for count, run in enumerate(runs, 1):
        log(run, range(1, 50 * count))
    for run in runs:
        assert run.finish(timeout=60)
        assert_same(prometheus, run)


def test_a_run_is_exported_from_one_server_to_another(prometheus, tmp_path):
    for resume_step, steps in [(None, range(1, 21)), (10, range(11, 16))]:
        with mlmetrics.Run(
            "moved", "moved", sinks=[sink(prometheus)], resume_step=resume_step
        ) as run:
            log(run, steps)
    with Prometheus(tmp_path / "server") as second:
        assert export(second, "--job", "moved", source=prometheus.url) == 0
        assert_same(second, run)


def test_more_runs_than_the_server_has_connections_are_all_served(tmp_path):
    with Prometheus(tmp_path / "few", "--web.max-connections=3") as server:
        runs = [mlmetrics.Run(sinks=[f"remote-write={server.url}"]) for _ in range(8)]
        for run in runs:
            run.log("m", 1.0)
        flushed = [run.flush(30) for run in runs]
        assert all([run.finish(timeout=30) for run in runs] + flushed)
