"""The demo, and with it the Keras, PyTorch and TensorFlow examples."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import requests

import mlmetrics
from mlmetrics.analysis import compare
from tests.support import ROOT, need
from tests.support.servers import binary

DEMO = ROOT / "integrations/examples/demo.py"


def test_the_three_examples_agree_through_the_configured_gateway(gateway, monkeypatch):
    need("keras", "torch", "tensorflow", "sklearn", "plotly")
    monkeypatch.setenv("MLMETRICS_PUSHGATEWAY", gateway.address)
    result = subprocess.run([sys.executable, DEMO], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "As read from the Pushgateway" in result.stdout

    views = mlmetrics.read(gateway.url).runs("demo")
    assert sorted(view.params["framework"] for view in views) == ["keras", "pytorch", "tensorflow"]
    for view in views:
        assert view.state == "finished"
        assert view.metrics["val/accuracy"].last > 0.85
        assert view.metrics["val/loss"].step == 225
        assert f"{view.metrics['val/loss'].last:.7f}" in result.stdout

    (report,) = Path(".mlmetrics").glob("*.html")
    sweep = mlmetrics.read().runs(report.stem)
    assert len(sweep) == 24 and compare(sweep).verdict in result.stdout
    assert result.stdout.endswith(f"Open {report.absolute().as_uri()}\n")


@pytest.fixture
def demo():
    """The demo's globals, with training replaced by one logged value for each framework."""
    names = runpy.run_path(str(DEMO))["main"].__globals__
    names["losses"] = dict.fromkeys(names["FRAMEWORKS"], 0.5)

    def train(framework, run_id, url):
        names["url"] = url
        with mlmetrics.init("demo", run_id, pushgateway=url):
            mlmetrics.log("val/loss", names["losses"][framework])

    names["train"], names["sweep"] = train, lambda job: None
    return names


def test_it_starts_an_installed_gateway_and_stops_it(demo, capsys):
    binary("prometheus-pushgateway", "pushgateway")
    demo["main"]()
    assert "As read from the Pushgateway" in capsys.readouterr().out
    with pytest.raises(requests.ConnectionError):
        requests.get(demo["url"], timeout=5)


def test_it_needs_no_server_and_fails_on_a_difference(demo, capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    demo["HERE"], demo["losses"]["keras"] = tmp_path / "integrations/examples", 0.4
    with pytest.raises(SystemExit, match="more than"):
        demo["main"]()
    printed = capsys.readouterr().out
    assert "As read from the local directory" in printed
    assert "2.0e-01" in printed
