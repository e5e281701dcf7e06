"""The page on live runs, at size, on each kind of source, and with none."""

import csv
import math
import re
from itertools import product
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import mlmetrics
from tests.support import require, until
from tests.support.browser import served
from tests.support.servers import Prometheus, free_port
from tests.ui.sweep import MARKUP, chart, drag, record_markup, traces

expect = require("playwright.sync_api").expect


def test_a_first_run_appears_and_grows_without_losing_the_zoom(page):
    def log(steps):
        for step in steps:
            mlmetrics.log("loss", 1 / step, step=step)

    port = free_port()
    lasting = {"MLMETRICS_UI_TOKEN": "outlasts-a-restart"}
    with served(port=port, env=lasting) as url:
        page.goto(url)
        expect(page.get_by_role("main")).to_contain_text("No runs yet")
        expect(page.get_by_role("alert")).to_contain_text("it does not exist")
        mlmetrics.init("job", "first", total_steps=40)
        log(range(1, 11))
        expect(page.get_by_label("Running")).to_contain_text("10 of 40")
        expect(page.get_by_label("Best configuration")).to_contain_text("Best so far")
        expect(page.get_by_role("alert")).to_be_empty()
        traces(page, "loss", "lines[0]?.x.length === 10")
        drag(page, page.locator(".nsewdrag").first, (0.2, 0.2), (0.8, 0.8))
        zoomed = traces(page, "loss", "location.hash.includes('zoom')")
        log(range(11, 21))
        grown = traces(page, "loss", "lines[0].x.length === 20")
        assert (grown["x"], grown["y"]["range"]) == (zoomed["x"], zoomed["y"]["range"])
    expect(page.get_by_role("alert")).to_contain_text("Start mlmetrics ui again")
    mlmetrics.finish()
    with served(port=port, env=lasting):
        expect(page.get_by_label("Running")).to_have_text("Runningnone")
        expect(page.get_by_role("alert")).to_be_empty()
        page.goto("about:blank")
    page.errors[:] = [error for error in page.errors if "net::ERR_" not in error]


def test_a_live_run_keeps_its_table_scrolled_and_its_tooltip_true(page):
    mlmetrics.init("job", "live", dir="runs")
    mlmetrics.log({"loss": 0.5, **{f"layer/{n}": n for n in range(30)}}, step=1)
    with served("runs") as url:
        page.goto(f"{url}#view=run&id=job/live")
        box = page.get_by_label("Metrics", exact=True).locator(".scroll")
        box.evaluate("box => box.scrollTo(0, 200)")
        traces(page, "loss")
        chart(page, "loss").get_by_role("group").press("End")
        mlmetrics.alert("Its card comes before the table.")
        mlmetrics.log("loss", 0.25, step=2)
        expect(box).to_contain_text("0.2500")
        assert box.evaluate("box => box.scrollTop") == 200
        expect(page.locator(".tooltip:visible")).to_contain_text("step 2live0.2500")
        page.goto("about:blank")


def test_runs_and_configurations_are_told_apart_by_their_params(page):
    for number, (optimizer, seed) in enumerate(product(("momentum", "sgd", "adam"), (0, 1))):
        slow = optimizer == "adam"
        params = {"batch_size": 32 << slow, "hidden": 64 << slow, "optimizer": optimizer}
        with mlmetrics.init("job", params={**params, "seed": seed}):
            mlmetrics.log("loss", number)
    with served() as url:
        page.goto(url)
        legend = page.get_by_label("Legend").get_by_role("listitem")
        expect(legend.first).to_have_text(re.compile("optimizer=momentum seed=0$"))
        expect(page.locator(".ranking tbody tr")).to_contain_text(["momentum", "sgd", "adam"])
        for name in ("a", "b"):
            with mlmetrics.init("paths", name, params={"lr": ord(name), "path": f"/{name}" * 40}):
                mlmetrics.log("loss", ord(name))
        page.goto(f"{url}#job=paths")
        expect(legend).to_have_text(["a lr=97", "b lr=98"])
        page.goto(f"{url}#job=gone")
        expect(page.get_by_role("main")).to_contain_text("The job gone has no runs")
        page.goto("about:blank")


