"""Passes that are left before their end: by choice, which gives a mean, or by an exception."""

import contextlib
import copy
import itertools
import sys

import pytest

import mlmetrics
from mlmetrics.adapters.loop import Loop
from mlmetrics.stop import Plateau
from mlmetrics.testing import capture
from tests.support import pairs

LOSSES = [1.0, 2.0, 6.0, 100.0, 100.0]


@pytest.fixture(autouse=True, params=["plain", "under a debugger"])
def tracing(request):
    trace = sys.gettrace()
    sys.settrace(None if request.param == "plain" else lambda *_: None)
    yield
    sys.settrace(trace)


def log(loop, loss):
    loop.log(loss=loss, n=1)


def break_after(loop, batches):
    for index, loss in enumerate(batches):
        log(loop, loss)
        if index == 2:
            break


def break_before(loop, batches):
    for index, loss in enumerate(batches):
        if index == 3:
            break
        log(loop, loss)


def by_return(loop, batches):
    for loss in batches:
        log(loop, loss)
        if loss == 6:
            return


def by_islice(loop, batches):
    for loss in itertools.islice(batches, 3):
        log(loop, loss)


def by_zip(loop, batches):
    for loss, _ in zip(batches, range(3), strict=False):
        log(loop, loss)


def in_a_comprehension(loop, batches):
    return [log(loop, loss) for loss in itertools.islice(batches, 3)]


def through_a_generator(loop, batches):
    by_islice(loop, Bar(batches))


def held_until_the_function_returns(loop, batches):
    numbered = enumerate(batches)
    for index, loss in numbered:
        log(loop, loss)
        if index == 2:
            break


class Bar:
    def __init__(self, items):
        self.items = items

    def __iter__(self):
        yield from self.items


WAYS = [
    *(break_after, break_before, by_return, by_islice, by_zip, in_a_comprehension),
    *(through_a_generator, held_until_the_function_returns),
]


@pytest.mark.parametrize("leave", WAYS)
def test_a_pass_that_is_left_gives_the_mean_of_the_batches_it_saw(leave, warnings_):
    with capture() as view:
        loop = Loop()
        for _ in loop.epochs(2):
            leave(loop, loop.train(LOSSES))
            leave(loop, loop.val(LOSSES))
    assert pairs(view.history("train/loss")) == pairs(view.history("val/loss")) == [(3, 3), (6, 3)]
    assert (pairs(view.history("epoch")), warnings_()) == ([(3, 1), (6, 2)], [])


@pytest.mark.parametrize("leave", WAYS)
@pytest.mark.parametrize("phase", ["train", "val"])
def test_a_pass_that_an_exception_cuts_short_gives_no_mean(leave, phase, monkeypatch):
    def fail(loop, loss):
        loop.log(loss=loss, n=1)
        if loss == 2:
            raise MemoryError

    monkeypatch.setitem(globals(), "log", fail)
    with capture() as view:
        loop = Loop()
        for _ in loop.epochs(2):
            with contextlib.suppress(MemoryError):
                leave(loop, getattr(loop, phase)(LOSSES))
    assert f"{phase}/loss" not in view.metrics


def test_a_break_from_an_iterator_that_stays_held_says_why_it_has_no_mean(warnings_):
    with capture() as view:
        loop = Loop()
        for _ in loop.epochs(1):
            held = iter(loop.val(LOSSES))
            log(loop, next(held))
    (warning,) = warnings_()
    assert "val/loss" not in view.metrics and "steps=" in warning


def test_a_rule_sees_a_pass_that_was_left_before_the_next_line_runs():
    mlmetrics.init(stop=[Plateau("val/loss", "min", 1)])
    loop, stops = Loop(), []
    for _ in loop.epochs(5):
        list(loop.train(range(2)))
        break_after(loop, loop.val(LOSSES))
        stops.append(mlmetrics.should_stop())
    assert stops == [False, True]


def test_an_epoch_that_is_left_because_of_a_stop_is_not_counted():
    with capture() as view:
        loop = Loop()
        for loss in loop.train(LOSSES):
            log(loop, loss)
            mlmetrics.current_run().stop("enough")
            break
    assert (loop.epoch, "train/loss" in view.metrics) == (0, False)


def test_a_name_with_a_phase_is_that_metric_in_any_pass():
    with capture() as view:
        loop = Loop(every_n_steps=100)
        for loss in loop.train([1.0, 3.0]):
            loop.log({"train/loss": loss, "val/loss": 10 * loss, "eval": {"acc": 1}}, n=1)
        for loss in loop.test([1.0, 3.0], name="wiki"):
            loop.log({"test/loss": loss, "test/wiki/bits": loss}, n=1)
    found = {name: pairs(each) for name, each in view.histories().items() if "perf/" not in name}
    assert found == {
        **{name: [(2, 2)] for name in ("train/loss", "train/batch_loss")},
        **{name: [(2, 2)] for name in ("test/wiki/loss", "test/wiki/bits")},
        "val/loss": [(1, 10), (2, 30)],
        "val/accuracy": [(1, 1), (2, 1)],
        "epoch": [(2, 1)],
    }


@pytest.mark.parametrize(
    ("batches", "means"), [(LOSSES[2:], []), (iter(LOSSES[2:]), []), (LOSSES, [(7, 41.8)])]
)
def test_an_epoch_that_a_resume_cuts_short_is_counted_and_has_no_mean(batches, means):
    with capture():
        loop = Loop()
        states = [loop.state_dict() for _ in loop.train(LOSSES)]
    with capture() as view:
        loop = Loop()
        loop.load_state_dict(states[1])
        for loss in loop.train(copy.copy(batches)):
            log(loop, loss)
    assert pairs(view.histories().get("train/loss", ())) == means
    assert view.metrics["epoch"].last == 1
