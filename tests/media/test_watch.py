"""`watch=`, and the media that frameworks hand over."""

import runpy
import sys
import textwrap

import numpy as np
import pytest

import mlmetrics
from mlmetrics.adapters.loop import Loop as PlainLoop
from mlmetrics.compat import wandb
from mlmetrics.media import Histogram, Image, _watch
from tests.support import ROOT, need, require, run_script

torch = require("torch")
need("PIL")

from mlmetrics.adapters.torch import Loop  # noqa: E402

X = np.random.default_rng(0).normal(size=(96, 8)).astype("f")
Y = X[:, :3] * 2
START = np.random.default_rng(1).normal(size=(3, 8)).astype("f")
STEPS = [0, 1, 10, 20, 24]  # of two epochs, in batches of 8


def linear():
    model = torch.nn.Sequential()
    model.fc = torch.nn.Linear(8, 3)
    model.fc.weight.data, model.fc.bias.data = torch.tensor(START), torch.zeros(3)
    return model


def batches():
    return list(zip(torch.tensor(X).split(8), torch.tensor(Y).split(8), strict=True))


def train(run_id, watch=True):
    """The run, and the weights and gradients of each step."""
    model, truth = linear(), {}
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with mlmetrics.init("job", run_id):
        loop = Loop(optimizer, watch=model if watch else None)
        for _ in loop.epochs(2):
            for x, y in loop.train(batches()):
                torch.nn.functional.mse_loss(model(x), y).backward()
                gradient = model.fc.weight.grad.clone()
                optimizer.step()
                optimizer.zero_grad()
                truth[loop.step] = model.fc.weight.detach().clone(), gradient
    return mlmetrics.read().run(run_id), truth


def assert_same(view, other, kinds=("weights", "gradients")):
    names = {name for name in other.media if name.startswith(kinds)}
    assert view.media.keys() == names and names
    for name in names:
        ours, theirs = view.media_history(name), other.media_history(name)
        assert [(p.step, p.value.counts) for p in ours] == [
            (p.step, p.value.counts) for p in theirs
        ]
        for moment in ("mean", "std", "norm"):
            values = (list(each.history(f"{name}/{moment}").values) for each in (view, other))
            assert next(values) == pytest.approx(next(values), abs=1e-5)


def test_a_loop_records_weights_gradients_and_norms_and_trains_the_same(warnings_):
    hooks = sys.modules["torch.optim.optimizer"]._global_optimizer_pre_hooks
    before = len(hooks)
    (view, truth), (_, unwatched) = train("a"), train("b", watch=False)
    assert torch.equal(truth[24][0], unwatched[24][0]) and len(hooks) == before
    for column, (kind, steps) in enumerate({"weights": STEPS, "gradients": STEPS[1:-1]}.items()):
        points = view.media_history(f"{kind}/fc.weight")
        assert [point.step for point in points] == steps
        norms = {point.step: point.value for point in view.history(f"{kind}/fc.weight/norm")}
        for point in (point for point in points if point.step):
            assert point.value == Histogram(tensor := truth[point.step][column])
            assert norms[point.step] == pytest.approx(tensor.norm().item())
    assert warnings_() == []


KERAS = """
    import keras, numpy, mlmetrics
    from mlmetrics.adapters.keras import MetricsCallback

    x, y, start = numpy.load("data.npz").values()
    ends = []
    for watch in (False, True):
        model = keras.Sequential([keras.Input([8]), keras.layers.Dense(3, name="fc")])
        model.set_weights([start.T, numpy.zeros(3)])
        model.compile(keras.optimizers.SGD(0.1), "mse")
        with mlmetrics.init("job", f"keras-{watch}"):
            model.fit(x, y, 8, 2, 0, [MetricsCallback(watch=watch)], shuffle=False)
        ends.append(model.get_weights()[0])
    assert (ends[0] == ends[1]).all()
"""


