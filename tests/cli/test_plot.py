import math
import random
import time
import xml.etree.ElementTree as ElementTree
from array import array
from pathlib import Path

import pytest

import mlmetrics
from mlmetrics.adapters.loop import Loop
from mlmetrics.analysis._curves import Curve, thinned
from tests.support import require
from tests.support.cli import cli


def log(values, run_id="run", name="loss"):
    with mlmetrics.Run("job", run_id) as run:
        for value in values:
            run.log(name, value)


def curves(*options):
    return cli("plot", "--json", *options).json()


def svg_texts(path):
    return ["".join(text.itertext()) for text in ElementTree.parse(path).iterfind(".//{*}text")]


def test_the_terminal_plot_draws_a_line_where_its_values_are(monkeypatch):
    monkeypatch.setattr("mlmetrics.cli._render.terminal._draws_unicode", lambda: False)
    log([4, 0])
    title, *rows, _, x_axis, _, legend = cli("plot").out.splitlines()
    assert (title, x_axis.split(), legend) == ("loss", ["1", "step", "2"], "* run")
    assert (rows[0].split()[0], rows[-1].split()[0]) == ("4", "0")
    starts = [row.index("*") for row in rows]
    assert starts == sorted(set(starts))
    assert len(rows[-1]) == 80


def test_without_colour_each_run_has_its_own_mark(sweep):
    out = cli("plot").out
    assert out.startswith("val/loss  x marks NaN or infinity\n")
    legend = ["* overfits  lr=0.1", "o wins  lr=0.03", "+ slow  lr=0.001", "# diverges  lr=10"]
    assert out.splitlines()[-4:] == legend
    assert all(out.count(mark) > 10 for mark in "*o+#")


def test_of_too_many_runs_the_best_are_drawn_and_a_note_says_so(sweep):
    result = cli("plot", "--json", "--top", "2")
    assert [curve["run_id"] for curve in result.json()] == ["overfits", "wins"]
    assert "Of 4 runs, these are the 2 with the lowest val/loss" in result.err


@pytest.mark.parametrize("steps", ["even", "dense then sparse", "going back", "all the same"])
def test_thinning_keeps_every_lone_spike_and_gap(steps):
    count, noise = 100_000, random.Random(1)
    xs = {
        "even": range(count),
        "dense then sparse": [n if n < 99_000 else n * 10 for n in range(count)],
        "going back": [n % 60_000 for n in range(count)],
        "all the same": [5] * count,
    }[steps]
    ys = array("d", (noise.random() for _ in range(count)))
    spikes = {0: 7.0, 12_345: 50.0, 12_346: -50.0, 77_777: 9.0, 99_998: -3.0}
    for index, value in {**spikes, 12_347: math.nan, 55_555: math.inf}.items():
        ys[index] = value
    thin = thinned(Curve(array("q", xs), ys), 500)
    assert len(thin.xs) <= 2500
    assert {(xs[index], y) for index, y in spikes.items()} <= {*zip(thin.xs, thin.ys, strict=True)}
    assert thin.gaps() == [xs[12_347], xs[55_555]]
    assert (thin.xs[-1], thin.ys[-1]) == (xs[-1], ys[-1])


def test_smoothing_is_a_weighted_mean_that_passes_over_nan():
    log([1.0, 4.0, math.nan, 8.0])
    first, second, gap, last = curves("--smooth", "0.5")[0]["y"]
    assert (first, second, gap) == (1.0, pytest.approx((0.5 + 4) / 1.5), "NaN")
    assert last == pytest.approx((0.25 + 2 + 8) / 1.75)


@pytest.mark.parametrize("options", [(), ("--smooth", "0.9"), ("--log",), ("-x", "time")])
def test_a_long_curve_is_thinned_as_it_is_read_and_keeps_its_points(monkeypatch, options):
    odd = {12_345: 50.0, 20_000: math.nan, 33_000: -50.0}
    log([odd.get(n, 2 + math.sin(n)) for n in range(40_000)])
    monkeypatch.setattr("mlmetrics.analysis._chart._SLICES", 10_000)
    [whole] = curves(*options)
    monkeypatch.setattr("mlmetrics.analysis._chart._SLICES", 100)
    monkeypatch.setattr("mlmetrics.analysis._chart._LONG", 1000)
    monkeypatch.setattr(mlmetrics.RunView, "history", lambda *_: pytest.fail("read it whole"))
    [thin] = curves(*options)
    assert len(thin["x"]) <= 500 and thin["y"].count("NaN") == whole["y"].count("NaN")
    assert {*zip(thin["x"], thin["y"], strict=True)} < {*zip(whole["x"], whole["y"], strict=True)}
    for end in (min, max):
        assert len({end(y for y in each["y"] if y != "NaN") for each in (thin, whole)}) == 1


def test_a_log_scale_leaves_gaps_for_what_it_cannot_show():
    log([100, 0, 10, -1, 1])
    assert curves("--log")[0]["y"] == [100, "NaN", 10, "NaN", 1]
    assert "marks NaN, 0 or less, or infinity" in cli("plot", "--log").out


def test_the_time_axis_leaves_out_the_time_between_attempts(monkeypatch):
    with monkeypatch.context() as patch:
        real = time.time
        patch.setattr("time.time", lambda: real() - 5000)
        patch.setattr("mlmetrics._core.point_writer.time", lambda: real() - 5000)
        log([3.0])
    log([2.0])
    view = mlmetrics.read().run("run")
    assert view.end_time - view.start_time > 4999
    first, second = curves("-x", "time")[0]["x"]
    assert 0 <= first < second < 1000
    assert " seconds " in cli("plot", "-x", "time").out


