"""What an hour of one run costs by remote write: series, samples, and bytes sent and stored.

None of these depends on the machine's speed or load.
"""

import re
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import psutil
import requests

from mlmetrics._delivery.sender import SinkSender
from mlmetrics.sinks import RemoteWrite
from tests.benchmarks import report
from tests.benchmarks.fleet import SimulatedRun, real_state
from tests.support.remote import HOUR
from tests.support.servers import Prometheus, VictoriaMetrics

# Metrics, params, the seconds between a metric's points, and the seconds between sends.
SHAPES = ((5, 10, 1, 5), (5, 10, 60, 60), (50, 50, 1, 5))


def train_for_an_hour(servers, metrics, params, period, interval):
    """The last hour, on a clock that jumps from one send to the next."""
    state, end = real_state(params), time.time()
    for server in servers:
        clock = end - HOUR
        with mock.patch("time.time", lambda: clock):  # noqa: B023
            feed = SimulatedRun(state, "20260101-120000-abcdef", metrics, clock, period)
            sender = SinkSender(RemoteWrite(server.url), feed, interval)
            while clock < end:
                clock += sender.tick()
        assert sender.stats().delivered == feed.steps * metrics, sender.stats()


def own_metric(server, pattern):
    page = requests.get(f"{server.url}/metrics", timeout=60).text
    return sum(map(float, re.findall(rf"^{pattern} (\S+)$", page, re.M)))


def sizing(work, shape):
    """Disk is that of the samples once they are compacted, without the index and the log."""
    title = "{} metrics, {} params, a point every {} s, a send every {} s".format(*shape)
    work = work / "-".join(map(str, shape))
    with (
        Prometheus(work / "prometheus", "--web.enable-admin-api") as prometheus,
        VictoriaMetrics(work / "victoria") as victoria,
    ):
        process = psutil.Process(prometheus.process.pid)
        before = process.io_counters().read_chars
        train_for_an_hour([prometheus, victoria], *shape)
        received = process.io_counters().read_chars - before
        series = own_metric(prometheus, "prometheus_tsdb_head_series")
        samples = own_metric(prometheus, r"prometheus_tsdb_head_samples_appended_total\S*")
        snapshot = f"{prometheus.url}/api/v1/admin/tsdb/snapshot"
        requests.post(snapshot, timeout=60).raise_for_status()
        chunks = prometheus.directory.glob("data/snapshots/*/*/chunks/*")
        in_prometheus = sum(file.stat().st_size for file in chunks)
        victoria.show_all()
        victoria.shut_down()
        files = victoria.directory.glob("data/data/**/*.bin")
        in_victoria = sum(file.stat().st_size for file in files)
    report(f"{title}: series", series)
    report("  samples", samples, "an hour")
    report("  sent, with HTTP's headers", received / 1e6, "MB/hour")
    report("  on Prometheus's disk", in_prometheus / 1e6, "MB/hour")
    report("  on VictoriaMetrics's disk", in_victoria / 1e6, "MB/hour")


def main():
    with tempfile.TemporaryDirectory() as directory:
        for shape in SHAPES[1:2] if "--small" in sys.argv else SHAPES:
            sizing(Path(directory), shape)


if __name__ == "__main__":
    main()
