import os
import subprocess
import sys

import pytest

from tests.support import ROOT, need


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
        ],
        cwd=ROOT,
        env={**os.environ, "KERAS_BACKEND": backend},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
