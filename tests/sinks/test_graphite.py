import math
import signal
import socket
import sys
import time

import pytest

import mlmetrics
from mlmetrics import Point
from mlmetrics.sinks import Batch, RunInfo, _registry
from tests.support import need, require, until
from tests.support.cli import cli
from tests.support.servers import Server

need("carbon")
whisper = require("whisper")

CONFIG = """
[cache]
STORAGE_DIR = {directory}
LINE_RECEIVER_INTERFACE = 127.0.0.1
LINE_RECEIVER_PORT = {port}
PICKLE_RECEIVER_PORT = 0
CACHE_QUERY_INTERFACE = 127.0.0.1
CACHE_QUERY_PORT = 0
CARBON_METRIC_INTERVAL = 0
ENABLE_TAGS = False
"""


class Carbon(Server):
    """carbon-cache, keeping a value a second."""

    def command(self):
        config = self.directory / "carbon.conf"
        config.write_text(CONFIG.format(directory=self.directory, port=self.port))
        (self.directory / "storage-schemas.conf").write_text("[all]\npattern=.*\nretentions=1s:1h")
        # What carbon-cache.py does, less an optional receiver that today's protobuf cannot load.
        main = "import sys; sys.modules['carbon.protobuf'] = None\n"
        main += "from carbon.util import run_twistd_plugin as run; run('bin/carbon-cache.py')"
        return [sys.executable, "-c", main, f"--config={config}", "--debug", "start"]

    def _answers(self):
        assert self.process.poll() is None, (self.directory / "server.log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self):
        super().stop()
        (self.directory / "carbon-cache-a.pid").unlink(missing_ok=True)

    def stored(self, prefix):
        """The (time, value) pairs of each series under `prefix`, as they are on disk."""
        root, found = self.directory.joinpath("whisper", *prefix.split(".")), {}
        for path in root.rglob("*.wsp"):
            try:
                (start, _, _), values = whisper.fetch(str(path), 0)
            except whisper.CorruptWhisperFile:  # It is being created.
                continue
            if series := [(start + i, v) for i, v in enumerate(values) if v is not None]:
                found[".".join(path.relative_to(root).with_suffix("").parts)] = series
        return found

    def values(self, prefix):
        return {name: [v for _, v in series] for name, series in self.stored(prefix).items()}


@pytest.fixture(scope="module")
def carbon(tmp_path_factory):
    with Carbon(tmp_path_factory.mktemp("carbon")) as server:
        yield server


def test_points_arrive_under_the_job_and_run_at_their_own_time(carbon):
    with mlmetrics.init("digits", "a", sinks=[f"graphite={carbon.address}"]) as run:
        run.log_many({"train/loss": 0.1 + 0.2, "train": 1e-300, "gone": math.nan, "up": math.inf})
    second = int(mlmetrics.read().run("a").metrics["train"].timestamp)
    until(lambda: len(carbon.stored("mlmetrics.digits.a")) >= 3)
    assert carbon.stored("mlmetrics.digits.a") == {
        "train.loss": [(second, 0.1 + 0.2)],
        "train": [(second, 1e-300)],
        "up": [(second, math.inf)],
    }


def test_a_name_can_neither_inject_a_line_nor_collide(carbon):
    injection = f"x 1 {int(time.time())}\nodd.injected"
    names = [injection, "a b", "a_b", "a.b", "a/b", "a//b", "/a", "../a", "a;tag=1", "损失", "精度"]
    names += ["x" * 255 + "1", "x" * 255 + "2", "a_b__c8687a08"]
    with mlmetrics.init("my job", "r.1\n", sinks=[f"graphite={carbon.address}/odd.team"]) as run:
        run.log_many({name: number for number, name in enumerate(names)})
    until(lambda: len(carbon.values("odd")) >= len(names))
    found = carbon.values("odd")
    assert sorted(found.values()) == [[number] for number in range(len(names))]
    (parent,) = {tuple(path.split(".")[:3]) for path in found}
    assert [node.partition("__")[0] for node in parent] == ["team", "my_job", "r_1"]
    assert found[".".join(parent) + ".a.b"] == [names.index("a/b")]


def test_a_batch_that_is_sent_twice_is_stored_once(carbon):
    sink, start = (
        _registry.make(f"graphite={carbon.address}/twice", "sinks"),
        int(time.time()) - 900,
    )
    run = RunInfo(job="job", run_id="a", state="running", start_time=start)
    points = [("loss", Point(step, step / 7, start + step / 5)) for step in range(4000)]
    for batch in (points, points, [("end", Point(1, 1.0, start))]):
        sink.send(Batch(run=run, points=batch), 30)
    last_of_each_second = [(start + step // 5, step / 7) for step in range(4, 4000, 5)]
    expected = {"loss": last_of_each_second, "end": [(start, 1.0)]}
    until(lambda: carbon.stored("twice.job.a") == expected)


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGSTOP")
def test_what_a_dying_server_never_read_is_sent_to_the_next(tmp_path, warnings_):
    with Carbon(tmp_path / "carbon") as carbon:
        run = mlmetrics.init("job", "a", sinks=[f"graphite={carbon.address}"])
        run.log("before", 1)
        assert run.flush(30)
        until(lambda: carbon.values("mlmetrics"))
        carbon.process.send_signal(signal.SIGSTOP)
        run.log("unread", 2)
        assert not run.flush(0.5)
        carbon.stop()
        run.log("while_down", 3)
        until(warnings_)
        carbon.start()
        assert run.finish(timeout=60)
        expected = {"before": [1], "unread": [2], "while_down": [3]}
        until(lambda: carbon.values("mlmetrics.job.a") == expected)
    assert warnings_()[-1] == f"The sink graphite={carbon.address} works again."


def test_a_web_servers_port_is_not_taken_for_delivery(gateway):
    run = mlmetrics.init(sinks=[f"graphite={gateway.address}"])
    run.log("loss", 1)
    assert not run.flush(0)
    until(lambda: "plaintext receiver" in (run.stats().sinks[0].last_error or ""))
    assert not run.finish(timeout=0)


@pytest.mark.parametrize(
    "target", ["", "127.0.0.1:port", "127.0.0.1:99999", "http://127.0.0.1", "127.0.0.1:1/a b"]
)
def test_a_bad_target_is_refused_at_init(target):
    with pytest.raises(ValueError, match="graphite: it needs HOST:PORT"):
        mlmetrics.init(sinks=[f"graphite={target}"])


@pytest.mark.parametrize(
    ("target", "shown"),
    [("localhost", "localhost:2003"), ("[::1]:7/ml.a", "[::1]:7/ml.a")],
)
def test_the_description_can_be_given_again(target, shown):
    assert _registry.make(f"graphite={target}", "sinks").spec == f"graphite={shown}"


def test_doctor_passes_carbon_and_stores_nothing(carbon):
    assert "as carbon does" in cli("doctor", "--to", f"graphite={carbon.address}").out
    assert not list(carbon.directory.rglob("*doctor*"))
