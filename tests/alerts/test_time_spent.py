"""`time_spent`, against what the trainings measured of their own planted delays."""

import json
import threading
import time
from collections import Counter
from itertools import pairwise

import pytest

import mlmetrics
from mlmetrics.adapters.loop import Loop
from mlmetrics.analysis import time_spent
from tests.support import run_script

START = 1_700_000_000.0

TRAINING = """
    import json, os, sys, time
    from collections import Counter
    import mlmetrics
    from mlmetrics.adapters.loop import Loop

    uses_loop, (first, saved, last) = sys.argv[1] == "loop", map(int, sys.argv[2:])
    spent = Counter()

    def wait(part, seconds, step=0):
        global mark
        time.sleep(seconds)
        now = time.time()
        spent["redone" if step > saved else part] += now - mark
        mark = now

    def batches():
        for step in range(first + 1, 61):
            with mlmetrics.timed("data") if not uses_loop else open(os.devnull):
                wait("data", 0.015, step)
            yield step

    def report():
        print(json.dumps({"spent": spent, "start": start, "end": time.time()}), flush=True)

    run = mlmetrics.init("j", "r", resume_step=first, alerts=[mlmetrics.alerts.Stall(seconds=1)])
    mark = start = mlmetrics.read().run("r").attempts[-1].start
    wait("startup", 0.4)
    loop = Loop(step=first, every_n_steps=5)
    for step in loop.steps(60, batches()) if uses_loop else batches():
        if step == 51:
            wait("stalled", 1.6)
        wait("training", 0.04, step)
        loop.log(loss=1 / step) if uses_loop else run.log("loss", 1 / step, step)
        if step == last:
            report()
            os.kill(os.getpid(), 9)
        if step in (10, 30):
            with mlmetrics.timed("checkpoint"):
                wait("checkpoint", 0.3)
        if step == 45:
            with mlmetrics.timed("evaluation") if not uses_loop else open(os.devnull):
                for _ in loop.val([1]) if uses_loop else [1]:
                    wait("evaluation", 0.5)
    report()
"""


@pytest.mark.parametrize("kind", ["loop", "plain"])
def test_planted_delays_and_two_kills_are_found_to_five_percent(kind):
    attempts = [(0, 10, 26, -9), (10, 30, 41, -9), (30, 60, 0, 0)]
    reports = [
        json.loads(run_script(TRAINING, kind, *steps, status=status).stdout)
        for *steps, status in attempts
    ]
    due = sum((Counter(report["spent"]) for report in reports), Counter())
    due["down"] = sum(b["start"] - a["end"] for a, b in pairwise(reports))
    view = mlmetrics.read().run("r")
    found = time_spent(view)
    assert found.total == pytest.approx(view.end_time - view.start_time)
    assert sum(found.parts.values()) == pytest.approx(found.total)
    # The step that each kill cut short, and the one that stalled, cannot be placed exactly.
    assert found.parts == {
        **{name: pytest.approx(seconds, rel=0.05, abs=0.17) for name, seconds in due.items()},
        "other": pytest.approx(0, abs=0.05 * found.total),
    }
    assert found.goodput == found.parts["training"] / found.total


def test_a_log_shows_only_what_its_points_can():
    """A step takes a second. Validation's pause is no training, and nothing says what it is."""
    times = {
        step: START + 20 + step + 30 * (step // 26) + 900 * (step > 90) for step in range(1, 101)
    }
    points = {
        "loss": [(step, 1.0, at) for step, at in times.items()],
        "val/loss": [(step, 1.0, times[step] + 30) for step in (25, 51, 77)],
    }
    found = time_spent(mlmetrics.RunView.from_points("j", "r", points, start_time=START))
    due = {"training": 100, "startup": 20, "stalled": 900, "other": 90}
    assert {name: each for name, each in found.parts.items() if each} == pytest.approx(due, abs=1)
    assert str(found) == "18m: stalled 81%, training 9%, other 8%, startup 2%"


def test_a_run_without_points_has_no_training():
    with mlmetrics.init("j", "r"):
        pass
    found = time_spent(mlmetrics.read().run("r"))
    assert found.goodput == 0 and found.parts["other"] == found.total > 0


def test_an_inner_block_counts_alone_and_a_block_beside_the_training_not_at_all(warnings_):
    began, trained = threading.Event(), threading.Event()

    @mlmetrics.timed("upload")
    def upload():
        began.set()
        trained.wait()

    with mlmetrics.timed("before the run"), mlmetrics.init("j", "r"):
        with pytest.raises(KeyError), mlmetrics.timed("outer"), mlmetrics.timed("inner"):
            time.sleep(0.2)
            raise KeyError
        (thread := threading.Thread(target=upload)).start()
        began.wait()
        with mlmetrics.timed(3):
            mlmetrics.log("loss", 1.0)
        trained.set()
        thread.join()
    [view] = mlmetrics.read().runs()
    parts = time_spent(view).parts
    assert parts["inner"] >= 0.19 > 2 * parts["outer"] and "upload" not in parts
    assert len(warnings_()) == 1 and "timed() takes a short name" in warnings_()[0]


def test_a_block_at_every_step_keeps_its_seconds_and_the_journal_small():
    with mlmetrics.init("j", "r"):
        for _ in range(400):
            with mlmetrics.timed("data"):
                time.sleep(0.001)
    view = mlmetrics.read().run("r")
    assert time_spent(view).parts["data"] >= 0.4 and len(view.spans) <= 64


def test_a_loop_records_its_share_of_waiting_only_where_it_sees_the_data():
    def slow():
        for _ in range(6):
            time.sleep(0.03)
            yield [1.0]

    for run_id, batches in (("seen", slow()), ("unseen", None)):
        with mlmetrics.init("j", run_id):
            loop = Loop(every_n_steps=6)
            for _ in loop.steps(6, batches):
                loop.log(loss=1.0)
    assert mlmetrics.read().run("seen").metrics["perf/data_wait_fraction"].last > 0.7
    assert "perf/data_wait_fraction" not in mlmetrics.read().run("unseen").metrics


def test_steps_inside_a_block_are_training():
    with mlmetrics.init("j", "r"), mlmetrics.timed("phase"):
        time.sleep(0.1)
        for _ in Loop().steps(10):
            time.sleep(0.06)
            with mlmetrics.timed("checkpoint"):
                time.sleep(0.01)
    parts = time_spent(mlmetrics.read().run("r")).parts
    assert parts["training"] >= 0.59 and parts["checkpoint"] >= 0.09 and "phase" not in parts
