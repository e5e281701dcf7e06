"""Media in event files, against the real writers and TensorBoard's own reader."""

import io
from pathlib import Path

import numpy as np
import pytest

import mlmetrics
from mlmetrics.compat import wandb
from mlmetrics.media import Histogram, Image, Table
from tests.support import require
from tests.support.cli import cli

PIL = require("PIL.Image")
accumulator = require("tensorboard.backend.event_processing.plugin_event_accumulator")
VALUES = np.random.default_rng(0).normal(2, 3, 5000)
PIXELS = np.random.default_rng(0).integers(0, 256, (2, 6, 9, 3), dtype=np.uint8)


def tensorboards(folder):
    """Each tag's plugin, and its steps with their tensors, as TensorBoard's server has them."""
    from tensorboard.util.tensor_util import make_ndarray

    reader = accumulator.EventAccumulator(str(folder)).Reload()
    return {
        tag: (
            reader.SummaryMetadata(tag).plugin_data.plugin_name,
            [(each.step, make_ndarray(each.tensor_proto)) for each in reader.Tensors(tag)],
        )
        for tag in reader.Tags()["tensors"]
    }


def assert_agree(view, folder):
    plugins = {"histograms": "histogram", "images": "image", "text": "text"}
    theirs = {
        tag.removesuffix("/text_summary"): (plugins[plugin], events)
        for tag, (plugin, events) in tensorboards(folder).items()
        if plugin in plugins
    }
    assert {name: kind for name, (kind, _) in theirs.items()} == {
        name: kind for name, kind in view.media.items() if kind != "table"
    }
    for name, (kind, events) in theirs.items():
        ours = view.media_history(name)
        if kind == "image":
            images = [(step, data) for step, tensor in events for data in tensor[2:]]
            assert [(point.step, point.value.data) for point in ours] == images
            continue
        for point, (step, tensor) in zip(ours, events, strict=True):
            assert point.step == step
            if kind == "text":
                assert point.value.text == b"\t".join(tensor.ravel()).decode()
            else:
                assert point.value.counts == tensor[:, 2].tolist()
                assert point.value.edges == pytest.approx([*tensor[:, 0], tensor[-1, 1]], rel=1e-6)


def write_as_pytorch(module, folder="logs", steps=(1, 2), **options):
    with require(module).SummaryWriter(folder, **options) as writer:
        for step in steps:
            writer.add_scalar("loss", 1 / step, step)
            writer.add_histogram("weights", VALUES * step, step)
            writer.add_image("image", PIXELS[step % 2], step, dataformats="HWC")
            writer.add_text("sample", f"<b>ünï</b> {step}", step)


@pytest.mark.parametrize("module", ["torch.utils.tensorboard", "tensorboardX"])
def test_pytorchs_writers(module):
    write_as_pytorch(module)
    (view,) = mlmetrics.read("logs").runs()
    assert_agree(view, "logs")
    assert list(view.metrics) == ["loss"] and len(view.media) == 3
    first = view.media_history("weights")[0].value
    assert (first.count, first.min, first.max) == (5000, VALUES.min(), VALUES.max())
    assert (first.mean, first.std) == pytest.approx((VALUES.mean(), VALUES.std()))
    assert (view.media_history("image")[0].value.to_numpy() == PIXELS[1]).all()
    assert list(mlmetrics.read("logs", ignore="[is]*").runs()[0].media) == ["weights"]


def test_tensorflows_writers():
    tf = require("tensorflow")
    with tf.summary.create_file_writer("two").as_default():
        for step in (1, 2):
            tf.summary.histogram("weights", VALUES * step, step)
            tf.summary.histogram("constant", [1.0, 1.0], step)
            tf.summary.image("images", PIXELS, step)
            tf.summary.text("sample", f"text {step}", step)
            tf.summary.text("row", [["a", "b"]], step)
        tf.summary.flush()
    old = tf.compat.v1
    with tf.Graph().as_default(), old.Session() as session, old.summary.FileWriter("one") as writer:
        old.summary.histogram("weights", VALUES)
        old.summary.image("images", PIXELS)
        old.summary.text("sample", tf.constant("text"))  # Only its first event names the plugin.
        for step in (1, 2):
            writer.add_summary(session.run(old.summary.merge_all()), step)
    for folder, count in (("two", 5), ("one", 4)):
        (view,) = mlmetrics.read(folder).runs()
        assert len(view.media) == count
        assert_agree(view, folder)


