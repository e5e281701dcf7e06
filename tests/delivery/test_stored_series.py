"""What release 0.2.0 wrote to a gateway and by remote write. Never regenerate these requests.

The run had three attempts: steps 1 to 60; from step 50 to 70; and on a new disk from 65 to 100.
"""

import json
import time
from base64 import b64decode

import pytest
import requests

import mlmetrics
from mlmetrics._formats.prometheus.remote_write import HEADERS
from tests.support import ROOT, pairs
from tests.support.remote import ago

STORED = ROOT / "tests/fixtures/prometheus-0.2.0"


def loss(step):
    return 0.1 + abs(step - 30) / 100


def test_a_run_of_the_second_release_reads_whole_and_resumes(store):
    has_history = store.kind == "remote-write"
    for method, path, body in json.loads((STORED / f"{store.kind}.json").read_text()):
        options = {"data": b64decode(body), "headers": HEADERS if has_history else None}
        requests.request(method, store.url + path, timeout=30, **options).raise_for_status()

    def check(state, last):
        view = mlmetrics.read(store.url).run("first", "digits")
        summary = view.metrics["loss"]
        assert (view.state, view.params) == (state, {"lr": 0.1})
        assert (summary.count, summary.step, summary.min, summary.min_step) == (last, last, 0.1, 30)
        assert view.start_time == pytest.approx(1.72e9, abs=60)
        if has_history:
            assert pairs(view.history("loss")) == [(s, loss(s)) for s in range(1, last + 1)]
        return view

    view = check("terminated", 100)
    with (
        ago(time.time() - view.end_time - 600),
        mlmetrics.Run("digits", "first", sinks=[store.sink], resume_step=90) as run,
    ):
        for step in range(91, 121):
            run.log("loss", loss(step), step)
    check("finished", 120)
