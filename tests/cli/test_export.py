"""Export of what is there. Following is in test_export_follow.py."""

import errno
import os
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import mlmetrics
from mlmetrics._delivery.cursor import CursorFile
from mlmetrics._journal import format
from mlmetrics.sinks import Rejected, _registry
from mlmetrics.sinks._base import BaseSink, RetryLater
from tests.support import pairs, run_script, start_script, until, wait_for
from tests.support.cli import cli, start_cli
from tests.support.faults import Proxy
from tests.support.remote import assert_same, assert_same_state, exact, stored
from tests.support.runs import killed_run, record, written
from tests.support.servers import Prometheus, free_port

ROOT = Path(".mlmetrics")


class Probe(BaseSink):
    """A durable sink that shows its batches, and whose `fault` may raise or block."""

    spec, max_batch_points, max_parallel_runs = "probe", 100, 4

    def __init__(self):
        self.batches, self.fault = [], lambda batch: None

    def __copy__(self):
        return self

    def send(self, batch, timeout):
        self.fault(batch)
        self.batches.append(batch)

    def steps(self):
        return [point.step for batch in self.batches for _, point in batch.points]


@pytest.fixture
def probe(monkeypatch):
    sink, make = Probe(), _registry.make
    monkeypatch.setattr(
        _registry, "make", lambda d, source: make(sink if d == "probe" else d, source)
    )
    return sink


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    with Prometheus(tmp_path_factory.mktemp("prometheus")) as server:
        yield server


def export(*options, source=ROOT, status=0):
    return cli("export", source, *options, status=status)


def steps(count):
    return list(range(1, count + 1))


def test_runs_trained_offline_read_the_same_from_each_server(prometheus, gateway):
    runs = []
    for index in range(3):
        with mlmetrics.Run("offline", f"r{index}", params={"lr": index}) as run:
            for step in range(200):
                run.log_many({"loss": step / 7, "odd": float("nan")}, step=step)
        runs.append(run)
    sinks = "--to", f"remote-write={prometheus.url}", "--to", f"pushgateway={gateway.url}"
    first, second = (export(*sinks, "--json").json() for _ in range(2))
    assert [(each["runs"], each["delivered"]) for each in first] == [(3, 1200)] * 2
    assert second[0]["delivered"] == 0
    for run in runs:
        local = assert_same(prometheus, run)
        assert stored(prometheus, run) == 400
        assert_same_state(mlmetrics.read(gateway.url).run(run.run_id), local)


def test_a_second_export_sends_only_what_is_new(probe):
    record("one", 250)
    export("--to", "probe")
    assert [batch.run.state for batch in probe.batches][-2:] == ["running", "finished"]
    assert probe.steps() == steps(250)
    probe.batches.clear()
    assert "Sent 0 points" in export("--to", "probe").err
    assert probe.batches == []
    with mlmetrics.Run("job", "one", resume_step=200) as run:
        run.log("loss", 0, step=201)
    export("--to", "probe")
    (batch,) = probe.batches
    assert (probe.steps(), batch.attempt, batch.resume_step) == ([201], 2, 200)


def test_again_fills_a_server_that_was_wiped():
    record("a")
    with Proxy(None) as server:
        server.fault, sink = (204, {}, ""), f"remote-write={server.url}/push"
        export("--to", sink)
        assert "--again" in export("--to", sink).err
        assert "Sent 3 points" in export("--to", sink, "--again").err
        assert "Sent 0 points" in export("--to", sink).err


def test_a_restarted_gateway_is_healed_without_again(gateway):
    record("one", pushgateway=gateway.url)
    gateway.stop()
    gateway.start()
    export("--to", f"pushgateway={gateway.url}")
    assert mlmetrics.read(gateway.url).run("one").metrics["loss"].last == 3


