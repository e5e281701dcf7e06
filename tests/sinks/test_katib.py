"""The `katib` and `katib-file` sinks. Pushing is tested in tests/legacy, with Katib's package."""

import contextlib
import io
import math
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import mlmetrics
from mlmetrics.adapters.loop import Loop
from mlmetrics.sinks import Katib, KatibFile, KatibPush
from mlmetrics.sinks._kubeflow import katib
from tests.support import need, start_script, until, wait_for
from tests.support.cli import cli, start_cli
from tests.support.katib import FILTER, collect_json, collect_text

VALUES = [0.5, 1e-05, -2.5e-300, 1e22, 3.0, 0.1 + 0.2, 0.5, 0.5]


def names(path="m.log"):
    return [match[1] for match in FILTER.finditer(Path(path).read_text())]


@pytest.mark.parametrize(
    ("sink", "collect"),
    [
        ("katib", collect_text),
        ("katib-file=new/m.log", collect_text),
        ("katib-file=new/m.json", collect_json),
    ],
)
def test_every_finite_point_is_collected_exactly_with_its_time(sink, collect, capfd, warnings_):
    with mlmetrics.Run(sinks=[sink]) as run:
        for value in [math.nan, *VALUES * 1000, math.inf, -math.inf]:
            run.log("val/loss", value)
    path = sink.partition("=")[2]
    content = Path(path).read_text() if path else capfd.readouterr().out
    finite = mlmetrics.read().run(run.run_id).history("val/loss")[1:-2]
    found = collect(content, ["val_loss"])
    assert [value for _, value, _ in found] == VALUES * 1000
    assert all(abs(a[2] - b.timestamp) < 2e-6 for a, b in zip(found, finite, strict=True))
    (warning,) = warnings_()
    assert "'val/loss' is nan at step 1" in warning and "=" not in warning


def test_a_progress_bar_on_the_same_file_spoils_nothing():
    need("tqdm")
    Path("train.py").write_text(
        "import mlmetrics, tqdm\n"
        "for epoch in (bar := tqdm.trange(50, mininterval=0)):\n"
        "    bar.set_postfix(phase='train', lr=0.1)\n"
        "    print('\\rEpoch', epoch, 'of', 50, end='', flush=True)\n"
        "    mlmetrics.log('val/loss', epoch)\n"
        "    mlmetrics.flush()\n"
    )
    with open("metrics.log", "wb") as file:  # As Katib runs it: 1>file 2>&1
        environment = {**os.environ, "MLMETRICS_SINKS": "katib"}
        subprocess.run(
            [sys.executable, "train.py"], stdout=file, stderr=file, env=environment, check=True
        )
    content = Path("metrics.log").read_bytes().decode()
    assert "phase=train" in content
    assert [value for _, value, _ in collect_text(content, ["val_loss"])] == list(range(50))


def test_reports_come_unasked_whatever_the_interval_and_sigterm_loses_none():
    source = """
        import sys, time, mlmetrics
        mlmetrics.log("loss", 1)
        sys.stdin.readline()
        mlmetrics.log("loss", 2)
        print("logged", file=sys.stderr, flush=True)
        time.sleep(200)
    """
    process = start_script(source, env={"MLMETRICS_SINKS": "katib", "MLMETRICS_INTERVAL": "3600"})
    first = next(line for line in process.stdout if line.strip())
    print(file=process.stdin, flush=True)
    process.stderr.readline()
    process.terminate()
    content = first + wait_for(process, status=-signal.SIGTERM).stdout
    assert [value for _, value, _ in collect_text(content, ["loss"])] == [1, 2]
    assert Katib.interval < 1


def test_a_redirect_during_training_does_not_swallow_reports(capsys):
    with mlmetrics.Run(sinks=["katib"]) as run, contextlib.redirect_stdout(io.StringIO()):
        run.log("loss", 1)
        run.flush()
    assert collect_text(capsys.readouterr().out, ["loss"]) == [
        ("loss", 1, pytest.approx(time.time()))
    ]


