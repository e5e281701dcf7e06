"""Files from the real writers read as they do in TensorBoard."""

import json
import math
from pathlib import Path

import pytest

import mlmetrics
from tests.support import ROOT, pairs, require, run_script
from tests.support.events import by_tensorboard, comparable, only_run, scalar, steps_in, write

TAGS = ("loss", "損失/訓練", "точность", "a b/c.d")
VALUES = (0.1, -2.5, math.nan, math.inf, -math.inf, 0.0, 1e-30, 3e38)
STEPS = (0, 1, 2, 127, 128, 129, 130, 20_000, 20_001, 2**33, 2**33 + 1, 2**40, 7, 7, -3)
COUNT = 2 * len(STEPS) * len(TAGS)
SAMPLES = ROOT.parent / "shared" / "event-files"


def points():
    for index, step in enumerate(STEPS * 2):
        for number, tag in enumerate(TAGS):
            yield tag, VALUES[(index + number) % len(VALUES)], step


def assert_as_in_tensorboard(root, count=COUNT):
    ours = comparable(only_run(root).histories())
    assert ours == by_tensorboard(root)
    assert sum(map(len, ours.values())) == count


@pytest.fixture(autouse=True)
def no_warnings(warnings_, request):
    yield
    assert not warnings_() or "sac-truncated" in request.node.name


@pytest.mark.parametrize(
    "style", [{}, {"new_style": True}, {"new_style": True, "double_precision": True}]
)
def test_torch(style):
    torch = require("torch")
    with require("torch.utils.tensorboard").SummaryWriter("logs") as writer:
        for tag, value, step in points():
            writer.add_scalar(tag, value, step, **style)
        writer.add_scalars("pair", {"a": 1.0, "b": 2.0}, 3)
        writer.add_histogram("weights", torch.arange(10.0), 1)
        writer.add_image("picture", torch.zeros(3, 8, 8), 1)
        writer.add_text("note", "hello", 1)
        writer.add_pr_curve("curve", torch.tensor([0, 1]), torch.tensor([0.2, 0.7]), 1)
    assert_as_in_tensorboard("logs", COUNT + 2)


def test_tensorboardx():
    with require("tensorboardX").SummaryWriter("logs") as writer:
        for tag, value, step in points():
            writer.add_scalar(tag, value, step)
        writer.add_text("note", "hello", 1)
    assert_as_in_tensorboard("logs")


def test_tf_summary():
    tf = require("tensorflow")
    writer = tf.summary.create_file_writer("logs")
    with writer.as_default():
        for tag, value, step in points():
            tf.summary.scalar(tag, value, step)
        tf.summary.histogram("weights", [1.0], 1, buckets=1)
        tf.summary.text("note", "1.5", 1)
        tf.summary.image("picture", tf.zeros((1, 4, 4, 3)), 1)
        tf.summary.write("no plugin", 1.0, 1)
    writer.close()
    assert_as_in_tensorboard("logs")


def test_tf1_with_merged_summaries_and_metadata_on_the_first_event_only():
    v1 = require("tensorflow").compat.v1
    scalars = require("tensorboard.plugins.scalar.summary")
    with v1.Graph().as_default() as graph, v1.Session() as session:
        fed = v1.placeholder("float32", ())
        plain = v1.summary.merge([v1.summary.scalar(f"plain{i}", fed * i) for i in range(12)])
        tensor = scalars.op("tensor", fed)
        mixed = v1.summary.merge([v1.summary.histogram("h", [1.0]), v1.summary.scalar("in", fed)])
        with v1.summary.FileWriter("logs", graph) as writer:
            for tag, value, step in points():
                for summary in session.run([plain, tensor, mixed], {fed: value}):
                    writer.add_summary(summary, step)
                named = v1.Summary(value=[v1.Summary.Value(tag=tag, simple_value=value)])
                writer.add_summary(named, step)
    assert_as_in_tensorboard("logs", 15 * COUNT)