@pytest.mark.parametrize(
    "values", [[1.0], [2.0, 2.0], [math.nan], [0.0, -1.0], [1e308, -1e308, 5e-324], [1, 1 + 1e-12]]
)
def test_awkward_values_plot(values):
    require("matplotlib")
    log(values)
    for options in ([], ["--log", "--smooth", "0.9"]):
        assert cli("plot", *options).out.startswith("loss")
        assert cli("plot", *options, "-o", "a.svg").err == "Wrote a.svg.\n"
        assert "loss" in svg_texts("a.svg")


def test_a_png_shows_one_spike_among_many_points():
    require("matplotlib")
    image = require("PIL.Image")
    log([100.0 if step == 15_000 else 1.0 for step in range(20_000)])
    cli("plot", "-o", "loss.PNG")
    picture = image.open("loss.PNG").convert("RGB")
    upper = [picture.getpixel((x, picture.height // 4)) for x in range(picture.width)]
    blue = [x for x, (red, _, b) in enumerate(upper) if b > red + 40]
    assert blue
    assert all(0.7 < x / picture.width < 0.8 for x in blue)


def test_names_are_drawn_as_they_are():
    require("matplotlib")
    log([1, 2], "_hidden $x^$", "損失 $\\bad$\x1b")
    assert "font lacks" not in cli("plot", "-o", "a.svg").err
    assert {"_hidden $x^$", "損失 $\\bad$\\x1b"} <= set(svg_texts("a.svg"))


def test_a_file_that_cannot_be_written_is_named(sweep):
    require("matplotlib")
    assert "nowhere" in cli("plot", "-o", Path("nowhere/a.svg"), status=1).err


def test_values_that_lie_close_together_are_written_out_on_the_axis():
    require("matplotlib")
    log([0.99991, 0.99995, 0.99999])
    cli("plot", "-o", "a.svg")
    assert "0.99995" in svg_texts("a.svg")


def log_grid(**params):
    for lr in range(1, 9):
        for seed in range(3):
            own = {name: f"{value}{lr}" for name, value in params.items()}
            with mlmetrics.Run("job", params={"lr": lr / 1000, "seed": seed, **own}) as run:
                for step in (1, 2):
                    run.log_many({"loss": lr + seed / step, "tokens": step * 5e6}, step)


def test_seeds_are_drawn_as_a_mean_and_a_band_in_every_format():
    require("matplotlib")
    log_grid()
    options = "--over", "seed", "-x", "tokens"
    first = curves(*options)[0]
    assert [first[key] for key in ("x", "y", "low")] == [[5e6, 1e7], [2, 1.5], [1, 1]]
    assert "Mean of 3 runs" in cli("plot", *options).out
    cli("plot", *options, "--color-by", "lr", "-o", "a.svg")
    assert {"lr=0.008", "tokens", "10M"} <= set(svg_texts("a.svg"))
    cli("plot", *options, "-o", "a.pdf")
    pdf = Path("a.pdf").read_bytes()
    assert pdf.startswith(b"%PDF") and b"/Type3" not in pdf


@pytest.mark.parametrize("params", [{}, {"architecture": "a-long-name-of-a-model-" * 2}])
def test_the_legend_of_24_runs_takes_under_a_quarter_of_the_picture(params):
    require("matplotlib")
    log_grid(**params)
    cli("plot", "--top", "24", "-o", "a.svg")
    root = ElementTree.parse("a.svg").getroot()
    texts = root.findall(".//{*}g[@id='legend_1']//{*}text")
    height = float(root.get("viewBox").split()[3])
    assert len({text.text for text in texts}) >= 24
    assert min(float(text.get("y")) - 10 for text in texts) > 0.75 * height


def test_a_spike_is_named_and_leaves_the_axis_to_the_rest():
    require("matplotlib")
    log([5000 if step == 50 else 2 - step / 100 for step in range(100)])

    def ticks(*options):
        cli("plot", *options, "-o", "a.svg")
        found = ElementTree.parse("a.svg").iterfind(".//{*}g[@id='matplotlib.axis_2']//{*}text")
        return [float(text.text) for text in found]

    assert max(ticks()) == 2 and "off the axis: up to 5000" in svg_texts("a.svg")
    assert max(ticks("--ylim", "all", "all")) == 5000
    assert ticks("--ylim", "0", "10") == [0, 2, 4, 6, 8, 10]
    title, top, *_ = cli("plot", "--ylim", "auto", "3").out.splitlines()
    assert title.endswith("up to 5000") and top.split()[0] == "3"
    for wrong in ("--ylim 2 1", "--ylim 0 1 --log", "--ylim nan 1", "--band sd"):
        cli("plot", *wrong.split(), status=2)


def test_training_and_validation_share_a_panel_and_no_curve_is_drawn_twice():
    require("matplotlib")
    with mlmetrics.init("job", "steps"):
        loop = Loop()
        for turn in range(1, 5):
            for _ in loop.train(range(100), steps=10):
                loop.log(loss=1 / turn, n=1)
            for _ in loop.val(range(1)):
                loop.log(loss=2 / turn, n=1)
    cli("plot", "-m", "*loss", "-o", "a.svg")
    assert [text for text in svg_texts("a.svg") if "loss" in text] == ["val/loss", "train/loss"]
    assert cli("plot", "-m", "train/loss", "-m", "train/batch_loss").out.count("loss") == 2

    drawn = {curve["metric"]: curve["y"][0] for curve in curves("--overlay")}
    assert drawn == {"val/loss": 2, "train/loss": 1}
    out = cli("plot", "--overlay").out.splitlines()
    assert [out[0], *out[-2:]] == ["val/loss, train/loss", "* steps  val", "o steps  train"]
    cli("plot", "--overlay", "-o", "a.svg")
    assert {"val/loss, train/loss", "steps  train"} < set(svg_texts("a.svg"))
