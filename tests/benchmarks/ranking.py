"""`best()` over ten thousand runs in a store, beside reading them all, each by a new reader.

A run has 5 metrics and 3 params, and its final state goes through the real remote-write sink.
"""

import random
import tempfile
import time
from pathlib import Path

import mlmetrics
from mlmetrics._model import RunInfo
from mlmetrics._model.attempts import add_up
from mlmetrics._model.digest import digest_of
from mlmetrics._model.facts import AttemptFacts
from mlmetrics._model.run import fields_of_totals
from mlmetrics.readers import History
from mlmetrics.sinks import Batch, RemoteWrite
from tests.benchmarks import report
from tests.benchmarks.runs import NAMES, RUNS
from tests.support.servers import Prometheus, VictoriaMetrics


def trial(number, chance):
    now = time.time()
    curves = {name: History((s, chance.random(), now) for s in (1, 2, 3)) for name in NAMES}
    facts = AttemptFacts(
        id=int(now * 1000),
        start=now,
        end=now,
        state="finished",
        metrics={name: digest_of(history) for name, history in curves.items()},
    )
    params = {"lr": chance.random(), "batch": chance.choice([16, 32]), "seed": number % 5}
    totals = add_up([facts])
    given = fields_of_totals(totals, has_history=False)
    return RunInfo(job="sweep", run_id=f"trial-{number}", params=params, totals=totals, **given)


def timed(call):
    began = time.perf_counter()
    return call(), time.perf_counter() - began


def measure(server):
    chance, sink = random.Random(1), RemoteWrite(server.url)
    for number in range(RUNS):
        sink.open(None)
        sink.send(Batch(run=trial(number, chance), points=()), 60)
    if isinstance(server, VictoriaMetrics):
        server.show_all()
    best, ranked = timed(lambda: mlmetrics.read(server.url).best("val/loss", "min", "sweep"))
    runs, listed = timed(lambda: mlmetrics.read(server.url).runs("sweep"))
    assert len(runs) == RUNS
    assert best.run_id == min(runs, key=lambda run: run.metrics["val/loss"].min).run_id
    report(f"{type(server).__name__}: best() of {RUNS:,} runs", ranked, "s")
    report("  reading them all, to that", listed / ranked, "times", at_least=20)


def main():
    for kind in Prometheus, VictoriaMetrics:
        with tempfile.TemporaryDirectory() as directory, kind(Path(directory, "store")) as server:
            measure(server)


if __name__ == "__main__":
    main()
