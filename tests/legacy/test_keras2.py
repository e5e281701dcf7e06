"""The Keras tests, on Keras 2."""

from tests.adapters.test_keras import *  # noqa: F403
from tests.adapters.test_keras import KERAS_3, MetricsCallback, capture, echo, fit, keras, values


def test_this_is_keras_2():
    assert not KERAS_3


def test_the_schedule_of_a_legacy_optimizer_gives_the_rate_just_used():
    rate = keras.optimizers.schedules.ExponentialDecay(1.0, 1, 0.5)
    with capture() as view:
        model = echo(optimizer=keras.optimizers.legacy.SGD(rate))
        fit(model, [1, 1, 1], MetricsCallback(every_n_steps=1))
    assert values(view, "learning_rate") == [1, 0.5, 0.25]
