"""Comparing configurations over their seeds."""

import math
import sys
from dataclasses import replace

import pytest

from mlmetrics._model import Objective
from mlmetrics.analysis import compare
from mlmetrics.analysis._outcome import divergence
from tests.support import require
from tests.support.views import partial, seeds, view


@pytest.fixture
def stats():
    return require("scipy.stats")


def contenders(comparison):
    return [group.params["lr"] for group in comparison.groups if group.contender]


def test_the_mean_decides_and_not_a_lucky_seed(stats):
    lucky, steady, poor = [0.90, 0.91, 0.98], [0.94, 0.95, 0.96], [0.50, 0.51, 0.52]
    result = compare(seeds(lucky, lr=1) + seeds(steady, lr=2) + seeds(poor, lr=3))
    first = result.groups[0]
    assert (first.params, first.n, len(first.runs)) == ({"lr": 2}, 3, 3)
    assert (first.mean, first.sd) == pytest.approx((0.95, 0.01))
    assert first.interval == pytest.approx(stats.t.interval(0.95, 2, 0.95, stats.sem(steady)))
    assert contenders(result) == [2, 1]
    assert result.verdict == (
        "lr=2 has the highest mean val/accuracy (0.95 against 0.93), but that may be noise: "
        "lr=1 cannot be ruled out at 95% confidence."
    )
    assert "is a guess" in result.notes[0]


def test_a_clear_winner_stands_alone_in_either_direction(stats):
    runs = seeds([1.0, 1.1, 1.2], "x", lr=1) + seeds([5.0, 5.1, 5.2], "x", lr=2)
    assert contenders(compare(runs, "x", "MIN")) == [1]
    result = compare(runs, "x", "max")
    assert contenders(result) == [2]
    assert result.verdict.endswith("more than noise: it is the best at 95% confidence.")
    assert contenders(compare(runs, "x", "max", confidence=0.99999)) == [2, 1]


def test_with_one_seed_the_noise_is_unknown(stats):
    result = compare(seeds([0.9], lr=1) + seeds([0.1], lr=2))
    assert [(g.sd, g.interval, g.contender) for g in result.groups] == [(None, None, True)] * 2
    assert "noise is unknown" in result.verdict
    mixed = compare(seeds([0.9, 0.91], lr=1) + seeds([0.1], lr=2))
    assert contenders(mixed) == [1, 2]
    assert "noise is unknown for 1 configuration" in mixed.verdict


def test_runs_that_did_not_end_well_are_counted_and_left_out(stats):
    def run(seed, values, **fields):
        return view({"val/loss": values}, {"lr": 1, "seed": seed}, **fields)

    runs = [
        run(0, 0.3),
        run(1, 0.5, state="stopped"),
        run(2, 0.0, state="failed"),
        run(3, 0.0, state="lost"),
        run(4, [0.0, math.nan]),
        run(5, 0.0, state="running"),
        run(6, []),
        run(0, 0.3),
        run(0, 0.0, run_id="a.rank1", rank=1),
        view({"val/loss": math.inf}, {"lr": 9, "seed": 0}),
        *seeds([2.0, 2.1], "val/loss", lr=2),
    ]
    result = compare([*runs, runs[0]])
    first, _, last = result.groups
    assert (first.n, first.mean, first.failed, first.diverged) == (2, 0.4, 2, 1)
    assert (first.running, first.missing, first.duplicates) == (1, 1, 1)
    assert (last.n, last.mean, last.diverged, last.contender) == (0, None, 1, False)
    assert "though 3 of its 8 runs failed or diverged" in result.verdict
    with pytest.raises(LookupError, match="2 failed, 1 diverged and 1 still running"):
        compare(runs[2:6])


def test_a_run_diverges_where_its_loss_stops_being_finite_for_good():
    run = view({"train/loss": [1, math.inf, 1, math.inf, math.nan], "val/precision": math.nan})
    assert str(divergence(run)) == "diverged at step 4"
    assert str(divergence(run, load=False)) == "diverged by step 5"
    recovered = view({"loss": [math.nan, 1], "aux_loss": math.nan, "x": math.nan})
    assert divergence(recovered) is None
    assert divergence(recovered, "x").metric == "x"
    assert divergence(replace(recovered, objective=Objective("x", "max"))).metric == "x"
    assert divergence(replace(recovered, stop_reason="Diverged: x is nan at step 1")).step == 1


