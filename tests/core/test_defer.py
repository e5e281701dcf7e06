"""`init(defer=True)`, on JAX, whose CPU backend computes in the background as a device does."""

import signal
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mlmetrics
from mlmetrics._core import deferred_writer
from mlmetrics._model import devices
from mlmetrics.adapters.loop import Loop
from mlmetrics.stop import Budget, Target
from tests.support import pairs, require, run_script, until

jax = require("jax")
jnp = jax.numpy

# A device that works until it is told to end. JAX runs a small computation on the caller's thread,
# and one with a callback too, unless its input is still being computed.
DEVICE = """
import threading, jax, jax.numpy as jnp, numpy as np

done = threading.Event()
_block = jnp.ones((400, 400))
_work = jax.jit(lambda x: jax.lax.fori_loop(0, 8, lambda _, y: jnp.tanh(y @ y), x)[0, 0] * 0)

def _wait(zero):
    done.wait(60)
    return np.float32(0)

_gate = jax.jit(lambda x: jax.pure_callback(_wait, jax.ShapeDtypeStruct((), "float32"), x))
done.set()
_gate(_work(_block)).block_until_ready()

def busy_zero():
    while True:
        work = _work(_block)
        if not work.is_ready():
            done.clear()
            return _gate(work)
"""


@pytest.fixture(scope="module")
def compiled():
    exec(DEVICE, names := {})
    return names


@pytest.fixture
def done(compiled):
    yield compiled["done"]
    compiled["done"].set()


@pytest.fixture
def busy_zero(compiled, done):
    return compiled["busy_zero"]


def history(name):
    return pairs(mlmetrics.read().runs()[-1].history(name))


def script(body, **options):

    return run_script(DEVICE + textwrap.dedent(body), **options)


def test_points_keep_their_order_steps_and_times_while_the_device_works(busy_zero, done):

    mlmetrics.init(defer=True)
    mlmetrics.log_many({"a": 0.0, "b": 0.0}, 0)
    zero, changing = busy_zero(), np.array(3.0)
    before = time.time()
    mlmetrics.log("a", zero + 1)
    mlmetrics.log("a", 2.0)
    mlmetrics.log({"a": changing, "b": zero + 7})
    mlmetrics.log_many({"a": 4.0, "b": 8.0}, 10)
    mlmetrics.log("a", zero + 5, 11)
    after = time.time()
    changing += 100
    assert not zero.is_ready()
    assert history("a") == [(0, 0)]
    done.set()
    until(lambda: len(history("a")) == 6)  # with no flush
    assert history("a") == [(0, 0), (1, 1), (2, 2), (3, 3), (10, 4), (11, 5)]
    assert history("b") == [(0, 0), (1, 7), (10, 8)]
    times = list(mlmetrics.read().runs()[0].history("a").timestamps)[1:]
    assert times == sorted(times) and before <= times[0] and times[-1] <= after


@pytest.mark.parametrize("width", [1, 50])
def test_a_mapping_of_floats_waits_its_turn(busy_zero, done, width):
    mlmetrics.init(defer=True)
    others = {f"other{n}": 0.0 for n in range(width - 1)}
    mlmetrics.log({"a": 0.0, **others}, 0)
    mlmetrics.log({"a": busy_zero() + 1, **others}, 1)
    mlmetrics.log({"a": 2.0, **others}, 2)
    done.set()
    mlmetrics.log({"a": 3.0, **others})
    mlmetrics.finish()
    assert history("a") == [(step, step) for step in range(4)]


def test_more_calls_than_jax_queues_do_not_wait_either(busy_zero, done):
    mlmetrics.init(defer=True)
    one = busy_zero() + 1
    for step in range(200):
        mlmetrics.log("a", one, step)
    assert not one.is_ready()
    done.set()
    mlmetrics.finish()
    assert history("a") == [(step, 1) for step in range(200)]


@pytest.mark.parametrize("compiled_lists", [32, 0])
def test_values_of_every_type_outlive_their_donation(busy_zero, done, monkeypatch, compiled_lists):
    monkeypatch.setattr(devices, "_MAX_COMPILED", compiled_lists)
    monkeypatch.setattr(devices, "_compiled", set())
    start = {"float32": 0.1, "bfloat16": 1.5, "int32": -(2**24) - 1, "uint32": 2**32 - 1, "bool": 1}
    exact = {kind: jnp.array([value], kind) for kind, value in start.items()}
    expected = {kind: float(array.item()) for kind, array in exact.items()}
    make = jax.jit(
        lambda zero: {k: jnp.where(zero == 0, a, 0 * a).astype(k) for k, a in exact.items()}
    )
    spoil = jax.jit(
        lambda state: {k: (a == 0).astype(k) for k, a in state.items()}, donate_argnums=0
    )
    mlmetrics.init(defer=True)
    state = make(busy_zero())
    mlmetrics.log_many(state)
    mlmetrics.log("single", state["float32"])
    done.set()
    spoil(state)
    assert state["float32"].is_deleted()
    mlmetrics.finish()
    assert {kind: history(kind)[0][1] for kind in start} == expected
    assert history("single") == [(1, expected["float32"])]


def test_a_step_on_the_device_is_not_waited_for_either(busy_zero, done, warnings_):
    run = mlmetrics.init(defer=True)
    mlmetrics.log("a", 0.0, jnp.int32(5))
    zero = busy_zero()
    mlmetrics.log("a", zero + 1, (zero + 6).astype("int32"))
    mlmetrics.log("a", 9.0, zero + 6.5)
    mlmetrics.log({"a": 2}, step=(zero + 7).astype("int32"))
    assert not zero.is_ready()
    threading.Timer(0.05, done.set).start()
    mlmetrics.log("a", 3.0)
    assert run.stats().rejected == 1 and "6.5 is not a whole number" in warnings_()[0]
    assert history("a") == [(5, 0), (6, 1), (7, 2), (8, 3)]


