"""Which run a loop's values go to, and how that run ends."""

import contextlib
import shutil
import sys

import pytest

import mlmetrics
from mlmetrics.adapters.loop import Loop
from tests.adapters.digits import steps, values
from tests.support import pairs, require


@pytest.fixture(autouse=True)
def untraced():
    """Under a coverage tool, a loop cannot learn of an exception."""
    trace = sys.gettrace()
    sys.settrace(None)
    yield
    left = sys.gettrace()
    sys.settrace(trace)
    assert left is None


def body(loop, crash):
    loop.log(loss=1, n=1)
    if loop.step == crash:
        raise MemoryError("no room")


def by_epochs(crash=None):
    loop = Loop()
    for _ in loop.epochs(2):
        for _ in loop.train(range(4)):
            body(loop, crash)


def by_range_and_a_bar(crash=None):
    loop = Loop()
    for _ in range(2):
        bar = require("tqdm").tqdm(loop.train(range(4)), disable=True)
        for _ in enumerate(bar):
            with contextlib.nullcontext():
                body(loop, crash)


def by_steps(crash=None):
    loop = Loop(every_n_steps=4)
    for _ in loop.steps(8):
        body(loop, crash)


def in_the_loader(crash=None):
    loop = Loop()
    for _ in loop.epochs(2):
        list(loop.train(body(loop, crash) for _ in range(4)))


styles = pytest.mark.parametrize("train", [by_epochs, by_range_and_a_bar, by_steps, in_the_loader])


@styles
@pytest.mark.parametrize("with_init", [False, True])
def test_an_exception_that_a_sweep_catches_fails_its_run(train, with_init):
    for crash in (None, 6, None):
        if with_init:
            mlmetrics.init()
        with contextlib.suppress(MemoryError):
            train(crash)
    mlmetrics.finish()
    runs = mlmetrics.read().runs()
    assert [view.state for view in runs] == ["finished", "failed", "finished"]
    error = runs[1].error
    assert (error.type, error.message, error.step) == ("MemoryError", "no room", 6)
    assert steps(runs[2], "train/loss") == [4, 8]


@styles
def test_a_retry_supersedes_the_first_try(train):
    with mlmetrics.init("job", "a"):
        try:
            train(6)
        except MemoryError:
            train()
    view = mlmetrics.read().run("a")
    assert (view.state, view.error, steps(view, "train/loss")) == ("finished", None, [4, 8])


def test_an_exception_that_is_caught_beside_the_loop_counts_too():
    loop = Loop()
    with mlmetrics.init("job", "a"):
        try:
            for _ in loop.train(range(4)):
                body(loop, 2)
        except MemoryError:
            pass
    assert mlmetrics.read().run("a").state == "failed"


@pytest.mark.parametrize("with_epochs", [False, True])
def test_an_epoch_that_is_skipped_after_an_exception_is_no_failure(with_epochs):
    loop = Loop()
    with mlmetrics.init("job", "a"):
        for _ in loop.epochs(3) if with_epochs else range(3):
            with contextlib.suppress(MemoryError):
                for _ in loop.train(range(4)):
                    body(loop, 6)
    view = mlmetrics.read().run("a")
    assert (view.state, steps(view, "train/loss")) == ("finished", [4, 10])


def test_a_break_is_no_failure_whatever_is_raised_before_or_after_it():
    loop = Loop()
    with mlmetrics.init("job", "a"), contextlib.suppress(KeyError):
        try:
            raise MemoryError
        except MemoryError:
            for _ in loop.steps(9):
                break
        for _ in loop.epochs(9):
            break
        raise KeyError
    assert mlmetrics.read().run("a").state == "finished"


def test_evaluating_other_weights_after_training_replaces_no_value():
    with mlmetrics.init("job", "a"):
        loop = Loop()
        for _ in loop.epochs(1):
            list(loop.train(range(4)))
            for _ in loop.val(range(1)):
                loop.log(loss=1)
        for _ in loop.val(range(1)):
            loop.log(loss=2)
    view = mlmetrics.read().run("a")
    assert (values(view, "val/loss"), values(view, "val/evaluated/loss")) == ([1], [2])


def test_the_state_carries_the_run_to_an_empty_disk(warnings_):
    def train(total, state=None):
        with mlmetrics.init("job", "a"):
            loop = Loop()
            if state:
                loop.load_state_dict(state)
            for step in loop.steps(total):
                loop.log(loss=step)
            return loop.state_dict()

    state = train(20)
    shutil.rmtree(".mlmetrics")
    train(30, state)
    loss = mlmetrics.read().run("a").metrics["train/loss"]
    assert (loss.count, loss.min_step, loss.step, warnings_()) == (3, 10, 30, [])


def test_optimizers_that_share_a_parameter_train_one_model():
    torch = require("torch")
    first, second = torch.nn.Linear(1, 1), torch.nn.Linear(1, 1)
    for parameters in ([first.bias], first.parameters(), second.parameters()):
        optimizer = torch.optim.SGD(parameters, lr=0.1)
        loop = require("mlmetrics.adapters.torch").Loop(optimizer)
        for _ in loop.val(range(1)):
            loop.log(loss=loop.step)
        for _ in loop.train(range(4)):
            optimizer.step()
    one, other = mlmetrics.read().runs()
    assert (pairs(one.history("epoch")), steps(other, "epoch")) == ([(4, 1), (8, 2)], [4])
    assert (steps(one, "val/loss"), steps(other, "val/loss")) == ([0, 4], [0])


def test_heads_on_one_frozen_backbone_are_models_of_their_own():
    torch, adapter = require("torch"), require("mlmetrics.adapters.torch")
    backbone = torch.nn.Linear(1, 1).requires_grad_(False)
    for rate in (0.1, 0.2):
        model = torch.nn.Sequential(backbone, torch.nn.Linear(1, 1))
        loop = adapter.Loop(optimizer := torch.optim.SGD(model.parameters(), rate))
        for _ in loop.steps(2):
            optimizer.step()
    mlmetrics.finish()
    assert [v.params["optimizer.learning_rate"] for v in mlmetrics.read().runs()] == [0.1, 0.2]
