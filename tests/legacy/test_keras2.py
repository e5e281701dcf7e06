"""The Keras tests, on Keras 2."""

from tests.adapters.test_keras import *  # noqa: F403
from tests.adapters.test_keras import KERAS_3, MetricsCallback, capture, echo, fit, keras, values
from tests.adapters.test_keras_scripts import *  # noqa: F403

# Keras 2 has no gradient accumulation, counts a skipped update, and leaves no sign of `evaluate`.
del test_an_evaluation_in_mid_epoch_stays_out_of_the_training_values  # noqa: F821
del test_gradient_accumulation_counts_updates  # noqa: F821
del test_an_update_that_loss_scaling_skips_is_no_step  # noqa: F821


def test_this_is_keras_2():
    assert not KERAS_3


def test_the_schedule_of_a_legacy_optimizer_gives_the_rate_just_used():
    rate = keras.optimizers.schedules.ExponentialDecay(1.0, 1, 0.5)
    with capture() as view:
        model = echo(optimizer=keras.optimizers.legacy.SGD(rate))
        fit(model, [1, 1, 1], MetricsCallback(every_n_steps=1))
    assert values(view, "learning_rate") == [1, 0.5, 0.25]
