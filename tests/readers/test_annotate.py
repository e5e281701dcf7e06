import dataclasses
from pathlib import Path

import pytest

import mlmetrics
from tests.support.cli import cli
from tests.support.runs import killed_run, record, written


def annotations(view):
    return view.name, view.note, view.labels


@pytest.mark.parametrize("state", ["failed", "lost"])
def test_nothing_else_changes(state, warnings_):
    killed_run("a") if state == "lost" else record("a", state=state, params={"lr": 1})
    reader = mlmetrics.read()
    before = reader.run("a")
    after = reader.annotate("a", name="base", note="two\nlines", labels={"keep": "yes"})
    assert (after.state, *annotations(after)) == (state, "base", "two\nlines", {"keep": "yes"})
    assert dataclasses.replace(after, name=None, note=None, labels={}) == before
    assert (after.attempts, after.liveness.heartbeat) == (
        before.attempts,
        before.liveness.heartbeat,
    )
    assert list(after.history("loss")) == list(before.history("loss"))
    assert not warnings_()


def test_the_latest_wins_and_empty_text_removes():
    record("a", name="own", labels={"team": "vision", "tier": "low"})
    for number in range(12):
        cli("annotate", "--run", "a", "--note", f"note {number}", "--label", f"try={number}")
    shown = cli("annotate", "--run", "a", "--name", "", "--label", "tier=", "--json").json()
    expected = None, "note 11", {"team": "vision", "try": "11"}
    assert (shown["name"], shown["note"], shown["labels"]) == expected
    record("a", labels={"tier": "low"})
    assert annotations(mlmetrics.read().run("a")) == expected
    Path(".mlmetrics/job/a/run.json").unlink()
    assert annotations(mlmetrics.read().run("a")) == expected


def test_a_live_run_passes_it_to_its_sinks_and_an_export_does_for_an_ended_one(gateway):
    with mlmetrics.init("job", "a", pushgateway=gateway.url, sinks=["jsonl=out.jsonl"]) as run:
        run.log("loss", 1.0)
        assert run.flush(60)
        assert mlmetrics.read().annotate("a", name="live").state == "running"
        assert run.flush(60)
        assert mlmetrics.read(gateway.url).run("a").name == "live"
        run.log("loss", 0.5)
    cli("annotate", "--run", "a", "--note", "ended")
    cli("export", ".mlmetrics", "--to", f"pushgateway={gateway.url}", "--to", "jsonl=out.jsonl")
    for location in (".mlmetrics", gateway.url, "out.jsonl"):
        view = mlmetrics.read(location).run("a")
        assert (view.state, view.name, view.note) == ("finished", "live", "ended")
    assert written() == {"a": [1, 2]}
    said = cli("annotate", gateway.url, "--run", "a", "--name", "x", status=1).err
    assert "annotate the run in its MLMETRICS_DIR" in said


def test_a_reader_that_was_opened_before_the_directory_annotates():
    reader = mlmetrics.read()
    record("a")
    assert reader.annotate("a", "job", name="early").name == "early"
    cli("clean", "--yes")
    assert not Path(".mlmetrics/job").exists()


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        (["--name", "x"], 2, "--run"),
        (["--run", "a"], 2, "give --name"),
        (["--run", "a", "--label", "keep"], 2, "KEY=VALUE"),
        (["--run", "a", "--name", "x", "--label", "state=x"], 2, "a label of the schema"),
        (["--run", "a", "--note", "x" * 5001], 2, "5,000 characters"),
        (["--run", "b", "--name", "x"], 1, "no run 'b'"),
    ],
)
def test_a_bad_request_is_explained_and_changes_nothing(words, status, said):
    record("a")
    assert said in cli("annotate", *words, status=status).err
    assert annotations(mlmetrics.read().run("a")) == (None, None, {})
