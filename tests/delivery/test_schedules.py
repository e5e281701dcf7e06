"""Seeded schedules of pre-emptions on empty disks, against a real gateway and a real Prometheus.

A store may be down for a whole attempt or for its end, an attempt may go on beside its replacement
or be exported late, and clocks are up to a minute apart. All pods are runs in this process, so a
schedule takes about a second. PREEMPTION_SCHEDULES=100 runs that many for each store, and `-rP`
shows how each turned out.
"""

import json
import os
import random
from dataclasses import dataclass, field

import pytest

import mlmetrics
from mlmetrics._core.handle import live_of
from mlmetrics._model.attempts import Unknown
from mlmetrics.cli import main
from tests.support import pairs
from tests.support.remote import ago
from tests.support.servers import free_port

EVERY = {"loss": 1, "val/loss": 5}
# In 84, a checkpoint comes from an attempt that started over and never reached the store.
SEEDS = range(int(os.environ.get("PREEMPTION_SCHEDULES", 0))) or (0, 1, 3, 84)


@dataclass
class Checkpoint:
    step: int = 0
    state: dict | None = None
    points: list = field(default_factory=list)  # The (name, step, value) that led up to it.


class Pod:
    def __init__(self, schedule, number, checkpoint, is_last):
        self.schedule, self.disk, chance = schedule, f"disk{number}", schedule.chance
        self.lag = chance.choice([0, 0, 60])
        self.reach = "all" if is_last else chance.choice(["all", "all", "start", "nothing"])
        self.points, self.step = list(checkpoint.points), checkpoint.step
        self.own, self.sent = [], []
        store = schedule.store
        down = f"{store.kind}=http://127.0.0.1:{free_port()}"
        with ago(self.lag):
            self.run = mlmetrics.Run(
                *(schedule.job, "r"),
                dir=self.disk,
                sinks=[down if self.reach == "nothing" else store.sink],
                objective=("val/loss", "min"),
                resume_step=self.step if schedule.resume == "step" and self.step else None,
                alerts=(),
            )
            if schedule.resume == "state" and checkpoint.state:
                self.run.load_state_dict(checkpoint.state)

    def train(self, steps):
        with ago(self.lag):
            for self.step in range(self.step + 1, self.step + steps + 1):  # noqa: B020
                for name in (name for name, every in EVERY.items() if self.step % every == 0):
                    point = name, self.step, self.schedule.chance.random()
                    self.run.log(name, point[2], self.step)
                    self.points.append(point), self.own.append(point)
            if self.reach in ("all", "start"):
                assert self.run.flush(60)
                self.sent = list(self.own)
        if self.reach == "start":
            self.cut_off()

    def save(self):
        with ago(self.lag):
            state = json.loads(json.dumps(self.run.state_dict()))
        return Checkpoint(self.step, state, list(self.points))

    def cut_off(self):
        """The store hears no more of it, as after a kill."""
        live_of(self.run).backend.sending.withdraw()
        self.reach = "cut"

    def end(self, state="terminated"):
        with ago(self.lag):
            self.run.finish(state, timeout=60 if self.reach == "all" else 0)

    def linger(self):
        self.train(6)
        self.end()

    def export(self):
        assert main(["export", self.disk, "--to", self.schedule.store.sink]) == 0
        self.sent = list(self.own)


class Schedule:
    def __init__(self, store, seed):
        self.store, self.chance, self.job = store, random.Random(seed), f"schedule-{seed}"
        self.resume = ("state", "step", "state", "undeclared")[seed % 4]
        self.pods, self.later = [], []

    def play(self):
        """Yields after the last pod has finished, and after each late event."""
        chance, checkpoint, count = self.chance, Checkpoint(), self.chance.randint(2, 4)
        for number in range(1, count + 1):
            self.pods.append(pod := Pod(self, number, checkpoint, number == count))
            pod.train(chance.randint(10, 20))
            chance.shuffle(self.later)
            while self.later and chance.random() < 0.4:
                self.later.pop()()
            pod.train(chance.randint(0, 10))
            if number == count:
                break
            if chance.random() < 0.8:  # Otherwise the next goes back as far as this one did.
                checkpoint = pod.save()
            pod.train(chance.randint(0, 12))
            self.preempt(pod, chance.choice(["killed", "terminated", "lingers"]))
        pod.end("finished")
        yield
        for event in self.later:
            event()
            yield

    def preempt(self, pod, fate):
        if fate == "lingers":
            return self.later.append(pod.linger)
        if fate == "killed":
            pod.cut_off()
        pod.end()
        if self.chance.random() < 0.3:
            self.later.append(pod.export)


def summary_of(points):
    (low_step, low), (high_step, high) = (end(points, key=lambda p: p[1]) for end in (min, max))
    return len(points), points[-1], (low, low_step), (high, high_step)


def judge(schedule, view):
    """Asserts what is promised. Returns "exact", "partial", or "undetectable"."""
    true, sent = schedule.pods[-1].points, {p for pod in schedule.pods for p in pod.sent}
    has_points, missing = schedule.store.kind == "remote-write", set(true) - sent
    assert view.state == "finished"
    is_exact = True
    for name in EVERY:
        due, s = [point[1:] for point in true if point[0] == name], view.metrics[name]
        found = s.count, (s.step, s.last), (s.min, s.min_step), (s.max, s.max_step)
        is_exact &= found == summary_of(due)
        assert found[1] == due[-1]
        if schedule.resume == "state" or (has_points and not missing):
            assert found == summary_of(due) and view.unknown == Unknown()
        elif not missing:  # A gateway has no points, but it has the objective's earlier bests.
            assert s.count == len(due)
            assert s.min == summary_of(due)[2][0] or (name == "loss" and view.partial)
            assert s.max == summary_of(due)[3][0] or view.partial
        if has_points and (schedule.resume == "state" or not missing):
            assert pairs(view.history(name)) == [p for p in due if (name, *p) in sent]
            assert view.partial == bool(missing)
        if has_points and not view.partial:
            assert found == summary_of(pairs(view.history(name)))
    if is_exact or view.partial:
        return "exact" if is_exact else "partial"
    # An attempt that left no trace has redone steps, of which the store has an earlier version.
    # Or nothing says that the run has resumed, and the store has nothing before the lost steps.
    lost = {point[:2] for point in missing} - {point[:2] for point in sent}
    first = min(step for _, step, _ in sent)
    assert missing and all(schedule.resume == "undeclared" and step < first for _, step in lost)
    return "undetectable"


@pytest.mark.parametrize("seed", SEEDS)
def test_a_store_gives_the_exact_run_or_says_that_it_cannot(store, seed, monkeypatch):
    monkeypatch.setenv("MLMETRICS_INTERVAL", "600")
    schedule = Schedule(store, seed)
    for _ in schedule.play():
        verdict = judge(schedule, mlmetrics.read(store.url).run("r", schedule.job))
    if store.kind == "pushgateway":  # It slows down with each group that it holds.
        assert main(["clean", store.url, "--job", schedule.job]) == 0
    print(f"schedule: {store.kind} {schedule.resume} {verdict}")
