import json
import math
from datetime import datetime, timezone
from pathlib import Path

import pytest

import mlmetrics
from mlmetrics import Point
from mlmetrics._model import Attempt, RunInfo
from mlmetrics._model.history import History
from mlmetrics.analysis import summarize, time_to_accuracy
from mlmetrics.readers._view import view_of
from tests.support import require, until
from tests.support.servers import Prometheus

NAN = math.nan
ACCURACY = [Point(1, 0.2, 0), Point(2, 0.4, 10), Point(3, 0.6, 20)]
GOAL = {"time_to_accuracy": {"accuracy_tag": "accuracy", "accuracy_threshold": 0.4}}


def view(histories, **facts):
    """A run with chosen times, from -5 to 30."""
    given = {"state": "finished", "start_time": -5.0, "end_time": 30.0, **facts}
    held = {name: History(points) for name, points in histories.items()}
    return view_of(RunInfo(job="j", run_id="r", **given), lambda *_: held, alive=True)


def series(*values):
    return [Point(step, value, 10.0 * step) for step, value in enumerate(values)]


def test_time_to_accuracy_runs_from_the_earliest_point_of_any_metric():
    histories = {"accuracy": ACCURACY, "other": [Point(1, 7, 15)], "empty": []}
    assert time_to_accuracy(histories, "accuracy", 0.4) == Point(2, 10, 10)
    assert time_to_accuracy(histories, "acc*", 0.4, start_time=-2) == Point(2, 12, 10)
    assert time_to_accuracy(histories, "accuracy", 0.2) == Point(1, 0, 0)
    assert time_to_accuracy(histories, "accuracy", 0.61) is None
    histories["other"].append(Point(2, 7, -3))
    assert time_to_accuracy(histories, "accuracy", 0.4).value == 13


def test_time_to_a_loss_passes_over_values_that_are_not_finite():
    histories = {"loss": series(NAN, -math.inf, 2, 1)}
    assert time_to_accuracy(histories, "loss", 1.5, mode="min") == Point(3, 30, 30)


def test_a_start_after_the_point_is_an_error_not_a_negative_time():
    with pytest.raises(ValueError, match="seconds since the epoch"):
        time_to_accuracy({"accuracy": ACCURACY}, "accuracy", 0.4, start_time=11)
    with pytest.raises(ValueError, match="later than stop_time"):
        summarize(view({"accuracy": ACCURACY}), start_time=5, stop_time=4)


def test_a_run_in_place_of_a_view_or_a_view_in_place_of_histories_is_named():
    with mlmetrics.Run() as run, pytest.raises(TypeError, match=r"read\(\)\.run.*not a Run"):
        summarize(run)
    with pytest.raises(TypeError, match=r"view\.histories\(\)"):
        time_to_accuracy(view({"accuracy": ACCURACY}), "accuracy", 0.4)


def test_the_default_summary():
    assert summarize(view({"loss": series(3, 1, 1, 4, 2)})) == {
        "loss_final": Point(4, 2, 40),
        "loss_min": Point(1, 1, 10),
        "loss_max": Point(3, 4, 30),
        "total_wall_time": Point(4, 35, 30),
    }


def test_only_final_can_be_other_than_finite():
    config = {"default_aggregation_strategies": ["final", "min", "max", "average", "median"]}
    histories = {
        "a": series(NAN, 1, 2, 9, 4, math.inf),
        "b": series(NAN),
        "c": series(1e308, 1e308),
    }
    summary = summarize(view(histories), config)
    assert [summary[f"a_{s}"] for s in config["default_aggregation_strategies"]] == [
        Point(5, math.inf, 50),
        Point(1, 1, 10),
        Point(3, 9, 30),
        Point(5, 4, 50),
        Point(5, 3, 50),
    ]
    assert math.isnan(summary["b_final"].value)
    assert [summary[f"b_{s}"] for s in ("min", "max", "average", "median")] == [None] * 4
    assert summary["c_average"].value == summary["c_median"].value == 1e308


def test_a_tags_own_entry_beats_a_pattern_and_ignoring_beats_both():
    tags = ["val/loss", "val/auc", "val/old", "recall[0]", "recall0", "accuracy"]
    config = {
        "default_aggregation_strategies": "final",
        "metric_to_aggregation_strategies": {
            "val/*": ["max"],
            "*/auc": ["median"],
            "val/loss": ["min", "average"],
            "recall[0]": ["median"],
        },
        "tags_to_ignore": ["val/old", "system/*", "accuracy"],
        **GOAL,
    }
    assert list(summarize(view(dict.fromkeys(tags, ACCURACY)), config)) == [
        *("recall0_final", "recall[0]_median", "val/auc_max", "val/loss_min", "val/loss_average"),
        *("total_wall_time", "time_to_accuracy"),
    ]


def test_times_run_from_the_runs_start_or_the_given_one():
    run = view({"accuracy": ACCURACY})
    assert summarize(run, GOAL)["time_to_accuracy"] == Point(2, 15, 10)
    start = datetime.fromtimestamp(2, timezone.utc)
    summary = summarize(run, GOAL, start_time=start, stop_time=100)
    assert summary["time_to_accuracy"] == Point(2, 8, 10)
    assert summary["total_wall_time"] == Point(3, 98, 100)
    assert summarize(view({"accuracy": ACCURACY[:1]}), GOAL)["time_to_accuracy"] is None


def test_the_time_between_attempts_is_left_out():
    attempts = (Attempt(1, -5, 1), Attempt(2, 8, 12), Attempt(3, 18, 30))
    summary = summarize(view({"accuracy": ACCURACY}, attempts=attempts), GOAL)
    assert summary["time_to_accuracy"] == Point(2, 8, 10)
    assert summary["total_wall_time"].value == 22


