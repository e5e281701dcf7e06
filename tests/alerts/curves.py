"""Simulated trainings, healthy and with a planted fault, for the tests and the benchmark."""

from array import array

import numpy as np

from mlmetrics import RunView
from mlmetrics._model.history import over_columns

START = 1_700_000_000.0


def _autocorrelated(rng, count):
    kernel = 0.95 ** np.arange(120)
    return np.convolve(rng.normal(size=count + 119), kernel, "valid") / np.linalg.norm(kernel)


# Each turns a smooth curve into a noisy one.
NOISES = {
    "normal, 2%": lambda rng, y: y + 0.02 * y[-1] * rng.normal(size=len(y)),
    "log-normal, 0.1": lambda rng, y: y * rng.lognormal(0, 0.1, len(y)),
    "log-normal, 0.3": lambda rng, y: y * rng.lognormal(0, 0.3, len(y)),
    "log-normal, 1": lambda rng, y: y * rng.lognormal(0, 1, len(y)),
    "gamma, 8": lambda rng, y: y * rng.gamma(8, 1 / 8, len(y)),
    "exponential": lambda rng, y: y * rng.exponential(1, len(y)),
    "added log-normal": lambda rng, y: y + 0.05 * y[-1] * rng.lognormal(0, 0.8, len(y)),
    "Student's t, 5": lambda rng, y: y * np.exp(0.05 * rng.standard_t(5, len(y))),
    "autocorrelated": lambda rng, y: y * np.exp(0.1 * _autocorrelated(rng, len(y))),
}


def smooth_loss(rng, count):
    """A power law, an exponential, a schedule that drops twice, or one with warm restarts."""
    x, floor, fall = np.arange(1, count + 1) / count, rng.uniform(0.1, 3), rng.uniform(1, 8)
    decay = np.exp(-x * rng.uniform(3, 20))
    shapes = [
        (1 + x * 100) ** -rng.uniform(0.3, 1),
        decay,
        0.7 * decay + 0.2 * (x < 0.5) + 0.1 * (x < 0.75),
        decay + 0.08 * floor / fall * (1 + np.cos(np.pi * (x * 3 % 1))) / 2,
    ]
    return floor + fall * shapes[rng.integers(len(shapes))]


def step_seconds(rng, count):
    """Skewed step times, with a slow start and a regular pause. Also the steps that validate."""
    pace, every = 10 ** rng.uniform(-0.7, 0.5), int(rng.integers(count // 20, count // 4))
    seconds = pace * rng.lognormal(0, rng.uniform(0.02, 0.4), count)
    seconds[:2] += rng.uniform(0, 200)
    validated = np.arange(every, count, every)
    pause = min(rng.uniform(0.05, 0.8) * every * pace, 240)
    seconds[validated] += pause * rng.uniform(0.9, 1.1, len(validated))
    return seconds, validated


def history(steps, values, times):
    columns = zip("qdd", (steps, values, times), strict=True)
    return over_columns(*(array(code, np.asarray(c, code).tobytes()) for code, c in columns))


def view_of(loss, seconds=None, validated=(), **others):
    """A run whose step `i + 1` has `loss[i]`. Validation is logged after its pause."""
    steps = np.arange(1, len(loss) + 1)
    times = START + np.cumsum(np.ones(len(loss)) if seconds is None else seconds)
    points = {name: history(steps, each, times) for name, each in {"loss": loss, **others}.items()}
    if len(validated):
        points["val/loss"] = history(validated, loss[validated], times[validated] - 1e-3)
    return RunView.from_points("job", "run", points)


def healthy(rng, noise, count):
    loss = NOISES[noise](rng, smooth_loss(rng, count))
    norm = NOISES[noise](rng, np.linspace(1, rng.uniform(0.3, 3), count))
    return view_of(loss, *step_seconds(rng, count), grad_norm=norm)


def faulty(rng, noise, count, kind, size):
    """A run with one fault, and the step at which that begins."""
    smooth, (seconds, validated) = smooth_loss(rng, count), step_seconds(rng, count)
    at = int(rng.integers(count // 5, count * 2 // 3))
    if kind == "diverged":
        smooth[at:] += (size * smooth[0] - smooth[at:]) * np.minimum(np.arange(count - at) / 50, 1)
    loss = NOISES[noise](rng, smooth)
    if kind == "spike":
        loss[at] = size * smooth[at]
    elif kind == "stall":
        seconds[at] += size
    elif kind == "slowdown":
        seconds[at:] *= size
    return view_of(loss, seconds, validated), at + 1
