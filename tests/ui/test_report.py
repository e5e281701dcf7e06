"""A report, opened from the disk with no network."""

import base64
import contextlib
import gzip
import json
import re
import socket
from itertools import product
from pathlib import Path

import pytest

import mlmetrics
from mlmetrics.analysis import compare, diff
from tests.support import need, require
from tests.support.cli import cli
from tests.ui.jobs import record
from tests.ui.sweep import MARKUP, cells, record_markup, traces

expect = require("playwright.sync_api").expect


def report(*args):
    need("plotly", "scipy", "sklearn", "optuna")
    cli("report", *args, "-o", "report.html")
    return Path("report.html").absolute()


def stored(path):
    packed = re.search(r'id="stored-answers">(.*?)<', path.read_text())[1]
    return gzip.decompress(base64.b64decode(packed)).decode()


def test_it_has_the_same_views_and_opens_offline(page, sweep):
    runs = mlmetrics.read(sweep).runs(where="lr>0.001")
    by_id = {run.run_id: run for run in runs}
    page.context.set_offline(True)
    page.goto(report(sweep, "--where", "lr>0.001", "-m", "val/accuracy").as_uri())
    expect(page.get_by_label("Best configuration")).to_contain_text(
        compare(runs, "val/accuracy").verdict
    )
    traces(page, "val/accuracy", "lines.length === 8")

    page.get_by_role("link", name="Sweep").click()
    expect(page.get_by_label("Importance")).to_contain_text("matters most to val/accuracy")
    page.get_by_role("link", name="Runs").click()
    assert {row[1] for row in cells(page.get_by_role("table"))} == set(by_id)
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    assert len(Path(download.value.path()).read_text().splitlines()) == 1 + len(runs)

    page.get_by_label("Select all").uncheck()
    pair = [by_id["0.1-16-2"], by_id["0.01-64-1"]]
    for run in pair:
        page.get_by_label(f"Select {run.run_id}").check()
    page.get_by_role("link", name="Difference").click()
    expect(page.locator(".verdict")).to_have_text(diff(*pair).verdict)

    page.get_by_role("link", name="Curves").click()
    page.get_by_label("X axis").select_option("epoch")
    lines = traces(page, "val/loss", "lines[0]?.x[0] === 0.25")["lines"]
    for line, run in zip(lines, pair, strict=True):
        assert line["y"] == pytest.approx(list(run.history("val/loss").values), rel=1e-5)
    page.get_by_role("slider").fill("2")
    smoothed = traces(page, "val/loss", "all.length === 4")["lines"]
    (plotted,) = cli("plot", sweep, "--run", pair[0].run_id, "--smooth", "0.9", "--json").json()
    assert smoothed[0]["y"] == pytest.approx(plotted["y"], rel=1e-5)
    page.get_by_label("Mean over seeds").check()
    traces(page, "val/loss", "bands.length === 2")

    page.get_by_role("link", name="crashed").click()
    expect(page.locator(".reason")).to_contain_text("MemoryError")
    assert not [url for url in page.requested if url.startswith("http")]


def test_each_job_has_its_own_answers_and_text_stays_text(page):
    with mlmetrics.init("</script>earlier", "only"):
        mlmetrics.log("loss", 0.5)
    record_markup()
    page.goto(report().as_uri())
    expect(page.locator(".verdict")).to_contain_text(f"{MARKUP}=={MARKUP}1 has the lowest")
    traces(page, MARKUP, "lines.length === 2")
    assert page.locator("img, b").count() == 0
    page.get_by_label("Job").select_option("</script>earlier")
    expect(page.locator(".verdict")).to_contain_text("whose loss is 0.5")


def test_host_names_and_command_lines_are_left_out_unless_asked(monkeypatch):
    monkeypatch.setattr("sys.argv", ["train.py", "--data", "/secret/plans"])
    for number, host in enumerate(["gpu17.lab.example", "gpu18.lab.example"]):
        monkeypatch.setattr(socket, "gethostname", lambda host=host: host)
        about = {"params": {"argv": f"/secret/plans {number}"}, "labels": {"node": "rack-b4"}}
        run = mlmetrics.init("job", f"Dec26_{host.partition('.')[0]}", **about)
        with contextlib.suppress(OSError), run:
            mlmetrics.log("loss", 0.5)
            raise OSError(f"{host}:29500 refused")
    monkeypatch.setattr(socket, "gethostname", lambda: "laptop")
    location = Path(".mlmetrics").absolute()
    private = ["gpu17", "gpu18", "lab.example", "rack-b4", "/secret/plans", str(location)]
    text = stored(report(location))
    assert [each for each in private if each in text] == []
    assert len(set(re.findall(r"Dec26_host-\d", text))) == 2
    assert "OSError" in text and "refused" not in text
    text = stored(report(location, "--full-provenance"))
    assert [each for each in private if each not in text] == []