@pytest.mark.parametrize("backend", ["jax", "default"])
def test_keras_gives_the_histograms_that_pytorch_does(backend):
    need("keras", "jax", "tensorflow")
    np.savez("data.npz", X, Y, START)
    if backend == "jax":
        assert "mlmetrics" not in run_script(KERAS, env={"KERAS_BACKEND": backend}).stderr
    else:
        exec(textwrap.dedent(KERAS), {})
    assert_same(mlmetrics.read().run("keras-True"), train("torch")[0], ("weights",))


def test_lightning_gives_them_too_and_its_logger_takes_media(warnings_):
    lightning = require("lightning")
    from mlmetrics.adapters.lightning import MetricsLogger

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.fc = linear().fc

        def training_step(self, batch):
            return torch.nn.functional.mse_loss(self.fc(batch[0]), batch[1])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

        def on_train_epoch_end(self):
            if self.trainer.max_epochs == 1:
                self.logger.log_image("images", [torch.eye(8)] * 2, caption=["a", "b"])
                self.logger.log_text("pairs", columns=["in", "out"], data=[["x", "y"]])
                self.logger.log_text("sample", "42", 3)
                self.logger.log_table(key="table", columns=["n"], data=[[1]], step=5)

    quiet = {"enable_checkpointing": False, "enable_progress_bar": False, "accelerator": "cpu"}
    for epochs in (1, 2):
        with mlmetrics.init("job", str(epochs)):
            logger = MetricsLogger(watch=epochs == 2)
            loader = torch.utils.data.DataLoader(batches(), batch_size=None)
            lightning.Trainer(max_epochs=epochs, logger=logger, **quiet).fit(Module(), loader)
    assert_same(mlmetrics.read().run("2"), train("torch")[0])
    history = mlmetrics.read().run("1").media_history
    assert [(p.step, p.value.caption) for p in history("images")] == [(12, "a"), (12, "b")]
    assert [(p.step, p.value.rows) for p in history("pairs") + history("table")] == [
        (12, [["x", "y"]]),
        (5, [[1]]),
    ]
    assert [(p.step, p.value.text) for p in history("sample")] == [(3, "42")]
    assert warnings_() == []


def test_a_function_may_give_arrays_and_a_large_model_is_sampled(monkeypatch, warnings_):
    monkeypatch.setattr(_watch, "MAX_TENSORS", 2)
    params = {"a": {"w": np.ones(2)}, "b": np.ones(2), "c": [np.ones(2)]}
    with mlmetrics.init("job", "r"):
        loop = PlainLoop(watch=lambda: params, prefix="net")
        for step in loop.steps(1100):
            params = {**params, "a": {"w": np.full(2, step + 1.0)}}
    view = mlmetrics.read().run("r")
    assert list(view.media) == ["net/weights/a.w", "net/weights/c.0"]
    steps = [0, 1, *range(10, 100, 10), *range(100, 1001, 100), 1100]
    assert [(p.step, p.value.max) for p in view.media_history("net/weights/a.w")][1:] == [
        (step, step) for step in steps[1:]
    ]
    assert ["2 of the model's 3 tensors" in text for text in warnings_()] == [True]
    with pytest.raises(TypeError, match="watch=model"):
        PlainLoop(watch=True)


def test_what_cannot_be_watched_warns_once_and_so_does_a_batchs_string(warnings_):
    with mlmetrics.init("job", "r"):
        loop = PlainLoop(watch="model")
        for _ in loop.epochs(1):
            for index in loop.val(range(20)):
                shown = {"image": Image(np.eye(8))} if index == 0 else {}
                loop.log(loss=1.0, file="a.png", **shown)
            loop.log(sample="after the pass")
    assert mlmetrics.read().run("r").media == {"val/image": "image", "sample": "text"}
    unwatched, string = warnings_()
    assert "not a str" in unwatched and "media.Text" in string


