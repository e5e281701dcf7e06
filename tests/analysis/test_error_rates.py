"""Seeded simulations of sweeps with normal noise. The benchmark `verdicts` runs many more."""

import pytest

from mlmetrics.analysis import compare
from tests.support import require
from tests.support.views import seeds, view

np = require("numpy")
require("scipy")
from tests.support import sweeps  # noqa: E402

SWEEPS = 2000
# Three standard errors of a simulated rate of 5%. Most of the tests below are exactly at that rate.
CHANCE = 3 * (0.05 * 0.95 / SWEEPS) ** 0.5

# The true means, deviations and numbers of runs. The first configuration is the best.
TIES = {
    "2 alike": ([0] * 2, [1] * 2, [3] * 2),
    "8 alike": ([0] * 8, [1] * 8, [3] * 8),
    "50 alike": ([0] * 50, [1] * 50, [3] * 50),
    "8 with 20 seeds": ([0] * 8, [1] * 8, [20] * 8),
    "3 near the top of 24": ([0, -0.01, -0.02] + [-5] * 21, [1] * 24, [3] * 24),
    "the best is noisy": ([0] * 8, [30] + [1] * 7, [3] * 8),
    "the best is noisy, with 2 seeds": ([0] * 8, [3] + [1] * 7, [2] + [10] * 7),
    "its rivals are noisy, with 2 seeds": ([0] * 24, [1] + [3] * 23, [10] + [2] * 23),
    "a quarter are noisy, with 2 seeds": ([0] * 24, [1] * 18 + [30] * 6, [6] * 18 + [2] * 6),
    "a fifth are noisy": ([0] * 24, [1] * 19 + [30] * 5, [3] * 24),
    "a third are noisy": ([0] * 24, [1] * 17 + [12] * 7, [3] + [10] * 16 + [3] * 7),
    "all differ": ([0] * 12, [1.5**i for i in range(12)], [2, 3, 5, 8] * 3),
}
LEADS = {
    "of 2": ([1] * 2, [3] * 2),
    "of 5": ([1] * 5, [3] * 5),
    "of 8": ([1] * 8, [3] * 8),
    "of 24": ([1] * 24, [3] * 24),
    "of 8 that differ": ([1, 0.2, 0.4, 0.6, 0.8, 1, 1, 0.5], [3, 3, 5, 3, 4, 3, 8, 3]),
    "of 50": ([1] * 50, [3] * 50),
    "of 8, two of which have 2 seeds": ([1] * 8, [3, 2, 3, 5, 2, 3, 4, 3]),
}


def marked(means, deviations, counts):
    """For each sweep, which configurations are contenders."""
    rng = np.random.default_rng(0)
    return sweeps.contenders(sweeps.unequal(means, deviations, counts, SWEEPS, rng))


@pytest.mark.parametrize("case", TIES)
def test_the_truly_best_is_marked_in_95_percent_of_sweeps(case):
    rate = marked(*TIES[case])[:, 0].mean()
    assert rate >= 0.95


@pytest.mark.parametrize("case", LEADS)
def test_one_that_is_10_deviations_ahead_stands_alone_in_85_percent(case):
    deviations, counts = LEADS[case]
    marks = marked([10] + [0] * (len(counts) - 1), deviations, counts)
    rate = (marks[:, 0] & (marks.sum(axis=1) == 1)).mean()
    assert rate >= 0.85


@pytest.mark.parametrize(("stat", "runs"), [("mean", 3), ("iqm", 8)])
def test_compare_keeps_both_promises_on_whole_runs(stat, runs):
    rng = np.random.default_rng(1)

    def marks(lead):
        values = rng.normal([[lead], [0], [0], [0]], [[1], [0.5], [1], [0.7]], (4, runs))
        sweep = [run for lr, each in enumerate(values) for run in seeds(each, "return", lr=lr)]
        return {group.params["lr"] for group in compare(sweep, stat=stat).groups if group.contender}

    assert np.mean([0 in marks(0) for _ in range(80)]) >= 0.95
    assert np.mean([marks(10) == {0} for _ in range(20)]) >= 0.85


def assert_honest(rates):
    assert min(rates.interval_covers, rates.gaps_cover, rates.keeps_the_best) >= 0.95 - CHANCE
    assert rates.names_a_winner <= 0.05 + CHANCE


@pytest.mark.parametrize("stat", ["mean", "iqm"])
@pytest.mark.parametrize("design", sweeps.DESIGNS)
def test_intervals_cover_and_ties_name_no_winner(design, stat):
    rng = np.random.default_rng(0)
    for count, runs in ((2, 2), (2, 3), (4, 3), (2, 5), (3, 8)):
        sweep = sweeps.simulated(sweeps.DESIGNS[design], [0] * count, runs, stat, SWEEPS, rng)
        assert_honest(sweeps.rates(sweep))


@pytest.mark.parametrize("scheme", ["2 folds, 5 times", "30 shuffles, testing on 30%"])
def test_repeated_cross_validation_names_no_winner_in_a_tie(scheme):
    rng = np.random.default_rng(0)
    assert_honest(sweeps.rates(*sweeps.cross_validated(scheme, "mean", SWEEPS, rng, size=100)))


def test_shared_seeds_are_paired_where_that_helps_and_cost_nothing_elsewhere():
    def alone(design, count, runs, lead):
        rng, means = np.random.default_rng(0), [lead] + [0] * (count - 1)
        marks = sweeps.contenders(sweeps.simulated(design, means, runs, "mean", 500, rng))
        return (marks.sum(-1) == 1).mean()

    assert alone(sweeps.Design(seed_effect=10), 2, 3, 8) > 0.95
    assert alone(sweeps.Design(seed_effect=10, loses_a_run=True), 4, 10, 10) > 0.95
    assert alone(sweeps.Design(), 24, 3, 10) > 0.85


@pytest.mark.parametrize(("lead", "rivals"), [(0.5, 1), (1, 3), (3, 1)])
def test_the_advised_seeds_likely_settle_the_verdict_and_are_not_far_too_many(lead, rivals):
    rng = np.random.default_rng(0)
    assert 0.75 < sweeps.settled_with_advised_seeds(lead, rivals, 1000, rng) < 0.95
    assert sweeps.settled_with_advised_seeds(lead, rivals, 200, rng, pilot=3) > 0.5


@pytest.mark.parametrize("reshuffles", [True, False])
def test_folds_that_are_repeated_with_seeds_are_not_taken_for_new_data(reshuffles):
    rng, winners = np.random.default_rng(0), 0
    for _ in range(40):
        # What Nadeau and Bengio assume: the luck of the data set is shared by all of its folds.
        luck = rng.normal(0, 0.5, (2, 1, 1)) + rng.normal(size=(2, 5, 6 if reshuffles else 1))
        values = luck + rng.normal(0, 0.01, (2, 5, 6))
        runs = [
            view({"score": value}, {"model": model, "fold": fold, "seed": seed})
            for (model, fold, seed), value in np.ndenumerate(values)
        ]
        winners += not compare(runs, over="fold", test_train_ratio=0.25).groups[1].contender
    assert winners <= 5