def train(*sinks):
    with mlmetrics.Run(sinks=sinks) as run:
        loop = Loop()
        for _ in loop.epochs(1):
            for _ in loop.train(range(20)):
                loop.log(loss=1.0, learning_rate=0.1, n=4)
            for _ in loop.val(range(2)):
                loop.log(loss=2.0, n=4)
        run.log_many({"val/auc": 0.9, "system/cpu_percent": 50})


def test_by_default_batch_records_and_system_samples_are_left_out():
    train("katib-file=m.log")
    assert "learning_rate" in mlmetrics.read().runs()[0].metrics
    assert sorted(names()) == ["epoch", "train_loss", "val_auc", "val_loss"]


def test_a_rate_that_is_logged_by_hand_is_reported():
    with mlmetrics.Run(sinks=["katib-file=m.log"]) as run:
        run.log("learning_rate", 0.1)
    assert names() == ["learning_rate"]


def test_a_list_takes_either_spelling_and_patterns(monkeypatch, warnings_):
    monkeypatch.setenv("MLMETRICS_KATIB_METRICS", "val_loss, train/batch_*,val/acc")
    train("katib-file=m.log", KatibFile("code.log", metrics=["val/*"]))
    assert names() == ["train_batch_loss", "train_batch_loss", "val_loss"]
    assert names("code.log") == ["val_loss", "val_auc"]
    (warning,) = warnings_()
    assert "'val/acc'" in warning and "'val/auc'" in warning


def test_names_are_made_safe_and_a_collision_is_reported(warnings_):
    with mlmetrics.Run(sinks=["katib-file=m.log"]) as run:
        for name in ["val/loss", "val_loss", "val_loss", "top-1 a=b|é\n", "x" * 256, "val/loss"]:
            run.log(name, 1)
    assert names() == ["val_loss", "top-1_a_b___", "x" * 255, "val_loss"]
    (warning,) = warnings_()
    assert "'val_loss' is not reported to Katib" in warning and "'val/loss'" in warning


def test_a_metric_cannot_replace_the_time_of_a_json_line(warnings_):
    with mlmetrics.Run(sinks=[KatibFile("m", format="json")]) as run:
        run.log_many({"timestamp": 5, "loss": 1})
    assert len(Path("m").read_text().splitlines()) == 1
    assert collect_json(Path("m").read_text(), ["loss"])[0][1] == 1
    assert "'timestamp' is not reported" in warnings_()[0]


def test_the_file_appears_before_any_point():
    with mlmetrics.Run(sinks=["katib-file=m.log"]):
        until(Path("m.log").exists)


def test_a_resume_and_other_ranks_repeat_nothing(monkeypatch):
    monkeypatch.setenv("MLMETRICS_ALL_RANKS", "1")
    for value, rank in [(1, 0), (2, 0), (3, 1)]:
        with mlmetrics.Run(run_id="r", sinks=["katib-file=m.log"], rank=rank) as run:
            run.log("loss", value)
    assert [row[1] for row in collect_text(Path("m.log").read_text(), ["loss"])] == [1, 2]


def test_a_write_that_fails_midway_is_taken_up_where_it_stopped(monkeypatch):
    calls = []

    def write(descriptor, data):
        calls.append(data)
        if len(calls) == 3:
            raise OSError("No space left on device")
        return os.write(descriptor, data[:300])

    monkeypatch.setattr(katib, "os", type("os", (), {"write": write}))
    with mlmetrics.Run(sinks=["katib-file=m.json"]) as run:
        run.log_many({f"m{index}": index for index in range(50)})
    found = collect_json(Path("m.json").read_text(), [f"m{index}" for index in range(50)])
    assert len(calls) > 3 and [row[1] for row in found] == list(range(50))


def test_the_default_address_is_katibs():
    need("h2")
    # Never given to a run: a test contacts nothing but its own servers.
    assert KatibPush._from_target(None).spec == "katib-push=katib-db-manager.kubeflow:6789"


