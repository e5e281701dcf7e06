"""The session hooks on TensorFlow 2.15: the tests of today's TensorFlow, and Estimator."""

import mlmetrics
from tests.adapters.digits import Task, assert_matches, reference, steps
from tests.adapters.test_tensorflow import *  # noqa: F403
from tests.adapters.test_tensorflow import Above, MetricsHook, capture, hooks, tf
from tests.adapters.trainers import tf_model


def estimator(task, directory, sampler=None, **config):
    def model_fn(features, labels, mode):
        metrics, rate, train_op = tf_model(task, features, labels)
        options = {"batch_size": tf.shape(features)[0]}
        if mode == tf.estimator.ModeKeys.EVAL:
            hook = MetricsHook(metrics, phase="val", **options)
            return tf.estimator.EstimatorSpec(mode, loss=metrics["loss"], evaluation_hooks=[hook])
        options.update(train_op=train_op, learning_rate=rate, steps_per_epoch=len(task.train))
        hook = sampler(metrics) if sampler else MetricsHook(metrics, **options)
        return tf.estimator.EstimatorSpec(
            mode, loss=metrics["loss"], train_op=train_op, training_hooks=[hook]
        )

    return tf.estimator.Estimator(model_fn, str(directory), tf.estimator.RunConfig(**config))


def inputs(x, y, epochs=1):
    return lambda: tf.data.Dataset.from_tensor_slices((x, y)).batch(32).repeat(epochs)


def test_train_and_evaluate_in_turn_give_the_reference(tmp_path, warnings_):
    task = Task(epochs=2)
    model = estimator(task, tmp_path)
    with capture() as view:
        for _ in range(task.epochs):
            model.train(inputs(task.x, task.y))
            model.evaluate(inputs(task.val_x, task.val_y))
    assert_matches(view, reference(task))
    assert warnings_() == []


def test_a_rule_on_validation_ends_train_and_evaluate(tmp_path):
    task = Task()
    limit = dict(reference(task)["val/accuracy"])[90] - 1e-4
    mlmetrics.init("job", "run", stop=[Above("val/accuracy", limit)])
    tf.estimator.train_and_evaluate(
        estimator(task, tmp_path, save_checkpoints_steps=45),
        tf.estimator.TrainSpec(inputs(task.x, task.y, epochs=9)),
        tf.estimator.EvalSpec(inputs(task.val_x, task.val_y), throttle_secs=0),
    )
    mlmetrics.finish()
    view = mlmetrics.read().run("run")
    assert view.state == "stopped"
    assert steps(view, "val/accuracy") == [45, 90]
    assert view.metrics["train/batch_loss"].step == 90


def test_the_factory_makes_a_sampling_hook_in_a_model_fn(tmp_path):
    task = Task()
    model = estimator(task, tmp_path, hooks.logging_hook_factory(["loss"], every_n_iter=20))
    with capture() as view:
        model.train(inputs(task.x, task.y))
    assert list(view.metrics) == ["loss"]
    assert steps(view, "loss") == [1, 21, 41]


def test_hooks_given_to_train_find_the_train_op_by_themselves(tmp_path):
    def model_fn(features, labels, mode):
        metrics, _, train_op = tf_model(task, features, labels)
        loss = tf.identity(metrics["loss"], name="error")
        return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=train_op)

    task = Task()
    with capture() as view:
        hook = MetricsHook({"loss": "error"}, batch_size=32)
        tf.estimator.Estimator(model_fn, str(tmp_path)).train(inputs(task.x, task.y), hooks=[hook])
    assert steps(view, "train/batch_loss") == [10, 20, 30, 40, 45]