def test_it_holds_only_what_is_listed_and_the_command_says_what_is_not(page):
    need("plotly", "scipy", "sklearn", "optuna")
    sweep = [("oslo", "/home/ann/x"), ("lima", "/home/ann/x"), ("lima", r"C:\Users\bo\x")]
    for number, (location, data) in enumerate(sweep):
        params = {"location": location, "data": data, "velocity_command": location[:2]}
        params |= {"width": 4321, "client": "Initech", "out_dir": f"/srv/private/{number}"}
        with mlmetrics.init("job", str(number), params=params, labels={"by": "ann@x.org"}) as run:
            run.describe(note="embargoed")
            run.log("loss", number)
            run.stop("asked by Lumbergh")
    said = cli("report", "-o", "report.html").err
    text = stored(Path("report.html"))
    private = ["Initech", "/srv/private", "ann@", "/ann/", "Users", "embargoed", "Lumbergh"]
    assert [each for each in private if each in text] == []
    pages = [dict(a["params"]) for name, _, a in json.loads(text)["answers"] if name == "run"]
    assert [(p["location"], p["velocity_command"], p["data"], p["width"]) for p in pages] == [
        ("oslo", "os", "~/x", "4321"),
        ("lima", "li", "~/x", "4321"),
        ("lima", "li", r"~2\x", "4321"),
    ]
    page.goto(f"{Path('report.html').absolute().as_uri()}#view=run&id=job/0")
    expect(page.get_by_label("Params")).to_contain_text("locationoslovelocity_commandos")
    assert "text params (client and out_dir), labels (by)" in said and "notes" in said
    assert "Left out" not in cli("report", "-o", "report.html", "--full-provenance").err
    assert [each for each in private if each not in stored(Path("report.html"))] == []


def test_what_is_left_out_changes_no_verdict():
    for lr, fold in product((1, 2), range(4)):
        about = {"params": {"lr": lr, "fold": fold}, "labels": {"test_train_ratio": "0.25"}}
        with mlmetrics.init("job", f"{lr}-{fold}", objective="loss:min", **about) as run:
            run.log("loss", lr + fold**lr / 10)
            if (lr, fold) == (1, 3):
                run.stop("pruned by Lumbergh")
    for error in (OSError("/srv/private"), None):
        with contextlib.suppress(OSError), mlmetrics.init("job", "2-3", resume_step=1):
            if error:
                raise error
    text = stored(report("--over", "fold"))
    (shown,) = (a for name, _, a in json.loads(text)["answers"] if name == "compare")
    result = compare(mlmetrics.read().runs(), over="fold")
    assert (shown["verdict"], tuple(shown["notes"])) == (result.verdict, result.notes)
    assert "was pruned" in result.verdict and "OSError" in text
    assert "Lumbergh" not in text and "/srv/private" not in text


def test_runs_that_differ_only_in_what_is_left_out_are_not_called_equal(page, monkeypatch):
    for host in ("gpu1", "gpu2"):
        monkeypatch.setattr(socket, "gethostname", lambda host=host: host)
        with mlmetrics.init("job", f"r{host[-1]}", params={"lr": 0.1}):
            mlmetrics.log("loss", 0.5)
    [verdict] = (a["verdict"] for n, _, a in json.loads(stored(report()))["answers"] if n == "diff")
    assert verdict.startswith("The runs differ in")
    page.goto(f"{Path('report.html').absolute().as_uri()}#view=diff&id=job/r1&id=job/r2")
    expect(page.locator(".verdict")).to_have_text(verdict)


