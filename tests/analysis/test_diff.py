"""What differs between two runs."""

import math
import tracemalloc
from array import array

from mlmetrics.analysis import Change, Parting, diff
from tests.support.views import view


def test_params_provenance_and_results_are_compared():
    a = view(
        {"val/loss": [0.9, 0.5, 0.4, 0.6], "learning_rate": [1, 1, 1], "perf/speed": [5]},
        {"lr": 0.1, "width": 64, "clip": None, "nan": math.nan},
        provenance={"commit": "abc", "python": "3.11"},
    )
    b = view(
        {"val/loss": [0.9, 0.5, 0.7], "learning_rate": [1, 2, 2], "perf/speed": [9], "new": [1]},
        {"lr": 0.2, "width": 64.0, "nan": math.nan},
        provenance={"commit": "def", "python": "3.11"},
        state="failed",
    )
    result = diff(a, b)
    assert result.params == (Change("clip", None, None, "a"), Change("lr", 0.1, 0.2))
    assert result.provenance == (Change("commit", "abc", "def"),)
    assert result.outcome == (Change("last step", 4, 3), Change("state", "finished", "failed"))
    assert {m.metric: (m.a, m.b, m.parting and m.parting.step) for m in result.metrics} == {
        "learning_rate": (1, 2, 2),
        "new": (None, 1, None),
        "perf/speed": (5, 9, None),
        "val/loss": (0.4, 0.5, 3),
    }
    assert result.verdict == (
        "The runs differ in 2 params (clip and lr) and 1 provenance field (commit), "
        "and their curves part at step 2, where learning_rate is 1 against 2."
    )
    assert diff(a, b, by="last").metrics[-1].a == 0.6


def test_rounding_and_equal_nans_do_not_part_curves():
    values = [0.1, 0.7, math.nan, math.inf]
    a, b = view({"x": values}), view({"x": list(array("f", values))})
    assert diff(a, b).verdict.endswith("agree at every step that both logged.")
    assert diff(a, b, tolerance=0).parting.step == 1
    assert diff(a, view({"x": [0.1, 0.7, 0.5]})).parting.step == 3


def test_only_steps_that_both_logged_are_compared():
    a = view({"x": {1: 1.0, 2: 2.0, 4: 4.0}})
    assert diff(a, view({"x": {2: 2.0, 3: 9.0, 4: 5.0}})).parting == Parting("x", 4, 4.0, 5.0)
    assert diff(a, view({"x": {3: 1.0}})).verdict.endswith("have no step in common.")


def test_provenance_that_one_run_lacks_is_not_a_difference():
    result = diff(view({}, provenance={"commit": "abc"}), view({}, run_id="old"))
    assert result.provenance == ()
    assert result.notes == ("old has no provenance, so that is not compared.",)


def test_comparing_long_curves_takes_no_memory_beyond_their_histories():
    a, b = (view({"loss": [1.0] * 49_999 + [last]}) for last in (1, 2))
    diff(a, b)
    tracemalloc.start()
    (metric,) = diff(a, b).metrics
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (metric.shared_steps, metric.parting.step) == (50_000, 50_000)
    assert peak < 4 * 100_000
