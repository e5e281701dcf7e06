import os
import subprocess
import sys

import pytest

import mlmetrics
from tests.support import ROOT, need, pairs, run_script


@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_the_keras_tests_pass_on_the_other_backends(backend):
    need("keras", backend)
    # Eager torch takes minutes over 100,000 batches. The test of a worn total covers it.
    chosen = "not 100_000" if backend == "torch" else ""
    # Keras chooses its backend once for a process.
    result = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-k",
            chosen,
            "-pno:cacheprovider",
            "tests/adapters/test_keras.py",
            "tests/adapters/test_keras_scripts.py",
        ],
        cwd=ROOT,
        env={**os.environ, "KERAS_BACKEND": backend},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr


def test_mirrored_replicas_give_the_values_of_the_whole_batch():
    need("keras", "tensorflow")
    result = run_script("""
        import keras, numpy as np, tensorflow as tf
        from mlmetrics.adapters.keras import MetricsCallback

        (cpu,) = tf.config.list_physical_devices("CPU")
        halves = [tf.config.LogicalDeviceConfiguration()] * 2
        tf.config.set_logical_device_configuration(cpu, halves)
        with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
            model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, use_bias=False)])
            model.compile("sgd", "mae")
        y = np.arange(8.0)[:, None]
        model.fit(y * 0, y, 2, shuffle=False, callbacks=[MetricsCallback(every_n_steps=2)])
    """)
    assert "Traceback" not in result.stderr
    (view,) = mlmetrics.read().runs()
    assert pairs(view.history("train/batch_loss")) == [(2, 1.5), (4, 5.5)]
