import signal
import socket
from contextlib import suppress

import pytest
import requests

import mlmetrics
from tests.support import start_script, until, wait_for
from tests.support.cli import cli, start_cli
from tests.support.runs import record, written
from tests.support.servers import Prometheus, free_port


@pytest.fixture
def follow():
    started = []

    def start(source, sink, *options, interval=0.05):
        started.append(start_cli("export", source, "--to", sink, "--interval", interval, *options))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def said(process, text):
    while text not in (line := process.stderr.readline()):
        assert line, "the export has ended"


def stop(process, number=signal.SIGTERM, status=0):
    process.send_signal(number)
    return wait_for(process, status=status, timeout=60)


def state(gateway, run_id):
    return {view.run_id: view.state for view in mlmetrics.read(gateway.url).runs()}.get(run_id)


def test_it_waits_for_the_directory_and_finds_new_resumed_and_replaced_runs(follow):
    process = follow(".mlmetrics", "jsonl=out.jsonl", "--follow")
    said(process, "No run to export is at .mlmetrics yet")
    record("one", 2)
    until(lambda: written() == {"one": [1, 2]})
    record("two", 1)
    record("one", 1)
    until(lambda: written() == {"one": [1, 2, 1], "two": [1]})
    cli("clean", "--run", "one", "--yes")
    record("one", 2)
    until(lambda: written()["one"] == [1, 2, 1, 1, 2])
    assert "warning" not in stop(process).stderr
    assert written() == {"one": [1, 2, 1, 1, 2], "two": [1]}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_reads_to_the_end_and_delivers(follow, number):
    with mlmetrics.Run("job", "live") as run:
        run.log("loss", 1)
        run.flush()
        process = follow(".mlmetrics", "jsonl=out.jsonl", "--follow", interval=3600)
        until(written)
        run.log("loss", 2)
        run.flush()
        record("late")
        assert "Sent 5 points of 2 runs" in stop(process, number).stderr
    assert written() == {"live": [1, 2], "late": [1, 2, 3]}


def test_a_dead_sink_is_waited_for_while_following(follow, gateway):
    gateway.stop()
    record("one")
    process = follow(".mlmetrics", f"pushgateway={gateway.url}", "--follow", "--timeout", "0.01")
    said(process, "failed")
    gateway.start()
    until(lambda: state(gateway, "one") == "finished")
    assert process.poll() is None


def test_a_second_signal_stops_waiting_for_a_dead_sink(follow):
    record("one")
    dead = f"pushgateway=127.0.0.1:{free_port()}"
    process = follow(".mlmetrics", dead, "--follow", "--timeout", "3600")
    said(process, "failed")
    process.send_signal(signal.SIGINT)
    assert "3 points" in stop(process, status=1).stderr


def test_until_end_gives_up_on_a_dead_sink_once_the_runs_have_ended():
    record("one")
    dead = f"pushgateway=127.0.0.1:{free_port()}"
    cli("export", ".mlmetrics", "--to", dead, "--until-end", "--timeout", "0.2", status=1)


def test_a_followed_run_is_alive_until_it_is_killed(follow, gateway):
    source = "import mlmetrics; mlmetrics.init('job', 'one').log('loss', 1); input()"
    trainer = start_script(source, env={"MLMETRICS_INTERVAL": "0.1"})
    try:
        process = follow(".mlmetrics", f"pushgateway={gateway.url}", "--until-end", interval=1)
        until(lambda: state(gateway, "one") == "running")
        # The run promises a beat every 0.3 s, which an export at this pace cannot pass on.
        assert mlmetrics.read(gateway.url).run("one").liveness.interval >= 3
    finally:
        trainer.kill()
        trainer.communicate()
    wait_for(process)
    assert state(gateway, "one") == "lost"


def test_a_gateway_gives_each_new_last_point_once_also_across_its_restart(follow, gateway):
    process = follow(gateway.url, "jsonl=out.jsonl", "--run", "one", "--until-end")
    record("other", pushgateway=gateway.url)
    with mlmetrics.Run("job", "one", pushgateway=gateway.url) as run:
        run.log("loss", float("nan"), step=1)
        run.flush()
        until(lambda: written() == {"one": [1]})
        gateway.stop()
        said(process, "It is tried again")
        gateway.start()
        run.log("other", 0, step=2)
        run.flush()
        until(lambda: written() == {"one": [1, 2]})
        run.log("loss", 0.5, step=3)
    wait_for(process)
    assert written() == {"one": [1, 2, 3]}


def test_a_prometheus_gives_every_point_once_as_they_arrive(follow, tmp_path):
    with Prometheus(tmp_path / "prometheus") as server:
        process = follow(server.url, "jsonl=out.jsonl", "--until-end")
        with mlmetrics.Run("job", "one", sinks=[f"remote-write={server.url}"]) as run:
            for name, steps in (("a", (1, 2, 3)), ("b", (4,)), ("a", (5, 6))):
                for step in steps:
                    run.log(name, 0, step=step)
                run.flush()
                until(lambda: step in written().get("one", ()))  # noqa: B023
        wait_for(process)
    assert written() == {"one": [1, 2, 3, 4, 5, 6]}


def test_a_source_that_is_gone_at_the_end_is_a_failure(follow, gateway):
    record("one", pushgateway=gateway.url)
    process = follow(gateway.url, "jsonl=out.jsonl", "--follow", "--timeout", "0.2")
    until(written)
    gateway.stop()
    assert "could not be read to its end" in stop(process, status=1).stderr


def test_it_serves_a_directory_before_and_after_its_runs(follow):
    port = free_port()

    def page():
        with suppress(requests.ConnectionError):
            return requests.get(f"http://127.0.0.1:{port}/metrics", timeout=30)

    process = follow(".mlmetrics", f"scrape=:{port}", "--follow")
    assert until(page).text == ""
    for run_id in ("one", "two"):
        record(run_id)
    until(lambda: page().text.count('state="finished"} 1.0') == 2)
    stop(process)


def test_a_port_in_use_ends_it_at_once():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        sink = f"scrape=:{taken.getsockname()[1]}"
        assert "is in use" in cli("export", "logs", "--to", sink, "--follow", status=1).err