def test_values_can_be_taken_at_the_best_step_of_another_metric():
    curves = {"val/loss": [0.5, 0.2, 0.4], "test/accuracy": [0.7, 0.8, 0.99], "late": {3: 1.0}}
    runs = [view(curves, {"seed": 0}), view({**curves, "test/accuracy": {1: 0.9}}, {"seed": 1})]
    assert compare(runs, "test/accuracy").groups[0].values == (0.99, 0.9)
    assert compare(runs, "val/loss", by="last").groups[0].mean == 0.4
    result = compare(runs, "test/accuracy", at="val/loss")
    assert (result.groups[0].values, result.groups[0].missing) == ((0.8,), 1)
    others = compare(runs, at="val/loss").groups[0].others
    assert {name: (each.n, each.mean) for name, each in others.items()} == {
        "test/accuracy": (1, 0.8)
    }
    assert compare(runs, "test/accuracy", at="val/loss:max").groups[0].values == (0.7, 0.9)


def test_the_interquartile_mean_is_not_moved_by_an_outlier(stats):
    spiky, solid = [*range(10, 21), 1000], list(range(30, 42))
    runs = seeds(spiky, "return", lr=1) + seeds(solid, "return", lr=2)
    assert compare(runs).groups[0].params == {"lr": 1}
    result = compare(runs, stat="iqm")
    assert [group.mean for group in result.groups] == [35.5, 15.5]
    assert contenders(result) == [2]
    # Tukey and McLaughlin's interval, widened by 1/n. SciPy scales its variance a little otherwise.
    low, high = stats.mstats.trimmed_mean_ci(solid, (0.25, 0.25))
    half = (high - low) / 2 * (1 + 1 / 12)
    assert result.groups[0].interval == pytest.approx((35.5 - half, 35.5 + half), abs=0.2)
    assert compare(runs[::-1], stat="iqm").groups[0].interval == result.groups[0].interval


def test_folds_are_compared_in_pairs(stats):
    difficulty, gains = [0.7, 0.8, 0.9, 0.75, 0.85], [0.020, 0.021, 0.019, 0.022, 0.018]
    runs = [
        view({"val/accuracy": base + gain * lr}, {"lr": lr, "fold": fold})
        for lr in (0, 1)
        for fold, (base, gain) in enumerate(zip(difficulty, gains, strict=True))
    ]
    result = compare(runs, over="fold")
    assert (result.paired, contenders(result)) == (True, [1])
    uneven = compare(runs[1:], over="fold")
    assert (uneven.paired, len(contenders(uneven))) == (False, 2)


def test_ties_and_huge_values_give_numbers(stats):
    tied = compare(seeds([0.5] * 3, lr=1) + seeds([0.5] * 3, lr=2) + seeds([0.4] * 3, lr=3))
    assert contenders(tied) == [1, 2]
    assert "ties for the highest" in tied.verdict
    exploded = compare(seeds([1e300, 3e300], "loss", lr=1) + seeds([1, 2], "loss", lr=2))
    assert exploded.groups[1].sd == pytest.approx(2**0.5 * 1e300)
    assert all(map(math.isfinite, exploded.groups[1].interval))


def test_an_exploded_configuration_does_not_hide_the_noise_of_the_others(stats):
    losses = [1e300, 1.001e300], [1, 2, 3], [1, 2, 3.1], [90, 91, 92]
    runs = [run for lr, values in enumerate(losses) for run in seeds(values, "loss", lr=lr)]
    assert contenders(compare(runs)) == [1, 2]