def test_a_purge_supersedes_and_damage_costs_one_item(warnings_):
    write_as_pytorch("tensorboardX", steps=(1, 2, 3), filename_suffix=".a")
    write_as_pytorch("tensorboardX", steps=(2,), purge_step=2, filename_suffix=".b")
    (view,) = mlmetrics.read("logs").runs()
    assert [point.step for point in view.media_history("image")] == [1, 2]
    assert [p.step for p in view.media_history("sample", superseded=True)] == [1, 2, 3, 2]
    first = min(Path("logs").iterdir())
    first.write_bytes(first.read_bytes().replace(b"IHDR", b"IHDX", 1))
    for each in (view, mlmetrics.read("logs").runs()[0]):
        assert [point.step for point in each.media_history("image")] == [2]
        assert len(each.media_history("weights")) == 2
    assert len(warnings_()) == 2


def log_each_kind(step):
    image = Image(PIXELS[step % 2], caption=f"at {step}")
    logged = {"weights": Histogram(VALUES * step), "image": image, "sample": "é" * 2000 * step}
    mlmetrics.log({**logged, "table": Table([[step]])}, step)


def test_the_sink_writes_what_tensorboard_reads_and_each_item_once(warnings_):
    with mlmetrics.init("job", "r", sinks=["tensorboard=out"]):
        log_each_kind(1)
        mlmetrics.flush()
        log_each_kind(2)
    assert warnings_() == [
        f"The sink tensorboard={Path('out').absolute()} cannot hold tables, which mlmetrics ui "
        "still shows."
    ]
    cli("export", ".mlmetrics", "--to", "tensorboard=out")
    cli("export", "out", "--to", "tensorboard=copy")
    (own,) = mlmetrics.read(".mlmetrics").runs()
    for folder in ("out", "copy"):
        assert_agree(own, *Path(folder).glob("*/*"))
        (view,) = mlmetrics.read(folder).runs()
        assert [point.value.caption for point in view.media_history("image")] == ["at 1", "at 2"]
        ours, read = (each.media_history("weights")[1].value for each in (own, view))
        assert (read.counts, read.edges) == (ours.counts, ours.edges)
        assert (read.mean, read.std) == pytest.approx((ours.mean, ours.std))
    assert PIL.open(io.BytesIO(tensorboards("out/job/r")["image"][1][0][1][2])).size == (9, 6)


def test_a_gateway_gets_the_moments_and_says_once_what_it_lacks(gateway, warnings_):
    with mlmetrics.init("job", "r", pushgateway=gateway.url):
        for step in (1, 2):
            log_each_kind(step)
            assert mlmetrics.flush()
    metrics = mlmetrics.read(gateway.url).run("r").metrics
    expected = {f"weights/{k}": getattr(VALUES * 2, k)() for k in ("mean", "std", "min", "max")}
    assert {name: summary.last for name, summary in metrics.items()} == pytest.approx(expected)
    assert [text.partition("cannot hold ")[2].split(",")[0] for text in warnings_()] == [
        *("histograms' buckets", "images", "tables", "text")
    ]
    (both,) = mlmetrics.read([gateway.url, ".mlmetrics"]).runs()
    assert len(both.media_history("image")) == 2


def test_sync_tensorboard_takes_media_too():
    require("tensorboardX")
    with wandb.init(id="a", sync_tensorboard=True):
        write_as_pytorch("tensorboardX")
    assert_agree(mlmetrics.read(".mlmetrics").run("a"), "logs")
