"""What each kind of media takes, and what it refuses."""

import io
import math
import pickle
import sys
from collections import namedtuple
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import mlmetrics
from mlmetrics.media import Histogram, Image, Table, Text, _arrays, _reduce
from mlmetrics.media._value import weight_of
from mlmetrics.testing import capture
from tests.support import require, run_script

PIL = require("PIL.Image")
RANDOM = np.random.default_rng(0)
RGB = RANDOM.integers(0, 256, (6, 9, 3), dtype=np.uint8)


def assert_describes(histogram, values, rel=1e-9):
    values = np.asarray(values, np.float64).ravel()
    finite = values[np.isfinite(values)]
    counts, edges = np.histogram(finite, 64)
    assert histogram.counts == counts.tolist()
    assert histogram.edges == pytest.approx(edges.tolist())
    assert (histogram.count, histogram.nonfinite) == (finite.size, values.size - finite.size)
    assert (histogram.min, histogram.max) == (finite.min(), finite.max())
    assert (histogram.mean, histogram.std) == pytest.approx((finite.mean(), finite.std()), rel=rel)


VALUES = {
    "a list": [[1, 2.5], [math.nan, -3], [math.inf, 2.5]],
    "one value": [7.0] * 3,
    "on the edges": np.arange(129),
    "bools": np.array([True, False, True]),
    "half floats": RANDOM.normal(1, size=(20, 5)).astype(np.float16),
    "many, transposed": RANDOM.normal(1e6, size=(300, 500)).T,
    "not finite": np.r_[RANDOM.normal(1, size=70_000), [math.nan] * 70_000, -math.inf],
}


@pytest.mark.parametrize("values", VALUES.values(), ids=VALUES)
def test_a_histogram_agrees_with_numpy(values):
    assert_describes(Histogram(values), values)
    assert pickle.loads(pickle.dumps(Histogram(values))) == Histogram(values)


@pytest.mark.parametrize("library", ["torch", "jax", "tensorflow"])
def test_a_devices_tensor_is_reduced_by_its_framework(library, monkeypatch):
    module = require(library)
    convert = {"torch": "tensor", "jax": "device_put", "tensorflow": "Variable"}[library]
    values = np.r_[RANDOM.normal(1, size=2990), np.arange(-4, 4), math.nan, math.inf].astype("f")
    tensor = getattr(module, convert)(values.reshape(30, 100))
    assert_describes(Histogram(tensor), values)
    assert (Image(getattr(module, convert)(RGB)).to_numpy() == RGB).all()

    moved, on_host = [], _arrays.on_host
    monkeypatch.setattr(_arrays, "is_on_device", lambda tensor: True)
    monkeypatch.setattr(_reduce, "_PART_ON_DEVICE", 1000)
    for owner in (_arrays, _reduce):
        monkeypatch.setattr(owner, "on_host", lambda t: moved.append(t.shape[0]) or on_host(t))
    assert_describes(Histogram(tensor), values, rel=1e-5)
    assert moved == [63] * 3


def test_torchs_own_kinds_of_tensor():
    torch = require("torch")
    weights = torch.nn.Parameter(torch.arange(10.0))
    for tensor in (weights, weights.bfloat16(), weights.detach().to_sparse()):
        assert_describes(Histogram(tensor), range(10))
    assert Histogram(torch.histogram(weights.detach(), 2)).counts == [5, 5]


def test_extreme_values_have_finite_bins_and_moments():
    for values in ([-1e308, 1e308], np.array([-1e308, 1e308]), np.array([1e30, 3e30], "f")):
        histogram = Histogram(values)
        assert histogram.counts == [1, *[0] * 62, 1]
        assert histogram.std == pytest.approx(float(values[1]) / 2 - float(values[0]) / 2)
    empty = Histogram([math.nan])
    assert (empty.count, empty.nonfinite, empty.counts) == (0, 1, []) and math.isnan(empty.mean)


def test_counts_and_edges_are_kept():
    for histogram in (
        Histogram(counts=[0, 1, 3], edges=[0, 1, 2, 4]),
        Histogram(np.histogram([1.5, 3, 3, 3], [0, 1, 2, 4])),
    ):
        assert (histogram.counts, histogram.edges) == ([0, 1, 3], [0, 1, 2, 4])
        assert (histogram.count, histogram.min, histogram.max, histogram.mean) == (4, 1, 4, 2.625)


