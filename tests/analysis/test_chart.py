"""What a plot shows, apart from how it is drawn."""

import math
import random
from operator import attrgetter

import pytest

from mlmetrics.analysis import Curve, _bands, chart
from tests.support import need, require
from tests.support.views import seeds, view


def lines(runs, metric="loss", **options):
    return chart(runs, metric, **options).panels[0].lines


def points(curve):
    return dict(zip(curve.xs, curve.ys, strict=True))


def limits(*curves, metric="loss", **options):
    return chart([view({metric: list(c)}) for c in curves], metric, **options).panels[0].limits


@pytest.fixture(params=["numpy", "python"])
def arithmetic(request, monkeypatch):
    numpy = require("numpy") if request.param == "numpy" else None
    monkeypatch.setattr("mlmetrics.analysis._bands.numpy_for", lambda points: numpy)


FALLING = [1 + 1 / step for step in range(1, 201)]


@pytest.mark.parametrize(
    ("band", "low", "high"), [("sd", 1, 3), ("range", 1, 3), ("ci", -0.4841, 4.4841)]
)
def test_a_configuration_is_its_mean_with_a_band(arithmetic, band, low, high):
    need("scipy")
    runs = seeds([[9, 1], [9, 2], [9, 3]], "loss", lr=0.1) + seeds([[5, 5]], "loss", lr=1.0)
    first, single = lines(runs, over="seed", band=band)
    assert (first.label, points(first.curve)) == ("lr=0.1", {1: 9, 2: 2})
    assert [edge.ys[1] for edge in first.band] == pytest.approx([low, high], abs=1e-4)
    assert (single.label, single.band) == ("lr=1", None)


def test_seeds_that_log_at_different_steps_are_averaged_where_all_have_values(arithmetic):
    result = chart(seeds([{0: 0, 10: 10}, {4: 6, 8: 10, 30: 99}], "return"), over="seed")
    assert points(result.panels[0].lines[0].curve) == pytest.approx(
        {4: 5, 8: 9, 10: (10 + 10 + 89 / 11) / 2}
    )
    assert "differ in length" in result.notes[0]
    assert "share no step" in chart(seeds([{1: 1}, {2: 1}], "loss"), over="seed").notes[0]


@pytest.mark.parametrize("band", ["sd", "range"])
def test_a_long_mean_and_its_band_are_those_of_the_points(arithmetic, band):
    noise = random.Random(0)
    curves = [[noise.gauss(2, 0.5) for _ in range(15_000)] for _ in range(3)]
    for curve in curves:
        curve[6_999] = 40.0
    # These leave the mean where it was, and show only in the band.
    curves[0][9_000], curves[1][9_000], curves[2][9_000] = -20.0, 2.0, 24.0
    curves[1][12_000], curves[2][13_000] = math.nan, math.inf
    (line,) = lines(seeds(curves, "loss"), over="seed", band=band)
    assert len(line.curve.xs) < 10_000 and {7_000, 9_001} < set(line.curve.xs)
    assert line.curve.gaps() == line.band[0].gaps() == [12_001, 13_001]
    assert points(line.curve)[13_001] == math.inf
    for step, *drawn in zip(line.curve.xs, line.curve.ys, *(e.ys for e in line.band), strict=True):
        if step not in (12_001, 13_001):
            row = [curve[step - 1] for curve in curves]
            mean = sum(row) / 3
            sd = math.sqrt(sum((value - mean) ** 2 for value in row) / 2)
            edges = (mean - sd, mean + sd) if band == "sd" else (min(row), max(row))
            assert math.dist(drawn, [mean, *edges]) < 1e-9


@pytest.mark.parametrize(
    "names",
    [
        ("val/loss", "train/loss", "test/loss"),
        ("val_loss", "loss"),
        ("Loss/validation", "Loss/train"),
        ("eval/loss", "train/batch_loss"),
    ],
)
def test_the_phases_of_a_metric_share_a_panel(names):
    others = {"val/accuracy": [0.5, 0.6], "train/grad_norm": [1, 1]}
    runs = [
        view({**others, **{name: [seed, n] for n, name in enumerate(names)}}, {"seed": seed})
        for seed in (1, 2)
    ]
    shared, alone = chart(runs, [*names[::-1], "val/accuracy"], overlay=True).panels
    assert (shared.metric, alone.metric) == (", ".join(names), "val/accuracy")
    assert {(line.metric, *line.curve.ys) for line in shared.lines} == {
        (name, seed, n) for n, name in enumerate(names) for seed in (1, 2)
    }
    for looks in ("index", "label", "colour dashes"):
        assert len(set(map(attrgetter(*looks.split()), shared.lines))) == 2 * len(names)
    assert len({(line.runs[0].run_id, line.colour) for line in (*shared.lines, *alone.lines)}) == 2


