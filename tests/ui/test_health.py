"""Alerts and time spent on the page, in a real browser."""

import time
from pathlib import Path

import mlmetrics
from mlmetrics.alerts import Spike, Stall
from tests.alerts.test_showing import spike
from tests.support import need, require, until
from tests.support.browser import served
from tests.support.cli import cli

expect = require("playwright.sync_api").expect


def test_a_hung_run_leads_the_overview_until_it_goes_on(page, tmp_path):
    need("scipy", "sklearn", "optuna")
    alerts = [Spike(), Stall(seconds=0.3)]
    with mlmetrics.init("j", "r", dir=tmp_path, alerts=alerts) as run, served(tmp_path) as url:
        spike(run)
        run.log("system/memory_bytes", 1.0, 200)
        until(lambda: mlmetrics.read(tmp_path).run("r").outcome == "stalled")
        page.goto(url)
        first = page.locator(".overview > section").first
        expect(first).to_contain_text("Training has stalled after step 200")
        time.sleep(2)
        run.alert("<b>my own words</b>")
        run.finish()
        expect(first).to_be_hidden()
        page.locator("a.run").first.click()
        expect(page.get_by_label("Alerts")).to_contain_text("<b>my own words</b>")
        expect(page.get_by_label("Alerts").locator("pre")).to_contain_text("test_health.py")
        expect(page.get_by_label("Time spent").locator("tbody tr").first).to_contain_text("stalled")
        expect(page.locator('[data-metric="train/loss"] .footer')).to_contain_text("▼ alert")
        memory = page.locator('[data-metric="system/memory_bytes"]')
        memory.scroll_into_view_if_needed()
        expect(memory.locator(".axis")).to_have_text("training time")
        page.goto("about:blank")
    cli("report", str(tmp_path), "-o", "report.html")
    page.goto(Path("report.html").resolve().as_uri())
    page.locator("a.run").first.click()
    expect(page.get_by_label("Alerts")).to_contain_text("spiked to 9 at step 150")
    expect(page.get_by_label("Alerts")).not_to_contain_text("my own words")
    expect(page.get_by_label("Alerts").locator("pre")).to_have_count(0)
