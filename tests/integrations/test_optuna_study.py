"""The study in integrations/examples/optuna, with real frameworks and a real Pushgateway."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import mlmetrics
from tests.support import ROOT, need, until


def test_the_study_prunes_survives_a_crash_and_a_kill_and_names_the_best(gateway):
    need("optuna", "keras", "torch", "tensorflow", "sklearn")
    trials = [
        ("pytorch", 2e-6, 64),  # Far from converging when it is killed, and has no rival yet.
        ("keras", 0.03, 128),
        ("pytorch", 0.01, 0),  # Crashes.
        ("tensorflow", 0.02, 64),
        ("pytorch", 1e-6, 256),  # Hardly learns.
    ]
    command = [
        sys.executable,
        ROOT / "integrations/examples/optuna/study.py",
        gateway.url,
        "--trials=5",
    ]
    for framework, rate, size in trials:
        params = {"framework": framework, "learning_rate": rate, "batch_size": size}
        command += ["--enqueue", json.dumps(params)]
    reader = mlmetrics.read(gateway.url)
    with (
        open("errors", "w") as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True) as study,
    ):
        try:
            victim = int(re.match(r"trial-0 is process (\d+)", study.stdout.readline())[1])
            until(lambda: any("val/loss" in run.metrics for run in reader.runs()), timeout=120)
            os.kill(victim, signal.SIGKILL)
            out = study.communicate(timeout=280)[0]
        finally:
            study.send_signal(signal.SIGINT)
    assert study.returncode == 0, out + Path("errors").read_text()

    states = re.findall(r"^trial-\d +(complete|pruned|fail) ", out, re.MULTILINE)
    until(lambda: reader.runs()[0].state != "running")  # Its heartbeat takes seconds to be missed.
    runs = reader.runs()
    assert [run.params["framework"] for run in runs] == [trial[0] for trial in trials]
    assert (states[0], runs[0].state) == ("fail", "lost")
    assert (states[1], runs[1].state) == ("complete", "stopped")
    assert runs[1].stop_reason.startswith("Plateau")
    assert (states[2], runs[2].state) == ("fail", "failed")
    # Whether this one is pruned depends on the epochs that the study happened to see.
    assert states[3] in ("complete", "pruned")
    assert runs[3].metrics["val/loss"].min < 1
    assert (states[4], runs[4].state) == ("pruned", "terminated")

    completed = [run for run, state in zip(runs, states, strict=True) if state == "complete"]
    best = min(completed, key=lambda run: run.metrics["val/loss"].min)
    value = best.metrics["val/loss"].min
    assert value < 0.5
    assert f"The best is {best.run_id} of job {best.job}: val/loss {value:.4f}" in out


def test_the_study_says_in_one_line_that_its_gateway_is_down(gateway):
    need("optuna")
    gateway.stop()
    command = [sys.executable, ROOT / "integrations/examples/optuna/study.py", gateway.url]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.startswith(f"The Pushgateway cannot be read: {gateway.url}")
