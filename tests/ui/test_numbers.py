"""The page shows and downloads what the runs hold, also where they are awkward."""

import csv
import math
import re
import statistics
from pathlib import Path

import pytest

import mlmetrics
from mlmetrics.analysis import compare
from tests.support import require
from tests.support.cli import cli
from tests.ui.jobs import LONG, SPIKE, SPIKE_AT, noisy
from tests.ui.sweep import cells, chart, drag, hover, traces

expect = require("playwright.sync_api").expect


def downloaded(page):
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    return list(csv.DictReader(Path(download.value.path()).read_text().splitlines()))


def filtered(page, tests):
    page.get_by_label("Filter").fill(tests)
    page.keyboard.press("Enter")
    return page.locator("tbody a")


def test_a_long_mean_keeps_its_spike_and_its_band_and_a_zoom_brings_every_point(page, site):
    rows = list(zip(*map(noisy, range(3)), strict=True))

    def checked(drawn):
        (line,), (band,) = drawn["lines"], drawn["bands"]
        means = [statistics.fmean(rows[step]) for step in line["x"]]
        assert line["y"] == pytest.approx(means)
        widths = [top - mean for top, mean in zip(band["y"], means, strict=False)]
        assert widths == pytest.approx([statistics.stdev(rows[s]) for s in line["x"]], abs=1e-9)
        return line["x"]

    page.goto(f"{site.url}#job=long&view=curves&band=1")
    steps = checked(traces(page, "loss"))
    assert SPIKE_AT in steps and len(steps) < LONG / 3
    tooltip = hover(page, "loss", SPIKE_AT + 15, SPIKE / 3)
    expect(tooltip).to_contain_text("step 7,001all runs45mean of 3, band 45 to 45")

    page.goto(f"{site.url}#job=long&view=curves&band=1&zoom=100,140,,,loss")
    drawn = traces(page, "loss", "lines[0].x.length < 100")
    assert set(range(100, 141)) < set(checked(drawn))
    assert drawn["y"]["range"][1] < 4
    mean, sd = statistics.fmean(rows[120]), statistics.stdev(rows[120])
    expect(hover(page, "loss", 120, 2)).to_contain_text(f"band {mean - sd:.3f} to {mean + sd:.3f}")

    page.goto(f"{site.url}#job=long&view=curves&run=long/s1")
    traces(page, "loss", "!bands.length")
    expect(hover(page, "loss", SPIKE_AT - 15, 5)).to_contain_text("step 7,001s1 seed=145")


def test_means_on_a_log_scale_and_their_colours(page, site):
    page.goto(f"{site.url}#job=seeds&view=curves&band=1&log=1&colour=seed")
    drawn = traces(page, "val/loss", "bands.length === 2")
    foot = 10 ** drawn["y"]["range"][0]
    # One seed of the first is so far from the others that the mean less the deviation is below 0.
    assert drawn["bands"][0]["y"][40:] == pytest.approx([foot] * 40)
    assert foot < min(y for line in drawn["lines"] for y in line["y"])
    assert len({line["line"]["color"] for line in drawn["lines"]}) == 2
    expect(page.get_by_label("Legend").get_by_role("listitem")).to_have_text(["depth=2", "depth=4"])

    negative = traces(page, "reward")
    assert negative["y"]["type"] == "linear" and negative["lines"][1]["y"][0] == -4
    expect(chart(page, "reward")).to_contain_text("no value is above 0")


