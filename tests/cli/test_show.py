import math
import random
import sys

import pytest

import mlmetrics
from mlmetrics.cli._render.sparklines import sparkline, sparklines
from mlmetrics.cli._render.terminal import Terminal
from mlmetrics.media import Image, Table, Text
from mlmetrics.readers import History
from tests.support import require
from tests.support.cli import cli


def line(out, start):
    return next(line for line in out.splitlines() if line.startswith(start)).split()


def test_a_run_shows_its_last_and_best_values_params_and_stop_reason(sweep):
    out = cli("show", "--run", "overfits").out
    assert out.startswith("overfits of job sweep: stopped\nStop reason: no better for 2 eval")
    assert line(out, "val/loss")[1:6] == ["0.7000", "40", "0.4000", "min", "20"]
    assert line(out, "val/accuracy")[1:6] == ["0.8250", "40", "0.9000", "max", "20"]
    assert line(out, "val/loss")[6] in ("█▁▂▅", "#_.=")
    assert line(out, "lr") == ["lr", "0.1"]


def test_the_default_is_the_run_that_started_last(sweep):
    assert cli("show", "--json").json()["run_id"] == "diverges"
    assert line(cli("show").out, "val/loss")[-1].endswith("!!")


def test_a_metric_of_unknown_kind_shows_both_extremes_until_told():
    with mlmetrics.Run() as run:
        for value in (5, 1, 9, 4):
            run.log("flux", value)
    first, second = cli("show").out.splitlines()[-2:]
    assert (first.split()[3:6], second.split()) == (["1", "min", "2"], ["9", "max", "3"])
    assert line(cli("show", "--mode", "max").out, "flux")[3:6] == ["9", "max", "3"]


def test_a_sparkline_keeps_one_spike_and_one_nan_among_many_points():
    with mlmetrics.Run() as run:
        for step in range(5000):
            run.log("loss", {1234: 50.0, 4321: math.nan}.get(step, 1.0))
    curve = line(cli("show").out, "loss")[-1]
    assert curve.count("█") + curve.count("#") == curve.count("!") == 1


@pytest.mark.parametrize("with_numpy", [True, False])
def test_sparklines_of_parts_are_those_of_the_whole(monkeypatch, with_numpy):
    require("numpy") if with_numpy else monkeypatch.setitem(sys.modules, "numpy", None)
    chance, terminal = random.Random(1), Terminal.detect()
    wholes = {
        str(count): History(
            (n, math.nan if n == 77 else chance.gauss(0, 1), n) for n in range(count)
        )
        for count in (1, 5, 13, 100, 9001)
    }
    counts = {name: len(history) for name, history in wholes.items()}
    expected = {name: sparkline(terminal, h.values, 13) for name, h in wholes.items()}
    assert [len(text) for text in expected.values()] == [1, 5, 13, 13, 13]
    assert (expected["100"].index("!"), expected["9001"].index("!")) == (10, 0)
    for size in (3, 2500):
        parts = ({n: h[at : at + size] for n, h in wholes.items()} for at in range(0, 9001, size))
        assert sparklines(terminal, parts, counts, 13) == expected


def test_a_live_resumed_run_without_metrics_can_be_shown():
    mlmetrics.Run("job", "again").finish()
    with mlmetrics.Run("job", "again"):
        out = cli("show").out
    assert "again of job job: running" in out
    assert "2 attempts" in out
    assert "No metrics yet." in out


def test_a_run_id_in_two_jobs_needs_the_job(sweep):
    mlmetrics.Run("other", "wins").finish()
    assert "name the job" in cli("show", "--run", "wins", status=1).err
    assert cli("show", "--run", "wins", "--job", "other", "--json").json()["metrics"] == {}


def test_bytes_are_shown_as_sizes():
    with mlmetrics.Run() as run:
        run.log_many({"system/memory_bytes": 26_599_424, "system/gpu0/memory_bytes": 12.5 * 2**30})
    for out in (cli("show").out, cli("runs").out):
        assert "25.4 MiB" in out and "12.50 GiB" in out


def test_every_text_of_the_last_step_is_shown_or_said_to_be_left_out():
    with mlmetrics.init("job", "r"):
        for step in (1, 2):
            mlmetrics.log({"samples": [Text(f"text {step}{each}") for each in "abc"]}, step)
    out = cli("show", "-m", "samples").out
    assert all(f"({n} of 3)\n  text 2{each}" in out for n, each in enumerate("abc", 1))
    assert "text 1" not in out
    assert "text 2a\n  ... and 2 more texts, which -m shows" in cli("show").out


def test_a_tables_rows_are_shown():
    image = Image(require("numpy").zeros((2, 2)))
    rows = [[index, 0.125, "a\x1b[2J", None, image] for index in range(7)]
    with mlmetrics.init("job", "r"):
        mlmetrics.log({"worst": Table(rows, columns=list("abcde")), "none": Table([])}, 1)
    out = cli("show", "-m", "worst").out
    assert line(out, "  a") == list("abcde")
    assert line(out, "  6")[:5] == ["6", "0.125", r"a\x1b[2J", "-", "image,"]
    assert "... and 2 more rows, which -m shows" in cli("show").out
