"""Pods as real processes: kills, overlaps and late exports, with clocks a minute apart."""

import random

import pytest

import mlmetrics
from mlmetrics.cli import main
from tests.support import pairs, start_script, wait_for

POD = """
    import signal, sys, time
    job, disk, sink, skew, first, last = sys.argv[1:4] + [int(each) for each in sys.argv[4:]]
    real = time.time
    time.time = lambda: real() + skew
    signal.signal(signal.SIGTERM, lambda *_: None)  # It saves a checkpoint in its grace period.
    import mlmetrics
    run = mlmetrics.init(job, "r", dir=disk, sinks=[sink], resume_step=first or None)
    for step in range(first + 1, last + 1):
        run.log("loss", 1 + abs(step - 5), step)
    print(run.flush(30), flush=True)
    if sys.stdin.readline():
        run.log("loss", -1, last + 1)
    run.finish(timeout=30)
"""


@pytest.mark.parametrize("seed", range(2))
def test_the_newest_attempt_wins_and_has_everything(store, seed):
    chance, job = random.Random(seed), f"schedule-{seed}"
    attempts, later, checkpoint = chance.randint(2, 4), [], 0

    def export(disk):
        return lambda: main(["export", disk, "--to", store.sink])

    def end(pod):
        return lambda: (pod.stdin.write("one more step\n"), wait_for(pod))

    for number in range(1, attempts + 1):
        is_last, last = number == attempts, checkpoint + chance.randint(10, 20)
        disk, skew = f"disk{number}", chance.choice([-60, 0] if seed % 2 else [0, 60])
        if store.kind == "remote-write":  # An export waits for its own clock to reach the points.
            skew -= 0 if seed % 2 else 60
        pod = start_script(POD, job, disk, store.sink, skew, checkpoint, last)
        assert pod.stdout.readline() == "True\n"
        chance.shuffle(later)
        while later and chance.random() < 0.4:
            later.pop()()
        if is_last:
            wait_for(pod)
            break
        fate = chance.choice(["killed", "grace period", "cut off"])
        if fate == "killed":
            pod.kill()
            wait_for(pod, status=-9)
        else:
            if fate == "grace period":
                pod.terminate()
            later.append(end(pod))
        later += [export(disk)] * chance.randint(0, 1)
        checkpoint = last - chance.randint(0, 4)
    for event in [lambda: None, *later]:
        event()
        view = mlmetrics.read(store.url).run("r", job)
        summary = view.metrics["loss"]
        assert (view.state, summary.step, summary.count) == ("finished", last, last)
        assert (summary.min, summary.min_step) == (1, 5)
    if store.kind == "remote-write":
        assert pairs(view.history("loss")) == [(s, 1 + abs(s - 5)) for s in range(1, last + 1)]
