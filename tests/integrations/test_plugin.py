"""The example plug-in, installed by pip: a sink, a reader and an adapter from another package."""

import ast
import math
import os
import pickle
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

import mlmetrics
from mlmetrics.adapters.loop import Loop
from mlmetrics.stop import Budget
from mlmetrics.testing import capture
from tests.support import ROOT, need, pairs, run_script, until, wait_for
from tests.support.cli import cli, start_cli

PLUGIN = ROOT / "integrations/examples/plugin"
LOSS = [(1, 0.5), (2, 0.25), (3, 0.125)]
# Of unequal sizes, so that an unweighted mean would differ.
BATCHES = [[(x, 3.0 * x) for x in xs] for xs in ([1, 2, 3], [4, 5, 6], [2, 4, 1], [7])]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    need("hatchling")
    folder = tmp_path_factory.mktemp("site")
    offline = ["--no-index", "--no-deps", "--no-build-isolation"]
    pip = [sys.executable, "-m", "pip", "install", "-q", *offline, "--target", folder, PLUGIN]
    subprocess.run(pip, check=True)
    return folder


@pytest.fixture(autouse=True)
def installed(site, monkeypatch):
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)


def train(run_id="r", scale=1, **options):
    with mlmetrics.init("job", run_id, params={"scale": scale}, **options):
        for step, value in LOSS:
            mlmetrics.log("loss", value * scale, step)


def stored(path="runs.sqlite"):
    return pairs(mlmetrics.read(path).run("r").history("loss"))


def test_it_uses_only_the_public_api():
    listed = (ROOT / "tests/public_api.txt").read_text().splitlines()
    nodes = [n for file in PLUGIN.rglob("*.py") for n in ast.walk(ast.parse(file.read_text()))]
    imported = {
        f"{node.module}.{alias.name}"
        for node in nodes
        if isinstance(node, ast.ImportFrom) and node.module.startswith("mlmetrics")
        for alias in node.names
    }
    assert imported and imported <= set(listed)
    private = [n for n in nodes if isinstance(n, ast.Attribute) and n.attr.startswith("_")]
    assert {ast.unparse(node.value) for node in private} == {"self"}


def test_the_sink_is_named_in_init(warnings_):
    train(sinks=["sqlite=runs.sqlite"])
    assert stored() == LOSS
    assert warnings_() == []


def test_the_sink_is_named_in_the_environment(monkeypatch):
    monkeypatch.setenv("MLMETRICS_SINKS", "sqlite=runs.sqlite")
    train()
    assert stored() == LOSS


def test_a_bad_target_is_refused_with_the_sinks_own_words():
    with pytest.raises(ValueError, match="sqlite: it needs a path"):
        mlmetrics.init(sinks=["sqlite"])


def test_a_run_retries_the_sink(warnings_):
    run = mlmetrics.init("job", "r", sinks=["sqlite=later/runs.sqlite"])
    for step, value in LOSS:
        run.log("loss", value, step)
    run.flush(0)
    assert "unable to open database file" in until(warnings_)[0]
    os.mkdir("later")
    assert run.finish(timeout=60)
    assert stored("later/runs.sqlite") == LOSS


def test_an_export_sends_only_what_the_sink_has_not_had():
    train()
    for path in ("runs.sqlite", "./runs.sqlite"):
        cli("export", ".mlmetrics", "--to", f"sqlite={path}")
        assert stored() == LOSS
    with mlmetrics.init("job", "r", sinks=["sqlite=runs.sqlite"]):
        mlmetrics.log("loss", 0.1, 4)
    cli("export", ".mlmetrics", "--to", "sqlite=runs.sqlite")
    assert stored() == [*LOSS, (4, 0.1)]


def test_an_export_retries_the_sink():
    train()
    export = start_cli("export", ".mlmetrics", "--to", "sqlite=later/runs.sqlite")
    assert any("unable to open database file" in line for line in export.stderr)
    os.mkdir("later")
    wait_for(export)
    assert stored("later/runs.sqlite") == LOSS


def test_the_sink_learns_which_points_a_resume_supersedes():
    train(sinks=["sqlite=runs.sqlite"])
    with mlmetrics.init("job", "r", sinks=["sqlite=runs.sqlite"], resume_step=1):
        mlmetrics.log("loss", 0.3, 2)
    assert stored() == stored(".mlmetrics") == [(1, 0.5), (2, 0.3)]


def test_doctor_asks_the_sink(monkeypatch):
    monkeypatch.setenv("MLMETRICS_SINKS", "sqlite=later/runs.sqlite")
    assert "not a writable folder" in cli("doctor", status=1).out
    os.mkdir("later")
    assert "its folder is writable" in cli("doctor").out
    assert os.listdir("later") == []


