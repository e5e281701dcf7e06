"""An export of a log sends each point once."""

import json
from pathlib import Path

import pytest

import mlmetrics
from mlmetrics.sinks import Rejected, _jsonl
from tests.support import pairs, until, wait_for
from tests.support.cli import cli, start_cli
from tests.support.logs import curves, write


def export(source="logs", sink="jsonl=out.jsonl", status=0):
    return cli("export", source, "--to", sink, "--json", status=status).json()[0]["delivered"]


def table(values):
    return "step,loss\n" + "".join(f"{step},{value}\n" for step, value in enumerate(values, 1))


def test_a_second_export_sends_only_what_is_new():
    write("logs/a.csv", table(range(10_000)))
    assert [export(), export()] == [10_000, 0]
    # As when Lightning meets a new metric, and writes the whole file again.
    rows = "".join(f",{step},{step - 1}\n" for step in range(1, 10_001))
    write("logs/a.csv", f"acc,step,loss\n{rows}0.5,10001,7\n", age=60)
    assert [export(), export()] == [2, 0]
    assert curves("out.jsonl") == curves("logs")


@pytest.mark.parametrize("again", [[9, 8, 7, 6], [9]])
def test_training_again_in_place_supersedes_what_was_sent(again):
    write("logs/a.csv", table([3, 2, 1]))
    export(sink="tensorboard=board")
    write("logs/a.csv", table(again), age=60)
    assert export(sink="tensorboard=board") == len(again)
    assert curves("board/logs/a") == curves("logs")


def test_what_a_sink_refused_is_offered_again(monkeypatch):
    def refuse(*_):
        raise Rejected("not today")

    write("logs/a.csv", table([3, 2]))
    with monkeypatch.context() as patch:
        patch.setattr(_jsonl.Jsonl, "send", refuse)
        assert export(status=1) == 0
    write("logs/a.csv", table([3, 2, 1]))
    assert [export(), export()] == [3, 0]
    assert curves("out.jsonl") == curves("logs")


def test_a_follower_sends_whole_rows_under_the_names_that_it_is_given():
    names = {"MLMETRICS_JOB": "digits", "MLMETRICS_RUN_ID": "trial-7"}
    options = ("--follow", "--interval", 0.1, "--to", "jsonl=out.jsonl")
    process, out = start_cli("export", "logs", *options, env=names), Path("out.jsonl")
    try:
        path = write("logs/metrics.csv", "step,loss\n1,0.5\n2,0.2", age=0)
        until(lambda: out.exists() and out.stat().st_size)
        with open(path, "a") as file:
            file.write("5\n")
    finally:
        process.terminate()
        wait_for(process)
    sent = [json.loads(line) for line in out.read_text().splitlines()]
    assert [(p["job"], p["run_id"], p["value"]) for p in sent] == [
        ("digits", "trial-7", value) for value in (0.5, 0.25)
    ]


def test_a_gateway_gets_a_fresh_log_as_finished(gateway):
    write("logs/a.csv", table([1, 3, 2]), age=0)
    write("logs/params.json", '{"lr": 0.1}')
    export(sink=f"pushgateway={gateway.url}")
    view = mlmetrics.read(gateway.url).run("a", "logs")
    assert (view.state, view.metrics["loss"].max, view.params["lr"]) == ("finished", 3, 0.1)


def test_an_export_into_its_own_source_is_refused():
    write("logs/a.csv", table([1]))
    assert "writes into the source" in cli("export", ".", "--to", "jsonl=o.jsonl", status=2).err
    assert pairs(mlmetrics.read(".").runs()[0].history("loss")) == [(1, 1)]
