"""The gate on a golden run's curves."""

import math
from pathlib import Path

import pytest

import mlmetrics
from mlmetrics.analysis import check
from mlmetrics.readers import RunView
from tests.support.cli import cli
from tests.support.views import view

LOSS = [4.0, 3.0, 2.0, 1.0]
CURVES = {"loss": LOSS, "norm": [1, math.nan, math.inf, 0], "perf/speed": [5]}


def same(changes, **options):
    golden = view(CURVES, run_id="golden")
    curves = {name: values for name, values in (CURVES | changes).items() if values}
    report = check(view(curves), same_as=golden, **options)
    assert report.checks[1].name == "same as golden"
    assert report.passed == (report.checks[1].status == "passed")
    return report.checks[1]


def test_rounding_speeds_and_new_metrics_are_no_difference():
    result = same({"loss": [4.000001, 3, 2, 1], "perf/speed": [9], "new": [1]})
    assert (result.status, result.reason) == ("passed", "agrees at 8 points of 2 metrics")


@pytest.mark.parametrize(
    ("changes", "step", "reason"),
    [
        ({"loss": [4, 3, 2.0001, 1]}, 3, "loss is 2.0001, not 2"),
        ({"loss": [4, 3, 9, 1], "norm": [1, 2, 3, 4]}, 2, "norm is 2, not nan; 2 of 2 metrics"),
        ({"loss": LOSS[:2]}, 3, "only the golden run has loss"),
        ({"loss": {1: 4, 3: 2, 4: 1}}, 2, "only the golden run has loss"),
        ({"norm": None}, 1, "only the golden run has norm"),
        ({"loss": [*LOSS, 0.5]}, 5, "loss goes on beyond the golden run's last step, 4"),
    ],
)
def test_it_fails_at_the_first_step_where_the_curves_part(changes, step, reason):
    result = same(changes)
    assert (result.status, result.step) == ("failed", step)
    assert f"part at step {step}, where {reason}" in result.reason


def test_a_tolerance_and_a_choice_of_metrics_narrow_the_test():
    assert same({"loss": [4, 3, 2.0001, 1]}, tolerance=1e-4).status == "passed"
    assert same({"norm": None}, metrics="l*").status == "passed"
    assert same({"perf/speed": [9]}, metrics=["perf/speed"]).status == "failed"
    with pytest.raises(KeyError, match="lss"):
        same({}, metrics="lss")


def test_it_never_passes_for_want_of_something_to_compare():
    golden = view(CURVES)
    with pytest.raises(LookupError, match="but the golden run"):
        check([golden], same_as=golden)
    assert not check(view(CURVES), same_as=view({"perf/speed": [5]}))
    summaries = RunView(job="job", run_id="r", state="finished", start_time=1.0)
    assert "cannot be compared" in str(check(summaries, same_as=golden))


def test_the_command_finds_the_golden_run_in_another_place_and_job():
    for where, job, run_id, last in (("new", "ci", "pr", 1.01), ("kept", "main", "golden", 1)):
        with mlmetrics.Run(job, run_id, dir=where) as run:
            for step, loss in enumerate([*LOSS[:3], last], 1):
                run.log("loss", loss, step)
    asked = "check", "new", "kept", "--same-as", "golden"
    said = cli(*asked, "--job", "ci", "--junit", "report.xml", status=1).out
    assert "part at step 4" in said and "part at step 4" in Path("report.xml").read_text()
    assert cli(*asked, "--json", status=1).json()["checks"][1]["step"] == 4
    assert "pr of job ci passed" in cli(*asked, "--tolerance", 0.02).out
    assert "need --same-as" in cli("check", "new", "--tolerance", 1, status=2).err
