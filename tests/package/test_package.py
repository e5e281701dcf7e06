"""The package as users get it."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import mlmetrics
from tests.support import ROOT, need, run_script

JOB = """
    import sys, mlmetrics
    from mlmetrics.adapters.loop import Loop

    assert "site-packages" in mlmetrics.__file__
    mlmetrics.init("job", "r", pushgateway=sys.argv[1])
    loop = Loop()
    for _ in loop.epochs(2):
        for batch in loop.train([1.0, 3.0]):
            loop.log(loss=batch, n=1)
"""


def output(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("form", ["wheel", "sdist", "git"])
def test_a_clean_install_runs_the_main_job_and_the_command(form, gateway):
    need("build")
    source = f"git+{ROOT.as_uri()}"
    if form != "git":
        output(sys.executable, "-m", "build", f"--{form}", "--outdir", "dist", ROOT)
        (source,) = Path("dist").iterdir()
    output(sys.executable, "-m", "venv", "--without-pip", "env")
    python, pip = os.path.abspath("env/bin/python"), [sys.executable, "-m", "pip"]
    output(*pip, "--python", python, "install", "--no-compile", source)
    listed = json.loads(output(*pip, "--python", python, "list", "--format=json"))
    assert {package["name"].lower().replace("_", "-") for package in listed} == {
        *("mlmetrics-sdk", "prometheus-client", "requests", "typing-extensions"),
        *("certifi", "charset-normalizer", "idna", "urllib3"),
    }
    assert {"name": "mlmetrics-sdk", "version": mlmetrics.__version__} in [
        {**package, "name": package["name"].replace("_", "-")} for package in listed
    ]
    assert list(Path("env").glob("lib/*/site-packages/mlmetrics/py.typed"))
    static = Path("env").glob("lib/*/site-packages/mlmetrics/ui/static/*")
    assert {path.name for path in static} == set(os.listdir(ROOT / "mlmetrics/ui/static"))
    refused = subprocess.run(["env/bin/mlmetrics", "ui"], capture_output=True, text=True)
    assert refused.returncode == 1 and "pip install 'mlmetrics-sdk[ui]'" in refused.stderr
    assert run_script(JOB, gateway.url, python=python).stderr == ""
    view = mlmetrics.read(gateway.url).run("r")
    loss = view.metrics["train/loss"]
    assert (view.state, loss.step, loss.last) == ("finished", 4, 2.0)
    assert "train/loss" in output("env/bin/mlmetrics", "show")
    assert "finished" in output(python, "-m", "mlmetrics", "runs", gateway.url)


def test_importing_loads_nothing_heavy_starts_no_thread_and_writes_no_file():
    script = """
        import sys, threading, mlmetrics
        mlmetrics.Run, mlmetrics.read, mlmetrics.sinks.Pushgateway
        heavy = {"numpy", "requests", "prometheus_client", "torch", "tensorflow", "keras"}
        print(heavy & set(sys.modules), threading.active_count())
    """
    assert run_script(script).stdout == "set() 1\n"
    assert os.listdir() == ["train.py"]


def test_a_script_that_only_logs_loads_no_feature_and_nothing_heavy():
    script = """
        import sys, mlmetrics
        mlmetrics.log("m", 1.0)
        mlmetrics.finish()
        # The stand-ins for the modules that old pickles name have no file.
        print(*(name for name, module in sys.modules.items() if hasattr(module, "__file__")))
    """
    loaded = [name.split(".") for name in run_script(script).stdout.split()]
    ours = {parts[1] for parts in loaded if parts[0] == "mlmetrics" and parts[1:]}
    features = {"stop", "system", "sinks", "_delivery", "readers", "adapters", "_net", "media"}
    assert "_journal" in ours and not features & ours
    assert not {"numpy", "requests", "prometheus_client", "ctypes"} & {parts[0] for parts in loaded}


def test_what_functions_return_or_raise_can_be_named():
    with mlmetrics.init(sinks=["jsonl=out.jsonl"]) as run:
        stats = run.stats()
    assert isinstance(stats, mlmetrics.Stats) and isinstance(stats.sinks[0], mlmetrics.SinkStats)
    with pytest.raises(mlmetrics.NotFound):
        mlmetrics.read().run("absent")
    script = (
        "import mlmetrics; print(mlmetrics.readers.History.__name__, mlmetrics.NoHistory.__name__)"
    )
    assert run_script(script).stdout == "History NoHistory\n"


def test_the_lowest_versions_tested_are_the_lowest_allowed():
    required = re.search(r"\ndependencies = \[(.*?)\]", (ROOT / "pyproject.toml").read_text(), re.S)
    tested = (ROOT / "tests/requirements/lowest.txt").read_text()
    assert re.findall(r"(\w+)>=([\d.]+)", required[1]) == re.findall(r"(\w+)==(.*)\.0\n", tested)
