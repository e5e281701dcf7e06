"""Cursors as version 0.1.0 saved them, in its two layouts. Never regenerate these.

Of each source's 400 points, a sink named "probe" had taken the first 300, less one refused batch.
"""

import json
import shutil
from pathlib import Path

import pytest

from mlmetrics.sinks import BaseSink, _registry
from tests.support import ROOT, require
from tests.support.cli import cli

STORED = ROOT / "tests/fixtures/cursors-0.1.0"


@pytest.fixture(params=["journal", "events"])
def source(request):
    shutil.copytree(STORED / request.param, ".mlmetrics")
    if request.param == "journal":
        yield ".mlmetrics"
        return
    # The cursor is named after the location, which must be the same on every machine.
    memory = require("fsspec").filesystem("memory")
    (file,) = STORED.glob("events.out.*")
    memory.pipe(f"/stored/logs/{file.name}", file.read_bytes())
    yield "memory://stored/logs"
    memory.rm("/stored", recursive=True)


def test_an_export_sends_what_the_release_left_and_nothing_twice(source, monkeypatch, warnings_):
    steps, states = [], []

    class Probe(BaseSink):
        spec = "probe"

        def open(self, state):
            states.append(state)

        def send(self, batch, timeout):
            steps.extend(point.step for _, point in batch.points)

    monkeypatch.setattr(_registry, "make", lambda *_: Probe())
    first, last = json.loads(Path(".mlmetrics/refused.json").read_text())
    for _ in range(2):
        cli("export", source, "--to", "probe")
        assert steps == [*range(first, last + 1), *range(301, 401)]
    assert states == [{"kept": "by the sink"}]
    assert not warnings_()