@pytest.mark.parametrize(
    ("sink", "advice"),
    [
        ("katib=val/loss", "MLMETRICS_KATIB_METRICS"),
        ("katib-file", "needs a path"),
        ("katib-file=.", "is a directory"),
        ("katib-push=http://127.0.0.1:1", "HOST:PORT"),
        ("katib-push=127.0.0.1", "HOST:PORT"),
    ],
)
def test_a_bad_description_is_refused(sink, advice):
    with pytest.raises(ValueError, match=advice):
        mlmetrics.init(sinks=[sink])


def test_pushing_without_h2_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "h2.connection", None)
    with pytest.raises(ImportError, match="pip install h2"):
        KatibPush("127.0.0.1:1")


def reports(name="val_loss"):
    """The values in m.log, in the order of their times, as Katib sorts them."""
    found = collect_text(Path("m.log").read_text(), [name])
    return [value for _, value, _ in sorted(found, key=lambda row: row[2])]


@pytest.mark.parametrize("listed", [None, ["other"]])
def test_the_objective_is_reported_whatever_the_list_and_whoever_has_its_name(listed, warnings_):
    with mlmetrics.Run(sinks=[KatibFile("m.log", metrics=listed)]) as run:
        run.log("train/batch_loss", 1)
        run.flush()
        run.describe(objective=("train/batch_loss", "min"))
        run.log_many({"train_batch_loss": -5, "other": 0, "train/batch_loss": 2})
    assert reports("train_batch_loss") == [1, 2]


@pytest.mark.parametrize(
    ("resume_step", "later", "due"),
    [(4, [6], [1, 6]), (2, [6], [3, 6]), (4, [0], [0]), (4, [], [1, 5])],
)
def test_a_new_pod_s_file_has_the_best_that_counts_and_ends_with_the_last(resume_step, later, due):
    def pod(values, first):
        Path("m.log").write_text("")
        with mlmetrics.Run(run_id="r", sinks=["katib-file=m.log"]) as run:
            if first > 1:
                run.flush()  # The checkpoint is loaded a while after the start.
                run.load_state_dict(saved[resume_step])
            for step, value in enumerate(values, first):
                run.log("val/loss", value, step)
                saved[step] = run.state_dict()

    saved = {}
    pod([4, 3, 1, 5], 1)
    pod(later, resume_step + 1)
    assert reports() == due


def test_an_export_reports_no_superseded_point():
    for resume_step, values in ((None, {1: 3, 2: 0}), (1, {2: 2})):
        with mlmetrics.Run(run_id="r", resume_step=resume_step) as run:
            for step, value in values.items():
                run.log("val/loss", value, step)
    cli("export", ".mlmetrics", "--to", "katib-file=m.log")
    assert reports() == [3, 2]


@pytest.mark.parametrize("end", ["terminated", "failed"])
def test_the_gateway_collector_outlasts_a_retry_and_reports_the_best(gateway, end):
    def pod(disk, values, state, **options):
        run = mlmetrics.Run("j", "t", dir=disk, pushgateway=gateway.url, **options)
        for step, value in values.items():
            run.log("val/loss", value, step)
        run.finish(state)

    pod("first", {1: 9}, end)
    arguments = gateway.url, "--run=t", "--to=katib-file=m.log", "--until-end", "--interval=0.1"
    with start_cli("export", *arguments) as collector:
        until(lambda: Path("m.log").exists() and reports())
        pod("second", {2: 1, 3: 2}, "finished", resume_step=1)
        wait_for(collector)
    assert (min(reports()), reports()[-1]) == (1, 2)


@pytest.mark.parametrize("variables", [{"KATIB_TRIAL_NAME": "t"}, {"MLMETRICS_SINKS": "katib"}])
def test_no_message_is_an_observation(variables):
    source = """
        import logging, mlmetrics
        mlmetrics.init()
        logger = logging.getLogger("mlmetrics")
        logger.warning("loss went back; pass init(resume_step=), not %s", "loss = 0.4")
        logger.warning("loss", exc_info=ValueError("loss=nan"))
        mlmetrics.log("loss", "loss=high")
    """
    said = wait_for(start_script(source, env=variables)).stderr
    assert "init(resume_step)" in said and "ValueError: loss'='nan" in said
    assert not FILTER.search(said)
