"""`mlmetrics ui` in a real browser: beside TensorBoard on the same runs, and at large sizes.

Times are from the clock. The browser is already running, with an empty cache.
"""

import compileall
import math
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import requests

import mlmetrics
from mlmetrics._formats.tensorboard import encode
from mlmetrics._model import Point
from tests.benchmarks import report
from tests.support import until
from tests.support.browser import chromium, served
from tests.support.servers import free_port

METRICS = ("val/loss", "val/accuracy", "train/loss", "train/accuracy")
START = 1_700_000_000.0
# Runs repeat so many curves, since encoding each anew would take most of the time.
DISTINCT = 4

OUR_CURVE = ".plot .js-line"
# The browser has no WebGL, so TensorBoard draws in SVG too, and not on an emulated GPU.
THEIR_CURVE = "line-chart .series-view > svg path[d^=M]"
# Without TensorFlow, which it would otherwise take seconds to import.
TENSORBOARD = """
import sys
sys.modules["tensorflow"] = None
from tensorboard.main import run_main
run_main()
"""


def curve(seed, steps):
    noise = random.Random(seed)
    return [math.exp(-5 * step / steps) + noise.random() / 10 for step in range(steps)]


def params(number):
    return {
        "lr": 10 ** -(1 + number // 4 % 50 / 10),
        "width": 16 + number // 200,
        "seed": number % 4,
    }


def write_both(root, runs, points):
    """The same runs as journals and as event files."""
    curves = [curve(seed, points // len(METRICS)) for seed in range(DISTINCT)]
    events = [
        b"".join(
            encode.scalar(name, Point(step, value, START + step))
            for step, value in enumerate(values)
            for name in METRICS
        )
        for values in curves
    ]
    for number in range(runs):
        with mlmetrics.Run(
            "job", f"r{number}", dir=root / "journals", params=params(number)
        ) as run:
            for step, value in enumerate(curves[number % DISTINCT]):
                run.log_many(dict.fromkeys(METRICS, value), step)
        (logdir := root / "events" / f"r{number}").mkdir(parents=True)
        content = encode.version(START) + events[number % DISTINCT]
        (logdir / "events.out.tfevents.1700000000.bench").write_bytes(content)


@contextmanager
def tensorboard(logdir):
    """Its URL, once it has a scalar. A page that is opened before stays empty until a reload."""
    port = free_port()
    url = f"http://127.0.0.1:{port}/"
    command = [sys.executable, "-c", TENSORBOARD, f"--logdir={logdir}", "--host=127.0.0.1"]
    command += [f"--port={port}", "--load_fast=true"]

    def has_a_scalar():
        assert server.poll() is None, "TensorBoard did not start"
        with suppress(requests.ConnectionError):
            return any(requests.get(f"{url}data/plugin/scalars/tags").json().values())

    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            until(has_a_scalar, timeout=300)
            yield url
        finally:
            server.terminate()


@contextmanager
def opened(browser, server, selector, view=""):
    """The page, and the seconds from the start of `server` until it shows `selector`."""
    with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
        context.set_default_timeout(300_000)
        page = context.new_page()
        began = time.monotonic()
        with server as url:
            page.goto(url + view, wait_until="commit")
            page.wait_for_function("s => document.querySelector(s)", arg=selector, polling=20)
            yield page, time.monotonic() - began
            page.close()


def first_curve(browser, server, selector):
    with opened(browser, server, selector) as (_, seconds):
        return seconds


def timed(page, action, condition):
    began = time.monotonic()
    action()
    page.wait_for_function(f"() => {condition}", polling=20)
    return time.monotonic() - began


def beside_tensorboard(browser, root, runs, points):
    write_both(root, runs, points)
    rounds = []
    for number in range(3):
        os.environ["XDG_CACHE_HOME"] = str(root / f"cache{number}")
        ours = first_curve(browser, served(root / "journals"), OUR_CURVE)
        theirs = first_curve(browser, tensorboard(root / "events"), THEIR_CURVE)
        with opened(browser, served(root / "events"), OUR_CURVE) as (page, first):
            whole = first + timed(page, list, "document.querySelector('.result')")
        again = first_curve(browser, served(root / "events"), OUR_CURVE)
        rounds.append((ours, theirs, first, whole, again))
    ours, theirs, first, whole, again = (sorted(times)[1] for times in zip(*rounds, strict=True))
    report(f"command to first curve, {runs} runs of {points:,} points", ours, "s")
    report("  TensorBoard, with its Rust loader and without TensorFlow", theirs, "s")
    report("    its time over ours", theirs / ours, "x", at_least=3)
    report("  ours, from TensorBoard's event files", first, "s")
    report("    its time over ours", theirs / first, "x", at_least=3)
    report("    until every run has been read, and judged", whole, "s")
    report("  ours, from those files again, with saved summaries", again, "s")
    report("    its time over ours", theirs / again, "x", at_least=3)


def short_run(root, number):
    with mlmetrics.Run("job", f"r{number}", dir=root, params=params(number)) as run:
        for step, value in enumerate(curve(number, 10)):
            run.log("val/loss", value, step)


def write_many(root, runs):
    with ProcessPoolExecutor(4, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(partial(short_run, root), range(runs), chunksize=50))


def many_runs(browser, root, runs):
    write_many(root, runs)
    with opened(browser, served(root), OUR_CURVE) as (page, seconds):
        report(f"command to first curve, {runs:,} runs", seconds, "s")
        report(
            "  then to the verdict", timed(page, list, "document.querySelector('.verdict')"), "s"
        )
        page.get_by_role("link", name="Runs", exact=True).click()
        first = "document.querySelector('tbody a')?.textContent"
        sort = page.get_by_role("button", name="run", exact=True).click
        report("  sort the table", timed(page, sort, f"{first} === 'r0'"), "s")


def many_names(browser, root, names):
    with mlmetrics.Run("job", "wide", dir=root) as run:
        for step, value in enumerate(curve(0, 200)):
            run.log_many({f"layer{n // 50}/weight{n}": value for n in range(names)}, step)
    with opened(browser, served(root), OUR_CURVE, "#view=curves") as (page, seconds):
        report(f"command to first curve, {names:,} names of 200 points", seconds, "s")
        last = f"weight{names - 1}"
        drawn = f"document.querySelector('[data-metric$={last}] {OUR_CURVE}')"
        search = page.get_by_label("Search metrics")
        report("  search for one, and draw it", timed(page, lambda: search.fill(last), drawn), "s")


def long_curve(browser, root, points):
    with mlmetrics.Run("job", "long", dir=root) as run:
        values = curve(0, 1000)
        for step in range(points):
            run.log("loss", values[step % 1000], step)
    with opened(browser, served(root), OUR_CURVE, "#view=curves") as (page, seconds):
        report(f"command to first curve, one of {points:,} points", seconds, "s")
        data = "document.querySelector('.plot').data"
        area = page.locator(".area")
        report("  zoom in", timed(page, lambda: area.press("+"), f"{data}[0].x[0] > 0"), "s")
        slider = page.get_by_role("slider")
        report("  smooth it", timed(page, lambda: slider.fill("4"), f"{data}.length > 1"), "s")


def main(root, scale):
    # A shell's background job ignores SIGINT, and so would the servers that are ended by it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ.update(MLMETRICS_PROVENANCE="0", DO_NOT_TRACK="1")
    # As pip does, and has done for TensorBoard.
    compileall.compile_dir(Path(mlmetrics.__file__).parent, quiet=1)
    with chromium() as browser:
        beside_tensorboard(browser, root / "both", 100, 100_000 // scale)
        many_runs(browser, root / "runs", 10_000 // scale)
        many_names(browser, root / "names", 5_000 // scale)
        long_curve(browser, root / "long", 10_000_000 // scale)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), 10 if "--small" in sys.argv else 1)
