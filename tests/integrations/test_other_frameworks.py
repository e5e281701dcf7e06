"""The examples for Lightning, Transformers, XGBoost and LightGBM, as a user runs them."""

import runpy
import sys

import pytest

import mlmetrics
from tests.support import ROOT, need, run_script


def run_example(name):
    need(name, "sklearn")
    done = run_script((ROOT / "integrations/examples" / name / "train.py").read_text())
    assert "Traceback" not in done.stderr
    (view,) = mlmetrics.read().runs()
    assert view.params["framework"] == name
    return view


@pytest.mark.parametrize("name", ["lightning", "transformers"])
def test_a_networks_example_learns(name):
    view = run_example(name)
    assert view.state == "finished"
    assert [point.step for point in view.history("train/loss")] == [45, 90, 135, 180, 225]
    assert view.metrics["val/accuracy"].last > 0.7
    assert (view.total_steps, view.params["learning_rate"]) in [(225, 0.5), (225, 0.01)]


def test_accelerates_example_learns():
    need("accelerate", "sklearn")
    runpy.run_path(str(ROOT / "integrations/examples/accelerate/train.py"))
    (view,) = mlmetrics.read().runs()
    assert (view.job, view.state, view.params["batch_size"]) == ("digits", "finished", 32)
    assert view.metrics["val/accuracy"].step == 225 and view.metrics["val/accuracy"].last > 0.7


@pytest.mark.parametrize("name", ["xgboost", "lightgbm"])
def test_a_boosting_example_learns_until_it_has_converged(name):
    view = run_example(name)
    error = view.metrics["val/error"]
    assert view.state == "stopped"
    assert error.last < 0.2 and error.step == error.count < 500
    assert view.metrics["train/logloss"].last < view.metrics["val/logloss"].last


@pytest.mark.parametrize(
    ("name", "package"),
    [
        ("accelerate", "accelerate"),
        ("lightning", "lightning"),
        ("transformers", '"transformers[torch]"'),
        ("xgboost", "xgboost"),
        ("lightgbm", "lightgbm"),
    ],
)
def test_a_missing_framework_is_named(name, package):
    script = f"""
        import sys
        sys.modules.update(dict.fromkeys(["{name}", "pytorch_lightning", "torch"]))
        import mlmetrics.adapters.{name}
    """
    errors = run_script(script, status=1).stderr
    assert errors.endswith(f"pip install {package}\n") and errors.count("Traceback") == 1


def test_the_language_model_resumes_and_ends_at_its_total(monkeypatch):
    need("torch")
    for total in ("100", "200"):
        monkeypatch.setattr(sys, "argv", ["train.py", total])
        runpy.run_path(str(ROOT / "integrations/examples/language_model/train.py"))
    mlmetrics.finish()
    (view,) = mlmetrics.read().runs()
    assert list(view.history("train/loss").steps) == list(range(10, 201, 10))
    assert view.history("train/loss")[10].value < view.history("train/loss")[0].value - 1
    assert list(view.history("val/loss").steps) == [50, 100, 150, 200]
    assert view.metrics["tokens_seen"].last == pytest.approx(200 * 16 * 32, abs=16 * 32)
    assert view.metrics["perf/tokens_per_second"].count == 20
