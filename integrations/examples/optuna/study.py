"""An Optuna study whose search space includes the framework.

Each trial is a process of train.py, and all that the study learns of it comes from a Pushgateway:

    python study.py localhost:9091 --trials 20
"""

import argparse
import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import optuna

import mlmetrics

METRIC = "val/loss"
SECONDS_BETWEEN_LOOKS = 0.5


class TrialFailed(Exception):
    pass


def objective(gateway, reader, trial):
    trial.suggest_categorical("framework", ["keras", "pytorch", "tensorflow"])
    trial.suggest_float("learning_rate", 1e-6, 1e-1, log=True)
    trial.suggest_int("batch_size", 16, 256)
    job, run_id = trial.study.study_name, f"trial-{trial.number}"
    command = [sys.executable, Path(__file__).with_name("train.py")]
    command += [f"--{name}={value}" for name, value in trial.params.items()]
    settings = {
        "MLMETRICS_PUSHGATEWAY": gateway,
        "MLMETRICS_JOB": job,
        "MLMETRICS_RUN_ID": run_id,
        "MLMETRICS_INTERVAL": str(SECONDS_BETWEEN_LOOKS),
    }
    with subprocess.Popen(command, env={**os.environ, **settings}) as process:
        print(f"{run_id} is process {process.pid}: {trial.params}", flush=True)
        try:
            run = follow(trial, process, partial(reader.run, run_id, job))
        finally:
            process.terminate()  # A run that gets SIGTERM pushes its last state first.
    # One that was killed had no last word: it reads as running, and soon as lost.
    if run is None or run.state not in ("finished", "stopped"):
        raise TrialFailed(f"{run_id} died; the gateway has it as {run.state if run else 'absent'}")
    if METRIC not in run.metrics or run.metrics[METRIC].min is None:
        raise TrialFailed(f"{run_id} has no finite {METRIC} ({run.stop_reason})")
    return run.metrics[METRIC].min


def follow(trial, process, look):
    """Report the run's progress until its process ends. Gives the last view of it, if any."""
    run, reported = None, 0
    while True:
        ended = process.poll() is not None  # Asked first, so that the look is the final one.
        with suppress(LookupError, ConnectionError):  # Not there yet, or the gateway restarts.
            run = look()
        summary = run.metrics.get(METRIC) if run else None
        # A gateway keeps only the latest point, but its minimum covers those that were missed.
        # The count is the epoch, which unlike the step does not depend on the batch size.
        if summary and summary.min is not None and summary.count > reported:
            reported = summary.count
            trial.report(summary.min, reported)
            if trial.should_prune() and run.state == "running" and not ended:
                raise optuna.TrialPruned(f"{METRIC} is {summary.min:.4f} at epoch {reported}")
        if ended:
            return run
        time.sleep(SECONDS_BETWEEN_LOOKS)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("gateway", help="the Pushgateway's URL")
    parser.add_argument("--trials", type=int, default=12)
    parser.add_argument("--jobs", type=int, default=1, help="trials to run at once")
    parser.add_argument(
        "--enqueue", type=json.loads, action="append", default=[], help="params to try, as JSON"
    )
    args = parser.parse_args()
    try:
        reader = mlmetrics.read(args.gateway)
        reader.runs()
    except (OSError, ValueError) as error:
        sys.exit(f"The Pushgateway cannot be read: {error}")

    study = optuna.create_study(
        study_name=time.strftime("digits-%Y%m%d-%H%M%S"),
        direction="minimize",
        # Unlike the median pruner, this one does not need all trials to report the same epochs.
        pruner=optuna.pruners.SuccessiveHalvingPruner(min_resource=2, reduction_factor=2),
    )
    for params in args.enqueue:
        study.enqueue_trial(params)
    run_trial = partial(objective, args.gateway, reader)
    study.optimize(run_trial, args.trials, n_jobs=args.jobs, catch=TrialFailed)

    for trial in study.trials:
        value = "" if trial.value is None else f"{trial.value:.4f}"
        print(f"trial-{trial.number:<3} {trial.state.name.lower():8} {value:7} {trial.params}")
    if not study.get_trials(states=[optuna.trial.TrialState.COMPLETE]):
        sys.exit("No trial was completed.")
    best = study.best_trial
    print(f"The best is trial-{best.number} of job {study.study_name}: {METRIC} {best.value:.4f}")


if __name__ == "__main__":
    main()
