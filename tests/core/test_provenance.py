import os
import socket
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest

import mlmetrics
from mlmetrics._core import provenance
from tests.support import run_script


def git(*arguments):
    identity = "-c", "user.name=test", "-c", "user.email=test@example.com"
    done = subprocess.run(["git", *identity, *arguments], capture_output=True, check=True)
    return done.stdout.decode().strip()


@pytest.fixture(autouse=True)
def unshared(monkeypatch):
    monkeypatch.setattr(provenance, "_probes", {})
    monkeypatch.setattr(provenance, "_MAX_WAIT", 30.0)  # A busy machine must not matter.


@pytest.fixture
def commit():
    Path("model.py").write_text("depth = 1\n")
    git("init")
    git("add", "model.py")
    git("commit", "-m", "Add a model")
    return git("rev-parse", "HEAD")


def install(monkeypatch, name, body):
    path = Path("bin", name).absolute()
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    monkeypatch.setenv("PATH", f"{path.parent}{os.pathsep}{os.environ['PATH']}")


def of_a_short_run(**options):
    run = mlmetrics.init(**options)
    run.finish()
    return mlmetrics.read().run(run.run_id).provenance


def test_even_an_empty_run_has_all_of_its_provenance(commit, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["train.py", "--hf-token", "hunter2", "--note", "a b"])
    install(monkeypatch, "nvidia-smi", "echo 'NVIDIA L4, 550.1'; echo 'NVIDIA L4, 550.1'")
    expected = {
        "git.commit": commit,
        "git.dirty": "false",
        "command": "train.py --hf-token '[redacted]' --note 'a b'",
        "python": sys.version.split()[0],
        "host": socket.gethostname(),
        "accelerator": "2 x NVIDIA L4",
        "version.numpy": np.__version__,
    }
    assert of_a_short_run().items() >= expected.items()


def test_a_library_that_is_imported_after_init_has_its_version(monkeypatch):
    with mlmetrics.init("j", "r"):
        monkeypatch.setitem(sys.modules, "catboost", types.SimpleNamespace(__version__="1.2"))
    found = mlmetrics.read().run("r").provenance
    assert found["version.catboost"] == "1.2" and "git.commit" not in found


def test_the_commit_is_that_of_the_script_wherever_it_runs(commit, tmp_path_factory):
    Path("model.py").write_text("depth = 2\n")
    script = """
        import os, sys, mlmetrics
        from mlmetrics._core import provenance
        provenance._MAX_WAIT = 30
        root = os.path.abspath(".mlmetrics")
        os.chdir(sys.argv[1])
        mlmetrics.init("j", "parent", dir=root)
        if os.fork() == 0:
            mlmetrics.init("j", "child", dir=root).finish()
            os._exit(0)
        mlmetrics.finish()
        mlmetrics.read(root).wait("child", timeout=60)
    """
    run_script(script, str(tmp_path_factory.mktemp("elsewhere")))
    found = [view.provenance for view in mlmetrics.read().runs()]
    assert [(each["git.commit"], each["git.dirty"]) for each in found] == [(commit, "true")] * 2


def test_runs_share_a_git_that_hangs_and_end_without_it(commit, monkeypatch):
    os.mkfifo("release")
    install(monkeypatch, "git", "echo call >> calls; read line < release")
    monkeypatch.setattr(provenance, "_MAX_WAIT", 0.05)
    try:
        found = [of_a_short_run() for _ in range(5)]
    finally:
        Path("release").write_text("\n")
    assert all("python" in each and "git.commit" not in each for each in found)
    assert Path("calls").read_text() == "call\n"


def test_a_later_run_sees_a_later_commit(commit, monkeypatch):
    monkeypatch.setattr(provenance, "_REUSE", 0)
    assert of_a_short_run(run_id="r")["git.commit"] == commit
    git("commit", "--allow-empty", "-m", "Go on")
    assert of_a_short_run(run_id="r")["git.commit"] == git("rev-parse", "HEAD")


def test_a_sink_gets_only_the_commit(commit):
    seen = []

    class Sink(mlmetrics.sinks.BaseSink):
        def send(self, batch, timeout):
            seen.append(batch.run.provenance)

    of_a_short_run(sinks=[Sink()])
    assert seen[-1] == {"git.commit": commit}
    assert all(each in (None, seen[-1]) for each in seen)


def test_provenance_can_be_turned_off(commit, monkeypatch):
    monkeypatch.setenv("MLMETRICS_PROVENANCE", "0")
    assert of_a_short_run() is None and not provenance._probes
