"""Histograms, images, text and tables on the page, in a report and in a notebook."""

import base64
import math
import os
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest
import requests

import mlmetrics
from mlmetrics._core.handle import live_of
from mlmetrics.media import Histogram, Image, Table, _stored
from mlmetrics.ui import _report, show_media
from tests.support import need, require, until
from tests.support.cli import cli
from tests.ui.test_report import report, stored

expect = require("playwright.sync_api").expect
need("PIL")

MARKUP = "</script><img src=x onerror=alert(1)><b>bold</b> &amp;"


def picture(shade):
    return Image(np.full((8, 8), shade, np.uint8), caption=f"shade {shade} {MARKUP}")


def record(directory, job="media"):
    """Run b is logged half as often. Their weights rise from about 0 to about 40."""
    for run_id, steps in (("a", (10, 20, 30, 40)), ("b", (20, 40))):
        with mlmetrics.Run(job, run_id, dir=directory, params={"run": run_id}) as run:
            for step in steps:
                rows = [[f"word-{n}", n * 7 % 120, MARKUP] for n in range(120)]
                rows.append(["broken", math.nan, picture(1)])
                logged = {
                    "loss": 1 / step + (run_id == "b"),
                    "image": picture(step + (run_id == "b")),
                    "sample": f"{run_id} at {step} {MARKUP}",
                    "rows": Table(rows, columns=["word", "loss", MARKUP]),
                    "weights": Histogram(np.linspace(step - 10, step, 500)),
                }
                run.log(logged, step)


@pytest.fixture(scope="module")
def url(site):
    record(site.directory)
    return site.url


def panel(page, name):
    found = page.get_by_role("region", name=name, exact=True)
    found.scroll_into_view_if_needed()
    return found


def assert_shows(images, *shades):
    expect(images).to_have_count(len(shades))
    for index, shade in enumerate(shades):
        source = f"data:image/png;base64,{base64.b64encode(picture(shade).data).decode()}"
        expect(images.nth(index)).to_have_attribute("src", source)


def use_each_kind(page):
    images = panel(page, "image")
    assert_shows(images.locator("img"), 40, 41)
    images.get_by_role("slider").press("ArrowLeft")
    assert_shows(images.locator("img"), 30, 21)
    expect(images).to_contain_text(f"shade 30 {MARKUP}")
    images.get_by_role("slider").press("Home")
    expect(images).to_contain_text("Nothing by this step")
    expect(panel(page, "sample").locator("pre")).to_have_text([f"{r} at 40 {MARKUP}" for r in "ab"])

    table = panel(page, "rows").locator(".logged").first
    first = table.locator("tbody tr").first.locator("td")
    table.get_by_role("button", name="loss").click()
    expect(first).to_have_text(["word-0", "0", MARKUP])
    table.get_by_role("button", name="loss").click()
    expect(first).to_have_text(["word-17", "119", MARKUP])
    table.get_by_role("searchbox").fill("broken")
    expect(table.get_by_role("status")).to_have_text("1 of 121 rows")
    expect(first.nth(1)).to_have_text("NaN")
    assert_shows(table.locator("img"), 1)

    heat = panel(page, "weights").locator(".heat").first
    expect(heat).to_contain_text("Step 40: 500 values from 30 to 40, mean 35")
    corners = heat.locator("canvas").evaluate(
        """canvas => {
            const { data } = canvas.getContext("2d").getImageData(0, 0, 720, 64);
            const places = [[9, 60], [9, 3], [710, 60], [710, 3]];
            return places.map(([x, y]) => data[4 * (720 * y + x) + 3] > 0);
        }"""
    )
    assert corners == [True, False, False, True]
    expect(page.locator("main b")).to_have_count(0)


def test_the_page_shows_each_kind_and_keeps_the_step_in_its_url(page, url):
    page.goto(f"{url}#job=media")
    page.get_by_role("link", name="Media", exact=True).click()
    use_each_kind(page)
    page.reload()
    assert_shows(panel(page, "image").locator("img"), 10)
    page.goto(f"{url}#job=media&view=run&id=media/b")
    assert_shows(panel(page, "image").locator("img"), 41)


