"""Each view of a sweep in a real browser, against what `read()` and the commands give."""

import re
import statistics
from pathlib import Path

import pytest

import mlmetrics
from mlmetrics.analysis import compare, diff
from tests.support import need, require
from tests.support.browser import served
from tests.support.cli import cli
from tests.ui.sweep import STEPS, cells, chart, colours, drag, traces

expect = require("playwright.sync_api").expect


@pytest.fixture(scope="module")
def url(sweep):
    need("scipy", "sklearn", "optuna")
    with served(sweep) as address:
        yield address


@pytest.fixture(scope="module")
def reader(sweep):
    return mlmetrics.read(sweep)


def losses(run):
    return list(run.history("val/loss").values)


def by_loss(runs):
    return sorted(runs, key=lambda run: run.metrics["val/loss"].min)


def test_it_opens_on_the_answer(page, url, reader):
    page.goto(url)
    comparison, best = compare(reader.runs()), page.get_by_label("Best configuration")
    expect(best).to_contain_text(comparison.verdict)
    expect(best.locator("dd")).to_contain_text([f"{comparison.groups[0].mean:#.4g}", "0.1", "64"])
    assert "that is more than noise" in comparison.verdict
    expect(best.locator(".lead")).to_have_text("More than noise")
    expect(page.get_by_label("Failed").get_by_role("listitem")).to_contain_text(
        ["val/loss diverged at step 9", "MemoryError: out of memory"]
    )
    drawn = [line["y"] for line in traces(page, "val/loss")["lines"]]
    assert sorted(drawn) == sorted(map(losses, by_loss(reader.runs())[:8]))

    page.get_by_label("Objective").select_option("val/accuracy")
    expect(best).to_contain_text(compare(reader.runs(), "val/accuracy").verdict)
    page.get_by_label("Filter").fill("seed=0")
    page.keyboard.press("Enter")
    expect(best.locator(".lead")).to_have_text("Noise unknown")


def test_the_table_sorts_searches_filters_and_downloads(page, url, reader, sweep):
    page.goto(f"{url}#view=runs")
    table, links = page.get_by_role("table"), page.locator("tbody a")
    ranked = sorted(by_loss(reader.runs()), key=lambda run: run.run_id in ("crashed", "exploded"))
    expect(links).to_have_text([run.run_id for run in ranked])
    headers = table.locator("th").all_text_contents()
    assert {"lr", "width", "seed"} < set(headers) and "data" not in headers
    expect(page.get_by_role("button", name="max val/accuracy")).to_be_visible()
    for row, run in zip(cells(table), ranked, strict=True):
        shown = dict(zip(headers, row, strict=True))
        assert shown["val/loss"].startswith("now NaN") == (run.outcome == "diverged")
        assert float(shown["val/loss"].removeprefix("now NaN")) == pytest.approx(
            run.metrics["val/loss"].min, rel=1e-3
        )
        assert float(shown["lr"]) == run.params["lr"]
    expect(table.locator("tr", has_text="crashed").locator("progress")).to_have_attribute(
        "value", "3"
    )

    for _ in range(2):
        page.get_by_role("button", name="width").click()
    expect(links.first).to_have_text("crashed")
    page.get_by_label("Search runs").fill("MEMORY")
    expect(links).to_have_text(["crashed"])
    page.get_by_label("Search runs").fill("")

    tests = ["lr<0.1", "val/loss<0.4"]
    page.get_by_label("Filter").fill(", ".join(tests))
    page.keyboard.press("Enter")
    expect(links).to_have_count(len(reader.runs(where=tests)))
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    header, *lines = Path(download.value.path()).read_text().splitlines()
    printed = cli("runs", sweep, "--csv", *(f"--where={test}" for test in tests)).out.splitlines()
    assert [header, *sorted(lines)] == [printed[0], *sorted(printed[1:])]
    assert [line.split(",")[1].strip('"') for line in lines] == links.all_text_contents()

    page.get_by_label("Filter").fill("rate<1")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("No run has a param, label or metric 'rate'")
    page.go_back()
    expect(page.get_by_label("Filter")).to_have_value(", ".join(tests))
    expect(page.get_by_role("alert")).to_be_empty()