SAME_PICTURE = {
    "channels last": RGB,
    "channels first": RGB.transpose(2, 0, 1),
    "a batch of one": RGB.transpose(2, 0, 1)[None],
    "int64": RGB.astype(np.int64),
    "0 to 1": RGB.astype(np.float32) / 255,
    "-1 to 1": RGB / 127.5 - 1,
    "0 to 255": RGB.astype(float),
    "lists": RGB.tolist(),
    "PIL": PIL.fromarray(RGB),
}


@pytest.mark.parametrize("source", SAME_PICTURE.values(), ids=SAME_PICTURE)
def test_each_form_gives_the_same_pixels(source):
    assert Image(source).to_numpy().tolist() == RGB.tolist()


@pytest.mark.parametrize(
    ("values", "options", "pixels"),
    [
        ([-0.02, 0.2, 1.03], {}, [0, 51, 255]),
        ([-2.0, 0.0, 3.0], {}, [0, 102, 255]),
        ([0.0, 1.0, 5.0], {}, [0, 51, 255]),
        ([0, 13107, 65535], {}, [0, 51, 255]),
        ([math.nan, 0.2, math.inf], {}, [0, 51, 255]),
        ([False, True], {}, [0, 255]),
        ([0, 1, 9], {"value_range": (0, 5)}, [0, 51, 255]),
    ],
)
def test_the_range_of_an_image(values, options, pixels):
    assert Image(np.array([values]), **options).to_numpy().tolist() == [pixels]


def test_a_batch_is_a_grid():
    batch = RANDOM.integers(0, 256, (10, 5, 6), dtype=np.uint8)
    for source in (batch, batch[:, None], batch[..., None], list(batch)):
        grid = Image(source).to_numpy()
        assert grid.shape == (11, 55) and (grid[6:, 7:13] == batch[9]).all()
    assert Image(batch[:3], layout="NHW").to_numpy().shape == (5, 20)
    assert Image(list(batch[:3])).to_numpy().shape == (5, 20)


def test_files_and_figures():
    for name in ("a.jpg", "a.bmp"):
        PIL.fromarray(RGB).save(name)
    assert Image("a.jpg").data == Path("a.jpg").read_bytes()
    assert (Image(Path("a.bmp")).to_numpy() == RGB).all()
    figure = require("matplotlib.figure").Figure((2, 1), dpi=50, facecolor="red")
    image = Image(figure)
    figure.set_facecolor("blue")
    assert image.to_numpy().shape[:2] == (50, 100) and image.to_numpy()[0, 0, 0] == 255
    assert PIL.open(io.BytesIO(image.data)).format == "PNG"


def test_each_form_gives_the_same_table():
    pandas, row = require("pandas"), namedtuple("Row", "word loss")
    columns = {"word": np.array(["a", "b"]), "loss": np.array([0.5, 2], "f")}
    for table in (
        Table([["a", 0.5], ("b", np.float32(2))], columns=["word", "loss"]),
        Table([{"word": "a", "loss": np.array(0.5)}, {"loss": 2, "word": "b"}]),
        Table(row(*each) for each in [("a", 0.5), ("b", 2)]),
        Table(columns),
        Table(columns=columns),
        Table(pandas.DataFrame(columns, index=[7, 3])),
        Table(pandas.DataFrame(columns).set_index("word")),
    ):
        assert (table.columns, table.rows) == (["word", "loss"], [["a", 0.5], ["b", 2]])
    assert Table(np.eye(2)).rows == [[1, 0], [0, 1]]
    assert Table(columns=["a"]).rows == [] and Table([{"a": 1}, {"b": [2]}]).rows[1] == [
        None,
        "[2]",
    ]
    dates = pandas.DataFrame({"day": pandas.to_datetime(["2025-01-02", None])})
    assert Table(dates).rows == [["2025-01-02 00:00:00"], [None]]


