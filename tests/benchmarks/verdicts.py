"""How often intervals cover and verdicts err, in seeded simulations."""

import numpy as np

from tests.benchmarks import report
from tests.support import sweeps
from tests.support.sweeps import DESIGNS, SCHEMES, Design

SWEEPS, SEEDS, STATS = 4000, (2, 3, 4, 5, 10, 20), ("mean", "iqm")
# Three standard errors of a rate of 5%, since each figure is the worst of many.
CHANCE = round(300 * (0.05 * 0.95 / SWEEPS) ** 0.5, 1)


def report_worst(title, found, *, promised=True):
    print(title)
    least = {"at_least": 95 - CHANCE} if promised else {}
    most = {"at_most": 5 + CHANCE} if promised else {}
    columns = sweeps.Rates(*(100 * np.array(found).T))
    report("  an interval covers", columns.interval_covers.min(), "%", **least)
    report("  all gaps' intervals cover", columns.gaps_cover.min(), "%", **least)
    report("  a winner is named in a tie", columns.names_a_winner.max(), "%", **most)
    report("  the best stays a contender", columns.keeps_the_best.min(), "%", **least)


def tied(design, stat, rng, seeds=SEEDS, noise=None, truth=0.0):
    return [
        sweeps.rates(sweeps.simulated(design, [0] * count, n, stat, SWEEPS, rng, noise), truth)
        for count in (2, 8)
        for n in seeds
    ]


def main():
    rng = np.random.default_rng(0)
    print(f"The worst of 2 and 8 configurations with {SEEDS} seeds; {SWEEPS:,} sweeps each.")
    for stat in STATS:
        for name, design in DESIGNS.items():
            report_worst(f"{stat}, {name}", tied(design, stat, rng))
    for name in SCHEMES:
        for title, ratio in (("known", None), ("unknown", 1.0)):
            found = (sweeps.cross_validated(name, s, SWEEPS, rng, ratio=ratio) for s in STATS)
            report_worst(f"{name}, sizes {title}", [sweeps.rates(*each) for each in found])
    # The mean of an exponential is 1, and its interquartile mean 0.738.
    for stat, truth in zip(STATS, (1, 0.738), strict=True):
        found = tied(Design(), stat, rng, noise=rng.standard_exponential, truth=truth)
        report_worst(f"{stat}, skewed (exponential) noise", found, promised=False)
    for count in (2, 8, 24, 50):
        means = [10] + [0] * (count - 1)
        marked = sweeps.contenders(sweeps.simulated(Design(), means, 3, "mean", 1000, rng))
        alone = 100 * (marked.sum(-1) == 1).mean()
        report(f"One of {count} with 3 seeds, 10 deviations ahead, stands alone", alone, "%")
    for title, pilot in (("the true gaps", None), ("3 seeds", 3)):
        shares = [
            100 * sweeps.settled_with_advised_seeds(lead, rivals, 500, rng, pilot=pilot)
            for lead in (0.5, 1, 2)
            for rivals in (1, 3)
        ]
        report(f"seeds_needed, from {title}, settles it: at worst", min(shares), "%")
        report("  at best", max(shares), "%")


if __name__ == "__main__":
    main()
