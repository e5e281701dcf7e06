"""Loops that count steps and tokens, and what becomes of a loop that is left or copied."""

import copy
import itertools
import json
import pickle
import time

import pytest

import mlmetrics
from mlmetrics.adapters.loop import Loop
from mlmetrics.stop import Budget
from mlmetrics.testing import capture
from tests.adapters.digits import steps, values
from tests.support import pairs, require


def train(loop, total, batches=None):
    for _ in loop.steps(total, batches):
        loop.log(loss=loop.step, n=2)
        loop.count_tokens(64)


@pytest.mark.parametrize("batches", [None, range(7)])
def test_a_loop_resumed_at_100_of_200_ends_at_200_with_one_curve(batches, warnings_):
    with mlmetrics.init("job", "a"):
        train(first := Loop(every_n_steps=50), 100, batches)
    saved = json.dumps(first.state_dict())
    with mlmetrics.init("job", "a"):
        loop = Loop(every_n_steps=50)
        loop.load_state_dict(json.loads(saved))
        assert len(loop.steps(200, batches)) == 100
        train(loop, 200, batches)
        train(loop, 200, batches)
    view = mlmetrics.read().run("a")
    assert (loop.step, loop.epoch, loop.tokens, view.total_steps) == (200, 0, 12800, 200)
    assert pairs(view.history("train/loss")) == [(s, s - 24.5) for s in (50, 100, 150, 200)]
    assert pairs(view.history("tokens_seen")) == [(s, 64 * s) for s in (50, 100, 150, 200)]
    assert "epoch" not in view.metrics and not warnings_()


def test_without_batches_it_counts_like_range():
    assert list(Loop(step=3).steps(6)) == [3, 4, 5]


def test_speeds_count_every_batch_of_a_step_and_leave_validation_out(monkeypatch):
    now = [1000.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])

    def batch(loop, seconds):
        now[0] += seconds
        loop.log(loss=1, n=4)
        loop.log(accuracy=1, n=4)
        loop.count_tokens(100)

    with capture() as view:
        loop = Loop()
        for _ in loop.steps(15):
            batch(loop, 0.25), batch(loop, 0.25)
            for _ in loop.val(range(1)):
                batch(loop, 9)
    assert pairs(view.history("perf/tokens_per_second")) == [(10, 400), (15, 400)]
    assert values(view, "perf/samples_per_second") == [16, 16]
    assert values(view, "tokens_seen") == [2000, 3000]


def test_a_rule_ends_it():
    mlmetrics.init(stop=[Budget(steps=13)])
    train(loop := Loop(), 50)
    assert loop.step == 13


@pytest.mark.parametrize(
    ("options", "batches", "words"),
    [({"step": 5}, None, "tokens="), ({}, iter(range(4)), "ran out at step 4 of 20")],
)
def test_what_would_make_a_count_wrong_is_said(options, batches, words, warnings_):
    train(Loop(**options), 20, batches)
    (warning,) = warnings_()
    assert words in warning


def test_a_bad_count_of_tokens_warns_and_the_rest_is_kept(warnings_):
    loop = Loop()
    for count in loop.train([5, -1, "many", None, 7]):
        loop.count_tokens(count)
    assert loop.tokens == 12 and len(warnings_()) == 1


@pytest.mark.parametrize(("options", "total"), [({}, 24), ({"batches_per_step": 2}, 12)])
def test_epochs_tell_the_run_its_total_steps_from_the_start(options, total):
    with capture() as view:
        loop = Loop(**options)
        assert {view.total_steps for _ in loop.epochs(3) for _ in loop.train(range(8))} == {total}


@pytest.mark.parametrize("bar", [False, True])
@pytest.mark.parametrize("by_steps", [False, True])
def test_a_break_releases_the_step_also_under_a_progress_bar(bar, by_steps):
    with capture() as view:
        loop = Loop()
        held = loop.steps(99) if by_steps else loop.epochs(9)
        held = require("tqdm").tqdm(held, disable=True) if bar else held
        for _ in held:
            list(loop.val(range(3)) if by_steps else loop.train(range(3)))
            if loop.step >= 6:
                break
        for _ in range(3):
            mlmetrics.log("after", 0)
    assert steps(view, "after") == [1, 2, 3]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda loop: pickle.loads(pickle.dumps(loop))])
def test_a_copy_from_before_during_or_after_training_goes_on_from_there(clone):
    loop = Loop(prefix="copy")
    copies = [clone(loop)]
    for index in loop.steps(20, (i for i in itertools.count())):
        loop.count_tokens(64)
        if index == 9:
            copies.append(clone(loop))
    copies.append(clone(loop))
    for each, first in zip(copies, (10, 20, 30), strict=True):
        with capture() as view:
            for _ in each.steps(30):
                each.log(loss=1, lr=0.5)
                each.count_tokens(64)
        assert steps(view, "copy/learning_rate") == list(range(first, 31, 10))
        assert view.metrics["copy/tokens_seen"].last == 30 * 64