def test_phases_share_a_chart_and_no_curve_is_drawn_twice(page, site):
    page.goto(f"{site.url}#job=seeds&view=curves&run=seeds/d2s0&run=seeds/d4s0")
    page.get_by_label("Train with val").check()
    expect(page.locator("figure h3")).to_have_text(["val/loss, train/loss", "reward"])
    lines = traces(page, "val/loss, train/loss", "lines.length === 4")["lines"]
    assert [(line["y"][0], line["line"]["dash"]) for line in lines] == [
        *((2, "solid"), (4, "solid"), (1, "dash"), (2, "dash"))
    ]
    first, second, *again = (line["line"]["color"] for line in lines)
    assert first != second and again == [first, second]

    drag(page, chart(page, "val/loss, train/loss").locator(".nsewdrag").first, (0.5, 0.5), (1, 0.5))
    drawn = traces(page, "val/loss, train/loss", "plot.layout.yaxis.range[1] < 1")
    assert drawn["y"]["range"] == pytest.approx([1 / 40, 4 / 20.5], abs=0.015)

    for view in ("curves", "run&id=steps/loop"):
        page.goto(f"{site.url}#job=steps&view={view}&find=loss")
        expect(page.locator("figure h3")).to_have_text(["train/loss"])
    page.get_by_label("Search metrics").fill("batch")
    expect(page.locator("figure h3")).to_have_text(["train/batch_loss"])


def test_a_tooltip_has_the_nearest_runs_and_values_that_cannot_be_drawn(page, site):
    runs = "".join(f"&run=many/m{number}" for number in range(30))
    page.goto(f"{site.url}#job=many&view=curves&find=loss{runs}")
    traces(page, "loss", "lines.length === 30")
    tooltip = hover(page, "loss", 0.99, 3)
    expect(tooltip.locator("td.number")).to_have_text([str(n) for n in range(11, -1, -1)])
    expect(tooltip.locator(".nearest")).to_contain_text("m3 ")

    page.goto(f"{site.url}#job=fates&view=run&id=fates/blown")
    traces(page, "loss", "lines.length === 1")
    for step, text in enumerate(("inf", "-inf", "1e+200", "NaN"), 2):
        expect(hover(page, "loss", step - 0.1, 2).locator("td.number")).to_have_text(text)


def test_a_run_that_did_not_end_well_leads_nothing(page, site):
    page.goto(f"{site.url}#job=fates")
    expect(page.get_by_label("Best configuration").locator("a")).to_have_text("good")
    expect(page.get_by_label("Leaders").locator("tbody a")).to_contain_text(["good", "fair"])
    expect(page.get_by_label("Leaders").locator("tbody a")).to_have_count(2)
    ended = page.get_by_label("Failed", exact=True).locator("li", has_text="terminated")
    expect(ended.locator(".detail")).to_contain_text(re.compile("KeyboardInterrupt|SIGTERM"))
    page.get_by_role("link", name="fair").click()
    expect(page.get_by_role("link", name="Difference from")).to_have_text("Difference from good")

    page.get_by_role("link", name="Runs").click()
    expect(page.locator("tbody a").first).to_have_text("good")
    labels = {row[1]: row[2] for row in cells(page.get_by_role("table"))}
    assert labels == {run.run_id: run.outcome for run in site.read().runs("fates")}
    assert labels == {row["run_id"]: row["outcome"] for row in downloaded(page)}
    for test, runs in [
        ("state=diverged", ["blown"]),
        ("state=finished", ["good", "fair"]),
        ("outcome=terminated", ["ended"]),
        ("step>1", ["blown"]),
        ("duration<1000, lr<=2", ["good", "fair"]),
    ]:
        expect(filtered(page, test)).to_have_text(runs)
        expect(page.get_by_role("alert")).to_be_empty()


def test_the_download_has_the_runs_of_the_filter_that_was_just_typed(page, site):
    page.goto(f"{site.url}#job=many&view=runs&where=wd>1")
    expect(page.locator("tbody a")).to_have_count(19)
    page.get_by_label("Filter").fill("wd<1.5")
    assert [row["run_id"] for row in downloaded(page)] == [f"m{n}" for n in range(15)]

    for search, runs in (("wd=0", ["m0"]), ("WD=1", ["m10"]), ("wd=0.1 m1", ["m1"])):
        page.get_by_label("Search runs").fill(search)
        expect(page.locator("tbody a")).to_have_text(runs)