@pytest.mark.parametrize("kind", ["remote-write", "pushgateway"])
def test_the_command_printed_at_exit_sends_the_rest(kind, prometheus, gateway):
    server = gateway if kind == "pushgateway" else prometheus
    source = """
        import sys, mlmetrics
        mlmetrics.init("-a job", "it's " + sys.argv[1], dir="my runs", sinks=sys.argv[2])
        for step in range(1, 21):
            mlmetrics.log("loss", step)
            if step == 10:
                print(mlmetrics.flush(60), flush=True)
                input()
    """
    with Proxy(server.url) as proxy:
        env = {**os.environ, "MLMETRICS_EXIT_TIMEOUT": "0.3"}
        process = start_script(source, kind, f"{kind}={proxy.url}", env=env)
        assert process.stdout.readline() == "True\n"
        proxy.fault = 503, {}, "down"
        process.stdin.write("\n")
        printed = re.search("To send the rest later: (.*)", wait_for(process).stderr)[1]
        proxy.fault = None
        env["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), env["PATH"]])
        done = subprocess.run(printed, shell=True, cwd="/", env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    view = mlmetrics.read(server.url).run(f"it's {kind}")
    assert (view.job, view.state, view.metrics["loss"].count) == ("-a job", "finished", 20)
    if kind == "remote-write":
        assert "Sent 10 points" in done.stderr
        assert pairs(view.history("loss")) == [(step, step) for step in steps(20)]


def test_exports_at_once_double_nothing():
    for index in range(6):
        record(f"r{index}", 9000)
    for process in [start_cli("export", ROOT, "--to", "jsonl=out.jsonl") for _ in range(3)]:
        wait_for(process)
    assert written() == {f"r{index}": steps(9000) for index in range(6)}


def test_a_live_run_and_an_export_take_turns(probe):
    with mlmetrics.Run("job", "live", sinks=[probe]) as run:
        for step in steps(40):
            run.log("loss", step)
            if step % 3 == 0:
                export("--to", "probe")
            if step % 4 == 0:
                assert run.flush()
    assert probe.steps() == steps(40)


def test_an_export_leaves_a_batch_in_flight_to_its_sender(probe):
    entered, answer = threading.Event(), threading.Event()
    with mlmetrics.Run("job", "live", sinks=[probe]) as run:
        run.flush()
        probe.fault = lambda batch: (entered.set(), answer.wait(60))
        run.log("loss", 1)
        run.flush(0)
        assert entered.wait(60)
        result = export("--to", "probe", "--timeout", "0.3", status=1)
        answer.set()
    assert "another process is sending" in result.err
    assert probe.steps() == [1]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_the_orphan_of_a_killed_sender_does_not_keep_its_turn():
    source = """
        import os, pathlib
        from mlmetrics._delivery.cursor import CursorFile
        place = CursorFile(pathlib.Path(), "key", print)
        place.lock()
        (gone, alive) = os.pipe()
        if os.fork():
            os._exit(0)
        os.close(alive)
        os.read(gone, 1)
        from tests.support import until
        print(until(CursorFile(pathlib.Path(), "key", print).lock, 10))
    """
    root = str(Path(__file__).parents[2])
    assert run_script(source, env={"PYTHONPATH": root}).stdout == "True\n"


def test_what_a_sink_refused_is_offered_by_each_later_export(probe):
    def refuse(batch):
        if any(point.step == 150 for _, point in batch.points):
            raise Rejected("too old")

    probe.fault = refuse
    record("one", 400, sinks=[probe])
    missing = sorted(set(steps(400)) - set(probe.steps()))
    (outcome,) = export("--to", "probe", "--json", status=1).json()
    assert (outcome["undelivered"], outcome["error"]) == (len(missing), "too old")
    probe.fault = lambda batch: None
    probe.batches.clear()
    for _ in range(2):
        export("--to", "probe")
    assert probe.steps() == missing and 150 in missing
    assert [(batch.resent, batch.run.state) for batch in probe.batches] == [(True, "finished")]


def test_a_lost_run_is_passed_on_as_lost(gateway, prometheus, probe):
    killed_run("killed")
    sinks = f"pushgateway={gateway.url}", f"remote-write={prometheus.url}", "probe"
    export(*(f"--to={sink}" for sink in sinks))
    for server in (gateway, prometheus):
        assert mlmetrics.read(server.url).run("killed").state == "lost"
    export("--to", "probe")
    assert [batch.run.state for batch in probe.batches] == ["lost"]


def test_a_read_only_source_is_sent_with_one_warning(monkeypatch, warnings_):
    record("one")
    record("two")

    def read_only(path, content):
        raise OSError(errno.EROFS, "Read-only file system")

    # Permissions would not do, since they do not stop root.
    monkeypatch.setattr("mlmetrics._delivery.cursor.store", read_only)
    export("--to", "jsonl=out.jsonl")
    assert written() == {"one": steps(3), "two": steps(3)}
    (warning,) = warnings_()
    assert "Read-only file system), so another export will send it again" in warning


def test_a_damaged_place_is_reported_and_the_run_sent_whole(probe, warnings_):
    record("one", sinks=[probe])
    (place,) = ROOT.glob("job/one/sent-*.json")
    place.write_bytes(place.read_bytes()[:-9])
    probe.batches.clear()
    for _ in range(2):
        export("--to", "probe")
    assert probe.steps() == steps(3)
    (warning,) = warnings_()
    assert "from its beginning" in warning


def test_a_run_that_cannot_be_read_fails_the_export_but_not_the_others():
    record("one")
    (ROOT / "job/future").mkdir()
    (ROOT / "job/future/0001.journal").write_bytes(format.header(format.VERSION + 1))
    result = export("--to", "jsonl=out.jsonl", status=1)
    assert "Run 'future' is left out" in result.err and "Upgrade mlmetrics" in result.err
    assert written() == {"one": steps(3)}


def test_many_runs_need_few_threads_and_a_dead_sink_holds_up_no_other(probe, warnings_):
    for index in range(100):
        record(f"r{index}", 1)
    before, most = threading.active_count(), []
    probe.fault = lambda batch: most.append(threading.active_count() - before)
    dead = f"pushgateway=127.0.0.1:{free_port()}"
    result = export("--to", dead, "--to", "probe", "--timeout", "3", "--json", status=1)
    assert [each["incomplete_runs"] for each in result.json()] == [100, 0]
    assert len(probe.batches) == 100 and max(most) <= 8
    (warning,) = warnings_()
    assert "refused" in warning and "100 runs" in result.err


def test_a_run_that_always_fails_does_not_stop_the_rest(probe):
    def fail(batch):
        if batch.run.run_id == "bad":
            raise RetryLater("HTTP 500")

    probe.fault = fail
    for run_id in ("bad", "good"):
        record(run_id)
    (outcome,) = export("--to", "probe", "--timeout", "1", "--json", status=1).json()
    assert [outcome[key] for key in ("delivered", "undelivered", "incomplete_runs")] == [3, 3, 1]


@pytest.mark.parametrize("fault", ["hangs", "asks for an hour"])
def test_it_does_not_wait_for_ever(probe, fault):
    over = threading.Event()

    def misbehave(batch):
        if fault == "hangs":
            over.wait(600)
        raise RetryLater("HTTP 429", 3600)

    probe.fault = misbehave
    record("one")
    try:
        assert "3 points" in export("--to", "probe", "--timeout", "0.2", status=1).err
    finally:
        over.set()


def test_a_brief_outage_is_ridden_out(probe):
    failures = [ConnectionError("down")] * 3

    def fail(batch):
        if failures and probe.batches:
            raise failures.pop()

    probe.fault = fail
    record("one", 300)
    assert "works again" in export("--to", "probe").err
    assert probe.steps() == steps(300)


def test_ctrl_c_keeps_the_place(probe):
    handler = signal.getsignal(signal.SIGINT)

    def interrupt(batch):
        if len(probe.batches) == 1:
            signal.raise_signal(signal.SIGINT)
            until(lambda: signal.getsignal(signal.SIGINT) is handler)

    probe.fault = interrupt
    record("one", 1000)
    export("--to", "probe", status=1)
    assert len(probe.batches) == 2
    export("--to", "probe")
    assert probe.steps() == steps(1000)


def test_a_resumed_run_goes_from_prometheus_to_a_sink_attempt_by_attempt(prometheus, probe):
    # Each burst is spread over more milliseconds than lie between the attempts.
    for resume_step, first, last in ((None, 1, 300), (200, 201, 400), (390, 1, 0)):
        with mlmetrics.Run("resumed", "thrice", resume_step=resume_step) as run:
            for step in range(first, last + 1):
                run.log_many({"a": step + (resume_step or 0), "b": -step}, step=step)
    export("--to", f"remote-write={prometheus.url}")
    export("--job", "resumed", "--to", "probe", "--to", "tensorboard=logs", source=prometheus.url)
    sizes = {n: sum(len(b.points) for b in probe.batches if b.attempt == n) for n in (1, 2, 3)}
    assert sizes == {1: 600, 2: 400, 3: 0}
    assert [b.resume_step for b in probe.batches if b.resume_step] == [200, 390]
    assert [b.run.state for b in probe.batches].index("finished") == len(probe.batches) - 1
    copy, local = mlmetrics.read("logs/resumed/thrice").runs()[0], mlmetrics.read().run("thrice")
    assert exact(copy.history("a")) == exact(local.history("a"))


def test_event_options_reach_the_reader(gateway):
    for run_id in ("one", "two"):
        with mlmetrics.Run("job", run_id, sinks=["tensorboard=logs"]) as run:
            run.log_many({"loss": 1, "loss_aux": 2})
    export("--each", "--tag", "loss", "--to", f"pushgateway={gateway.url}", source="logs/job")
    found = {view.run_id: list(view.metrics) for view in mlmetrics.read(gateway.url).runs()}
    assert found == {"one": ["loss"], "two": ["loss"]}
    assert "into the source" in export("--to", "tensorboard=logs/x", source="logs", status=2).err


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (".mlmetrics", 2, ""),
        (".mlmetrics --to nowhere", 2, "'nowhere' is not a kind of sink"),
        (".mlmetrics --to parqet=p", 2, ", or parquet=FILE"),
        (".mlmetrics --to scrape=:9400", 2, "add --follow"),
        (".mlmetrics --to console --run typo", 1, "the runs are 'one'"),
        (".mlmetrics --to console --job typo", 1, "the jobs are 'job'"),
        ("typo --to console", 1, "there is no directory typo"),
        ("empty --to console", 1, "nothing to read; --follow waits for runs"),
        ("{dead} --to console", 1, "refused"),
        ("{dead} --to pushgateway={dead}", 2, "writes into the source"),
    ],
)
def test_mistakes_are_explained(arguments, status, said):
    record("one")
    os.mkdir("empty")
    words = arguments.format(dead=f"127.0.0.1:{free_port()}").split()
    assert said in cli("export", *words, status=status).err


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_progress_bar_and_a_pipe_does_not():
    record("one")
    record("two")
    blocker = CursorFile(ROOT / "job/two", f"jsonl={Path('out.jsonl').absolute()}", print)
    blocker.lock()
    piped = export("--run", "two", "--to", "jsonl=out.jsonl", "--timeout", "0.5", status=1)
    assert "\r" not in piped.err
    screen, terminal = os.openpty()
    process = start_cli("export", ROOT, "--to=jsonl=out.jsonl", stderr=terminal, env={"TERM": "vt"})
    shown = b""
    while b"[############------------]  50%  3 points" not in shown:
        assert b"Sent" not in shown
        shown += os.read(screen, 4096)
    blocker.unlock()
    wait_for(process)
    for descriptor in (screen, terminal):
        os.close(descriptor)
