"""The event files of Estimator and of Keras 2."""

from tests.support import require
from tests.support.events import by_tensorboard, comparable, only_run, steps_in

tf = require("tensorflow")


def test_estimator_across_a_restart():
    def model_fn(features, mode):
        weight = tf.compat.v1.get_variable("weight", initializer=1.0)
        loss = tf.reduce_mean((weight * features) ** 2)
        optimizer = tf.compat.v1.train.GradientDescentOptimizer(0.01)
        train_op = optimizer.minimize(loss, tf.compat.v1.train.get_global_step())
        return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=train_op)

    def inputs():
        return tf.data.Dataset.from_tensors([1.0]).repeat(10)

    config = tf.estimator.RunConfig(save_summary_steps=5, log_step_count_steps=5)
    model = tf.estimator.Estimator(model_fn, "logs", config)
    for _ in range(2):
        model.train(inputs)
        model.evaluate(inputs)
    model.evaluate(inputs, name="hard")
    tf.compat.v1.summary.FileWriterCache.clear()
    assert comparable(only_run("logs").histories()) == by_tensorboard("logs")
    steps = steps_in("logs", canonical=True)
    assert (steps["val/loss"], steps["val/hard/loss"]) == ([10, 20], [20])
    assert steps["train/batch_loss"] == steps_in("logs")["loss"]
    assert "perf/steps_per_second" in steps


def test_keras_2():
    x = tf.ones((12, 2))
    model = tf.keras.Sequential([tf.keras.layers.Dense(2)])
    model.compile("sgd", "mse", metrics=["mean_absolute_error"])
    callbacks = [tf.keras.callbacks.TensorBoard("logs")]
    model.fit(x, x, 4, epochs=2, validation_data=(x, x), callbacks=callbacks, verbose=0)
    assert comparable(only_run("logs").histories()) == by_tensorboard("logs")
    steps = steps_in("logs", canonical=True)
    assert steps["train/loss"] == steps["val/mae"] == [3, 6]