def test_the_base_install_gives_means_and_asks_for_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy", None)
    runs = seeds([0.8, 0.9], lr=1) + seeds([0.1, 0.2], lr=2)
    result = compare(runs)
    first = result.groups[0]
    assert (first.n, first.mean, first.sd) == pytest.approx((2, 0.85, 0.005**0.5))
    assert (first.interval, first.contender) == (None, None)
    assert "mlmetrics-sdk[stats]" in result.verdict
    with pytest.raises(ImportError, match=r"mlmetrics-sdk\[stats\]"):
        compare(runs, stat="iqm")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"confidence": 95}, "such as 0.95"),
        ({"stat": "median"}, "stat must be one of mean, iqm"),
        ({"metric": "val/loss"}, "no metric 'val/loss'"),
        ({"at": "val/accuracy", "by": "last"}, "either its last or"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises((ValueError, LookupError), match=message):
        compare(seeds([0.5]), **options)


def test_runs_of_different_commits_are_pointed_out_and_can_be_compared():
    runs = [
        view({"loss": loss + seed / 8}, {"seed": seed}, provenance={"git.commit": commit})
        for commit, loss in (("old", 9), ("new", 1))
        for seed in range(3)
    ]
    assert any("2 commits" in note for note in compare(runs).notes)
    comparison = compare(runs, group_by="git.commit")
    assert comparison.groups[0].params == {"git.commit": "new"}
    assert not any("commits" in note for note in comparison.notes)


def test_the_run_around_a_search_is_no_configuration():
    runs = [view({"system/cpu": 1}, {"epochs": 3}, run_id="search")]
    runs += [view({"loss": n}, {"epochs": 3, "lr": n}, labels={"parent": "search"}) for n in (1, 2)]
    assert [group.params for group in compare(runs).groups] == [{"lr": 1}, {"lr": 2}]


def folds(values, **params):
    return [view({"val/score": v}, {**params, "fold": fold}) for fold, v in enumerate(values)]


@pytest.mark.parametrize(
    ("metrics", "params", "labels"),
    [
        ({}, {"data": "iris"}, {}),  # Its trials are not labelled.
        ({"train/loss": 1}, {"lr": 1}, {"parent": "search"}),  # The best was refitted in it.
        ({"val/score": 99}, {"lr": 1}, {"parent": "search"}),
    ],
)
def test_the_run_around_a_search_is_neither_a_configuration_nor_a_fold(metrics, params, labels):
    runs = [replace(run, labels=labels) for run in folds([4, 5, 6], lr=1) + folds([1, 2, 3], lr=2)]
    result = compare([view(metrics, params, run_id="search"), *runs], over="fold")
    found = [(group.params, len(group.runs), group.mean) for group in result.groups]
    assert found == [({"lr": 1}, 3, 5), ({"lr": 2}, 3, 2)]


def test_a_trial_that_failed_before_it_had_params_is_still_counted():
    runs = [*seeds([1, 2], lr=1), *seeds([3, 4], lr=2), view({}, state="failed")]
    assert sum(group.failed for group in compare(runs).groups) == 1


def test_running_one_seed_again_says_nothing_of_the_noise():
    again = [view({"loss": lr}, {"lr": lr, "seed": 42}) for lr in (1, 2) for _ in range(3)]
    result = compare(again)
    assert [(group.n, group.duplicates) for group in result.groups] == [(1, 2), (1, 2)]
    assert "noise is unknown" in result.verdict
    jittery = [view({"loss": 1 + n / 1e6}, {"seed": 42}) for n in range(3)]
    assert any("the same seed" in note for note in compare(jittery).notes)
    unseeded = [view({"loss": loss}, {"random_state": None}) for loss in (1, 1, 2)]
    assert compare(unseeded).groups[0].n == 3
    unused = seeds([0.9] * 3, lr=1) + seeds([0.8] * 3, lr=2)
    assert any("noise counts as zero" in note for note in compare(unused).notes)


def test_folds_that_are_not_averaged_or_not_shared_are_pointed_out():
    def noted(text, runs, **options):
        return any(text in note for note in compare(runs, **options).notes)

    whole = folds([9, 5, 1], lr=1) + folds([8, 4, 0], lr=2)
    assert noted("--over fold", whole) and not noted("--over fold", whole, over="fold")
    assert not noted("--over", [view({"loss": n}, {"n_fold": n}) for n in (3, 5)])
    assert noted("easier", whole[:-1], over="fold") and not noted("easier", whole, over="fold")


@pytest.mark.parametrize("name", ["start_date", "train_end_date", "cutoff_date"])
def test_a_date_that_chooses_the_data_is_a_setting(name):
    runs = seeds([1, 2], **{name: "2019-01-01"}) + seeds([3, 4], **{name: "2021-01-01"})
    assert compare(runs).group_by == (name,)


PRUNED = {"state": "stopped", "stop_reason": "MedianStop: it is worse than the median"}


def test_pruned_runs_are_counted_apart_and_mentioned_where_they_could_matter(stats):
    def pruned(lr):
        return view({"val/accuracy": 0.1}, {"lr": lr, "seed": 9}, **PRUNED)

    runs = seeds([0.9, 0.92, 0.91], lr=1) + seeds([0.5, 0.51, 0.53], lr=2)
    result = compare([*runs, pruned(1)])
    assert (result.groups[0].n, result.groups[0].pruned) == (3, 1)
    assert result.groups[0].mean == pytest.approx(0.91)
    assert "though 1 of its 4 runs was pruned" in result.verdict
    assert "runs of lr=3 were pruned" in compare([*runs, pruned(3)]).verdict
    assert "pruned" not in compare([*runs, pruned(2)]).verdict


def test_a_trial_that_ray_ended_is_pruned_only_if_others_went_further():
    def trial(seed, epochs):
        reason = {"state": "stopped", "stop_reason": "Ray Tune: stopped at step 1"}
        return view({"loss": [1 + seed] * epochs}, {"seed": seed}, **reason)

    group = compare([trial(0, 9), trial(1, 9), trial(2, 3)]).groups[0]
    assert (group.n, group.pruned) == (2, 1)


def test_a_partial_run_is_mentioned_only_if_it_could_change_the_winner():
    ahead, behind = seeds([0.9, 0.92], lr=1), seeds([0.5, 0.51], lr=2)
    own, rival = replace(ahead[0], partial=True), replace(behind[0], partial=True)
    assert f"{rival.run_id} is partial" in compare([*ahead, rival, behind[1]]).verdict
    assert "partial" not in compare([*ahead, rival, behind[1]], by="last").verdict
    assert "partial" not in compare([own, ahead[1], *behind]).verdict
    assert "partial" not in compare([*ahead, replace(rival, state="lost"), behind[1]]).verdict
    for ceiling, matters in ((0.4, False), (1.2, False), (1.4, True)):  # 1.31 would tie.
        bounded = partial(behind[0], "val/accuracy", 0, ceiling)
        assert ("partial" in compare([*ahead, bounded, behind[1]]).verdict) == matters


def test_seeds_are_paired_as_in_a_paired_t_test_even_if_one_run_is_lost(stats):
    luck = [0.1 * seed for seed in range(8)]
    gains = [0.020, 0.021, 0.019, 0.022, 0.018, 0.020, 0.023, 0.017]
    ours = [a + b for a, b in zip(luck, gains, strict=True)]
    runs = seeds(ours, lr=1) + seeds(luck, lr=0)
    for kept in (8, 7):
        result = compare(runs[: 8 + kept], baseline="lr=0")
        assert (result.paired, contenders(result)) == (True, [1])
        theirs = stats.ttest_rel(ours[:kept], luck[:kept]).confidence_interval()
        assert result.groups[0].gap_interval == pytest.approx(tuple(theirs))
    others = [replace(run, params={"lr": 0, "seed": 100 + n}) for n, run in enumerate(runs[8:])]
    assert not compare(runs[:8] + others).paired


def test_three_equal_steps_of_a_coarse_metric_prove_nothing(stats):
    result = compare(seeds([0.91, 0.95, 0.93], lr=1) + seeds([0.90, 0.94, 0.92], lr=2))
    assert contenders(result) == [1, 2]


def test_one_seed_that_is_run_again_adds_no_certainty(stats):
    once = seeds([0.5, 0.6], lr=1)
    again = [run for n in range(1, 6) for run in seeds([0.5 + n / 1e9, 0.6 + n / 1e9], lr=1)]
    assert compare(once + again).groups[0].interval == pytest.approx(
        compare(once).groups[0].interval
    )


def test_the_sizes_of_folds_come_from_a_label_or_an_argument_or_are_cautious(stats):
    values = [0.70, 0.74, 0.71, 0.78, 0.73]

    def ratio(runs, **options):
        low, high = compare(runs, over="fold", **options).groups[0].interval
        return ((high - low) / 2 / stats.t.isf(0.025, 4) / stats.tstd(values)) ** 2 - 1 / 5

    labelled = [replace(run, labels={"test_train_ratio": "0.25"}) for run in folds(values)]
    assert ratio(labelled) == pytest.approx(0.25)
    assert ratio(labelled, test_train_ratio=0.5) == pytest.approx(0.5)
    assert ratio(folds(values)) == pytest.approx(1)
    assert "--test-train-ratio" in compare(folds(values), over="fold").notes[-1]
    with pytest.raises(ValueError, match="must be above 0"):
        ratio(labelled, test_train_ratio=0)


def test_seeds_needed_is_given_until_the_verdict_is_settled(stats):
    ahead = seeds([0.90, 0.94, 0.92], lr=1)
    close = compare(ahead + seeds([0.91, 0.89, 0.90], lr=2))
    assert 3 < close.seeds_needed < 50
    assert f"{close.seeds_needed} seeds each would likely settle it" in close.notes[-1]
    assert compare(ahead + seeds([0.1, 0.11, 0.13], lr=2)).seeds_needed is None
    assert compare(ahead + seeds([0.94, 0.92, 0.90], lr=2)).seeds_needed == 1000
    assert compare(seeds([0.9], lr=1) + seeds([0.1], lr=2)).seeds_needed == 3


def test_the_winner_is_named_by_what_no_other_has():
    close = seeds([0.9], lr=0.10000001) + seeds([0.1], lr=0.10000002)
    assert compare(close).verdict.startswith("lr=0.10000001 has")
    lacking = seeds([0.9], lr=1) + seeds([0.5], lr=1, dropout=0.1) + seeds([0.1], lr=2)
    assert compare(lacking).verdict.startswith("lr=1, without dropout has")
