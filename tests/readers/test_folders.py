"""A folder with a mix of journals, event files and tables: each run once, from its best source."""

import json
import time
from pathlib import Path

import pytest

import mlmetrics
from mlmetrics.analysis import check
from tests.support import pairs, require
from tests.support.cli import cli
from tests.support.events import LFS_POINTER, NAME, curve, only_run, scalar, write


def save(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def table(path, steps=(1, 2), names="loss"):
    """Each value is its step, as in `curve`."""
    rows = (f"{step}" + f",{step}" * len(names.split(",")) + "\n" for step in steps)
    save(path, f"step,{names}\n" + "".join(rows))


def ids(location):
    return sorted(view.run_id for view in mlmetrics.read(location).runs())


def test_no_kind_of_source_hides_another(warnings_):
    with mlmetrics.Run("job", "own", dir="all/journals") as run:
        run.log("loss", 7, 1)
    write("all/events", curve("loss", [1, 2]))
    table("all/table/metrics.csv")
    save("all/lines/log.jsonl", '{"step": 1, "loss": 0.5}\n')
    assert ids("all") == ["events", "lines", "own", "table"] and not warnings_()
    assert mlmetrics.read("all").best("loss", "min").run_id == "lines"
    cli("export", "all", "--to", "jsonl=out.jsonl")
    assert ids("out.jsonl") == ids("all")


@pytest.mark.parametrize(
    ("events", "log"),
    [
        ("{}", "{}/metrics.csv"),
        ("{}/logs", "{}/history.csv"),
        ("{}/runs/Jan01_host", "{}/results.csv"),
        ("{}/tensorboard", "{}/csv/metrics.csv"),
        ("tensorboard/{}", "csv/{}/metrics.csv"),
    ],
)
def test_the_sources_of_one_training_are_one_run(events, log, warnings_):
    for name in "ab":
        write("sweep/" + events.format(name), curve("loss", [1, 2]))
        table("sweep/" + log.format(name))
    assert ids("sweep") == ["a", "b"] and not warnings_()
    assert [view.metrics["loss"].count for view in mlmetrics.read("sweep").runs()] == [2, 2]


def test_a_table_with_more_points_is_read_in_place_of_event_files():
    with require("tensorboardX").SummaryWriter("run") as writer:
        writer.add_scalar("loss", 1, 1)
        writer.add_text("sample", "a cat", 1)
    table("run/metrics.csv", [1, 2, 3])
    view = only_run("run")
    assert view.metrics["loss"].step == 3 and view.media_history("sample")[0].value.text == "a cat"


def test_a_metric_that_only_a_lesser_source_has_is_kept_and_a_renamed_copy_is_not():
    write("run", curve("train/epoch_loss", [1, 2]))
    save("run/log.csv", "step,loss,f1\n1,1,0.25\n2,2,0.5\n")
    expected = {"train/epoch_loss": [(1, 1), (2, 2)], "f1": [(1, 0.25), (2, 0.5)]}
    cli("export", "run", "--to", "jsonl=out.jsonl")
    for location in ("run", "out.jsonl"):
        assert {n: pairs(h) for n, h in only_run(location).histories().items()} == expected


def test_a_name_that_the_event_writer_altered_is_the_tables():
    write("run", curve("mAP50_B_", [1, 2]))
    table("run/results.csv", names="mAP50(B)")
    assert list(only_run("run").metrics) == ["mAP50(B)"]


def test_a_script_that_logs_to_a_journal_and_to_event_files_has_each_run_once():
    for number, scale in enumerate((0.7, 0.9, 1.1)):
        points = [(step, scale / step) for step in (1, 2, 3)]
        records = (scalar("train_loss", *point, at=time.time()) for point in points)
        write(f"lightning_logs/version_{number}", *records)
        if number:
            with mlmetrics.Run("job", f"own{number}") as run:
                for step, value in points:
                    run.log("train/loss", value, step)
    assert ids(".") == ["lightning_logs/version_0", "own1", "own2"]


@pytest.mark.parametrize("beside", ["a/hparams.yaml", "a/.hydra/config.yaml", "a/config.json"])
@pytest.mark.parametrize("events", ["a", "a/logs", "a/logs/train"])
def test_params_that_lie_beside_event_files_are_the_runs(events, beside):
    write(f"sweep/{events}", curve("loss", [1]))
    write("sweep/b", curve("loss", [1]))
    save(f"sweep/{beside}", '{"lr": 0.1, "api_key": "abc123"}')
    first, second = mlmetrics.read("sweep").runs()
    assert first.params["lr"] == 0.1 and first.params["api_key"] != "abc123"
    assert second.params == {}


@pytest.mark.parametrize("broken", [NAME, "results.csv", "trainer_state.json", "run-x.wandb"])
@pytest.mark.parametrize("content", [b"", LFS_POINTER, b"\xff\0" * 99])
def test_an_unreadable_file_never_hides_a_readable_one(broken, content):
    table("sweep/a/metrics.csv")
    write("sweep/b", curve("loss", [1, 2]), name=NAME + "1")
    for folder in "ab":
        Path("sweep", folder, broken).write_bytes(content)
    found = {view.run_id: pairs(view.history("loss")) for view in mlmetrics.read("sweep").runs()}
    assert found == {"a": [(1, 1), (2, 2)], "b": [(1, 1), (2, 2)]}


@pytest.mark.parametrize(
    ("files", "metrics"),
    [
        ("train.csv val.csv", "train/loss val/loss"),
        ("train_log.csv eval_log.csv", "eval/loss train/loss"),
        ("train/metrics.csv val/metrics.csv", "train/loss val/loss"),
        ("learn_error.tsv test_error.tsv", "learn/loss test/loss"),
    ],
)
def test_the_tables_of_one_training_are_one_run(files, metrics):
    for value, name in enumerate(files.split()):
        save(f"run/{name}", f"iter\tloss\n1\t{value}\n")
    assert sorted(only_run("run").metrics) == metrics.split()


def test_tables_that_disagree_are_different_runs():
    for value, name in enumerate(["metrics.csv", "history.csv", "fast.csv"]):
        save(f"sweep/{name}", f"step,loss\n1,{value}\n")
    assert sorted(view.metrics["loss"].last for view in mlmetrics.read("sweep").runs()) == [0, 1, 2]


@pytest.mark.parametrize(
    ("tag", "text"),
    [
        ("hyperparameters", "|param|value|\n|-|-|\n|lr|0.01|\n|name|a b|"),
        ("notes", "| Parameter | Value |\n| --- | --- |\n| lr | 0.01 |\n| name | a b |"),
        ("args", json.dumps({"lr": 0.01, "name": "a b"}, indent=2)),
        ("args", "Namespace(lr=0.01, name='a b')"),
        ("config", "lr: 0.01  \nname: a b"),
    ],
)
def test_params_in_a_text_summary_are_params(tag, text):
    with require("tensorboardX").SummaryWriter("run") as writer:
        writer.add_text(tag, text)
        writer.add_text("sample", "answer: 42")
        writer.add_scalar("loss", 1, 1)
    assert only_run("run").params == {"lr": 0.01, "name": "a b"}


def test_a_list_of_numbers_is_a_metric_for_each_and_other_columns_are_named(warnings_):
    save("log.jsonl", '{"current_steps": 5, "epoch": 0.5, "ap": [0.25, 0.5], "note": "x"}\n')
    found = {name: (s.step, s.last) for name, s in only_run("log.jsonl").metrics.items()}
    assert found == {"epoch": (5, 0.5), "ap/0": (5, 0.25), "ap/1": (5, 0.5)}
    assert ["'note'" in text for text in warnings_()] == [True]


@pytest.mark.parametrize("with_events", [False, True])
def test_a_log_that_ends_before_its_total_neither_wins_nor_passes(with_events, monkeypatch):
    monkeypatch.setenv("MLMETRICS_IDLE_TIMEOUT", "0.001")
    for name, steps in (("whole", range(10, 101, 10)), ("crashed", [10, 20])):
        rows = ({"current_steps": n, "total_steps": 100, "loss": n} for n in steps)
        save(f"sweep/{name}/trainer_log.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
        if with_events:
            write(f"sweep/{name}/runs/today", curve("loss", steps))
    reader = mlmetrics.read("sweep")
    assert [reader.run(name).outcome for name in ("whole", "crashed")] == ["finished", "incomplete"]
    assert reader.best("loss", "min", by="last").run_id == "whole"
    assert not check(reader.run("crashed"), require="loss<1000")


def test_what_a_script_printed_is_no_log(warnings_):
    table("run/metrics.csv")
    save("run/out.txt", "| time/ | |\n|  total_timesteps | 4000 |\n| train/ | |\n|  loss | 1 |\n")
    assert ids("run") == ["run"] and not warnings_()
