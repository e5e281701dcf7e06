"""Ended runs of event files are listed again from saved summaries."""

import os
from pathlib import Path

import pytest

from mlmetrics._formats.tensorboard import encode, file_state
from mlmetrics.readers import _saved_summaries
from tests.support.events import THEN, curve, only_run, write


@pytest.fixture
def readings(monkeypatch):
    """The files whose events have been read."""
    monkeypatch.setenv("XDG_CACHE_HOME", os.path.abspath("cache"))
    monkeypatch.setattr(_saved_summaries, "_LEAST_BYTES", 0)
    monkeypatch.setattr(_saved_summaries, "SETTLED", -1)
    read, update = [], file_state.EventFileState.update
    monkeypatch.setattr(
        file_state.EventFileState, "update", lambda *both: read.append(both[1]) or update(*both)
    )
    return read


def test_a_second_listing_reads_no_event_and_gives_the_same_run(readings):
    file = write("logs", curve("loss", range(9)), encode.hparams(THEN, {"lr": 0.1}))
    first = only_run("logs")
    readings.clear()
    second = only_run("logs")
    assert second == first and second.params == {"lr": 0.1} and not readings
    assert second.history("loss") == first.history("loss")
    assert list(Path("logs").iterdir()) == [file] and not Path(".mlmetrics").exists()


def test_what_is_saved_never_outlives_a_change(readings):
    file = write("logs", curve("val_loss", [1]))
    assert list(only_run("logs", canonical=True).metrics) == ["val_loss"]
    assert not only_run("logs", canonical=True, ignore="*").metrics
    Path("logs/hparams.yaml").touch()
    assert list(only_run("logs", canonical=True).metrics) == ["val/loss"]
    assert only_run("logs").metrics["val_loss"].last == 1
    file.unlink()
    write("logs", curve("val_loss", [2, 3]))
    assert only_run("logs").metrics["val_loss"].last == 3


def test_a_damaged_file_warns_each_time(readings, warnings_):
    write("logs", curve("loss", [1, 2])[:-3])
    assert only_run("logs") == only_run("logs") and len(warnings_()) == 2


def test_a_cache_that_is_damaged_or_cannot_be_written_costs_nothing(readings, monkeypatch):
    file = write("logs", curve("loss", [1]))
    first = only_run("logs")
    (saved,) = Path("cache/mlmetrics").iterdir()
    saved.write_bytes(saved.read_bytes()[:-9])
    assert only_run("logs") == first
    monkeypatch.setenv("XDG_CACHE_HOME", str(file.absolute()))
    assert only_run("logs") == first
