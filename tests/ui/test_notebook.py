"""Tables and figures, in a real Jupyter kernel."""

import html
import re
import sys
from pathlib import Path

import pytest

import mlmetrics
from mlmetrics.analysis import compare
from mlmetrics.ui import live
from tests.support import need, require
from tests.support.servers import free_port
from tests.ui.sweep import MARKUP, record_markup

FIGURE = "application/vnd.plotly.v1+json"


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    need("ipykernel", "plotly", "scipy")
    home = tmp_path_factory.mktemp("kernel")
    manager = require("jupyter_client").KernelManager(transport="ipc", ip=str(home / "k"))
    manager.kernel_spec.argv[0] = sys.executable
    manager.start_kernel(cwd=home)
    client = manager.client()
    client.start_channels()
    client.wait_for_ready(timeout=120)
    yield client
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def run_cell(kernel, code, on_output=lambda data: None, status="ok"):
    """What the cell displayed, in order."""
    shown = []

    def collect(message):
        if data := message["content"].get("data"):
            shown.append(data)
            on_output(data)

    reply = kernel.execute_interactive(code, output_hook=collect, timeout=120)["content"]
    assert reply["status"] == status, "\n".join(reply.get("traceback", ()))
    return shown


def rows(data):
    lines = re.findall("<tr>(.*?)</tr>", data["text/html"])
    return [list(map(html.unescape, re.findall("<t[dh]>(.*?)</t[dh]>", line))) for line in lines]


def test_a_reader_a_run_and_a_comparison_are_tables_and_have_figures(kernel, sweep):
    reader = mlmetrics.read(sweep)
    best, comparison = reader.run("0.1-64-1"), compare(reader.runs())
    code = f"""
import mlmetrics
from mlmetrics.analysis import compare
reader = mlmetrics.read({str(sweep)!r})
things = reader, reader.run("0.1-64-1"), compare(reader.runs())
display(*things, *(thing.plot() for thing in things))
"""
    runs, run, ranking, *figures = run_cell(kernel, code)
    least = f"{best.metrics['val/loss'].min:#.4g}"
    assert len(rows(runs)) == 1 + len(reader.runs())
    assert ["0.1-64-1", "finished", "20", "0.1", "1", "64", least] in [
        row[:7] for row in rows(runs)
    ]
    assert rows(runs)[0][6:8] == ["min val/loss", "max val/accuracy"]
    assert rows(run)[1][::3] == ["val/loss", least] and ["lr", "0.1"] in rows(run)
    assert html.escape(comparison.verdict) in ranking["text/html"]
    assert rows(ranking)[1][:5] == ["★", "0.1", "64", "3", f"{comparison.groups[0].mean:#.4g}"]

    of_runs, of_run, of_ranking = (figure[FIGURE]["data"] for figure in figures)
    losses = list(best.history("val/loss").values)
    assert len(of_runs) == 8 and losses in [trace["y"] for trace in of_runs]
    assert of_run[0]["y"] == losses
    centre, bar = of_ranking[0]["x"][0], of_ranking[0]["error_x"]
    interval = centre - bar["arrayminus"][0], centre + bar["array"][0]
    assert interval == pytest.approx(comparison.groups[0].interval)


def test_a_curve_grows_while_its_cell_trains_and_outlasts_an_error(kernel, tmp_path):
    # Training goes on only once the test has seen its first points drawn.
    code = f"""
import os, time, mlmetrics
from mlmetrics.ui import live
with mlmetrics.init("earlier"):
    mlmetrics.log("loss", 9.0)
with live("loss", interval=0.05), mlmetrics.init("now"):
    for step in (1, 2, 3, 4):
        mlmetrics.log("loss", 1 / step, step=step)
        while step == 2 and not os.path.exists({str(tmp_path / "seen")!r}):
            time.sleep(0.01)
    raise RuntimeError("training failed")
"""

    def steps(data):
        return [trace["x"] for trace in data.get(FIGURE, {"data": ()})["data"]]

    def on_output(data):
        if steps(data) == [[1, 2]]:
            Path("seen").touch()

    assert steps(run_cell(kernel, code, on_output, status="error")[-1]) == [[1, 2, 3, 4]]


def test_outside_a_notebook_training_goes_on_without_a_figure(warnings_):
    need("plotly")
    with live():
        mlmetrics.log("loss", 1.0)
    assert "only in a notebook" in warnings_()[0]


def test_the_options_of_a_figure(sweep):
    need("plotly")
    reader = mlmetrics.read(sweep)
    figure = reader.plot("val/loss", where="lr=0.01", over="seed", x="epoch", log=True)
    assert [trace.name for trace in figure.data if trace.fill] == ["width=16", "width=64"]
    assert (figure.layout.xaxis.title.text, figure.layout.yaxis.type) == ("epoch", "log")
    assert reader.run("exploded").plot("val/loss").data[-1].x == (9, 20)
    with pytest.raises(mlmetrics.NotFound):
        reader.plot("absent")


def test_a_figure_marks_a_curve_of_only_nans_and_has_room_beside_long_names():
    need("plotly")
    for number in (1, 2):
        with mlmetrics.init("job", name=f"start {'long ' * 40}end {number}"):
            for step in (1, 2, 3):
                mlmetrics.log("loss", float("nan"), step=step)
    figure = mlmetrics.read().plot()
    assert [trace.x for trace in figure.data if trace.marker.symbol == "x"] == [(1, 3), (1, 3)]
    names = {trace.name for trace in figure.data}
    assert len(names) == 2 and max(map(len, names)) <= 72
    assert figure.layout.legend.y < 0


def test_text_stays_text_in_tables_and_figures():
    need("plotly")
    record_markup()
    reader = mlmetrics.read()
    for thing in (reader, reader.runs()[0], compare(reader.runs())):
        assert html.escape(MARKUP) in thing._repr_html_() and "<img" not in thing._repr_html_()
        text = str(thing.plot().update_layout(template=None).to_dict())
        assert "&lt;img" in text and "<img" not in text and "$" not in text


def test_a_reader_with_nothing_to_show_says_why():
    assert "no runs at" in mlmetrics.read("absent")._repr_html_()
    shown = mlmetrics.read(f"http://me:hunter2@127.0.0.1:{free_port()}")._repr_html_()
    assert "cannot be read" in shown and "hunter2" not in shown
