import json
from pathlib import Path

import pytest

import mlmetrics
from tests.support.cli import cli


@pytest.fixture(autouse=True)
def runs(isolated):
    for run_id, losses in [("old", [9.0]), ("new", [3.0, 1.0, 2.0])]:
        with mlmetrics.Run(run_id=run_id) as run:
            for loss in losses:
                run.log_many({"val/loss": loss, "val/accuracy": 1 / loss, "bad": float("nan")})


def test_it_prints_the_latest_run():
    out = cli("summarize", "--accuracy-tag=val/accuracy", "--accuracy-threshold=2").out
    rows = {line.split()[0]: line.split()[1:3] for line in out.splitlines()}
    assert rows["val/loss_min"] == ["1", "2"]
    assert rows["val/accuracy_min"] == ["0.333333", "1"]
    assert rows["time_to_accuracy"] == ["not", "reached"]


def test_json_is_the_librarys_summary():
    printed = cli("summarize", ".mlmetrics", "--run=old", "--json").json()
    summary = mlmetrics.analysis.summarize(mlmetrics.read().run("old"))
    assert list(printed) == list(summary)
    assert printed["val/loss_max"] == summary["val/loss_max"]._asdict()
    assert (printed["bad_final"]["value"], printed["bad_min"]) == ("NaN", None)


def test_flags_beat_the_file():
    config = {
        "default_aggregation_strategies": ["max"],
        "metric_to_aggregation_strategies": {"val/l*": ["final"], "val/loss": ["max"]},
        "time_to_accuracy": {"accuracy_tag": "val/loss", "accuracy_threshold": 0, "mode": "min"},
    }
    Path("c.json").write_text(json.dumps(config))
    flags = ["--strategy=MIN,average", "--strategy=*/loss=median", "--ignore=bad"]
    flags += ["--accuracy-threshold=1.5", "--start-time=1970-01-01T00:01:40Z", "--stop-time=160"]
    printed = cli("summarize", "--config=c.json", "--json", *flags).json()
    assert list(printed)[:3] == ["val/accuracy_min", "val/accuracy_average", "val/loss_median"]
    assert printed["total_wall_time"]["value"] == 60
    reached = printed["time_to_accuracy"]
    assert (reached["step"], reached["value"]) == (2, reached["timestamp"] - 100)


def test_it_reads_event_files():
    with mlmetrics.Run(sinks=["tensorboard=events"]) as run:
        run.log("loss", 0.5, 7)
    (events,) = Path("events").rglob("*tfevents*")
    printed = cli("summarize", events.parent, "--json").json()
    assert (printed["loss_min"]["step"], printed["loss_min"]["value"]) == (7, 0.5)


def test_a_run_without_metrics_warns():
    mlmetrics.Run().finish()
    result = cli("summarize", "--json")
    assert result.json() == {} and "has no metrics" in result.err


@pytest.mark.parametrize(
    ("flag", "status", "named"),
    [
        ("--strategy=best", 2, "'best'"),
        ("--accuracy-tag=val/accuracy", 2, "--accuracy-threshold"),
        ("--start-time=noon", 2, "'noon'"),
        ("--strategy=loss=min", 1, "no metric 'loss'"),
        ("--config=absent.json", 1, "absent.json"),
    ],
)
def test_a_fault_is_named(flag, status, named):
    assert named in cli("summarize", flag, status=status).err