def test_a_run_that_has_not_ended_counts_to_its_last_sign_of_life():
    run = view({"accuracy": ACCURACY}, state="running", end_time=None)
    assert summarize(run)["total_wall_time"] == Point(3, 25, 20)


def test_peak_memory_is_that_of_the_fullest_gpu_and_of_any_attempt():
    with mlmetrics.Run(run_id="r") as run:
        run.log_many({"system/gpu0/memory_peak_bytes": 7, "system/gpu1/memory_peak_bytes": 9}, 1)
        run.log_many({"system/gpu0/memory_bytes": 5, "system/memory_peak_bytes": 100}, 1)
        run.log("system/memory_peak_bytes", 800, 2)
    with mlmetrics.Run(run_id="r", resume_step=1) as run:
        run.log("system/memory_peak_bytes", 200, 2)
    summary = summarize(mlmetrics.read().run("r"), {"tags_to_ignore": ["system/*"]})
    assert summary["peak_host_memory_bytes"][:2] == (2, 800)
    assert summary["peak_gpu_memory_bytes"][:2] == (1, 9)


def test_peak_memory_comes_from_real_system_metrics():
    require("psutil")
    with mlmetrics.Run(system=True) as run:
        until(lambda: mlmetrics.read().run(run.run_id).metrics)
    assert summarize(mlmetrics.read().run(run.run_id))["peak_host_memory_bytes"].value > 2**20


def test_no_metrics_gives_a_warning_and_nothing(warnings_):
    assert summarize(view({}), GOAL) == {}
    assert "'r' has no metrics" in warnings_()[0]


def test_prometheus_gives_the_journals_summary_of_a_resumed_run():
    with Prometheus("server") as prometheus:
        for values, resume_step in [([0.2, 0.9], None), ([0.4, 0.6], 1)]:
            sinks = [f"remote-write={prometheus.write_url}"]
            with mlmetrics.Run("summary", "r", sinks=sinks, resume_step=resume_step) as run:
                for value in values:
                    run.log("accuracy", value)
        local, remote = (
            summarize(mlmetrics.read(place).run("r", "summary"), GOAL)
            for place in (None, prometheus.url)
        )
    assert list(remote) == list(local)
    assert remote["accuracy_max"][:2] == local["accuracy_max"][:2] == (3, 0.6)
    assert remote["time_to_accuracy"].step == local["time_to_accuracy"].step == 2
    assert remote["total_wall_time"].value == pytest.approx(
        local["total_wall_time"].value, abs=0.01
    )


def test_a_gateway_says_where_history_is(gateway):
    with mlmetrics.Run(pushgateway=gateway.url) as run:
        run.log("loss", 1)
    with pytest.raises(LookupError, match="no history"):
        summarize(mlmetrics.read(gateway.url).run(run.run_id))


def goal(**changes):
    return {"time_to_accuracy": {**GOAL["time_to_accuracy"], **changes}}


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"time_to_accuracy": {"accuracy_tag": "accuracy"}}, "lacks accuracy_threshold"),
        ({"time_to_accuracy": {}}, "lacks accuracy_tag and accuracy_threshold"),
        (goal(accuracy_threshold="90%"), "accuracy_threshold must be a finite number, not '90%'"),
        (goal(accuracy_tag="acuracy"), "no metric 'acuracy'; the metrics are 'accuracy', 'auc'"),
        (goal(accuracy_tag="a*"), "matches 'accuracy', 'auc'"),
        (goal(threshold=1), "unknown key 'threshold'"),
        ({"default_aggregation_strategies": ["best"]}, "unknown strategy 'best'"),
        ({"metric_to_aggregation_strategies": {"loss": ["min"]}}, "no metric 'loss'"),
        ({"metric_to_aggregation_strategies": ["min"]}, "must be a mapping"),
        ({"tags_to_ignore": ["loss"]}, "no metric 'loss'"),
        ({"tags_to_ignore": [1]}, "tags_to_ignore must be a list of names"),
        ({"tag_to_ignore": []}, "unknown key 'tag_to_ignore'"),
    ],
)
def test_a_fault_in_the_configuration_is_named(config, named):
    with pytest.raises((ValueError, LookupError)) as caught:
        summarize(view({"accuracy": ACCURACY, "auc": ACCURACY}), config)
    assert named in str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_file_as_windows_saves_it(encoding):
    config = {"metric_to_aggregation_strategies": {"précision": ["MAX", " Final"]}, **GOAL}
    text = json.dumps({**config, "tags_to_ignore": None}, indent=2, ensure_ascii=False)
    Path("c.json").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    summary = summarize(view({"accuracy": ACCURACY, "précision": ACCURACY}), "c.json")
    assert summary["précision_max"] == summary["précision_final"] == ACCURACY[-1]
    assert summary["time_to_accuracy"].value == 15


def test_a_threshold_of_nan_in_a_file_is_named_as_such():
    Path("c.json").write_text(json.dumps(goal(accuracy_threshold=NAN)))
    with pytest.raises(ValueError, match="accuracy_threshold must be a finite number"):
        summarize(view({}), "c.json")


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (b'{\n"tags_to_ignore": [,]}', "line 2, column 20"),
        (b"[]", "must hold a JSON object"),
        ('{"tags_to_ignore": ["é"]}'.encode("latin-1"), "save it as UTF-8"),
        (b'{"tags_to_ignore": ["a"], "tags_to_ignore": []}', "'tags_to_ignore' is given twice"),
    ],
)
def test_a_fault_in_the_file_is_named(content, named):
    Path("c.json").write_bytes(content)
    with pytest.raises(ValueError, match=rf"c\.json.*{named}"):
        summarize(view({}), Path("c.json"))
