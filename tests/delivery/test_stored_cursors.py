"""Cursors as each release saved them, for a journal and for event files. Never regenerate these.

Each source has 400 points. refused.json has the first and last step of a batch that a sink named
"probe" had refused, and the first step that it had not been offered, if that is not 301.
"""

import json
import shutil
from pathlib import Path

import pytest

from mlmetrics.sinks import BaseSink, _registry
from tests.support import ROOT, require
from tests.support.cli import cli

FIXTURES = ROOT / "tests/fixtures"


@pytest.fixture(params=["0.1.0", "0.2.0"])
def stored(request):
    return FIXTURES / f"cursors-{request.param}"


@pytest.fixture(params=["journal", "events"])
def source(request, stored):
    shutil.copytree(stored / request.param, ".mlmetrics")
    if request.param == "journal":
        yield ".mlmetrics"
        return
    # The cursor is named after the location, which must be the same on every machine.
    memory = require("fsspec").filesystem("memory")
    (file,) = FIXTURES.glob("cursors-0.1.0/events.out.*")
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
    first, last, unsent = [*json.loads(Path(".mlmetrics/refused.json").read_text()), 301][:3]
    for _ in range(2):
        cli("export", source, "--to", "probe")
        assert steps == [*range(first, last + 1), *range(unsent, 401)]
    assert states == [{"kept": "by the sink"}]
    assert not warnings_()