def test_curves_are_drawn_as_plot_draws_them(page, url, reader, sweep):
    page.goto(f"{url}#view=curves&run=sweep/0.1-64-0&run=sweep/exploded")
    drawn = traces(page, "val/loss")
    expect(page.locator("summary h2")).to_contain_text(["val", "train"])
    assert losses(reader.run("0.1-64-0")) in [line["y"] for line in drawn["lines"]]
    marks = {mark["marker"]["symbol"]: mark["x"] for mark in drawn["marks"]}
    assert marks == {"x": [9, STEPS], "triangle-up": [12]}
    expect(page.locator("tbody a").nth(1)).to_contain_text("exploded")

    chart(page, "val/loss").get_by_role("group").focus()
    page.keyboard.press("Home")
    first = reader.run("exploded").history("val/loss")[0].value
    expect(page.locator(".tooltip:visible")).to_contain_text(re.compile(f"step 1.*{first:#.4g}"))

    page.get_by_label("Select exploded").uncheck()
    page.get_by_label("Search metrics").fill("val loss")
    expect(page.locator("figure")).to_have_count(1)
    page.get_by_label("Log scale").check()
    page.get_by_role("slider").fill("4")
    for x in ("epoch", "time"):
        page.get_by_label("X axis").select_option(x)
        options = "--run", "0.1-64-0", "-x", x, "--smooth", "0.9", "--json"
        (plotted,) = cli("plot", sweep, *options).json()
        drawn = traces(page, "val/loss", f"lines[0].x.at(-1) === {plotted['x'][-1]}")
        assert [(line["x"], line["y"]) for line in drawn["lines"]] == [(plotted["x"], plotted["y"])]
        assert drawn["y"]["type"] == "log"


def test_seeds_are_averaged_and_a_param_gives_colours(page, url, reader):
    page.goto(f"{url}#view=curves&run=sweep/0.01-16-1&run=sweep/0.1-16-0&run=sweep/0.1-64-2")
    page.get_by_label("Colour").select_option("width")
    by_last = colours(page, "val/loss", 3)
    a, b, c = (by_last[losses(reader.run(r))[-1]] for r in ("0.01-16-1", "0.1-16-0", "0.1-64-2"))
    assert a == b != c
    expect(page.get_by_label("Legend").get_by_role("listitem")).to_have_text(["width", "16", "64"])

    page.get_by_label("Mean over seeds").check()
    drawn = traces(page, "val/loss", "bands.length === 3")
    seeds = list(zip(*map(losses, reader.runs(where=["lr=0.01", "width=16"])), strict=True))
    assert drawn["lines"][0]["y"] == pytest.approx(list(map(statistics.mean, seeds)))
    upper = [statistics.mean(values) + statistics.stdev(values) for values in seeds]
    assert drawn["bands"][0]["y"][:STEPS] == pytest.approx(upper)


def test_a_run_keeps_its_colour_and_the_url_holds_the_view(page, url, reader):
    best, second, *_ = by_loss(reader.runs())
    page.goto(f"{url}#view=curves")
    before = colours(page, "val/loss", 8)
    assert len(set(before.values())) == 8
    for run in (best, second):
        page.get_by_label(f"Select {run.run_id}", exact=True).uncheck()
    page.get_by_label(f"Select {second.run_id}", exact=True).check()
    rest = {last: colour for last, colour in before.items() if last != losses(best)[-1]}
    assert colours(page, "val/loss", 7) == rest

    drag(page, chart(page, "val/loss").locator(".nsewdrag").first, (0.25, 0.5), (0.5, 0.5))
    zoom = traces(page, "val/loss", "location.hash.includes('zoom')")["x"]
    assert zoom == pytest.approx([5.75, 10.5], abs=0.3)
    page.reload()
    assert colours(page, "val/loss", 7) == rest
    assert traces(page, "val/loss")["x"] == pytest.approx(zoom)
    chart(page, "val/loss").locator(".nsewdrag").first.dblclick(force=True)
    traces(
        page,
        "val/loss",
        f"!location.hash.includes('zoom') && plot.layout.xaxis.range[1] >= {STEPS}",
    )
    page.go_back()
    assert traces(page, "val/loss", "plot.layout.xaxis.range[0] > 1")["x"] == pytest.approx(zoom)


