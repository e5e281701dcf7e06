"""Steps of thousands of names: background work, delivery, and reading, against narrow steps."""

import logging
import random
import shutil
import time
from functools import partial

import mlmetrics
from tests.benchmarks import report
from tests.benchmarks._measuring import SMALL, TREE, apart, command, least, workspace

NARROW, WIDE = 20, 5000
POINTS = 200_000 if SMALL else 1_000_000
SECONDS = 3 if SMALL else 20


def steps_of(count):
    """Three sets of noisy values, to log in turn: drawing them is not the package's cost."""
    draw = random.Random(count).random
    return [{f"layer{n}/grad_norm": draw() for n in range(count)} for _ in range(3)]


def background(names, points, directory="."):
    """The CPU µs a point of every thread but the caller's, from `init()` to the end."""
    values = steps_of(names)
    began = time.process_time() - time.thread_time()
    run = mlmetrics.Run("bench", "run", dir=directory)
    for step in range(1, points // names + 1):
        scale = 1 + 1 / step  # It falls, so every stretch has new minima.
        run.log_many({name: value * scale for name, value in values[step % 3].items()}, step)
    assert run.finish(timeout=120)
    return (time.process_time() - time.thread_time() - began) / points * 1e6


def resume(directory, step):
    shutil.copytree(directory, "copy")
    logging.disable(logging.WARNING)
    began = time.process_time()
    run = mlmetrics.Run("bench", "run", dir="copy", resume_step=step)
    took = time.process_time() - began
    run.finish()
    return took


def deliver(sink, run_id, seconds):
    """A step every 100 ms. Gives the share of a core that the whole process took, and the steps."""
    logging.disable(logging.WARNING)
    values, step = steps_of(WIDE), 0
    run = mlmetrics.Run("bench", run_id, sinks=[sink])
    began, cpu = time.monotonic(), time.process_time()
    while step < 10 * seconds:
        step += 1
        run.log_many(values[step % 3], step)
        time.sleep(max(began + step / 10 - time.monotonic(), 0))
    run.finish()
    return (time.process_time() - cpu) / seconds * 100, step


def on_a_gateway(server, run_id, steps):
    """The share of the metrics whose final summary is there."""
    views = [view for view in mlmetrics.read(server.url).runs() if view.run_id == run_id]
    ended = [view for view in views if view.state == "finished"]
    return sum(s.count == steps for view in ended for s in view.metrics.values()) / WIDE


def in_prometheus(server, run_id, steps):
    """The share of the points that it holds."""
    found = server.query(f'sum(count_over_time(mlmetrics_history_value{{run="{run_id}"}}[1h]))')
    return sum(int(each["value"][1]) for each in found) / (steps * WIDE)


def delivery(work, release):
    from tests.support.servers import Gateway, Prometheus

    kinds = (("pushgateway", Gateway, on_a_gateway), ("remote-write", Prometheus, in_prometheus))
    for kind, server_class, share in kinds:
        cpu = {}
        for name, tree in (("0.1.0", release), ("now", TREE)):
            with server_class(work / f"{kind}-{name}") as server:
                sink = f"{kind}={server.url}"
                cpu[name], steps = apart(deliver, sink, name, SECONDS, tree=tree)
                arrived = 100 * share(server, name, steps)
            title = f"{WIDE:,} names every 100 ms, {kind}, {name}"
            report(f"{title}: delivered", arrived, "%", at_least=100 if tree is TREE else None)
            report(f"{title}: CPU", cpu[name], "% of a core")
        report("  to 0.1.0", cpu["now"] / cpu["0.1.0"], "times", at_most=0.25)


def main():
    with workspace() as (work, release):
        widths = (NARROW, 500, WIDE, 10_000)
        costs = least(*(partial(apart, background, names, 2 * POINTS) for names in widths))
        report(f"background CPU a point, {NARROW} names", costs[0], "µs")
        for names, cost in zip(widths[1:], costs[1:], strict=True):
            report(f"  {names:,} names, to that", cost / costs[0], "times", at_most=2)
        before = apart(background, WIDE, POINTS // 2, tree=release)
        report(f"  0.1.0 at {WIDE:,} names, to now", before / costs[2], "times")

        runs = {names: work / f"{names}-names" for names in (NARROW, WIDE)}
        for names, directory in runs.items():
            apart(background, names, POINTS, directory)
        measures = {
            "show": lambda names: command("show", runs[names])[0],
            "summarize": lambda names: command("summarize", runs[names])[0],
            "resume": lambda names: apart(resume, runs[names], POINTS // names * 9 // 10),
        }
        for title, measure in measures.items():
            narrow, wide = least(partial(measure, NARROW), partial(measure, WIDE), turns=5)
            report(f"{title} of {POINTS:,} points in {NARROW} names", narrow, "s")
            report(f"  in {WIDE:,} names, to that", wide / narrow, "times", at_most=2)

        delivery(work, release)


if __name__ == "__main__":
    main()
