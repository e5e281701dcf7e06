import asyncio
import random
import signal
import threading
from pathlib import Path

import pytest
import requests

import mlmetrics
from mlmetrics._delivery import sender
from mlmetrics.sinks import Katib, KatibFile, Pushgateway, Rejected
from tests.support import until
from tests.support.faults import Memory, Proxy


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setenv("MLMETRICS_INTERVAL", "0.05")
    monkeypatch.setenv("MLMETRICS_EXIT_TIMEOUT", "60")


def train_through_an_outage(url, begin, end, warnings_, *, cause):
    run = mlmetrics.init(run_id="r", pushgateway=url)
    run.log("m", 1.0)
    assert run.flush()
    begin()
    for step in range(2, 1001):
        run.log("m", 5000.0 if step == 500 else float(step))
    until(warnings_)
    assert not run.flush(0.5)
    (stats,) = run.stats().sinks
    assert (stats.delivered, stats.pending, cause in stats.last_error) == (1, 999, True)
    end()
    until(lambda: run.stats().sinks[0].pending == 0)
    assert run.finish()
    summary = mlmetrics.read(url).run("r").metrics["m"]
    assert (summary.count, summary.max, summary.last) == (1000, 5000, 1000)
    *failures, recovery = warnings_()
    assert 1 <= len(failures) <= 2 and any(cause in failure for failure in failures)
    assert "works again" in recovery


def test_a_gateway_that_refuses_and_restarts_empty(gateway, warnings_):
    train_through_an_outage(gateway.url, gateway.stop, gateway.start, warnings_, cause="refused")


def test_a_gateway_that_hangs(gateway, warnings_, monkeypatch):
    monkeypatch.setattr(sender, "SEND_TIMEOUT", 2)
    freeze, thaw = (
        lambda n=number: gateway.process.send_signal(n)
        for number in (signal.SIGSTOP, signal.SIGCONT)
    )
    train_through_an_outage(gateway.url, freeze, thaw, warnings_, cause="no whole answer")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("trickle", "no whole answer"),
        ((401, {}, "token expired"), "token expired"),
        ((429, {"Retry-After": "1"}, "slow down"), "slow down"),
        ((500, {}, "on\nfire\x1b"), "HTTP 500: on fire"),
        ((302, {"Location": "/elsewhere"}, ""), "redirect to /elsewhere"),
    ],
    ids=["trickle", "401", "429", "500", "redirect"],
)
def test_a_gateway_that_answers_badly(gateway, fault, cause, warnings_, monkeypatch):
    monkeypatch.setattr(sender, "SEND_TIMEOUT", 2)
    with Proxy(gateway.url) as proxy:
        begin, end = (lambda f=f: setattr(proxy, "fault", f) for f in (fault, None))
        train_through_an_outage(proxy.url, begin, end, warnings_, cause=cause)


def test_a_real_400_carries_the_gateways_explanation(gateway, warnings_):
    clash = f"{gateway.url}/metrics/job/stranger"
    requests.put(clash, "# TYPE mlmetrics_value counter\nmlmetrics_value 1\n").raise_for_status()
    run = mlmetrics.init(pushgateway=gateway.url)
    run.log("m", 1.0)
    assert not run.flush()
    assert "HTTP 400: pushed metrics are invalid or inconsistent" in warnings_()[0]
    requests.delete(clash).raise_for_status()
    until(run.flush)


def test_retry_after_is_honoured_even_by_flush(gateway):
    with Proxy(gateway.url) as proxy:
        proxy.fault = 429, {"Retry-After": "2"}, ""
        run = mlmetrics.init(pushgateway=proxy.url)
        until(lambda: proxy.seen)
        proxy.fault = None
        assert run.flush()
        assert proxy.seen[1].at - proxy.seen[0].at >= 2
        run.finish()


def test_the_heartbeat_heals_a_restart_of_the_gateway_during_a_quiet_spell(gateway):
    mlmetrics.init(sinks=[Pushgateway(gateway.url)]).log("m", 1.0)
    assert mlmetrics.flush()
    gateway.stop()
    gateway.start()
    assert until(mlmetrics.read(gateway.url).runs)[0].metrics["m"].last == 1