def test_of_ten_thousand_images_only_those_in_view_are_fetched(page, site):
    with mlmetrics.Run("many", "r", dir=site.directory) as run:
        run.log({f"image-{n:02}": picture(n) for n in range(20)}, 0)
        run.flush()
        name = _stored.file_name("image", picture(1).data)
        for step in range(1, 10_000):
            note = {"name": "image-00", "kind": "image", "step": step, "time": 1.0, "file": name}
            live_of(run).writer.note("media", **note)
        run.log("image-00", [picture(n) for n in range(20)], 10_000)
        run.flush()
        page.goto(f"{site.url}#job=many&view=media")
        first = panel(page, "image-00")
        expect(first.locator("img")).to_have_count(16)
        first.get_by_role("button", name="Next").click()
        assert_shows(first.locator("img"), 16, 17, 18, 19)
        asked = [parse_qs(urlsplit(each).query) for each in page.requested if "api/item" in each]
        assert len(asked) <= 10 and max(query["name"][0] for query in asked) < "image-09"
        run.log("image-00", picture(99), 10_001)
        assert_shows(first.locator("img"), 99)  # A slider at its end follows a live run.
    assert_shows(panel(page, "image-19").locator("img"), 19)


def test_the_server_gives_only_a_runs_own_media(url, site):
    def ask(**query):
        return requests.get(url.replace("/?", "/api/item?"), query, timeout=20).json()

    private = site.directory / "private.png"
    private.write_bytes(picture(200).data)
    with mlmetrics.Run("paths", "r", dir=site.directory) as run:
        run.log("linked", picture(5), 1)
        for step, file in enumerate((str(private), "../../../private.png")):
            note = {"name": "named", "kind": "image", "step": step, "time": 1.0, "file": file}
            live_of(run).writer.note("media", **note)
    (path,) = (site.directory / "paths/r/media").iterdir()
    path.unlink()
    path.symlink_to(private)
    until(lambda: "paths" in requests.get(url.replace("/?", "/api/runs?"), timeout=20).text)
    for name, step in (("named", 0), ("named", 1), ("linked", 1)):
        assert [[*item] for item in ask(id="paths/r", name=name, step=step)["items"]] == [["fault"]]
    assert "error" in ask(id="paths/r", name="image", step=10)
    assert "image" in ask(id="media/a", name="image", step=10)["items"][0]


def test_a_report_has_them_offline(page):
    record(".mlmetrics")
    page.context.set_offline(True)
    page.goto(report().as_uri() + "#view=media")
    expect(page.get_by_role("main")).to_contain_text("all 24 media items, within a budget of 20 MB")
    use_each_kind(page)


def test_a_report_keeps_to_its_budget_and_leaves_out_what_is_private(monkeypatch):
    need("plotly", "scipy", "sklearn", "optuna")
    monkeypatch.setattr(_report, "MEDIA_BYTES", 1_000_000)
    home = os.path.expanduser("~")
    with mlmetrics.init("job", "r"):
        mlmetrics.log({"args": "output_dir=/mnt/team", "file": f"{home}/x", "loss": 1.0}, 0)
        mlmetrics.log("files", Table([[f"{home}/y"]]))
        for step in range(50):
            mlmetrics.log("noise", Image(np.random.default_rng(step).random((200, 200, 3))), step)
    said = cli("report", "-o", "report.html").err
    text = stored(Path("report.html"))
    assert "budget of 1 MB" in said and "texts (args)" in said and len(text) < 1_100_000
    assert "8 of 52 media items" in text and '"steps":[0,8,16,32,48,49],"total":50' in text
    assert "/mnt/team" not in text and home not in text and '"~/x"' in text and '"~/y"' in text


def test_a_notebook_shows_them_in_a_frame(page):
    record(".mlmetrics")
    runs = mlmetrics.read().runs()
    page.set_content(show_media(runs)._repr_html_())
    use_each_kind(page.frame_locator("iframe"))
    page.set_content(runs[1]._repr_html_())
    assert_shows(panel(page.frame_locator("iframe"), "image").locator("img"), 41)
    with pytest.raises(mlmetrics.NotFound, match="sample"):
        show_media(runs, "sampel")
