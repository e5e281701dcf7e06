"""The runs that the page's tests look at, and ways to read the page."""

import contextlib
import math
import random

import mlmetrics

STEPS = 20
MARKUP = '<img src=x onerror="document.title=1"><b>$a$</b>'


def train(lr, width, seed, steps=range(1, STEPS + 1)):
    noise = random.Random(f"{lr} {width} {seed}")
    floor = abs(math.log10(lr) + 1) / 5 + 2 / width + noise.random() / 100
    for step in steps:
        loss = floor + math.exp(-step / 4) + noise.random() / 100
        scores = {"val/loss": loss, "val/accuracy": 1 - loss / 2, "train/loss": loss / 2}
        mlmetrics.log({**scores, "epoch": step / 4}, step=step)


def record_sweep(directory):
    """Six configurations of three seeds, of which one is resumed; one that fails; one diverges."""

    def start(run_id, lr, width, seed, **options):
        params = {"lr": lr, "width": width, "seed": seed, "data": "digits"}
        about = {"params": params, "objective": "val/loss:min", "total_steps": STEPS}
        return mlmetrics.init("sweep", run_id, dir=directory, **about, **options)

    for lr in (0.001, 0.01, 0.1):
        for width in (16, 64):
            for seed in range(3):
                with start(f"{lr}-{width}-{seed}", lr, width, seed):
                    train(lr, width, seed)
    with start("0.1-64-0", 0.1, 64, 0, resume_step=12):
        train(0.1, 64, 0, range(13, STEPS + 1))
    with contextlib.suppress(MemoryError), start("crashed", 0.1, 4096, 0, system=True):
        train(0.1, 4096, 0, range(1, 4))
        raise MemoryError("out of memory")
    with start("exploded", 3.0, 64, 0):
        train(3.0, 64, 0, range(1, 9))
        for step in range(9, STEPS + 1):
            mlmetrics.log("val/loss", math.nan, step=step)


def record_markup():
    """Two runs in which every text is markup, or a formula."""
    for number in (1, 2):
        about = {"name": f"{MARKUP}{number}", "labels": {"team": MARKUP}}
        params = {MARKUP: f"={MARKUP}{number}"}
        with mlmetrics.init(MARKUP, f"{MARKUP}&#{number}", params=params, **about) as run:
            run.describe(objective=(MARKUP, "min"), note=MARKUP)
            for step in (1, 2):
                mlmetrics.log(MARKUP, number / step, step=step)
    with contextlib.suppress(ValueError), mlmetrics.init(MARKUP, "failed"):
        raise ValueError(MARKUP)


def chart(page, metric):
    return page.locator("figure").filter(has=page.get_by_role("heading", name=metric, exact=True))


def traces(page, metric, condition="lines.length"):
    """What Plotly has drawn, once `condition` holds of the `lines` (no raw ones) and `marks`."""
    figure = chart(page, metric)
    figure.scroll_into_view_if_needed()
    script = f"""figure => {{
        const plot = figure.querySelector(".plot"), all = plot.data ?? [];
        const lines = all.filter(each => each.mode === "lines" && !each.opacity);
        const marks = all.filter(each => each.mode === "markers");
        const bands = all.filter(each => each.fill);
        const ready = figure.ariaBusy === "false" && plot.layout && ({condition});
        return ready && {{lines, marks, bands, x: plot.layout.xaxis.range, y: plot.layout.yaxis}};
    }}"""
    return page.wait_for_function(script, arg=figure.element_handle()).json_value()


def colours(page, metric, count):
    """Each line's colour, by its last value."""
    lines = traces(page, metric, f"lines.length === {count}")["lines"]
    return {line["y"][-1]: line["line"]["color"] for line in lines}


def cells(table):
    """The text of a table's cells, row by row."""
    rows = "[...table.querySelectorAll('tbody > tr:not(.spacer)')]"
    return table.evaluate(f"table => {rows}.map(row => [...row.cells].map(c => c.textContent))")


def drag(page, element, start, stop):
    """Between two places, each given as shares of the element's width and height."""
    element.scroll_into_view_if_needed()
    box = element.bounding_box()
    first, last = (
        (box["x"] + x * box["width"], box["y"] + y * box["height"]) for x, y in (start, stop)
    )
    page.mouse.move(*first)
    page.mouse.down()
    page.mouse.move(*last, steps=3)
    page.mouse.up()


def hover(page, metric, x, y):
    """Puts the pointer at these values of a chart with linear axes, and gives the tooltip."""
    drawn = traces(page, metric)
    box = chart(page, metric).locator(".nsewdrag").first.bounding_box()
    (left, right), (low, high) = drawn["x"], drawn["y"]["range"]
    across, down = (x - left) / (right - left), (high - y) / (high - low)
    page.mouse.move(box["x"] + across * box["width"], box["y"] + down * box["height"])
    return page.locator(".tooltip:visible")
