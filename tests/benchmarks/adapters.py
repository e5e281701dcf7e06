"""The time that each adapter, at its defaults, adds to a real training step of about 10 ms.

    python -m tests.benchmarks.adapters [--seconds 15] [--processes 7] [--cpu] [NAME ...]

Short stretches of training with and without the adapter alternate, and a process gives the median
ratio of neighbours, so that a slow moment of the machine falls on both. Processes differ by more
than an adapter costs, so the figure is the median of several. It includes what the framework itself
does differently once it has a hook, which the `bare` cases show alone. A Pushgateway is attached.
A process has one core: on several, where the framework's threads land matters more than any hook.
`--cpu` takes the process's CPU time in place of the time that passes, for a machine that is busy.
"""

import argparse
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial

import numpy as np

import mlmetrics
from tests.benchmarks import report
from tests.support import ROOT
from tests.support.servers import Gateway

WIDTH, STEPS, STEP_SECONDS = 512, 20, 0.010
clock = time.process_time if "--cpu" in sys.argv else time.perf_counter


def batch(size):
    random = np.random.default_rng(0)
    return random.normal(size=(size, WIDTH)).astype("float32"), random.integers(10, size=size)


def pytorch(size, bare=False):
    """Like the others, gives a function that trains and returns the seconds of one step."""
    import torch
    from torch import nn

    from mlmetrics.adapters.torch import Loop

    layers = [part for _ in range(2) for part in (nn.Linear(WIDTH, WIDTH), nn.ReLU())]
    model = nn.Sequential(*layers, nn.Linear(WIDTH, 10))
    optimizers = [torch.optim.SGD(model.parameters(), lr=1e-3) for _ in range(2)]
    batches = [tuple(map(torch.tensor, batch(size)))] * STEPS
    if bare:
        optimizers[True].register_step_pre_hook(lambda *_: None)
        optimizers[True].register_step_post_hook(lambda *_: None)
    else:
        loop = Loop(optimizers[True])

    def train(adapter):
        optimizer, start = optimizers[adapter], clock()
        for x, y in loop.train(batches) if adapter and not bare else batches:
            logits = model(x)
            loss = nn.functional.cross_entropy(logits, y)
            accuracy = (logits.argmax(1) == y).float().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if adapter and bare:
                loss.item(), accuracy.item()
            elif adapter:
                loop.log(loss=loss, accuracy=accuracy)
        return (clock() - start) / STEPS

    return train


def initial_weights():
    random = np.random.default_rng(0)
    return [random.normal(0, 0.05, (WIDTH, n)).astype("float32") for n in (WIDTH, WIDTH, 10)]


def jax_loop(size):
    import jax

    from mlmetrics.adapters.loop import Loop

    def forward(weights, x, y):
        logits = jax.nn.relu(jax.nn.relu(x @ weights[0]) @ weights[1]) @ weights[2]
        loss = -(jax.nn.log_softmax(logits) * jax.nn.one_hot(y, 10)).sum(1).mean()
        return loss, (logits.argmax(1) == y).mean()

    @jax.jit
    def step(weights, x, y):
        metrics, gradients = jax.value_and_grad(forward, has_aux=True)(weights, x, y)
        return [w - 1e-3 * g for w, g in zip(weights, gradients, strict=True)], metrics

    batches, loop = [jax.device_put(batch(size))] * STEPS, Loop()
    initial = jax.device_put(initial_weights())

    def train(adapter):
        weights, start = initial, clock()
        for x, y in loop.train(batches) if adapter else batches:
            weights, (loss, accuracy) = step(weights, x, y)
            if adapter:
                loop.log(loss=loss, accuracy=accuracy)
        jax.block_until_ready(weights)
        return (clock() - start) / STEPS

    return train


def session(size, bare=False):
    import tensorflow as tf

    from mlmetrics.adapters.tensorflow import MetricsHook

    v1, sessions = tf.compat.v1, []

    class Fetcher(v1.train.SessionRunHook):
        def __init__(self, *tensors):
            self.tensors = tensors

        def before_run(self, run_context):
            return v1.train.SessionRunArgs(self.tensors)

    for adapter in (False, True):
        with tf.Graph().as_default():
            x, y = v1.placeholder(tf.float32, (None, WIDTH)), v1.placeholder(tf.int64, (None,))
            weights = list(map(tf.Variable, initial_weights()))
            logits = tf.nn.relu(tf.nn.relu(x @ weights[0]) @ weights[1]) @ weights[2]
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, logits))
            accuracy = tf.reduce_mean(tf.cast(tf.equal(tf.argmax(logits, 1), y), tf.float32))
            step = v1.train.get_or_create_global_step()
            update = v1.train.GradientDescentOptimizer(1e-3).minimize(loss, step)
            # Both sides work out the metrics, as they do in the other frameworks.
            train_op = tf.group(update, loss, accuracy)
            if bare:
                hook = Fetcher(loss, accuracy, tf.shape(x)[0], step)
            else:
                hook = MetricsHook(
                    {"loss": loss, "accuracy": accuracy},
                    train_op=train_op,
                    batch_size=tf.shape(x)[0],
                    steps_per_epoch=STEPS,
                    learning_rate=1e-3,
                )
            monitored = v1.train.MonitoredSession(hooks=[hook] if adapter else [])
            sessions.append((monitored, train_op, dict(zip((x, y), batch(size), strict=True))))

    def train(adapter):
        monitored, train_op, feed = sessions[adapter]
        start = clock()
        for _ in range(STEPS):
            monitored.run(train_op, feed)
        return (clock() - start) / STEPS

    return train


