"""The logs of the real writers agree with what the adapters record of the same training."""

import shutil

import pytest

import mlmetrics
from tests.adapters.digits import Task
from tests.support import require
from tests.support.logs import curves, write


@pytest.fixture(scope="module")
def task():
    """Three steps an epoch."""
    return Task(samples=96, epochs=2)


def assert_agrees(location, names):
    """At least `names` are in both records, and all that are in both are equal."""
    mlmetrics.finish()
    logged, recorded = curves(location, canonical=True), curves(".mlmetrics")
    assert logged.keys() & recorded.keys() == set(names)
    for name in names:
        assert logged[name] == [(s, pytest.approx(v, rel=1e-3)) for s, v in recorded[name]], name


def test_keras(task, warnings_):
    keras = require("keras")
    from mlmetrics.adapters.keras import MetricsCallback
    from tests.adapters.trainers import keras_fit, keras_model

    loggers = [keras.callbacks.CSVLogger("log.txt"), keras.callbacks.CSVLogger("b", separator=";")]
    keras_fit(keras_model(task), task, [MetricsCallback(), *loggers], validation_freq=2)
    logged, recorded = curves("log.txt", canonical=True), curves(".mlmetrics")
    assert set(logged) == {"epoch", "train/loss", "train/accuracy", "val/loss", "val/accuracy"}
    for name, points in logged.items():  # The file has epochs, but no steps.
        assert points == [(step // 3, pytest.approx(value)) for step, value in recorded[name]]
    assert curves("b") == curves("log.txt")
    assert not warnings_()


@pytest.mark.parametrize("on_epoch", [True, False])
def test_lightning(task, on_epoch, warnings_):
    pytorch = require("lightning.pytorch")
    from mlmetrics.adapters.lightning import MetricsCallback
    from tests.adapters import lightning_digits as digits

    class Module(digits.Digits):
        def test_step(self, batch, index):
            self.log_dict(dict(zip(("test_loss", "test_acc"), self.measure(batch), strict=True)))

    logger = pytorch.loggers.CSVLogger(".")
    logger.log_hyperparams({"lr": 1e-5, "shape": (8, 8), "kind": float})
    callbacks = [MetricsCallback(every_n_steps=1), pytorch.callbacks.LearningRateMonitor("step")]
    module = Module(task, on_step=True, on_epoch=on_epoch, batch_size=32)
    options = {"logger": logger, "log_every_n_steps": 1}
    trainer = digits.fit(task, module, callbacks, **options)
    trainer.test(module, digits.loader(task.val), verbose=False)
    scopes = ["train/batch_", "val/", "test/", *["train/"] * on_epoch]
    names = [scope + metric for scope in scopes for metric in ("loss", "accuracy")]
    assert_agrees("lightning_logs", [*names, "learning_rate", "epoch"])
    view = mlmetrics.read("lightning_logs").run("version_0", "lightning_logs")
    assert view.params == {"lr": 1e-5, "shape": [8, 8], "kind": "builtins.float"}
    assert not warnings_()


def test_transformers(task, warnings_):
    require("transformers")
    from mlmetrics.adapters.transformers import MetricsCallback
    from tests.adapters.test_transformers import trainer

    options = {"logging_strategy": "steps", "logging_steps": 1, "save_strategy": "epoch"}
    fitted = trainer(task, [MetricsCallback(every_n_steps=1)], **options)
    fitted.train()
    names = ["train/batch_loss", "val/loss", "val/accuracy", "learning_rate", "epoch", "grad_norm"]
    assert_agrees("out", names)
    fitted.save_state()
    for name in "ab":
        shutil.copytree("out", f"sweep/{name}")
    write("sweep/b/trainer_state.json", '{"log_history": [{"step": 1,')
    whole, half = map(mlmetrics.read("sweep", canonical=True).run, "ab")
    assert "train_loss" in whole.metrics and "train/loss" not in whole.metrics
    assert (whole.state, whole.total_steps, whole.params["train_batch_size"]) == ("finished", 6, 32)
    assert half.metrics["val/loss"].step == 6
    assert ["half written" in text for text in warnings_()] == [True]


def test_dvclive(monkeypatch, warnings_):
    monkeypatch.setenv("DVC_NO_ANALYTICS", "1")
    live = require("dvclive").Live("sweep/a", save_dvc_exp=False, dvcyaml=None)
    with live:
        live.log_params({"lr": 1e-5})
        for loss in (2.0, float("nan")):
            live.log_metric("train/loss", loss, timestamp=True)
            live.log_metric("eval/acc", 0.5)
            live.log_metric("phase", "warm-up")
            live.next_step()
    assert mlmetrics.read("sweep").run("a").params == {"lr": 1e-5}
    assert repr(sorted(curves("sweep", canonical=True).items())) == repr(
        [("train/loss", [(1, 2.0), (2, float("nan"))]), ("val/accuracy", [(1, 0.5), (2, 0.5)])]
    )
    assert curves("sweep/a/plots/metrics/eval/acc.tsv") == {"eval/acc": [(0, 0.5), (1, 0.5)]}
    assert {text.partition(".tsv ")[2] for text in warnings_()} == {
        "has columns that are left out, as no metrics: 'phase'."
    }