HUGE = np.broadcast_to(np.uint8(0), (100_000, 100_000))
REFUSED = [
    (lambda: Image(np.zeros((3, 8, 3))), 'give layout="HWC" or layout="CHW"'),
    (lambda: Image(np.zeros((2, 1, 8, 4))), 'layout="NHWC" or layout="NCHW"'),
    (lambda: Image(np.zeros((32, 32, 16))), 'give layout="NHW"'),
    (lambda: Image(np.zeros(64)), "reshape it"),
    (lambda: Image(np.zeros((0, 8))), "empty"),
    (lambda: Image(RGB, layout="CHW"), "does not fit"),
    (lambda: Image(HUGE), "the limit is 33,554,432"),
    (lambda: Image("absent.png"), "No such file"),
    (lambda: Image(b"<svg onload='alert(1)'/>"), "no PNG"),
    (lambda: Image(None), "not real numbers"),
    (lambda: Histogram(["a"]), "not a real number"),
    (lambda: Histogram(np.array([1j])), "not real numbers"),
    (lambda: Histogram([1], bins=10**9), "1 to 10,000"),
    (lambda: Histogram(counts=[1, 2], edges=[0, 1]), "need 3 edges"),
    (lambda: Histogram(counts=[1], edges=[1, 0]), "must rise"),
    (lambda: Histogram(), "values, or counts= and edges="),
    (lambda: Text(3), "takes a string"),
    (lambda: "x" * 10_000_001, "the limit is 10,000,000"),
    (lambda: Table([[1, 2], [3]]), "row 1 has 1 cell, not 2"),
    (lambda: Table({"a": [1], "b": [1, 2]}), "from 1 to 2 cells"),
    (lambda: Table({"a": 1}), r"pass [row]"),
    (lambda: Table(HUGE), "5,000,000 cells"),
    (lambda: Table([[Image(np.zeros(3))]]), "in a cell"),
    (lambda: Table([[10**5000]]), "cannot be encoded"),
]


@pytest.mark.parametrize(("make", "cure"), REFUSED, ids=[cure for _, cure in REFUSED])
def test_bad_input_warns_once_with_the_cure_and_costs_nothing_else(make, cure, warnings_):
    with capture() as view:
        for step in (1, 2):
            mlmetrics.log({"bad": make(), "loss": 1.0, "sample": "fine"}, step)
    (warning,) = warnings_()
    assert cure in warning and "'bad'" in warning
    assert view.media == {"sample": "text"} and view.metrics["loss"].count == 2
    mlmetrics.init(strict=True)
    with pytest.raises((ValueError, TypeError), match="is not logged"):
        mlmetrics.log("bad", make())


def test_only_images_need_an_extra():
    script = """
        import sys
        sys.modules["PIL"] = sys.modules["numpy"] = None
        import mlmetrics
        from mlmetrics.media import Histogram, Image, Table
        mlmetrics.log({"h": Histogram(range(20_000)), "t": Table([[1]]), "file": Image("a.png")})
        mlmetrics.log("array", Image([[0, 1]]))
        mlmetrics.finish()
        print(*sorted(mlmetrics.read().runs()[0].media))
    """
    PIL.fromarray(RGB).save("a.png")
    done = run_script(script)
    assert done.stdout == "file h t\n" and "pip install 'mlmetrics-sdk[media]'" in done.stderr


def test_several_arrays_are_joined_and_reduced_later():
    parts = [RANDOM.normal(1, size=shape).astype("f") for shape in ((200, 100), (7,), ())]
    histogram = Histogram(iter(parts))
    # As Python floats they would take eight times the memory, and many times as long.
    assert weight_of(histogram) == sum(part.nbytes for part in parts)
    assert_describes(histogram, np.concatenate([part.ravel() for part in parts]))


def test_a_batch_of_pil_images_keeps_their_colours():
    for mode in ("P", "CMYK"):
        red = PIL.new("RGB", (5, 6), "red").convert(mode)
        assert Image([red, red]).to_numpy()[0, 0].tolist() == [255, 0, 0]


@pytest.mark.parametrize("is_replicated", [False, True])
def test_an_array_of_several_jax_processes_needs_no_other_process(is_replicated, monkeypatch):
    class Array:
        shape, is_fully_addressable, is_fully_replicated = (3,), False, is_replicated

        def addressable_data(self, index):
            return np.arange(3)

    monkeypatch.setitem(sys.modules, "jax", SimpleNamespace(Array=Array))
    assert ("3 values" if is_replicated else "process_allgather") in repr(Histogram(Array()))