def keras_fit(size, bare=False):
    import keras

    from mlmetrics.adapters.keras import MetricsCallback

    layers = [keras.layers.Dense(WIDTH, activation="relu") for _ in range(2)]
    model = keras.Sequential([keras.Input((WIDTH,)), *layers, keras.layers.Dense(10)])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(1e-3), loss, metrics=["sparse_categorical_accuracy"])
    x, y = batch(size * STEPS)

    class Timer(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            ends.append(clock())

    class Empty(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            pass

    callback = Empty if bare else MetricsCallback

    def train(adapter):
        # The first epoch is left out: it has what happens once in a fit.
        ends.clear()
        callbacks = [callback(), Timer()] if adapter else [Timer()]
        model.fit(x, y, size, epochs=3, shuffle=False, verbose=0, callbacks=callbacks)
        return (ends[-1] - ends[0]) / (2 * STEPS)

    ends = []
    return train


CASES = {
    "pytorch": ("PyTorch Loop", pytorch),
    "bare-pytorch": ("  empty optimizer hooks, and item()", partial(pytorch, bare=True)),
    "jax": ("Loop in JAX", jax_loop),
    "tensorflow": ("TensorFlow MetricsHook", session),
    "bare-tensorflow": ("  a hook that only fetches", partial(session, bare=True)),
    "keras-tensorflow": ("Keras on TensorFlow", keras_fit),
    "bare-keras-tensorflow": ("  an empty batch callback", partial(keras_fit, bare=True)),
    "keras-jax": ("Keras on JAX", keras_fit),
    "keras-torch": ("Keras on torch", keras_fit),
}
TARGETS = {"pytorch": 1, "jax": 1, "keras-tensorflow": 2, "keras-jax": 2, "keras-torch": 2}


def calibrated(make):
    """`make` with the batch size at which a step takes about STEP_SECONDS."""
    size = 256
    for _ in range(8):
        train = make(size)
        # The best of a few seconds, as a busy moment would choose too small a batch.
        seconds, deadline = math.inf, time.monotonic() + 3
        train(False)
        while time.monotonic() < deadline:
            seconds = min(seconds, train(False))
        if abs(seconds / STEP_SECONDS - 1) < 0.1:
            break
        size = max(1, round(size * STEP_SECONDS / seconds))
    return train


def measure(name, seconds):
    """The percentage added, and the milliseconds of a step without the adapter."""
    train = calibrated(CASES[name][1])
    train(True)
    ratios, plain, deadline = [], [], time.monotonic() + seconds
    while len(ratios) < 6 or time.monotonic() < deadline:
        first = len(ratios) % 2 == 0
        times = {adapter: train(adapter) for adapter in (first, not first)}
        ratios.append(100 * (times[True] / times[False] - 1))
        plain.append(times[False])
    assert name.startswith("bare-") or mlmetrics.current_run().stats().logged > 2 * len(ratios)
    return statistics.median(ratios), 1000 * statistics.median(plain)


def apart(name, seconds, directory, gateway):
    env = {"MLMETRICS_DIR": directory, "MLMETRICS_PUSHGATEWAY": gateway.url}
    env["KERAS_BACKEND"] = name.partition("keras-")[2] or "tensorflow"
    env["PYTHONFAULTHANDLER"] = "1"
    command = [sys.executable, "-m", __spec__.name, name, "--here", f"--seconds={seconds}"]
    command += ["--cpu"] if "--cpu" in sys.argv else []
    done = subprocess.run(command, cwd=ROOT, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, f"{name}: status {done.returncode}\n{done.stdout}{done.stderr}"
    return [float(figure) for figure in done.stdout.split()[-2:]]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(CASES))
    parser.add_argument("--seconds", type=float, default=15, help="for each process")
    parser.add_argument("--processes", type=int, default=7, help="for each adapter")
    parser.add_argument("--cpu", action="store_true", help="measure CPU time")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.here:
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
        return print(*measure(*arguments.names, arguments.seconds))
    with tempfile.TemporaryDirectory() as directory, Gateway(directory) as gateway:
        medians = {}
        for name in arguments.names or CASES:
            each = [
                apart(name, arguments.seconds, directory, gateway)
                for _ in range(arguments.processes)
            ]
            added, steps = zip(*each, strict=True)
            step, spread = statistics.median(steps), f"{min(added):.1f} to {max(added):.1f}"
            label = f"{CASES[name][0]}: added to a {step:.1f} ms step ({spread})"
            medians[name] = statistics.median(added)
            report(label, medians[name], "%", at_most=TARGETS.get(name))
            if name == "bare-tensorflow" and "tensorflow" in medians:
                beyond = medians["tensorflow"] - medians[name]
                report("  MetricsHook beyond that", beyond, "points", at_most=0.5)


if __name__ == "__main__":
    main()
