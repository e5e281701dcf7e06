"""The regression gate."""

import math
import statistics
from array import array

import pytest

import mlmetrics
from mlmetrics._model import RunError
from mlmetrics.analysis import check, summarize
from mlmetrics.readers import NoObjective
from tests.support.events import only_run, scalar, write
from tests.support.views import view

USUAL = [0.90, 0.91, 0.92, 0.91, 0.90, 0.92]
TARGET = {"time_to_accuracy": {"accuracy_tag": "accuracy", "accuracy_threshold": 0.9}}


def nights(*values, **fields):
    return [view({"accuracy": value}, **fields) for value in values]


def results(report):
    return {each.name: each.status for each in report.checks[1:]}


def config(conditions, collection=None, **others):
    return {
        "metric_collection_config": {
            "default_aggregation_strategies": ["final"],
            **(collection or {}),
        },
        "regression_test_config": {"metric_success_conditions": conditions, **others},
    }


def fixed(comparison, value, **others):
    return {"comparison": comparison, "success_threshold": {"fixed_value": value}, **others}


def within(comparison, deviations, **others):
    threshold = {"stddevs_from_mean": deviations}
    return {"comparison": comparison, "success_threshold": threshold, **others}


@pytest.mark.parametrize(
    ("test", "passes"),
    [
        ("accuracy>=0.9", True),
        ("accuracy>0.9", False),
        ("accuracy_final>=0.9", False),
        ("accuracy_min=0.5", True),
        ("accuracy_average>0.7", True),
        ("accuracy_median<0.8", False),
        ("flux<2", True),
        ("total_wall_time<=30", True),
        ("total_wall_time<30", False),
        ("time_to_accuracy<=20", True),
        ("peak_host_memory_bytes<1e9", True),
        ("peak_gpu_memory_bytes<1e9", False),
        ("absent>0", False),
    ],
)
def test_a_threshold_applies_to_any_summary(test, passes):
    accuracy = [0.5, array("f", [0.9])[0], 0.85]
    run = view(
        {"accuracy": accuracy, "flux": [9, 1], "system/memory_bytes": 5e8}, seconds_a_step=10
    )
    assert check(run, require=test, config=TARGET).passed is passes


@pytest.mark.parametrize(
    ("metrics", "fields", "reason"),
    [
        ({"accuracy": 1}, {"state": "failed", "error": RunError("OOM")}, "the run failed: OOM"),
        ({"accuracy": 1}, {"state": "lost"}, "the run was lost"),
        ({"accuracy": 1}, {"state": "terminated"}, "the run was terminated"),
        ({"accuracy": 1}, {"state": "running"}, "has not ended"),
        ({"accuracy": 1, "loss": [1, math.nan, math.nan]}, {}, "loss diverged at step 2"),
        ({"accuracy": [1, math.nan]}, {}, "accuracy is NaN at its last step, 2"),
        ({"acc": 1}, {}, "missing: no metric 'accuracy'; the metrics are 'acc'"),
        ({"accuracy": 0.8}, {}, "accuracy never reached 0.9; its best is 0.8"),
        ({"accuracy": 0.49999}, {}, "0.49999 is below 0.5"),
    ],
)
def test_a_failure_gives_its_reason(metrics, fields, reason):
    report = check(view(metrics, **fields), require=["accuracy>=0.5"], config=TARGET)
    assert not report and reason in str(report)


def test_no_worse_allows_three_deviations_of_the_jobs_good_earlier_runs():
    history = [*nights(*USUAL), *nights(0.1, state="failed"), *nights(0.1, job="other")]
    bound = statistics.mean(USUAL) - 3 * statistics.stdev(USUAL)
    good, bad, later = nights(bound + 0.001, bound - 0.001, 0.99)
    assert check([*history, good], no_worse="accuracy").passed
    report = check([*history, bad, later], run=bad, no_worse="accuracy")
    assert (report.passed, report.checks[1].bound) == (False, pytest.approx(bound))
    assert "3 deviations from the mean, 0.91, of 6 earlier runs" in report.checks[1].reason
    assert check([later, *history], no_worse="accuracy").run is later
    assert check([*history, later], no_worse="accuracy").passed
    assert not check([*history, later], no_worse="accuracy:min").passed
    assert check([*history, bad], no_worse="accuracy", deviations=4).passed