@pytest.mark.parametrize("options", [(), ("--each",)])
def test_the_hosts_that_wrote_event_files_are_left_out(monkeypatch, options):
    monkeypatch.setattr(socket, "gethostname", lambda: "gpu17.lab")
    for number in (1, 2):
        with mlmetrics.init("job", str(number), sinks=["tensorboard=tb"]):
            mlmetrics.log("loss", number / 8)
        # PyTorch's default name of a folder, with a comment.
        Path(f"tb/job/{number}").rename(f"tb/job/May04_22-14-54_gpu17.labLR{number}")
    monkeypatch.setattr(socket, "gethostname", lambda: "laptop")
    text = stored(report("tb/job", *options))
    assert "gpu17" not in text and re.search(r"May04_22-14-54_host-\dLR2", text)
    answers = json.loads(text)["answers"]
    curves = [answer for name, query, answer in answers if name == "curves" and "band" not in query]
    assert {line["y"][0] for answer in curves for line in answer["lines"]} == {1 / 8, 2 / 8}


def test_a_server_s_address_is_left_out_too(gateway):
    for run_id in ("a", "b"):
        with mlmetrics.init("job", run_id, pushgateway=gateway.url):
            mlmetrics.log("loss", 0.5)
    text = stored(report(gateway.address))
    assert "The source is a Pushgateway" in text and "127.0.0.1" not in text


def test_a_large_sweep_says_which_curves_it_lacks():
    for number in range(102):
        (folder := Path("logs", f"run{number}")).mkdir(parents=True)
        (folder / "metrics.csv").write_text(f"step,loss\n1,{number}\n")
    content = json.loads(stored(report("logs")))
    assert content["notes"] == ["This report has curves of the best 100 of 102 runs."]
    answers = {
        name: answer for name, query, answer in content["answers"][::-1] if "band" not in query
    }
    assert len(answers["runs"]["rows"]) == 102
    assert sorted(line["y"][0] for line in answers["curves"]["lines"]) == list(range(100))


def test_it_has_every_job_with_its_best_runs_and_the_metrics_that_matter(page, monkeypatch):
    monkeypatch.setattr("mlmetrics.ui._report.MOST_RUNS", 25)
    layers = {f"train/layer{n}_loss": [1, n] for n in range(70)}
    layers |= {f"weights/{a}{b}_loss": [1, 2] for a in "abcdefgh" for b in "abcdefgh"}
    usual = {"learning_rate": [0.1, 0.2], "train/grad_norm": [3, 4]}
    for job in range(23):
        for lr in (2, 1):
            metrics = {f"loss{job % 2}": [9, job + lr], **(layers | usual if job + lr == 1 else {})}
            about = {"params": {"lr": lr}, "objective": f"loss{job % 2}:min"}
            record(".mlmetrics", f"job{job}", f"lr{lr}", metrics, **about)
    page.goto(report().as_uri())
    page.get_by_label("Job").select_option("job0")
    expect(page.locator(".result")).to_have_text("best loss01")
    assert traces(page, "loss0")["lines"][0]["y"] == [9, 1]
    page.get_by_role("link", name="Curves", exact=True).click()
    for name, values in usual.items():
        page.get_by_label("Search metrics").fill(name)
        assert traces(page, name)["lines"][0]["y"] == values


def test_it_works_out_a_difference_that_it_does_not_hold(page, monkeypatch):
    monkeypatch.setattr("mlmetrics.ui._report._DIFFERENCES", 1)
    for n in range(4):
        metrics = {"loss": [5, 4, 3 + n], "tokens": [1, 2, 123_456_789 + n]}
        record(".mlmetrics", "job", f"r{n}", metrics, params={"lr": n, "width": 8})
    page.goto(f"{report().as_uri()}#view=diff&id=job/r3&id=job/r2")
    expect(page.locator(".verdict")).to_contain_text("1 param, and their curves part at step 2")
    assert cells(page.get_by_label("Params")) == [["lr", "3", "2"]]
    loss, _ = cells(page.get_by_label("Metrics", exact=True))
    assert loss == ["loss", "min", "4", "4", "0", "part at step 2"]
    assert [line["y"][2] for line in traces(page, "tokens")["lines"]] == [123_456_791, 123_456_792]


def test_what_it_cannot_write_is_refused(sweep):
    need("plotly")
    assert "must end in .html" in cli("report", sweep, "-o", "a.pdf", status=2).err
    assert "no directory" in cli("report", sweep, "-o", "absent/a.html", status=2).err
    assert "no metric 'x'" in cli("report", sweep, "-m", "x", "-o", "a.html", status=1).err
    assert "no param 'x'" in cli("report", sweep, "--over", "x", "-o", "a.html", status=1).err
    assert "no runs" in cli("report", sweep, "--where", "lr>9", "-o", "a.html", status=1).err
    assert not list(Path().iterdir())
