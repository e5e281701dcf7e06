"""How long each query of the Grafana dashboard takes, for 500 runs over seven days.

A run has 10 metrics and 15 params, and trains for 20 minutes. Its samples are written straight to a
real Prometheus, once as remote write leaves them and once as scrapes of the Kubernetes kit's
gateway would. They all stay in memory: Prometheus gets no time to compact them into blocks.
"""

import math
import tempfile
import time
from pathlib import Path

import psutil
import requests

import mlmetrics
from mlmetrics._formats.prometheus import remote_write, schema, snapshot
from tests.benchmarks import report
from tests.support.dashboard import PANELS, answer
from tests.support.remote import DAY, HOUR
from tests.support.servers import Prometheus

RUNS, WEEK, TRAINING, POINTS = 500, 7 * DAY, 1200, 200
METRICS = [f"train/metric_{number}" for number in range(10)]
# Unless a panel says otherwise, Grafana asks for a point a pixel.
PIXELS = 1000
VARIABLES = {"$job": "sweep", "$run": ".+", "$__range": "7d"}
QUERIES = "".join(target["expr"] for panel in PANELS.values() for target in panel["targets"])


def final_state(directory):
    params = {f"param_{number}": number for number in range(15)}
    with mlmetrics.Run("sweep", "model", params=params, total_steps=POINTS, dir=directory) as run:
        run.log_many(dict.fromkeys(METRICS, 0.5), POINTS)
    columns, samples = schema.encode(mlmetrics.read(directory).run("model"))
    for family, names, values in columns:
        pairs = zip(names, values, strict=True)
        samples += (schema.Sample(family, {"metric": name}, value) for name, value in pairs)
    # Prometheus does not touch a family that no query names.
    return [sample for sample in samples if sample.family + "{" in QUERIES]


def series(times, columns):
    """Series that share their times, from the values under each one's identity."""
    families = (([identity], values) for identity, values in columns.items())
    return remote_write.series(times, [len(times)], *families)


def states(state, identity, start, seconds, every):
    """The state, every so many seconds from the run's start. It is running, then finished."""
    times = range(start, start + seconds + 1, every)
    running = [float(at < start + TRAINING) for at in times]
    heartbeats = [min(at, start + TRAINING) for at in times]
    columns = {}
    for family, labels, value in state:
        if family == schema.HEARTBEAT:
            values = heartbeats
        elif labels.get("state") == "running":
            values = running
        elif labels.get("state") == "finished":
            values = [1 - each for each in running]
        else:
            values = [start if family == schema.START else value] * len(times)
        columns[remote_write.labels(family, {**labels, **identity})] = values
    return series([1000 * at for at in times], columns)


def written(state, identity, start, now):
    steps = range(1, POINTS + 1)
    curves = {snapshot.HISTORY_STEP: steps, snapshot.HISTORY_VALUE: [1 / step for step in steps]}
    columns = {
        remote_write.labels(family, {**identity, "metric": metric, "attempt": "1"}): values
        for family, values in curves.items()
        for metric in METRICS
    }
    times = [1000 * (start + step * TRAINING // POINTS) for step in steps]
    history = series(times, columns)
    return [history, states(state, {**identity, "via": snapshot.VIA}, start, TRAINING, 15)]


def scraped(state, identity, start, now):
    """The kit scrapes its gateway once a minute, and removes a run six hours after its end."""
    return [states(state, identity, start, min(TRAINING + 6 * HOUR, now - start), 60)]


def fill(server, way, state, now):
    for number in range(RUNS):
        start = now - WEEK + number * (WEEK // RUNS)
        parts = way(state, {"job": "sweep", "run": f"trial-{number}"}, start, now)
        body = remote_write.request(parts)
        sent = requests.post(server.write_url, body, headers=remote_write.HEADERS, timeout=120)
        assert sent.ok, sent.text


def measure(server, title, now):
    """The best of three. Prometheus's CPU time says more than the clock on a busy machine."""
    variables = {**VARIABLES, "$metric": "|".join(METRICS)}
    process = psutil.Process(server.process.pid)
    for name, panel in PANELS.items():
        chosen = {**variables, "$__interval": f"{WEEK // panel.get('maxDataPoints', PIXELS)}s"}
        if "repeat" in panel:
            chosen["$metric"] = METRICS[0]
        for target in panel["targets"]:
            wall = cpu = math.inf
            for _ in range(3):
                began, used = time.perf_counter(), sum(process.cpu_times()[:2])
                found = answer(server, target, chosen, now - WEEK, now)
                wall = min(wall, time.perf_counter() - began)
                cpu = min(cpu, sum(process.cpu_times()[:2]) - used)
            query = f"{title}: {name} {target['refId']}, {len(found):,} series"
            report(f"{query}, {cpu:.2f} s of CPU", wall, "s", at_most=2)


def main():
    with tempfile.TemporaryDirectory() as directory:
        work, now = Path(directory), int(time.time())
        state = final_state(work / "runs")
        for title, way in [("remote write", written), ("gateway", scraped)]:
            # A head this long takes a week of samples in any order.
            with Prometheus(work / way.__name__, "--storage.tsdb.min-block-duration=30d") as server:
                fill(server, way, state, now)
                measure(server, title, now)


if __name__ == "__main__":
    main()