def test_no_worse_waits_for_enough_runs_but_not_for_a_missing_metric():
    runs = nights(0.9, 0.91, 0.92, 0.1)
    report = check(runs, no_worse="accuracy")
    assert report.passed and report.checks[1].reason == "needs 5 earlier runs, and has 3"
    assert report.verdict.endswith("passed 1 check, and 1 was skipped.")
    assert not check(runs, no_worse="accuracy", min_history=3).passed
    assert not check(runs, no_worse="flux").passed


def test_no_worse_takes_the_best_value_or_the_last_and_needs_a_direction():
    runs = [*nights(*USUAL), view({"accuracy": [0.92, 0.5], "flux": 1})]
    assert check(runs, no_worse="accuracy").passed
    assert not check(runs, no_worse="accuracy", by="last").passed
    with pytest.raises(NoObjective, match="write flux:min or flux:max"):
        check(runs, no_worse="flux")


def test_a_slower_run_fails_on_its_times():
    runs = [view({"accuracy": [0.5, 0.9]}, seconds_a_step=s) for s in (10, 11, 10, 9, 10, 20)]
    report = check(runs, no_worse=["total_wall_time", "time_to_accuracy"], config=TARGET)
    assert results(report) == {"total_wall_time": "failed", "time_to_accuracy": "failed"}


def test_a_regression_keeps_failing_until_the_history_has_moved_past_it():
    runs = nights(*USUAL, *[0.5] * 6)
    report = check(runs, no_worse="accuracy")
    assert not report.passed and "not counting 5 out of bounds" in report.checks[1].reason
    assert check(runs, no_worse="accuracy", max_history=5).passed


@pytest.mark.parametrize(
    ("comparison", "outcomes"),
    [
        ("greater", [False, False, True]),
        ("greater_or_equal", [False, True, True]),
        ("less", [True, False, False]),
        ("less_or_equal", [True, True, False]),
        ("equal", [False, True, False]),
    ],
)
def test_the_comparisons_of_a_regression_test_config(comparison, outcomes):
    gate = config({"accuracy_final": fixed(comparison, 2)})
    assert [check(run, config=gate).passed for run in nights(1, 2, 3)] == outcomes


def test_a_config_measures_deviations_of_the_population_and_waits_as_told():
    gate = config({"accuracy_final": within("greater", 4, wait_for_n_points_of_history=6)})
    runs = nights(*USUAL, 0.8)
    result = check(runs, config=gate).checks[1]
    assert result.status == "failed"
    assert result.bound == pytest.approx(0.91 - 4 * statistics.pstdev(USUAL))
    assert results(check(runs[1:], config=gate)) == {"accuracy_final": "skipped"}
    waiting = config({"accuracy_final": fixed("greater", 1, wait_for_n_points_of_history=7)})
    assert check(runs, config=waiting).passed


def test_zero_deviations_hold_a_constant():
    gate = config({"accuracy_final": within("less_or_equal", 0)})
    assert [check(nights(0.1, 0.1, 0.1, v), config=gate).passed for v in (0.1, 0.11)] == [
        True,
        False,
    ]


def test_the_default_condition_covers_the_summary_unless_a_subset_is_named():
    run = view({"accuracy": 5, "loss": 1, "LearningRate": 99})
    conditions = {"default": fixed("less", 2), "accuracy_final": fixed("greater", 2)}
    collection = {
        "tags_to_ignore": ["LearningRate", "absent"],
        "metric_to_aggregation_strategies": {"loss": ["min"]},
        "write_to_bigquery": True,
    }
    assert results(check(run, config=config(conditions, collection))) == dict.fromkeys(
        ["accuracy_final", "loss_min", "total_wall_time"], "passed"
    )
    subset = config(conditions, metric_subset_to_alert=["LearningRate_final"])
    assert results(check(run, config=subset)) == {"LearningRate_final": "failed"}
    assert not check(run, config={"required_metrics": ["absent_final"]}).passed


def test_a_configs_switches_turn_failures_into_skips():
    conditions = {"accuracy_final": fixed("greater", 0.5)}
    assert check(nights(0.1), config=config(conditions, alert_for_oob_metrics="False")).passed
    lenient, crash = config(conditions, alert_for_failed_jobs=False), nights(0.1, state="failed")
    assert check(crash, config=lenient).checks[0].status == "skipped"
    assert check(crash, config=lenient).passed
    assert not check(crash, config=lenient, require="accuracy>0").passed
    twice = config(conditions, alert_after_second_test_failure="True")
    assert check(nights(0.9, 0.1), config=twice).passed
    assert not check(nights(0.9, 0.1, 0.1), config=twice).passed
    assert check(nights(0.9) + nights(0.9, state="failed"), config=twice).passed
    assert not check(nights(0.9, 0.9, state="failed"), config=twice).passed
    assert not check(nights(0.9, 0.1), config=config(conditions)).passed


