"""The frameworks' own values, through `mlmetrics.log` and through a loop."""

import gc
import warnings
import weakref

import pytest

import mlmetrics
from mlmetrics.adapters.loop import Loop
from mlmetrics.testing import capture
from tests.adapters.digits import values
from tests.support import pairs, require

torch, tf, keras, jax = map(require, ("torch", "tensorflow", "keras", "jax"))
jnp = jax.numpy

SCALARS = {
    "torch": lambda: torch.tensor(3.0),
    "torch with a gradient": lambda: torch.ones(1, requires_grad=True) * 3,
    "torch parameter": lambda: torch.nn.Parameter(torch.full((1, 1), 3.0)),
    "torch bfloat16": lambda: torch.tensor(3, dtype=torch.bfloat16),
    "torch int": lambda: torch.tensor(3),
    "tensorflow": lambda: tf.constant(3.0),
    "tensorflow array": lambda: tf.constant([[3]]),
    "tensorflow bfloat16": lambda: tf.constant(3, tf.bfloat16),
    "tensorflow variable": lambda: tf.Variable(3.0),
    "keras variable": lambda: keras.Variable(3.0),
    "jax": lambda: jnp.asarray(3.0),
    "jax array": lambda: jnp.asarray([3]),
    "jax bfloat16": lambda: jnp.asarray(3, jnp.bfloat16),
}


@pytest.mark.parametrize("make", SCALARS.values(), ids=SCALARS)
def test_a_framework_scalar_serves_as_value_step_and_weight(make, warnings_):
    value = make()
    with capture() as view, warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        mlmetrics.log("plain", value, step=value)
        loop = Loop()
        for _ in loop.val(range(1)):
            loop.log(loss=value, n=value)
            loop.log(loss=7, n=1)
    assert pairs(view.history("plain")) == [(3, 3)]
    assert values(view, "val/loss") == [4]
    assert warnings_() == []


def test_no_reference_to_a_tensor_is_kept():
    loss = torch.ones(1, requires_grad=True) * 3
    alive = weakref.ref(loss)
    mlmetrics.log("loss", loss)
    del loss
    gc.collect()
    assert alive() is None


def test_a_variable_that_changes_after_the_call_keeps_its_logged_value():
    variable = tf.Variable(0.0)
    with capture() as view:
        loop = Loop()
        for index in loop.train(range(3)):
            variable.assign(index)
            loop.log(loss=variable)
    assert values(view, "train/loss") == [1]


@pytest.mark.parametrize("ones", [torch.ones, tf.ones, jnp.ones])
def test_a_vector_gives_one_warning(ones, warnings_):
    with capture() as view:
        for step in (1, 2):
            mlmetrics.log_many({"vector": ones(3), "fine": 1}, step)
    assert list(view.metrics) == ["fine"]
    (warning,) = warnings_()
    assert "vector" in warning


@pytest.mark.parametrize("through_a_loop", [False, True])
@pytest.mark.parametrize(("trace", "name"), [(tf.function, "tf.function"), (jax.jit, "jax.jit")])
def test_a_traced_value_gets_a_message_that_says_so(trace, name, through_a_loop, warnings_):
    loop = Loop()

    def step(x):
        (loop.log if through_a_loop else mlmetrics.log_many)({"loss": x * 2})
        return x * 2

    one = tf.constant(1.0) if trace is tf.function else jnp.ones(())
    with capture() as view:
        for _ in loop.train(range(2)):
            assert float(trace(step)(one)) == 2
    assert not [metric for metric in view.metrics if "loss" in metric]
    (warning,) = warnings_()
    assert "trace" in warning
    assert name in warning