def test_methods_over_tasks_are_those_of_compare_also_in_a_report(page, site):
    result = compare(site.read().runs("tasks"), tasks="task", baseline="method=base")
    ranking = page.get_by_label("Ranking")

    def shows_the_result():
        expect(ranking).to_contain_text(result.verdict)
        expect(ranking).to_contain_text("corrected for 2 comparisons")
        for row, group in zip(cells(ranking), result.groups, strict=True):
            assert row[2:4] == [group.params["method"], "3"]
            shown = [float(n) for n in re.findall(r"[-+]?\d[\d.e-]*", " ".join(row[4:10]))]
            figures = [n for each in (*group.tasks.values(), group) for n in (each.mean, each.sd)]
            figures += [] if group.is_baseline else [group.gap, *group.gap_interval]
            assert shown == pytest.approx(figures, rel=0.05)
            assert shown[::2] == pytest.approx(figures[::2], rel=1e-3)

    page.goto(f"{site.url}#job=tasks&view=sweep")
    expect(ranking).to_contain_text('"Tasks" to task')
    page.get_by_label("Tasks").select_option("task")
    page.get_by_label("Baseline").select_option(label="method=base")
    shows_the_result()
    with page.expect_download() as download:
        page.get_by_role("button", name="LaTeX").click()
    assert Path(download.value.path()).read_text() == result.to_latex()
    page.get_by_role("link", name="Overview").click()
    expect(page.get_by_label("Best configuration")).to_contain_text("mean over 3 tasks")

    asked = "--job", "tasks", "--tasks", "task", "--baseline", "method=base"
    cli("report", site.directory, *asked, "-o", "report.html")
    page.goto(f"{Path('report.html').resolve().as_uri()}#view=sweep")
    shows_the_result()


def test_a_long_error_keeps_its_end_and_its_cause(page, site):
    with pytest.raises(RuntimeError), mlmetrics.init("errors", "long", dir=site.directory):
        raise RuntimeError("a line\n" * 400 + "the last line") from OSError("disk full")
    page.goto(f"{site.url}#job=errors&view=run&id=errors/long")
    expect(page.locator(".reason")).to_contain_text("the last line Caused by OSError: disk full")


def test_runs_with_like_names_are_told_apart(page, site):
    page.goto(f"{site.url}#job=names&view=runs")
    links = page.locator("tbody a")
    expect(links).to_have_count(4)
    texts = links.all_text_contents()
    assert len(set(texts)) == 4
    assert not links.evaluate_all(
        "all => all.some(a => a.parentNode.scrollWidth > a.parentNode.clientWidth)"
    )
    expect(filtered(page, f"run={texts[-1].removeprefix('twin ')}")).to_have_text(texts[-1:])


def test_a_run_and_a_difference_follow_the_chosen_objective(page, site):
    page.goto(f"{site.url}#job=many&view=runs&metric=flux&mode=max&find=flux")
    page.get_by_role("link", name="m28", exact=True).click()
    metrics = page.get_by_label("Metrics", exact=True)
    assert cells(metrics) == [["flux", "3", "3", "56 max", "2"]]

    page.get_by_role("link", name="Difference from m29").click()
    expect(metrics).to_contain_text("fluxmax5856-2")
    expect(metrics).to_contain_text("hides 2 of 3 metrics")
    page.get_by_role("link", name="Show all").click()
    expect(metrics.locator("tr", has_text="peak_bytes")).to_contain_text("56.00 GiB-2.00 GiB")


def test_a_live_run_that_logs_nan_says_so_also_while_a_filter_is_refused(page, site):
    with mlmetrics.init("blowing", "live", dir=site.directory, params={"lr": 1}):
        mlmetrics.log("loss", 0.5, step=1)
        page.goto(f"{site.url}#job=blowing&view=runs&run=blowing/live&where=lr=1&where=rate<1")
        expect(page.get_by_role("alert")).to_contain_text("rate<1 is not applied")
        mlmetrics.log("loss", math.nan, step=2)
        expect(page.locator("tbody")).to_contain_text("livedivergednow NaN0.5000")
        page.get_by_role("link", name="Remove it").click()
        expect(page.get_by_label("Filter")).to_have_value("lr=1")
        assert "run=blowing/live" in page.url

        page.goto(f"{site.url}#job=many")
        page.get_by_label("Running").get_by_role("link", name="1 run in the job blowing").click()
        expect(page.get_by_label("Running").get_by_role("listitem")).to_contain_text("loss NaN")