def test_a_users_sink_gets_each_point_once_and_the_end_last():
    sink, names = Memory(), [f"m{n}" for n in range(7)]
    with mlmetrics.init(sinks=[sink], params={"a": 1}) as run:
        for step in range(3000):
            run.log_many(dict.fromkeys(names, 1.0), step)
    assert sink.points == [(name, step, 1.0) for step in range(3000) for name in names]
    assert all(len(batch.points) % 7 == 0 for batch in sink.batches)
    *earlier, last = sink.batches
    assert {batch.run.state for batch in earlier} == {"running"}
    assert (last.run.state, last.run.params, last.run.metrics["m0"].count) == (
        "finished",
        {"a": 1},
        3000,
    )
    assert (sink.closed, run.stats().sinks[0].delivered) == (1, 21_000)


def test_a_measurement_larger_than_a_batch_stays_whole():
    sink = Memory()
    with mlmetrics.init(sinks=[sink]) as run:
        run.log_many({f"m{n}": 1.0 for n in range(9000)}, 1)
    assert [len(batch.points) for batch in sink.batches if batch.points] == [9000]


def test_a_sink_that_raises_or_blocks_harms_no_other(warnings_):
    release = threading.Event()
    good, blocked, broken = Memory(), Memory(lambda _: release.wait()), Memory(lambda _: 1 / 0)
    run = mlmetrics.init(sinks=[blocked, broken, good])
    run.log("m", 1.0)
    until(lambda: good.points and warnings_())
    assert not run.finish(timeout=1)
    until(lambda: good.closed)
    assert good.batches[-1].run.state == "finished"
    assert [stats.pending for stats in run.stats().sinks] == [1, 1, 0]
    assert "ZeroDivisionError" in warnings_()[0]
    assert sum("without delivering 1 point " in warning for warning in warnings_()) == 2
    release.set()
    until(lambda: blocked.closed and broken.closed)


@pytest.mark.parametrize("error", [SystemExit, asyncio.CancelledError])
def test_a_sink_is_retried_whatever_it_raises(error):
    errors = [error]

    def once(batch):
        if errors:
            raise errors.pop()

    sink = Memory(once)
    with mlmetrics.init(sinks=[sink]) as run:
        run.log("m", 1.0)
    assert (sink.points, sink.closed) == ([("m", 1, 1.0)], 1)


def test_a_retry_is_the_same_batch_and_a_flapping_sink_stays_quiet(warnings_):
    offered = []

    def flaky(batch):
        offered.append(batch)
        assert not batch.points or sum(batch is other for other in offered) == 2

    sink = Memory(flaky)
    with mlmetrics.init(sinks=[sink]) as run:
        for step in range(5):
            run.log("m", 1.0, step)
            assert run.flush()
    assert sink.points == [("m", step, 1.0) for step in range(5)]
    assert len(warnings_()) == 2


def test_a_rejected_batch_is_counted_and_blocks_nothing(warnings_):
    def picky(batch):
        if any(point.value < 0 for _, point in batch.points):
            raise Rejected("negative")

    sink = Memory(picky)
    run = mlmetrics.init(sinks=[sink])
    run.log("m", -1.0)
    assert not run.flush()
    run.log("m", 1.0)
    assert not run.finish()
    (stats,) = run.stats().sinks
    assert (stats.delivered, stats.given_up, stats.pending, stats.last_error) == (
        1,
        1,
        0,
        "negative",
    )
    assert sink.points == [("m", 2, 1.0)]


def test_a_resumed_run_does_not_repeat_itself_to_a_users_sink():
    sinks = Memory(), Memory()
    for sink in sinks:
        with mlmetrics.init("job", "r", sinks=[sink]) as run:
            run.log("m", 1.0)
    assert [sink.points for sink in sinks] == [[("m", 1, 1.0)], [("m", 2, 1.0)]]


def test_the_trainings_random_numbers_are_not_disturbed(gateway):
    state = random.getstate()
    with mlmetrics.init(pushgateway=gateway.url) as run:
        run.log("m", 1.0)
        run.flush()
    assert random.getstate() == state


def test_a_users_sink_can_wrap_the_packages_own(gateway, capfd):
    class Wrapper:
        def __init__(self, inner):
            self.send, self.close = inner.send, inner.close

    inner = [Pushgateway(gateway.url), Katib(), KatibFile("katib.log")]
    run = mlmetrics.init(sinks=map(Wrapper, inner))
    run.log("m", 0.5)
    assert run.finish(timeout=10)
    assert mlmetrics.read(gateway.url).runs()[0].metrics["m"].last == 0.5
    assert "m=0.5" in capfd.readouterr().out and "m=0.5" in Path("katib.log").read_text()