def test_the_reader_gives_what_the_journal_gives():
    train("worse", 2, sinks=["sqlite=runs.sqlite"])
    train(labels={"team": "vision"}, sinks=["sqlite=runs.sqlite"])
    with mlmetrics.init("other", "diverged", sinks=["sqlite=runs.sqlite"]):
        mlmetrics.log("loss", math.nan)
    reader = mlmetrics.read("runs.sqlite")
    assert math.isnan(reader.run("diverged").metrics["loss"].last)
    assert [view.run_id for view in reader.runs("job")] == ["worse", "r"]
    best, original = reader.best("loss", "min", "job"), mlmetrics.read().run("r")
    for view in (best, pickle.loads(pickle.dumps(best))):
        for field in ("run_id", "state", "start_time", "end_time", "params", "labels", "metrics"):
            assert getattr(view, field) == getattr(original, field)
        assert list(view.history("loss")) == list(original.history("loss"))


def test_the_commands_take_the_readers_location():
    train(sinks=["sqlite=runs.sqlite"])
    for command in (
        ["runs"],
        ["show"],
        ["summarize"],
        ["plot", "-m", "loss"],
        ["watch", "--until-done"],
    ):
        assert "loss" in cli(*command, "runs.sqlite").out, command
    cli("export", "runs.sqlite", "--to", "sqlite=copy.sqlite")
    assert stored("copy.sqlite") == LOSS


def test_a_command_reports_the_readers_error_in_one_line():
    Path("runs.sqlite").write_text("Not a database, whatever its name says.")
    (line,) = cli("runs", "runs.sqlite", status=1).err.splitlines()
    assert "runs.sqlite cannot be read" in line


def fit_with_the_adapter(trainer):
    callback = import_module("mlmetrics_example.adapter").MetricsCallback(every_n_steps=3)
    trainer.fit(BATCHES, BATCHES[2:], epochs=3, callback=callback)


def fit_with_loop(trainer):
    loop = Loop(every_n_steps=3)
    for _ in loop.epochs(3):
        for batch in loop.train(BATCHES):
            loop.log(loss=trainer.update(batch), lr=trainer.learning_rate, n=len(batch))
        for batch in loop.val(BATCHES[2:]):
            loop.log(loss=trainer.loss(batch), n=len(batch))


@pytest.mark.parametrize("steps", [6, 8, 100], ids=["mid-epoch stop", "stop at an end", "no stop"])
def test_the_adapter_gives_the_metrics_of_loop(steps):
    results = []
    for fit in (fit_with_the_adapter, fit_with_loop):
        with capture() as view:
            mlmetrics.init(stop=[Budget(steps=steps)])
            fit(import_module("mlmetrics_example.trainer").Trainer())
        # Speeds differ from one training to the next, but not the steps at which they are logged.
        points = {
            name: [step if name.startswith("perf/") else (step, v) for step, v in pairs(history)]
            for name, history in view.histories().items()
            if name != "perf/data_wait_fraction"  # which the example's trainer does not show
        }
        results.append((view.state, points))
    assert results[0] == results[1]
    assert {"train/loss", "train/batch_loss", "val/loss", "learning_rate"} <= set(points)
    assert view.metrics["val/loss"].step == min(steps, 12)


@pytest.mark.parametrize("group", ["sinks", "readers"])
def test_a_broken_plugin_gives_one_warning_and_the_others_work(group):
    # The script's own folder is on its path, so this counts as installed.
    metadata = Path("broken-1.0.dist-info")
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: broken\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(f"[mlmetrics.{group}]\nfaulty = faulty:make\n")
    Path("faulty.py").write_text("import a_library_that_is_missing")
    script = """
        import sys, mlmetrics

        with mlmetrics.init("job", "r", sinks=["sqlite=runs.sqlite", *sys.argv[1:]]):
            mlmetrics.log("loss", 0.5)
        for _ in range(2):
            print(mlmetrics.read("runs.sqlite").run("r").metrics["loss"].last)
    """
    result = run_script(script, *(["faulty"] if group == "sinks" else []))
    assert result.stdout == "0.5\n0.5\n"
    (warning,) = result.stderr.splitlines()
    assert "'faulty'" in warning and "a_library_that_is_missing" in warning


def test_plugins_are_not_looked_for_while_built_in_kinds_suffice():
    script = """
        import sys, mlmetrics
        from mlmetrics.cli import main

        opened = []
        sys.addaudithook(lambda event, args: event == "open" and opened.append(str(args[0])))

        def looked():
            return any(path.endswith("entry_points.txt") for path in opened)

        with mlmetrics.init("job", "r", sinks=["jsonl=points.jsonl", "tensorboard=events"]):
            mlmetrics.log("loss", 0.5)
        assert mlmetrics.read().runs() and mlmetrics.read("events").runs()
        assert main(["show"]) == main(["export", ".mlmetrics", "--to", "jsonl=copy.jsonl"]) == 0
        assert not looked() and "mlmetrics_example" not in sys.modules
        mlmetrics.init(sinks=["sqlite=runs.sqlite"])
        assert looked()
    """
    run_script(script)