def test_a_mean_leaves_out_the_runs_that_compare_does_and_says_so():
    runs = seeds([[1, 1], [3, 3], [5, math.nan]], "loss")
    runs.append(view({"loss": [50]}, {"seed": 3}, state="failed"))
    result = chart(runs, over="seed")
    assert points(result.panels[0].lines[0].curve) == {1: 2, 2: 2}
    assert result.notes == ("job leaves out 1 diverged and 1 failed of 4 runs.",)
    assert result.caption.startswith("Mean of 2 runs")


def test_the_top_configurations_are_those_with_the_best_mean():
    runs = seeds([0.1, 0.9], "loss", lr=1) + seeds([0.4, 0.4], "loss", lr=2)
    assert [line.label for line in lines(runs, over="seed", top=1)] == ["lr=2"]


def test_any_metric_can_be_the_x_axis():
    run = view({"loss": {5: 4, 10: 3, 15: 2, 20: 1}, "tokens": {10: 1000, 20: 3000}})
    result = chart([run, view({"loss": 1})], "loss", x="tokens")
    assert [points(line.curve) for line in result.panels[0].lines] == [{1000: 3, 2000: 2, 3000: 1}]
    assert len(result.notes) == 2 and all("left out" in note for note in result.notes)
    with pytest.raises(KeyError, match="no metric 'token'"):
        chart([run], x="token")


@pytest.mark.parametrize("at", [0, 100, 199])
@pytest.mark.parametrize("log", [False, True])
def test_a_spike_is_left_above_the_axis(at, log):
    low, high = limits([*FALLING[:at], 1e4, *FALLING[at + 1 :]], log=log)
    assert low is None and 1.1 < high < 2.1


def test_a_run_that_exploded_is_left_above_the_others():
    assert 2 < limits(FALLING, FALLING, [1.2**step for step in range(200)])[1] < 3


@pytest.mark.parametrize(
    ("metric", "curves"),
    [
        ("loss", [[2.3, 0.4, 0.3, 0.25, 0.22, 0.21]]),
        ("accuracy", [[0.1, 0.95, 0.955, 0.96, 0.961]]),
        ("loss", [FALLING, FALLING, [100 * y for y in FALLING]]),
        ("return", [FALLING, FALLING, range(0, 2000, 10)]),
    ],
)
def test_ordinary_curves_are_shown_whole(metric, curves):
    assert limits(*curves, metric=metric) == (None, None)


def test_many_runs_are_labelled_by_what_differs_alone():
    runs = [
        view({"loss": 1}, {"opt.lr": lr / 7, "seed": seed, "width": 8, "out_dir": f"o/{lr}{seed}"})
        for lr in range(1, 9)
        for seed in range(3)
    ]
    labels = [line.label for line in lines(runs)]
    assert (labels[0], len(set(labels))) == ("lr=0.143 seed=0", 24)


def test_labels_tell_runs_apart_when_params_hardly_do():
    runs = [view({"loss": 1}, {"lr": 1 + n * 1e-6}) for n in range(12)]
    assert len({line.label for line in lines(runs)}) == 12
    runs = [view({"loss": 1}, run_id="20260101-000000-0123abcde"), view({"loss": 1}, name="ours")]
    assert [line.label for line in lines(runs)] == ["0123abcde", "ours"]


def test_runs_of_one_value_share_a_colour_and_many_numbers_are_put_in_ranges():
    runs = [view({"loss": 1}, {"lr": lr}) for lr in (10, 2, 10)] + [view({"loss": 1})]
    keys = [(line.colour, line.label) for line in lines(runs, color_by="lr")]
    assert keys == [(1, "lr=10"), (0, "lr=2"), (1, "lr=10"), (2, "no lr")]
    result = chart([view({"loss": 1}, {"lr": n}) for n in range(24)], color_by="lr")
    assert result.ordered and result.panels[0].lines[5].label == "lr=4 to 7"
    with pytest.raises(ValueError, match="differ in seed"):
        chart(seeds([1, 2], "loss"), over="seed", color_by="seed")


def test_a_long_mean_is_the_same_in_blocks_as_point_by_point(monkeypatch):
    require("numpy")
    noise = random.Random(0)
    curves = [
        Curve(xs, [noise.random() for _ in xs])
        for xs in (range(0, 4000, 3), range(5, 4100, 7), [x // 2 for x in range(7000)])
    ]
    monkeypatch.setattr(_bands, "_BLOCK", 100)
    quick = _bands.mean_and_band(curves)
    monkeypatch.setattr(_bands, "numpy_for", lambda points: None)
    for found, wanted in zip(quick, _bands.mean_and_band(curves), strict=True):
        assert list(found.xs) == list(wanted.xs) == list(range(5, 3500))
        assert list(found.ys) == pytest.approx(list(wanted.ys))
