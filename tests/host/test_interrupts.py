"""An exception of the program's own signal handler reaches the program, wherever it is raised."""

import dataclasses
import functools
import gc
import itertools
import os
import signal
import sys

import numpy as np
import pytest

import mlmetrics
from mlmetrics.adapters.loop import Loop
from mlmetrics.stop import Budget, Plateau

PACKAGE = os.path.dirname(mlmetrics.__file__)
# Python ignores what a finalizer or a weak reference's callback raises.
UNREACHED = {"__del__", "_remove", "remove"}
_names = itertools.count()


class Everything(TimeoutError, ValueError, TypeError, RuntimeError, OverflowError):
    """Every `except` clause that an ordinary time limit could meet catches this one."""


@dataclasses.dataclass
class Config:
    lr: float = 0.1
    layers: tuple = (1, np.float32(2))


def raising(number, frame):
    raise Everything


def an_epoch():
    loop = Loop(prefix=f"p{next(_names)}", every_n_steps=1, functions={"f": lambda: 1})
    for _ in loop.train([np.ones(2)]):
        loop.log(loss=np.float32(1))


CALLS = {
    "a float": lambda: mlmetrics.log("m", 1.0, 1),
    "a new name": lambda: mlmetrics.log(f"m{next(_names)}", np.array([1.0]), np.int64(1)),
    "a watched name": lambda: mlmetrics.log("watched", np.float32(1), 1),
    "a mapping": lambda: mlmetrics.log({"a": np.float32(1), "b": {0: 1, "c": None}}, 1),
    "a flat mapping": lambda: mlmetrics.log({"a": np.float32(1), "m": 2}, 1),
    "params": lambda: mlmetrics.log_params({"config": Config(), "path": os.sep}),
    "describe": lambda: mlmetrics.current_run().describe(name="a", total_steps=3),
    "should_stop": mlmetrics.should_stop,
    "state_dict": lambda: mlmetrics.current_run().state_dict(),
    "flush": mlmetrics.flush,
    "an epoch": an_epoch,
}


def swallowed_at(call):
    """Raise a signal at each call within the package in turn. The places where it got lost."""
    lost, seen, place = [], set(), None

    def profile(frame, event, argument):
        nonlocal place
        caller = frame.f_back if event == "call" else frame
        is_generator = event == "call" and frame.f_code.co_flags & 0x20
        if event in ("call", "c_return") and caller.f_code.co_filename.startswith(PACKAGE):
            here = caller.f_code.co_filename, caller.f_lineno, caller.f_lasti
            if here not in seen and not is_generator and frame.f_code.co_name not in UNREACHED:
                seen.add(place := here)
                signal.raise_signal(signal.SIGUSR1)

    while True:
        place = None
        try:
            gc.disable()  # Python ignores what the collector's callbacks raise.
            sys.setprofile(profile)
            call()
        except Everything:
            continue
        finally:
            sys.setprofile(None)
            gc.enable()
        if place is None:
            assert len(seen) > 1
            return sorted(set(lost))
        lost.append(f"{place[0].removeprefix(PACKAGE)}:{place[1]}")


@pytest.fixture
def handle():
    previous = signal.getsignal(signal.SIGUSR1)
    yield functools.partial(signal.signal, signal.SIGUSR1)
    signal.signal(signal.SIGUSR1, previous)


@pytest.mark.parametrize("defer", [False, True])
@pytest.mark.parametrize("call", CALLS)
def test_no_call_swallows_it(call, defer, handle):
    mlmetrics.init(stop=[Plateau("watched", "min", 10**6), Budget(steps=10**6)], defer=defer)
    CALLS[call]()  # What a first call imports is not the package's own code.
    handle(raising)
    assert swallowed_at(CALLS[call]) == []


class Limit:
    def __call__(self, *arguments):
        raise Everything

    def unused_arguments(self, number, frame):
        del number, frame
        raise Everything

    def once(self, number, frame):
        signal.signal(number, signal.SIG_IGN)
        raise Everything


class Slow:
    def item(self):
        signal.raise_signal(signal.SIGUSR1)


@pytest.mark.parametrize(
    "handler",
    [raising, Limit(), Limit().unused_arguments, Limit().once, functools.partial(raising)],
)
def test_any_kind_of_handler_is_known(handler, handle):
    handle(handler)
    with pytest.raises(Everything):
        mlmetrics.log("m", Slow())


def test_the_same_exception_from_a_value_is_only_a_warning(handle, warnings_):
    class Broken:
        def item(self):
            raise Everything

    handle(raising)
    mlmetrics.log("m", Broken())
    assert "gave no number" in warnings_()[0]
