"""The Experiment whose collector is `mlmetrics export`, on a real gateway and Katib's servicer."""

import os
import re
import subprocess
import sys

import mlmetrics
from tests.legacy.test_katib import EXPERIMENTS, FOLDER, manager, trial_container  # noqa: F401
from tests.support import wait_for
from tests.support.cli import start_cli
from tests.support.runs import record


def test_the_sidecar_reports_its_own_trial_and_ends_with_it(manager, gateway):  # noqa: F811
    spec = EXPERIMENTS["gateway"]["spec"]
    sidecar = spec["metricsCollectorSpec"]["collector"]["customCollector"]
    container, settings = trial_container(EXPERIMENTS["gateway"])
    (variable,) = sidecar["env"]
    trial = {variable["name"]: "trial-x"}
    # The cluster's addresses become this test's own.
    local = {
        settings["MLMETRICS_PUSHGATEWAY"]: gateway.url,
        "--to=katib-push": f"--to={manager.sink}",
    }
    assert local.keys() <= set(sidecar["command"])
    program, *words = (
        local.get(word, word).replace("$(KATIB_TRIAL_NAME)", "trial-x")
        for word in sidecar["command"]
    )
    assert program == "mlmetrics"
    record("another-trial", job=settings["MLMETRICS_JOB"], pushgateway=gateway.url)

    collector = start_cli(*words, env=trial)
    try:
        _, script, *arguments = (re.sub(r"\$\{.*\}", "0.02", w) for w in container["command"])
        env = {**os.environ, **settings, **trial, "MLMETRICS_PUSHGATEWAY": gateway.url}
        subprocess.run([sys.executable, FOLDER / script, *arguments], env=env, check=True)
        wait_for(collector, timeout=60)
    finally:
        collector.kill()

    view = mlmetrics.read().run("trial-x")
    assert {request.trial_name for request in manager.requests} == {"trial-x"}
    objective = spec["objective"]["objectiveMetricName"]
    wanted = {objective, *spec["objective"]["additionalMetricNames"]}
    assert {row[0] for row in manager.rows} == wanted
    for metric in wanted:
        logged = [point.value for point in view.history(metric.replace("_", "/"))]
        rows = [row for row in manager.rows if row[0] == metric]
        assert rows[-1][1] == logged[-1] and len(set(rows)) == len(rows)
        assert {row[1] for row in rows} <= set(logged)
        assert metric != objective or min(row[1] for row in rows) == min(logged)