def test_the_sweep_is_that_of_compare_and_importance(page, url, reader, sweep):
    page.goto(f"{url}#view=sweep")
    comparison, ranking = compare(reader.runs()), page.get_by_label("Ranking")
    expect(ranking).to_contain_text(comparison.verdict)
    for row, group in zip(cells(ranking), comparison.groups, strict=True):
        _, mark, lr, width, n, mean, _, interval, _, left_out = row
        assert {"lr": float(lr), "width": int(width)} == group.params
        assert (int(n), mark == "★") == (group.n, group.contender)
        if group.n:
            shown = list(map(float, (mean, *interval.split(" to "))))
            assert shown == pytest.approx([group.mean, *group.interval], rel=1e-3)
        else:
            assert left_out == ("1 failed" if group.failed else "1 diverged")
    shares = cli("importance", sweep, "--json").json()["shares"]
    expect(page.get_by_label("Importance").locator(".shares li")).to_have_text(
        [f"{name}{share:.0%}" for name, share in shares.items()]
    )
    for name in ("run", "lr"):
        page.get_by_label("Group by").select_option(name)
        expect(ranking).to_contain_text(compare(reader.runs(), group_by=name).verdict)

    expect(page.locator("polyline")).to_have_count(len(reader.runs()))
    drag(page, page.locator("[data-axis=lr]"), (0.5, 0.85), (0.5, 0.99))
    page.get_by_role("link", name="Show the curves of 6 runs").click()
    drawn = [line["y"] for line in traces(page, "val/loss")["lines"]]
    assert sorted(drawn) == sorted(map(losses, reader.runs(where="lr=0.001")))


def test_a_run_has_a_page_and_two_have_a_difference(page, url, reader):
    page.goto(f"{url}#view=run&id=sweep/crashed")
    crashed, resumed = reader.run("crashed"), reader.run("0.1-64-0")
    expect(page.locator(".reason")).to_have_text(str(crashed.error))
    assert dict(cells(page.get_by_label("Params"))) == {
        k: str(v) for k, v in crashed.params.items()
    }
    assert dict(cells(page.get_by_label("Provenance"))) == crashed.provenance
    assert {row[0] for row in cells(page.get_by_label("Metrics", exact=True))} == set(
        crashed.metrics
    )
    expect(page.locator("summary h2")).to_contain_text(["system"])

    page.goto(f"{url}#view=run&id=sweep/0.1-64-0")
    expect(page.get_by_label("Attempts").locator("td:nth-child(4)")).to_have_text(["–", "12"])
    ends = [row[4:6] for row in cells(page.get_by_label("Attempts"))]
    assert ends == [[str(each.last_step), each.state] for each in resumed.attempts]

    page.goto(f"{url}#view=runs&run=sweep/0.1-64-0&run=sweep/crashed")
    page.get_by_role("link", name="Difference").click()
    expect(page.locator(".verdict")).to_have_text(diff(resumed, crashed).verdict)
    assert cells(page.get_by_label("Params")) == [["width", "64", "4096"]]
    assert [line["y"] for line in traces(page, "val/loss")["lines"]] == [
        losses(resumed),
        losses(crashed),
    ]

    page.goto(f"{url}#view=run&id=sweep/gone")
    expect(page.get_by_role("main")).to_contain_text("There is no run 'sweep/gone'")


def test_it_fits_a_narrow_window_and_works_by_keyboard_in_the_dark(page, url):
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    pair = "id=sweep/crashed&id=sweep/exploded"
    for view, last in [
        ("", ".ranking"),
        ("view=curves", ".main-svg"),
        ("view=sweep", "polyline"),
        (f"view=run&{pair}", ".facts"),
        (f"view=diff&{pair}", ".verdict"),
        ("view=runs", "tbody a"),
    ]:
        page.goto(f"{url}#job=*&{view}")
        page.locator(last).first.wait_for(state="attached")
        assert page.evaluate("document.documentElement.scrollWidth") == 360, view

    box = page.locator("tbody input").first
    box.focus()
    page.keyboard.press("Space")
    expect(box).not_to_be_checked()
    expect(box).to_be_focused()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator(".facts")).to_be_visible()

    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 19, 24)")
    page.get_by_label("Switch between light and dark").press("Enter")
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 248)")