def test_summarize_reads_the_same_file():
    gate = config({}, {"write_to_bigquery": True})
    assert list(summarize(nights(0.5)[0], gate)) == ["accuracy_final", "total_wall_time"]


@pytest.mark.parametrize(
    ("gate", "message"),
    [
        (config({"x": fixed("above", 1)}), "must be one of greater, "),
        (config({"x": within("equal", 1)}), "equal only with a fixed_value"),
        (config({"x": {"comparison": "less"}}), "lacks success_threshold"),
        (config({"x": fixed("less", "0,5")}), "fixed_value of .* must be a finite number"),
        (config({"x": fixed("less", 1, wait=3)}), "unknown key 'wait'"),
        (config({}, alert_for_failed_jobs="no"), "must be true or false"),
        (config({"time_to_accuracy": fixed("less", 1)}), "needs an accuracy tag"),
        ({"regression_config": {}}, "unknown key 'regression_config'"),
    ],
)
def test_a_bad_config_is_refused(gate, message):
    with pytest.raises(ValueError, match=message):
        check(nights(0.5), config=gate)


def test_a_config_that_excuses_crashes_does_not_excuse_a_nan():
    lenient = config({"loss_final": fixed("less", 1)}, alert_for_failed_jobs=False)
    assert results(check(view({"loss": [0.5, math.nan]}), config=lenient)) == {
        "loss_final": "failed"
    }


def test_a_metric_of_the_subset_must_be_there_even_without_a_condition():
    gate = config({}, metric_subset_to_alert=["accuracy_final", "loss_final"])
    expected = {"accuracy_final": "skipped", "loss_final": "failed"}
    assert results(check(nights(0.9), config=gate)) == expected


def test_a_history_of_several_configurations_is_pointed_out():
    def reason(name):
        runs = [view({"accuracy": value}, {name: n % 2}) for n, value in enumerate(USUAL)]
        return check(runs, no_worse="accuracy").checks[1].reason

    assert "they differ in lr" in reason("lr") and "differ" not in reason("seed")


@pytest.mark.parametrize("bad_night", range(0, 24, 3))
def test_a_bad_night_never_widens_the_bound_wherever_it_is_in_the_history(bad_night):
    history = USUAL * 4
    history[bad_night : bad_night + 2] = 0.7, 0.7
    assert not check(nights(*history, 0.82), no_worse="accuracy").passed
    assert check(nights(*history, 0.9), no_worse="accuracy").passed


@pytest.mark.parametrize("history", [[0.9, 0.91, 0.5, 0.9, 0.905], [0.9, 0.9, 0.5, 0.9, 0.9]])
def test_nor_does_one_among_a_jobs_first_nights(history):
    assert not check(nights(*history, 0.7), no_worse="accuracy").passed


@pytest.mark.parametrize("prefix", [None, False, True])
def test_a_config_names_bare_tags_unless_it_uses_the_run_name_prefix(prefix):
    write("model/train", scalar("loss", 1, 0.25), scalar("loss", 3, 0.75), scalar("noise", 1, 9))
    write("model/eval", scalar("loss", 2, 0.5), scalar("top_1", 2, 0.875))
    run = only_run("model")
    collection = {"use_run_name_prefix": prefix, "default_aggregation_strategies": ["final"]}
    conditions = {"top_1_final": fixed("greater", 0.8), "loss_final": fixed("equal", 0.75)}
    assert check(run, config=config(conditions, collection)).passed == (not prefix)
    assert check(run, config=config({"eval/top_1_final": fixed("greater", 0.8)}, collection))
    if not prefix:
        collection["tags_to_ignore"] = ["noise"]
        collection["time_to_accuracy"] = {"accuracy_tag": "top_1", "accuracy_threshold": 0.8}
        conditions |= {name: fixed("less", 5) for name in ("total_wall_time", "time_to_accuracy")}
        # No metric is left for the default, which would fail.
        assert check(run, config=config({**conditions, "default": fixed("less", 0)}, collection))
        assert summarize(run, collection)["top_1_final"].value == 0.875


def test_the_phases_of_our_own_run_are_not_taken_for_sub_folders():
    with mlmetrics.init() as run:
        run.log({"train/accuracy": 1.0, "val/accuracy": 0.5}, 1)
    gate = config({"accuracy_final": fixed("greater", 0.1)})
    assert "missing" in str(check(only_run(None), config=gate))