def test_every_numeric_dtype_as_content_and_as_a_typed_field():
    tf, numpy = require("tensorflow"), require("numpy")
    metadata = require("tensorboard.plugins.scalar.metadata").create_summary_metadata(None, None)
    floats = (-1.5, 0.0, 2**-7, 224.0, math.nan)
    cases = dict.fromkeys(("float16", "bfloat16", "float32", "float64"), floats)
    cases |= {"float8_e5m2": (*floats, -math.inf), "float8_e4m3fn": floats, "bool": (True, False)}
    for bits in (8, 16, 32, 64):
        cases[f"int{bits}"] = (-(2 ** (bits - 1)), -1, 0, 2 ** (bits - 1) - 1)
        cases[f"uint{bits}"] = (0, 2**bits - 1)
    expected, v1 = {}, tf.compat.v1
    with v1.Graph().as_default(), v1.summary.FileWriter("logs") as writer:
        for name, values in cases.items():
            dtype = tf.as_dtype(name)
            for step, value in enumerate(values):
                array = numpy.array(value, dtype.as_numpy_dtype)
                typed, content = tf.make_tensor_proto(array), tf.make_tensor_proto(array[None])
                content = type(content)(dtype=content.dtype, tensor_shape=content.tensor_shape)
                content.tensor_content = array.tobytes()
                for tag, tensor in ((f"{name}/typed", typed), (f"{name}/content", content)):
                    summary = v1.Summary()
                    added = summary.value.add(tag=tag, tensor=tensor)
                    added.metadata.ParseFromString(metadata.SerializeToString())
                    writer.add_summary(summary, step)
                    expected.setdefault(tag, []).append(repr(float(value)))
    histories = only_run("logs").histories()
    assert {name: [repr(p.value) for p in h] for name, h in histories.items()} == expected


def test_a_purge_step_withdraws_what_the_restart_repeats():
    SummaryWriter = require("torch.utils.tensorboard").SummaryWriter
    for attempt, (first, last) in enumerate([(0, 10), (6, 8)]):
        with SummaryWriter("logs", purge_step=first, filename_suffix=f".{attempt}") as writer:
            for step in range(first, last):
                writer.add_scalar("loss", 100 * attempt - step, step)
        # Two writers of one second would sort by a counter, as text.
        (file,) = Path("logs").glob(f"events*.*.*.*.*.*.{attempt}")
        file.rename(f"logs/tfevents.{attempt}")
    assert_as_in_tensorboard("logs", 8)
    view = only_run("logs")
    assert (view.metrics["loss"].min, view.metrics["loss"].min_step) == (-5, 5)
    assert len(view.history("loss", superseded=True)) == 12


def test_hyper_parameters_of_torch_and_of_the_hparams_api():
    given = {"lr": 0.01, "batch": 32, "name": "résumé", "shuffle": True, "api_key": "abc"}
    with require("torch.utils.tensorboard").SummaryWriter("torch") as writer:
        writer.add_hparams(given, {"score": 0.5})
    writer = require("tensorflow").summary.create_file_writer("tf")
    with writer.as_default():
        require("tensorboard.plugins.hparams.api").hparams(given)
    writer.close()
    for directory in ("torch", "tf"):
        params = only_run(directory).params
        assert params == {**given, "api_key": "[redacted]"}
        assert type(params["batch"]) is int
    assert params["shuffle"] is True  # torch writes it as a number.
    assert not only_run("tf").metrics


def test_keras_reads_as_in_tensorboard_and_with_canonical_as_from_the_adapter():
    keras, numpy = require("keras"), require("numpy")
    from mlmetrics.adapters.keras import MetricsCallback

    x, y = numpy.random.default_rng(0).random((40, 3)), numpy.arange(40) % 2
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2, activation="softmax")])
    model.compile("sgd", "sparse_categorical_crossentropy", metrics=["sparse_categorical_accuracy"])
    with mlmetrics.testing.capture() as adapter:
        for batch_size, epochs, frequency in ((8, 4, 2), (20, 2, 1)):
            stock = keras.callbacks.TensorBoard("logs", update_freq=1, histogram_freq=1)
            options = {"epochs": epochs, "validation_freq": frequency, "verbose": 0}
            callbacks = [stock, MetricsCallback()]
            model.fit(x, y, batch_size, validation_data=(x, y), callbacks=callbacks, **options)
    assert comparable(only_run("logs").histories()) == by_tensorboard("logs")
    view = only_run("logs", canonical=True)
    assert [point.step for point in view.history("train/loss")] == [5, 10, 15, 20, 22, 24]
    for name in ("train/loss", "train/accuracy", "val/loss", "val/accuracy"):
        ours, theirs = pairs(view.history(name)), pairs(adapter.history(name))
        assert ours == [(step, pytest.approx(value, rel=1e-5)) for step, value in theirs]
        assert view.metrics[name].min_step == adapter.metrics[name].min_step


