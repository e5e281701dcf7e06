"""Seeded simulations of thousands of sweeps at once, through the statistics that `compare` uses."""

from typing import NamedTuple

import numpy as np

from mlmetrics.analysis._statistics import Method, Sample, Sweep, seeds_needed


class Design(NamedTuple):
    """How a sweep's runs relate. Effects are deviations, beside a run's own noise of 1."""

    shares_seeds: bool = True
    # Of a seed on every configuration, and of a seed on one configuration's every task.
    seed_effect: float = 0.0
    model_effect: float = 0.0
    # The scale of each task.
    tasks: tuple[float, ...] = (1.0,)
    # Whether every second configuration lacks a run, unless it has only two.
    loses_a_run: bool = False
    # How many times as noisy the first configuration is.
    first_noise: float = 1.0


DESIGNS = {
    "own seeds": Design(shares_seeds=False),
    "own seeds, one noisy": Design(shares_seeds=False, first_noise=10),
    "shared seeds that do nothing": Design(),
    "shared seeds with some effect": Design(seed_effect=1),
    "shared seeds with much effect": Design(seed_effect=10),
    "shared seeds, one noisy": Design(seed_effect=1, first_noise=10),
    "shared seeds, a run lost": Design(seed_effect=2, loses_a_run=True),
    "3 tasks": Design(tasks=(1, 1, 1)),
    "3 tasks, one of 100 times the scale": Design(tasks=(100, 1, 1), shares_seeds=False),
    "3 tasks of one model": Design(tasks=(1, 1, 1), model_effect=3),
    "3 tasks, a run lost": Design(tasks=(1, 1, 1), seed_effect=1, loses_a_run=True),
}


def simulated(design, means, seeds, stat, sweeps, rng, noise=None):
    """A batch of sweeps. `noise` takes a shape, and is the standard normal by default."""
    noise = noise or rng.standard_normal
    shared = design.seed_effect * rng.standard_normal((sweeps, len(design.tasks), seeds))
    samples = []
    for index, mean in enumerate(means):
        own = noise(shared.shape) * (design.first_noise if index == 0 else 1)
        own += design.model_effect * rng.standard_normal((sweeps, 1, seeds))
        values = (mean + (shared + own) * np.array(design.tasks)[:, None]).reshape(sweeps, -1)
        first = 0 if design.shares_seeds else index * seeds
        places = [(t, first + s) for t in range(len(design.tasks)) for s in range(seeds)]
        lost = int(design.loses_a_run and index % 2 and seeds > 2)
        samples.append(Sample(values[:, lost:], tuple(places[lost:])))
    return Sweep(samples, Method(stat=stat))


def contenders(sweep):
    gaps = sweep.between_all()
    return ~(gaps.gap > gaps.margin).any(-1)


class Rates(NamedTuple):
    """With all configurations tied, the share of sweeps in which something happened."""

    interval_covers: float
    gaps_cover: float  # all of them at once
    names_a_winner: float
    keeps_the_best: float


def rates(sweep, truth=0.0):
    gaps, marked = sweep.against(0), contenders(sweep)
    return Rates(
        (abs(sweep.center - truth) <= sweep.half_widths()).mean(),
        (abs(gaps.gap) <= gaps.margin).all(-1).mean(),
        (marked.sum(-1) == 1).mean(),
        marked[:, 0].mean(),
    )


def unequal(means, deviations, counts, sweeps, rng):
    """Sweeps in which each configuration has its own noise and its own number of its own seeds."""
    samples = [
        Sample(rng.normal(mean, sd, (sweeps, n)), tuple((0, 1000 * index + s) for s in range(n)))
        for index, (mean, sd, n) in enumerate(zip(means, deviations, counts, strict=True))
    ]
    return Sweep(samples, Method())


# The share of the data that a split tests on, and how many disjoint splits follow each shuffle.
SCHEMES = {
    "5 folds": (0.2, 5, 1),
    "5 folds, 10 times": (0.2, 5, 10),
    "2 folds, 5 times": (0.5, 2, 5),
    "30 shuffles, testing on 30%": (0.3, 1, 30),
}


def cross_validated(scheme, stat, sweeps, rng, *, ratio=None, size=200):
    """Two equally good classifiers, each a threshold on its own column, and their true accuracy."""
    share, folds, shuffles = SCHEMES[scheme]
    labels, tested = np.arange(size) % 2 == 1, round(size * share)
    columns = labels + rng.standard_normal((sweeps, 2, size))
    scores = []
    for _ in range(shuffles):
        for test in rng.permutation(size)[: folds * tested].reshape(folds, tested):
            trains = ~np.isin(np.arange(size), test)
            cut = sum(columns[..., trains & (labels == y)].mean(-1) for y in (False, True)) / 2
            scores.append(((columns[..., test] > cut[..., None]) == labels[test]).mean(-1))
    scores = np.stack(scores, -1)
    places = tuple((0, fold) for fold in range(scores.shape[-1]))
    method = Method(stat=stat, overlap=ratio or share / (1 - share), always_pairs=True)
    return Sweep([Sample(scores[:, n], places) for n in (0, 1)], method), scores.mean()


def settled_with_advised_seeds(lead, rivals, sweeps, rng, *, pilot=None, stat="mean"):
    """The share of sweeps that name the true winner, with as many seeds as were advised.

    The advice is from the true gaps and noise, or else from an unsettled sweep of `pilot` seeds.
    """
    means, method = [lead] + [0] * rivals, Method(stat=stat)
    gaps, noises = np.full((sweeps, rivals), lead), np.full((sweeps, rivals), 2**0.5)
    if pilot:
        first = simulated(Design(), means, pilot, stat, sweeps, rng)
        between, is_open = first.between_all(), contenders(first).sum(-1) > 1
        rows, leader = np.flatnonzero(is_open), first.center.argmax(-1)[is_open]
        others = np.arange(len(means)) != leader[:, None]
        gaps, noises = (
            each[rows, leader][others].reshape(-1, rivals) for each in (between.gap, between.noise)
        )
    advised = seeds_needed(gaps, noises, pilot or 2, method, len(means), baseline=False)
    settled = 0
    for seeds, count in zip(*np.unique(advised, return_counts=True), strict=True):
        marked = contenders(simulated(Design(), means, int(seeds), stat, int(count), rng))
        settled += (marked[:, 0] & (marked.sum(-1) == 1)).sum()
    return settled / len(advised)
