"""Seeded simulations of sweeps with normal noise. With -s, they print the rates in the docs."""

import pytest

from mlmetrics.analysis import compare
from tests.support import require
from tests.support.views import seeds

np = require("numpy")
require("scipy")
from mlmetrics.analysis._statistics import Sample, ruled_out  # noqa: E402

SWEEPS = 2000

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
    rng, counts = np.random.default_rng(0), np.array(counts)
    shape = SWEEPS, len(counts)
    centers = rng.normal(means, deviations / np.sqrt(counts), shape)
    spreads = deviations * np.sqrt(rng.chisquare(counts - 1, shape) / (counts - 1))
    sweeps = (list(map(Sample, *each, counts)) for each in zip(centers, spreads, strict=True))
    return np.array([~ruled_out(sweep, 0.95).any(axis=1) for sweep in sweeps])


@pytest.mark.parametrize("case", TIES)
def test_the_truly_best_is_marked_in_95_percent_of_sweeps(case):
    rate = marked(*TIES[case])[:, 0].mean()
    print(f"{case}: {rate:.1%}")
    assert rate >= 0.95


@pytest.mark.parametrize("case", LEADS)
def test_one_that_is_10_deviations_ahead_stands_alone_in_85_percent(case):
    deviations, counts = LEADS[case]
    marks = marked([10] + [0] * (len(counts) - 1), deviations, counts)
    rate = (marks[:, 0] & (marks.sum(axis=1) == 1)).mean()
    print(f"{case}: {rate:.1%}")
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
