"""Moving about the page: clicks, Back, pasted links, and sources that change."""

import re
from itertools import product
from pathlib import Path

import mlmetrics
from tests.support import require, until
from tests.support.browser import served
from tests.support.faults import Proxy
from tests.support.servers import Prometheus
from tests.ui.jobs import SPIKE, SPIKE_AT, noisy, record
from tests.ui.sweep import chart, colours, drag, traces

expect = require("playwright.sync_api").expect


def test_a_typed_filter_and_the_click_after_it_both_take_effect(page, site):
    page.goto(f"{site.url}#job=many")
    for test, link, view in (("wd<2", "Runs", "runs"), ("size=1", "m4", "run")):
        page.get_by_role("link", name=link, exact=True).wait_for()
        page.get_by_label("Filter").fill(test)
        # A person's click is slow enough for the answer to come in the middle of it.
        page.get_by_role("link", name=link, exact=True).hover()
        with page.expect_response(re.compile("api/runs.*where")):
            page.mouse.down()
        expect(page.get_by_role("main")).to_have_attribute("aria-busy", "false")
        page.mouse.up()
        expect(page).to_have_url(re.compile(rf"view={view}\b"))
        assert page.evaluate("new URLSearchParams(location.hash).get('where')") == test
    expect(page.locator("h1")).to_have_text("m4")


def test_back_returns_to_the_place_and_the_settings_before(page, site):
    page.set_viewport_size({"width": 1280, "height": 600})
    page.goto(f"{site.url}#job=many&view=runs")
    table = page.locator(".virtual")
    expect(page.locator("tbody a")).to_have_count(30)
    table.evaluate("list => list.scrollTo(0, 500)")
    page.get_by_role("link", name="m20", exact=True).click()
    slider = page.get_by_role("slider")
    for place in ("2", "4"):
        slider.fill(place)
    page.get_by_label("Search metrics").press_sequentially("flux")
    page.go_back()
    expect(page.get_by_label("Search metrics")).to_have_value("")
    page.go_back()
    expect(page.locator("output")).to_have_text("0.6")
    for _ in range(2):
        page.go_back()
    expect(table).to_have_js_property("scrollTop", 500)

    page.goto(f"{site.url}#job=layers&view=run&id=layers/deep")
    page.get_by_role("button", name="Show more (36 metrics left)").click()
    chart(page, "grads/block45").scroll_into_view_if_needed()
    top = page.evaluate("scrollY")
    page.get_by_role("link", name="Runs").dispatch_event("click")
    expect(page.locator("tbody a")).to_have_text("deep")
    page.go_back()
    page.wait_for_function("top => top > 1000 && scrollY === top", arg=top)


def test_a_pasted_link_has_the_same_colours_and_the_charts_that_it_names(page, site):
    page.goto(f"{site.url}#job=many&view=curves&find=loss")
    first = colours(page, "loss", 8)
    page.get_by_label("Filter").fill("size!=0")
    page.keyboard.press("Enter")
    traces(page, "loss", "lines.some(line => line.y[1] === 11)")
    shown, url = colours(page, "loss", 8), page.url
    assert shown[1] == first[1]
    page.goto("about:blank")
    page.goto(url)
    assert colours(page, "loss", 8) == shown

    page.goto(f"{site.url}#job=layers&view=curves&wide=grads/block59&zoom=0,0.5,,,part9/norm")
    assert traces(page, "grads/block59")["lines"][0]["y"] == [59, 59]
    assert traces(page, "part9/norm")["x"] == [0, 0.5]


def test_a_range_on_a_parallel_axis_keeps_its_values_through_a_filter(page, site):
    page.goto(f"{site.url}#job=many&view=sweep")
    kept = page.locator(".parallel .lines a:not(.out) title")
    drag(page, page.locator("[data-axis=wd]"), (0.5, 0.62), (0.5, 0.8))
    expect(kept).to_have_count(6)
    before = {text.partition(":")[0] for text in kept.all_text_contents()}
    # The axis is one of numbers at first, and then one of a few levels.
    for test, rest in (("wd<1.5", before), ("wd<0.75", before & {f"m{n}" for n in range(8)})):
        page.get_by_label("Filter").fill(test)
        page.keyboard.press("Enter")
        expect(page.locator("polyline")).to_have_count(15 if rest is before else 8)
        assert {text.partition(":")[0] for text in kept.all_text_contents()} == rest != set()


def test_advice_names_the_page_s_menus(page, site):
    for view, advice in [
        ("job=names", "Objective menu"),
        ("job=names&metric=score_x&mode=max&view=sweep", '"Group by" to run'),
        ("job=many&metric=flux&view=sweep", "Better menu"),
    ]:
        page.goto(f"{site.url}#{view}")
        expect(page.get_by_role("main")).to_contain_text(advice)
        expect(page.get_by_role("main")).not_to_contain_text(re.compile(r"--\w|init\(\)"))


def test_the_page_stays_on_its_job_when_another_appears(page):
    for lr in (1, 2):
        record("runs", "sweep", None, {"loss": [lr]}, params={"lr": lr}, objective="loss:min")
    with served("runs") as url:
        page.goto(url)
        answer = page.get_by_label("Best configuration")
        expect(answer).to_contain_text("best loss")
        record("runs", "other", None, {"accuracy": [1]}, objective="accuracy:max")
        expect(page.get_by_label("Job")).to_have_value("sweep")
        page.reload()
        expect(answer).to_contain_text("best loss")
        page.goto(url)
        expect(answer).to_contain_text("best accuracy")
        page.goto("about:blank")


def test_prometheus_and_event_files_give_what_the_journal_does(page, tmp_path):
    curves = [noisy(seed)[SPIKE_AT - 1500 : SPIKE_AT + 1500] for seed in range(2)]
    means = [round(sum(row) / 2, 4) for row in zip(*curves, strict=True)]

    def shows_the_mean(job):
        page.goto(f"{url}#job={job}&view=curves&band=1")
        (line,) = traces(page, "loss", "bands.length")["lines"]
        assert line["y"][line["x"].index(1500)] == SPIKE and len(line["x"]) < len(means)
        assert max(abs(y - means[x]) for x, y in zip(line["x"], line["y"], strict=True)) < 1e-4

    with Prometheus(tmp_path / "prometheus") as store, Proxy(None) as other:
        other.fault = 500, {"Content-Type": "text/html"}, "<h1>Some other server</h1>"
        sinks = {"stored": f"remote-write={store.write_url}", "events": "tensorboard=tb"}
        for (job, sink), seed in product(sinks.items(), range(2)):
            record(
                "runs", job, f"s{seed}", {"loss": curves[seed]}, params={"seed": seed}, sinks=[sink]
            )
        until(lambda: [r.state for r in mlmetrics.read(store.url).runs()] == ["finished"] * 2)
        (file,) = Path("tb/events/s0").rglob("*tfevents*")
        whole = file.read_bytes()
        file.write_bytes(whole[:-5])
        with served(store.url, "tb/events", other.url, "--each") as url:
            page.goto(url)
            alert = page.get_by_role("alert")
            expect(alert).to_contain_text("still being written")
            expect(alert).to_contain_text("HTTP 500")
            expect(alert).not_to_contain_text("<h1>")
            with file.open("ab") as rest:
                rest.write(whole[-5:])
            for job in sinks:
                shows_the_mean(job)
            expect(alert).not_to_contain_text("still being written")
            page.goto("about:blank")