def test_bad_arguments_are_refused_by_the_call_itself(busy_zero, done):
    mlmetrics.init(defer=True, strict=True)
    zero = busy_zero()
    with pytest.raises(ValueError, match="has shape"):
        mlmetrics.log_many({"good": zero + 1, "bad": jnp.stack([zero, zero])})
    with pytest.raises(TypeError, match="must be text"):
        mlmetrics.log(3, zero)
    with pytest.raises(TypeError, match="being traced"):
        jax.jit(lambda x: mlmetrics.log("traced", x))(1.0)
    assert not zero.is_ready()
    done.set()
    assert mlmetrics.flush() and history("good") == [(1, 1)]


def test_a_failed_computation_costs_only_its_own_point(busy_zero, done, warnings_):
    def fail(_):
        raise OSError("no luck")

    failing = jax.jit(lambda x: jax.pure_callback(fail, jax.ShapeDtypeStruct((), "float32"), x))
    run = mlmetrics.init(defer=True, strict=True)
    zero = busy_zero()
    with ThreadPoolExecutor() as pool:  # JAX would raise the main thread's error again at exit.
        mlmetrics.log("a", pool.submit(failing, zero).result())
    mlmetrics.log("a", zero + 2)
    done.set()
    assert run.stats().rejected == 1 and "its device gave no number" in warnings_()[0]
    assert history("a") == [(2, 2)]


def test_a_full_queue_makes_the_call_wait(busy_zero, done, monkeypatch):
    monkeypatch.setattr(deferred_writer, "MAX_WAITING", 5)
    mlmetrics.init(defer=True)
    zero = busy_zero()
    for _ in range(5):
        mlmetrics.log("a", zero)
    assert not zero.is_ready()
    threading.Timer(0.05, done.set).start()
    mlmetrics.log("a", 0.0)
    assert zero.is_ready()
    mlmetrics.finish()
    assert history("a") == [(step, 0) for step in range(1, 7)]


def test_should_stop_waits_only_for_what_a_rule_watches(busy_zero, done):
    mlmetrics.init(defer=True, stop=[Target("val/loss", "min", 0.5), Budget(steps=100)])
    zero = busy_zero()
    mlmetrics.log("train/loss", zero, 1)
    assert not mlmetrics.should_stop()
    mlmetrics.log("val/loss", zero + 0.25, 1)
    assert not zero.is_ready()
    threading.Timer(0.05, done.set).start()
    assert mlmetrics.should_stop()


def test_a_budget_counts_steps_that_are_still_queued(busy_zero):
    mlmetrics.init(defer=True, stop=[Budget(steps=3)])
    zero, stops = busy_zero(), []
    for _ in range(3):
        mlmetrics.log("loss", zero)
        stops.append(mlmetrics.should_stop())
    assert stops == [False, False, True] and not zero.is_ready()


def test_flush_state_dict_and_finish_include_what_is_queued(busy_zero, done, monkeypatch):
    monkeypatch.setenv("MLMETRICS_DEFER", "1")
    run = mlmetrics.init()
    mlmetrics.log("a", busy_zero() + 1)
    assert not run.flush(timeout=0.01)
    threading.Timer(0.05, done.set).start()
    assert run.state_dict()["metrics"]["a"][0] == 1
    mlmetrics.log("a", busy_zero() + 2)
    threading.Timer(0.05, done.set).start()
    assert run.finish(timeout=0)
    assert history("a") == [(1, 1), (2, 2)]
    assert "mlmetrics-defer" not in [thread.name for thread in threading.enumerate()]


def test_a_failed_run_does_not_wait_for_ever_for_its_device(busy_zero, monkeypatch, warnings_):
    monkeypatch.setenv("MLMETRICS_EXIT_TIMEOUT", "0.2")
    with pytest.raises(MemoryError), mlmetrics.init(defer=True):
        mlmetrics.log("a", busy_zero())
        mlmetrics.log("a", 2.0)
        raise MemoryError
    assert history("a") == [(2, 2)]
    assert warnings_() == ["The run ends without 1 point, which the device had yet to compute."]


@pytest.mark.parametrize(
    ("ending", "status", "state"),
    [("pass", 0, "finished"), ("signal.raise_signal(15)", -signal.SIGTERM, "terminated")],
)
def test_a_fork_and_the_end_of_the_process_lose_and_repeat_nothing(ending, status, state):
    body = f"""
        import os, signal, mlmetrics
        mlmetrics.init(defer=True, sinks=["jsonl=out.jsonl"])
        zero = busy_zero()
        mlmetrics.log("a", zero + 1)
        mlmetrics.log("a", 2.0)
        if not (child := os.fork()):
            mlmetrics.log("child", 3.0)
            os._exit(0)
        os.waitpid(child, 0)
        assert not zero.is_ready()
        timer = threading.Timer(0.3, done.set)
        timer.daemon = True
        timer.start()
        {ending}
    """
    script(body, status=status)
    for location in (".mlmetrics", "out.jsonl"):
        (view,) = mlmetrics.read(location).runs()
        assert pairs(view.history("a")) == [(1, 1), (2, 2)] and view.state == state
        assert pairs(view.history("child")) == [(1, 3)]


def test_a_loop_keeps_values_that_the_next_step_donates(warnings_):
    step = jax.jit(lambda total: total + 1, donate_argnums=0)
    loop, total = Loop(), jnp.zeros(())
    for _ in loop.train(range(30)):
        total = step(total)
        loop.log(total=total)
    assert history("train/batch_total") == [(10, 5.5), (20, 15.5), (30, 25.5)]
    assert not warnings_()
