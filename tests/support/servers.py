"""The real servers, each on a loopback port of its own."""

import os
import secrets
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import requests

from tests.support import ROOT, missing, until

_BELOW_EPHEMERAL = range(20_000, 32_768)


def binary(*names, target="servers"):
    path = os.pathsep.join([os.environ.get("PATH", ""), str(ROOT / ".venv/servers/bin")])
    for name in names:
        if found := shutil.which(name, path=path):
            return found
    return missing(f"{names[0]} (`make {target}` gets it)")


def free_port():
    """One that stays free: the system does not hand it out, nor does another worker of pytest."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
    while True:
        port = secrets.choice(_BELOW_EPHEMERAL[worker::workers])
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


class Server:
    """A process that serves HTTP. After `stop()`, `start()` brings it back on the same port."""

    ready = "/-/ready"

    def __init__(self, directory, *flags):
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        self.flags = flags
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.address}"
        self.process = None

    def command(self):
        raise NotImplementedError

    def start(self):
        with open(self.directory / "server.log", "ab") as log:
            self.process = subprocess.Popen(
                [*self.command(), *self.flags], stdout=log, stderr=log, cwd=self.directory
            )
        until(self._answers, timeout=120)
        return self

    def _answers(self):
        assert self.process.poll() is None, (self.directory / "server.log").read_text()
        try:
            # 400 and 401 come from a server that is up but wants TLS or a password.
            return requests.get(self.url + self.ready, timeout=5).status_code in (200, 400, 401)
        except requests.RequestException:
            time.sleep(0.02)
            return False

    def stop(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.stop()


class Gateway(Server):
    def command(self):
        return [
            binary("prometheus-pushgateway", "pushgateway"),
            f"--web.listen-address={self.address}",
            "--persistence.file=",
        ]


class Prometheus(Server):
    """With the remote-write receiver on, unless `receiver` is false. `config` is YAML text."""

    def __init__(self, directory, *flags, config="", receiver=True):
        enable = ["--web.enable-remote-write-receiver"] if receiver else []
        super().__init__(directory, *flags, *enable)
        self.write_url = f"{self.url}/api/v1/write"
        (self.directory / "prometheus.yml").write_text(config)

    def command(self):
        return [
            binary("prometheus"),
            f"--web.listen-address={self.address}",
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
        ]

    def query(self, expression):
        answer = requests.post(f"{self.url}/api/v1/query", {"query": expression}, timeout=60)
        assert answer.ok, answer.text
        return answer.json()["data"]["result"]


class Alertmanager(Server):
    """`config` is YAML text."""

    def __init__(self, directory, *, config):
        super().__init__(directory)
        (self.directory / "alertmanager.yml").write_text(config)

    def command(self):
        return [
            binary("prometheus-alertmanager", "alertmanager", target="alertmanager"),
            f"--web.listen-address={self.address}",
            "--cluster.listen-address=",
            "--config.file=alertmanager.yml",
            "--storage.path=data",
        ]


class VictoriaMetrics(Server):
    ready = "/health"

    def __init__(self, directory, *flags):
        super().__init__(directory, *flags)
        self.write_url = f"{self.url}/api/v1/write"

    def command(self):
        return [
            binary("victoria-metrics"),
            f"-httpListenAddr={self.address}",
            "-storageDataPath=data",
        ]

    def show_all(self):
        """Without this, what is written becomes visible some seconds later."""
        requests.get(f"{self.url}/internal/force_flush", timeout=60).raise_for_status()

    def shut_down(self):
        """It has no write-ahead log, so `stop()` loses what it took in its last seconds."""
        self.process.terminate()
        self.process.wait()