@pytest.mark.filterwarnings("ignore")
def test_lightning_versions_with_canonical_names_and_steps():
    torch, lightning = require("torch"), require("lightning.pytorch")

    class Model(lightning.LightningModule):
        def __init__(self, lr):
            super().__init__()
            self.save_hyperparameters({"lr": lr})
            self.weight = torch.nn.Parameter(torch.ones(()))

        def training_step(self, batch):
            self.log("train_loss", self.weight**2, on_epoch=True, batch_size=1)
            return self.weight**2

        def validation_step(self, batch):
            self.log_dict({"val_loss": self.weight**2, "val_acc": 0.5}, batch_size=1)

        def test_step(self, batch):
            self.log("test_loss", self.weight**2, batch_size=1)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), self.hparams.lr)

    data = torch.utils.data.DataLoader(range(4))
    for lr in (0.01, 0.1):
        quiet = dict.fromkeys(("enable_progress_bar", "enable_model_summary"), False)
        rates = lightning.callbacks.LearningRateMonitor("step")
        trainer = lightning.Trainer(max_epochs=2, log_every_n_steps=2, callbacks=[rates], **quiet)
        trainer.fit(model := Model(lr), data, data)
        trainer.test(model, data, verbose=False)
    best = mlmetrics.read("lightning_logs", each=True, canonical=True).best("val/loss", "min")
    assert (best.job, best.run_id, best.params) == ("lightning_logs", "version_1", {"lr": 0.1})
    assert steps_in("lightning_logs/version_1", canonical=True, ignore=["epoch", "hp_*"]) == {
        **{name: [2, 4, 6, 8] for name in ("train/batch_loss", "learning_rate")},
        **{name: [4, 8] for name in ("train/loss", "val/loss", "val/accuracy")},
        "test/loss": [8],
    }


def test_transformers_with_canonical_names(monkeypatch):
    transformers = require("transformers")
    monkeypatch.setenv("TENSORBOARD_LOGGING_DIR", "logs")
    callback = require("transformers.integrations").TensorBoardCallback()
    arguments = transformers.TrainingArguments("out", use_cpu=True)
    context = arguments, transformers.TrainerState(global_step=10), None
    callback.on_train_begin(*context)
    callback.on_log(*context, {"loss": 1.0, "learning_rate": 0.5, "epoch": 1.0})
    callback.on_log(*context, {"eval_loss": 2.0, "eval_accuracy": 0.25})
    callback.on_log(*context, {"train_loss": 3.0})
    callback.on_train_end(*context)
    metrics = only_run("logs", canonical=True).metrics
    assert {name: (s.step, s.last) for name, s in metrics.items()} == {
        "train/batch_loss": (10, 1.0),
        "learning_rate": (10, 0.5),
        "epoch": (10, 1.0),
        "val/loss": (10, 2.0),
        "val/accuracy": (10, 0.25),
        "train/train_loss": (10, 3.0),
    }


@pytest.mark.parametrize(
    "answer", sorted(SAMPLES.glob("*.json")) or [None], ids=lambda p: p and p.stem
)
def test_samples_from_public_projects(answer, warnings_):
    if answer is None:
        pytest.skip(f"there are no samples in {SAMPLES}")
    views = mlmetrics.read(answer.with_suffix("")).runs()
    is_sweep = answer.with_suffix("").joinpath("run_2").exists()
    ids = ["run_1", "run_2", "run_3"] if is_sweep else [answer.stem]
    assert sorted((v.run_id, v.state) for v in views) == [(each, "finished") for each in ids]
    histories = {
        f"{view.run_id}/{name}" if is_sweep else name: history
        for view in views
        for name, history in view.histories().items()
    }
    assert comparable(histories) == comparable(json.loads(answer.read_text()))
    assert len(warnings_()) == ("truncated" in answer.stem)


def test_reading_imports_no_framework_and_needs_no_extra():
    write("logs", *(scalar("loss", step) for step in range(500)))
    script = """
        import sys
        sys.modules["google_crc32c"] = None
        import mlmetrics
        print(sum(point.value for point in mlmetrics.read("logs").run("logs").history("loss")))
        print({"tensorflow", "tensorboard", "google.protobuf", "numpy"} & set(sys.modules))
    """
    assert run_script(script).stdout.splitlines() == [str(float(sum(range(500)))), "set()"]
