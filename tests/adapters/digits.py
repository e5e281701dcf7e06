"""One softmax regression on the digits, and the metrics that it must give, worked out in numpy."""

import sys
from dataclasses import dataclass

import pytest

from tests.support import pairs, require

np = require("numpy")

RATE, DECAY = 0.5, 0.99  # step s uses RATE * DECAY ** (s - 1)


@dataclass
class Task:
    """By default 45 steps an epoch. The last batches, of 29 and of 8, are uneven."""

    samples: int = 1437
    batch_size: int = 32
    epochs: int = 3

    def __post_init__(self):
        x, y = require("sklearn.datasets").load_digits(return_X_y=True)
        x = (x / 16).astype("float32")
        self.x, self.y = x[: self.samples], y[: self.samples]
        self.val_x, self.val_y = x[1437:], y[1437:]
        self.weights = np.random.default_rng(0).normal(0, 0.1, (64, 10)).astype("float32")
        self.train = self._batches(self.x, self.y)
        self.val = self._batches(self.val_x, self.val_y)

    def _batches(self, x, y):
        size = self.batch_size
        return [(x[i : i + size], y[i : i + size]) for i in range(0, len(x), size)]


def reference(task, every_n_steps=10, accumulate=1):
    """Each metric's (step, value) pairs, in float64 and with no help from the package."""
    weights, bias = task.weights.astype("float64"), np.zeros(10)
    expected, window, gradients, step = {}, [], [], 0

    def forward(x, y):
        logits = x @ weights + bias
        p = np.exp(logits - logits.max(1, keepdims=True))
        p /= p.sum(1, keepdims=True)
        return p, np.stack([-np.log(p[np.arange(len(y)), y]), p.argmax(1) == y], axis=1)

    def put(name, value):
        expected.setdefault(name, []).append((step, float(value)))

    def put_means(scope, samples):
        for name, mean in zip(("loss", "accuracy"), np.concatenate(samples).mean(0), strict=True):
            put(scope + name, mean)

    for epoch in range(task.epochs):
        seen = []
        for index, (x, y) in enumerate(task.train):
            p, samples = forward(x, y)
            seen.append(samples)
            window.append(samples)
            gradients.append((x, (p - np.eye(10)[y]) / len(y) / accumulate))
            if len(gradients) == accumulate:
                rate = RATE * DECAY**step
                weights -= rate * sum(x.T @ g for x, g in gradients)
                bias -= rate * sum(g.sum(0) for _, g in gradients)
                gradients, step = [], step + 1
            recorded = expected.get("learning_rate", [(0, 0)])[-1][0]
            if step != recorded and (step % every_n_steps == 0 or index == len(task.train) - 1):
                put_means("train/batch_", window)
                put("learning_rate", rate)
                window = []
        put_means("train/", seen)
        put("epoch", epoch + 1)
        put_means("val/", [forward(task.val_x, task.val_y)[1]])
    return expected


def steps(view, name):
    return [point.step for point in view.history(name)]


def values(view, name):
    return [point.value for point in view.history(name)]


# Only some frameworks show these timings. tests/alerts checks them there.
WHERE_SEEN = {"perf/data_wait_fraction", "perf/slowest_rank", "perf/slowest_rank_ratio"}


def assert_matches(view, expected):
    """The same names and steps, and values within 1e-4. Of `perf/`, only that it is there."""
    speeds = {"perf/steps_per_second", "perf/samples_per_second"}
    assert set(view.metrics) - WHERE_SEEN == set(expected) | speeds
    for name, points in expected.items():
        assert pairs(view.history(name)) == [
            (step, pytest.approx(value, rel=1e-4)) for step, value in points
        ], name
    for name in speeds:
        assert steps(view, name) == steps(view, "learning_rate")
        assert view.metrics[name].min > 0


def caught(kind):
    """The error types of a run whose framework let `kind` through to a handler, and had no hook."""
    return {kind} if sys.version_info >= (3, 12) else {kind, "Exception"}