def test_only_what_is_in_view_is_fetched_and_a_zoom_fetches_detail(page):
    def loss(step):
        return 50 if step == 77_777 else 2 + math.sin(step)

    with mlmetrics.init("job", "long"):
        for step in range(100_000):
            mlmetrics.log("loss", loss(step), step=step)
        mlmetrics.log({f"layer{n % 50}/weight{n}": n for n in range(5000)}, step=0)
    for number in range(300):
        (folder := Path("logs", f"run{number}")).mkdir(parents=True)
        (folder / "metrics.csv").write_text(f"step,loss\n1,{number}\n")
    with served(".mlmetrics", "logs") as url:
        page.goto(f"{url}#view=curves&run=job/long")
        (line,) = traces(page, "loss")["lines"]
        assert len(line["x"]) <= 2000 and line["x"][line["y"].index(50)] == 77_777
        for scale, power in (("Cut spikes", 50), ("Log scale", math.log10(50))):
            page.get_by_label(scale).check()
            traces(page, "loss", f"plot.layout.yaxis.range[1] < {power} / 2")
        for _ in range(7):
            chart(page, "loss").get_by_role("group").press("+")
            traces(page, "loss")
        (line,) = traces(page, "loss", "lines[0].x[0] > 49_000")["lines"]
        assert line["y"] == [loss(step) for step in range(line["x"][0], line["x"][-1] + 1)]
        asked = {
            parse_qs(urlsplit(u).query)["name"][0] for u in page.requested if "api/curves" in u
        }
        assert len(asked) < 20
        page.get_by_label("Search metrics").fill("weight4999")
        assert traces(page, "layer49/weight4999")["marks"][0]["y"] == [4999]

        page.get_by_role("link", name="Runs").click()
        expect(page.get_by_role("table")).to_have_attribute("aria-rowcount", "302")
        assert page.locator("tbody a").count() < 60
        page.locator(".virtual").evaluate("list => list.scrollTo(0, list.scrollHeight)")
        expect(page.locator("tbody a").last).to_contain_text("run299")
        page.goto("about:blank")


def test_servers_and_event_files_are_shown_and_an_outage_is_explained(page, gateway, tmp_path):
    with Prometheus(tmp_path / "prometheus") as store:
        sinks = {
            "pushed": f"pushgateway={gateway.url}",
            "written": f"remote-write={store.write_url}",
            "events": "tensorboard=events",
        }
        for run_id, sink in sinks.items():
            with mlmetrics.init("job", run_id, sinks=[sink]):
                for step in (1, 2, 3):
                    mlmetrics.log("loss", len(run_id) + 2 * step + (run_id == "events"), step=step)
        until(lambda: mlmetrics.read(store.url).runs())
        with served(gateway.url, store.url, "events/job/events") as url:
            page.goto(f"{url}#view=curves")
            drawn = traces(page, "loss", "lines.length === 3")
            assert sorted(line["y"] for line in drawn["lines"]) == [[9, 11, 13], [9, 11, 13], [12]]
            expect(page.get_by_role("main")).to_contain_text("Only the latest values")
            expect(page.get_by_role("main")).to_contain_text("remote-write")
            gateway.stop()
            expect(page.get_by_role("alert")).to_contain_text(gateway.address)
            expect(page.locator("tbody a")).to_have_count(3)
            page.goto("about:blank")
    with served(gateway.url) as url:
        page.goto(url)
        expect(page.get_by_role("main")).to_contain_text("Check the address")
        expect(page.get_by_role("main")).to_contain_text(f"doctor --to pushgateway={gateway.url}")
        gateway.start()
        expect(page.get_by_role("main")).to_contain_text("No runs yet")
        page.goto("about:blank")


def test_every_text_stays_text(page):
    record_markup()
    with served() as url:
        page.goto(url)
        traces(page, MARKUP)
        chart(page, MARKUP).get_by_role("group").press("End")
        expect(page.locator(".tooltip")).to_contain_text(f"{MARKUP}2")
        expect(page.get_by_label("Failed", exact=True)).to_contain_text(f"ValueError: {MARKUP}")
        for link, shown in [
            ("Sweep", ".parallel title"),
            ("Curves", "figure h3"),
            ("Runs", "th"),
            (f"{MARKUP}2", ".note"),
            (f"Difference from {MARKUP}1", ".verdict"),
        ]:
            assert page.locator("img, b").count() == 0
            page.get_by_role("link", name=link, exact=True).click()
            page.locator(shown, has_text=MARKUP).first.wait_for(state="attached")
        assert page.locator("img, b").count() == 0
        page.get_by_role("link", name="Runs").click()
        with page.expect_download() as download:
            page.get_by_role("button", name="Download CSV").click()
        rows = csv.DictReader(Path(download.value.path()).read_text().splitlines())
        assert next(rows)[f"param.{MARKUP}"] == f"'={MARKUP}1"
        page.goto("about:blank")