def test_wandbs_media_and_watch_are_recorded(warnings_):
    model = linear()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    table = wandb.Table(columns=["index", "image"])
    with wandb.init(id="a") as run:
        run.define_metric("val.*", step_metric="epoch")
        wandb.watch(model, log="all", log_freq=5)
        for index, (x, y) in enumerate(batches()):
            torch.nn.functional.mse_loss(model(x), y).backward()
            optimizer.step()
            optimizer.zero_grad()
            wandb.log({"loss": 1.0})
            if index < 2:
                table.add_data(index, wandb.Image(np.zeros((3, 8, 3), np.uint8)))
                wandb.log({"table": table}, commit=False)
        images = [wandb.Image(torch.zeros(3, 8, 4), caption="first"), wandb.Image(np.eye(8))]
        histogram = wandb.Histogram(np_histogram=np.histogram([1, 2, 2], 2))
        wandb.log({"val": {"images": images}, "epoch": 3, "h": histogram})
    optimizer.step()
    history = mlmetrics.read().run("a").media_history
    for name in ("gradients/fc.weight", "parameters/fc.bias"):
        assert [point.step for point in history(name)] == [4, 9]
    assert [(p.step, len(p.value.rows)) for p in history("table")] == [(1, 1), (2, 2)]
    assert history("table")[0].value.rows[0][1].to_numpy().shape == (3, 8, 3)
    shapes = [(p.step, p.value.to_numpy().shape, p.value.caption) for p in history("val.images")]
    assert shapes == [(3, (8, 4, 3), "first"), (3, (8, 8), None)]
    assert [(p.step, p.value.counts) for p in history("h")] == [(12, [1, 2])]
    assert warnings_() == []


def test_the_example(monkeypatch, warnings_):
    need("sklearn")
    monkeypatch.setattr(sys, "argv", ["train.py"])
    runpy.run_path(str(ROOT / "integrations/examples/autoencoder/train.py"))
    mlmetrics.finish()
    (view,) = mlmetrics.read().runs()
    assert view.metrics["val/loss"].last < 0.03 and warnings_() == []
    pictures, tables = view.media_history("reconstructions"), view.media_history("worst")
    assert [point.step for point in pictures] == list(view.history("val/loss").steps)
    assert pictures[-1].value.to_numpy().shape == (17, 71)
    errors = [row[1] for row in tables[-1].value.rows]
    assert errors == sorted(errors, reverse=True) and errors[-1] > view.metrics["val/loss"].last
    assert view.media["gradients/encoder.1.weight"] == "histogram"


def test_transformers_gives_the_histograms_that_pytorch_does():
    transformers = require("transformers")
    from mlmetrics.adapters.transformers import MetricsCallback

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.fc = linear().fc

        def forward(self, x, labels):
            return {"loss": torch.nn.functional.mse_loss(self.fc(x), labels)}

    class InOrder(transformers.Trainer):
        def get_train_dataloader(self):
            return [{"x": x, "labels": y} for x, y in batches()]

    plain = {"optim": "sgd", "lr_scheduler_type": "constant", "max_grad_norm": 0}
    quiet = {"use_cpu": True, "report_to": [], "save_strategy": "no", "disable_tqdm": True}
    args = transformers.TrainingArguments("out", learning_rate=0.1, max_steps=24, **plain, **quiet)
    with mlmetrics.init("job", "r"):
        InOrder(Model(), args, callbacks=[MetricsCallback(watch=True)]).train()
    assert_same(mlmetrics.read().run("r"), train("torch")[0])


@pytest.mark.parametrize("fused", [False, True])
def test_gradients_are_without_a_grad_scalers_factor(fused):
    model, scaler = linear(), torch.amp.GradScaler("cpu")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, fused=fused)
    with mlmetrics.init("job", "r"):
        for x, y in Loop(optimizer, watch=model).steps(24, batches()):
            optimizer.zero_grad()
            scaler.scale(torch.nn.functional.mse_loss(model(x), y)).backward()
            scaler.step(optimizer)
            scaler.update()
    assert_same(mlmetrics.read().run("r"), train("torch")[0])
