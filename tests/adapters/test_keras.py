"""On Keras's default backend. test_keras_backends.py and tests/legacy run it on the others."""

import math

import pytest

import mlmetrics
from mlmetrics.testing import capture
from tests.adapters.digits import Task, assert_matches, np, reference, steps, values
from tests.adapters.old_pickles import load_old
from tests.adapters.trainers import keras_fit, keras_model
from tests.support import pairs, require

keras = require("keras")
MetricsCallback = require("mlmetrics.adapters.keras").MetricsCallback

BACKEND = keras.backend.backend()
KERAS_3 = hasattr(keras, "ops")
ops = keras.ops if KERAS_3 else keras.backend


def echo(rate=0.0, kind=keras.Model, **options):
    """A model that answers 0, so that each sample's loss is its target."""
    inputs = keras.Input((1,))
    model = kind(inputs, keras.layers.Dense(1, use_bias=False)(inputs))
    model.compile(**{"optimizer": keras.optimizers.SGD(rate), "loss": "mae", **options})
    return model


def data(losses):
    y = np.asarray(losses, "float32")[:, None]
    return np.zeros_like(y), y


def fit(model, losses, *callbacks, **options):
    options = {"batch_size": 1, "shuffle": False, "verbose": 0, **options}
    return model.fit(*data(losses), callbacks=list(callbacks), **options)


class Spy(keras.callbacks.Callback):
    def __init__(self):
        super().__init__()
        self.seen = []

    def on_train_batch_end(self, batch, logs=None):
        self.seen.append(dict(logs))


@pytest.mark.parametrize("every_n_steps", [1, 10])
def test_it_gives_the_reference(every_n_steps, warnings_):
    task = Task(epochs=2)
    with capture() as view:
        keras_fit(keras_model(task), task, [MetricsCallback(every_n_steps=every_n_steps)])
    assert_matches(view, reference(task, every_n_steps))
    assert warnings_() == []


def test_gradient_accumulation_counts_updates():
    task = Task(epochs=2)
    with capture() as view:
        keras_fit(keras_model(task, accumulate=4), task, [MetricsCallback(every_n_steps=5)])
    assert_matches(view, reference(task, 5, accumulate=4))


def test_steps_per_execution_records_at_the_true_step():
    with capture() as view:
        fit(echo(steps_per_execution=4), range(1, 23), MetricsCallback(), epochs=2)
    assert pairs(view.history("train/loss")) == [(22, 11.5), (44, 11.5)]
    assert pairs(view.history("train/batch_loss"))[:4] == [
        (12, 6.5),
        (20, 16.5),
        (22, 21.5),
        (30, 4.5),
    ]


def test_steps_and_epochs_carry_on_across_fits_and_a_recompile():
    model = echo(metrics=[keras.metrics.AUC()])
    with capture() as view:
        fit(model, [0, 1, 1], MetricsCallback())
        fit(model, [0, 1, 1], MetricsCallback())
        model.compile(keras.optimizers.SGD(0.5), "mae", metrics=[keras.metrics.AUC()])
        callback = MetricsCallback()
        fit(model, [0, 1, 1], callback)
        fit(model, [0, 1, 1], callback)
        model.evaluate(*data([1, 0]), verbose=0, callbacks=[MetricsCallback()])
        model.evaluate(*data([1, 1]), verbose=0, callbacks=[callback])
        model.evaluate(*data([0]), verbose=0, callbacks=[MetricsCallback(phase="val", name="a")])
    assert pairs(view.history("epoch")) == [(3, 1), (6, 2), (9, 3), (12, 4)]
    assert values(view, "learning_rate") == [0, 0, 0.5, 0.5, 0.5]
    assert steps(view, "train/auc") == [3, 6, 9, 12]
    assert "train/batch_auc" not in view.metrics
    assert pairs(view.history("test/loss")) == [(12, 0.5), (12, 1)]
    assert pairs(view.history("val/a/loss")) == [(12, 0)]


def test_initial_epoch_continues_the_steps_of_a_fresh_optimizer():
    with capture() as view:
        fit(echo(), [1, 1, 1], MetricsCallback(), initial_epoch=4, epochs=5)
    assert pairs(view.history("epoch")) == [(15, 5)]


def test_several_outputs_each_keep_their_metrics():
    inputs = keras.Input((1,))
    heads = [keras.layers.Dense(1, use_bias=False, name=name)(inputs) for name in "ab"]
    model = keras.Model(inputs, heads)
    metrics = {"a": ["binary_accuracy"], "b": [keras.metrics.RootMeanSquaredError(), "mse"]}
    model.compile(keras.optimizers.SGD(0.0), {"a": "mae", "b": "mae"}, metrics=metrics)
    x, y = data([0, 1, 1, 1])
    with capture() as view:
        callbacks = [MetricsCallback(every_n_steps=1)]
        history = model.fit(
            x, [y, y * 4], batch_size=2, shuffle=False, verbose=0, callbacks=callbacks
        ).history
    batches = {name[12:]: values(view, name) for name in view.metrics if "/batch_" in name}
    assert batches == {
        "loss": [2.5, 5],
        "a_loss": [0.5, 1],
        "b_loss": [2, 4],
        "a_accuracy": [0.5, 0],
        "b_mse": [8, 16],
    }
    assert values(view, "train/b_rmse") == history["b_root_mean_squared_error"]


def test_the_rate_is_the_one_used_though_an_earlier_callback_changes_it():
    plateau = keras.callbacks.ReduceLROnPlateau("loss", factor=0.5, patience=0, min_delta=9)
    with capture() as view:
        fit(echo(1.0), [1, 1, 1], plateau, MetricsCallback(every_n_steps=3), epochs=4)
    assert values(view, "learning_rate") == [1, 1, 0.5, 0.25]


def test_an_update_that_loss_scaling_skips_is_no_step():
    model = echo(optimizer=keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(0.25)))
    x, y = data([1, 1, 1, 1])
    x[1] = math.inf
    with capture() as view:
        model.fit(x, y, batch_size=1, shuffle=False, verbose=0, callbacks=[MetricsCallback()])
    assert pairs(view.history("learning_rate")) == [(3, 0.25)]


@pytest.mark.parametrize("validation", [None, data([100])])
def test_a_dataset_of_unknown_length_ends_its_epochs_also_under_early_stopping(validation):
    tf = require("tensorflow")
    batches = tf.data.Dataset.from_tensor_slices(data([1, 2, 3])).batch(1).filter(lambda *_: True)
    callbacks = [keras.callbacks.EarlyStopping("loss"), MetricsCallback()]
    with capture() as view:
        echo().fit(batches, validation_data=validation, epochs=5, verbose=0, callbacks=callbacks)
    assert pairs(view.history("train/loss")) == [(3, 2), (6, 2)]


def test_an_epoch_that_another_callback_cuts_short_has_no_epoch_value():
    with capture() as view:
        fit(echo(), [1, 1, math.inf, 1, 1], MetricsCallback(), keras.callbacks.TerminateOnNaN())
    assert pairs(view.history("train/batch_loss")) == [(3, math.inf)]
    assert "train/loss" not in view.metrics


def test_an_exception_in_fit_still_gives_the_last_batch_record():
    crash = keras.callbacks.LambdaCallback(on_batch_end=lambda batch, logs: 1 / (batch - 12))
    with pytest.raises(ZeroDivisionError), mlmetrics.init("job", "crash"):
        fit(echo(), range(1, 30), MetricsCallback(), crash)
    view = mlmetrics.read().run("crash")
    assert pairs(view.history("train/batch_loss")) == [(10, 5.5), (13, 12)]
    assert (view.state, "train/loss" in view.metrics) == ("failed", False)


def test_another_callbacks_log_lands_on_the_current_step():
    note = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: mlmetrics.log("note", 1))
    with capture() as view:
        fit(echo(), [1, 1, 1], MetricsCallback(), note, epochs=2)
    assert steps(view, "note") == [3, 6]


def test_batches_after_an_infinite_one_keep_their_own_values():
    spy = Spy()
    with capture() as view:
        fit(echo(), [1, math.inf, 3, 4], spy, MetricsCallback(every_n_steps=1))
    assert values(view, "train/batch_loss") == [1, math.inf, 3, 4]
    assert [logs["loss"] for logs in spy.seen] == [1, math.inf, math.inf, math.inf]


class Custom(keras.Model):
    def train_step(self, *arguments):
        return super().train_step(*arguments)


@pytest.mark.parametrize("kind", [keras.Model, Custom])
def test_a_worn_total_still_gives_true_values_and_others_see_no_difference(kind):
    # The total of 100,000 batches of loss 1, and batches that are a millionth of it.
    class Age(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            if batch == 0:
                self.model.metrics[0].total.assign(1e5)
                self.model.metrics[0].count.assign(1e5)

    losses = np.random.default_rng(0).uniform(0.05, 0.15, 200)
    spies, model = (Spy(), Spy()), echo(kind=kind, metrics=["mse"])
    alone = fit(model, losses, spies[0], Age()).history
    with capture() as view:
        beside = fit(model, losses, spies[1], MetricsCallback(every_n_steps=1), Age()).history
    assert values(view, "train/batch_loss")[3:] == pytest.approx(losses[3:], rel=1e-3)
    tolerance = 0 if kind is keras.Model else 1e-6
    assert beside["loss"] == pytest.approx(alone["loss"], rel=tolerance, abs=0)
    assert spies[1].seen == [pytest.approx(logs, rel=tolerance, abs=0) for logs in spies[0].seen]


def test_batch_records_are_true_100_000_batches_into_an_epoch():
    losses = np.geomspace(3, 0.003, 100_000)
    x, y = (part[:, None] for part in data(losses))
    batches = require("tensorflow").data.Dataset.from_tensor_slices((x, y))
    with capture() as view:
        callbacks = [MetricsCallback(every_n_steps=100)]
        echo(steps_per_execution=100).fit(batches, verbose=0, callbacks=callbacks)
    expected = losses.reshape(-1, 100).mean(1)
    assert values(view, "train/batch_loss") == pytest.approx(expected, rel=1e-3)


class Gan(keras.Model):
    """Two optimizers and a tracker of its own, under keys that Keras knows nothing of."""

    def __init__(self):
        super().__init__()
        self.dense = keras.layers.Dense(1)
        self.tracker = keras.metrics.Mean(name="generator_loss")
        self(np.zeros((1, 1), "float32"))

    def call(self, x):
        return self.dense(x)

    def compile(self):
        super().compile()
        self.d_optimizer = keras.optimizers.SGD(0.5)
        self.g_optimizer = keras.optimizers.SGD(0.25)

    @property
    def metrics(self):
        return [self.tracker]

    def measure(self, batch):
        self.tracker.update_state(ops.mean(batch[1]))
        return {"g_loss": self.tracker.result(), "d_loss": 2 * ops.mean(batch[1])}

    def test_step(self, *arguments):
        if BACKEND != "jax":
            return self.measure(*arguments)
        state, batch = arguments
        variables = self.tracker.variables
        with keras.StatelessScope(list(zip(variables, state[-1], strict=True))) as scope:
            logs = self.measure(batch)
        return logs, (*state[:-1], [scope.get_current_value(v) for v in variables])

    def train_step(self, *arguments):
        for each in () if BACKEND == "jax" else (self.d_optimizer, self.g_optimizer):
            each.apply_gradients([(ops.ones_like(self.dense.bias), self.dense.bias)])
        return self.test_step(*arguments)


def test_a_gan_counts_batches_and_gives_true_values(warnings_):
    model = Gan()
    model.compile()
    with capture() as view:
        for _ in range(2):
            callback = MetricsCallback(every_n_steps=2)
            fit(model, [1, 3, 8], callback, validation_data=data([1, 5]))
    assert pairs(view.history("train/batch_g_loss")) == [(2, 2), (3, 8), (4, 1), (6, 5.5)]
    assert values(view, "train/batch_d_loss") == [4, 16, 2, 11]
    last = {name: summary.last for name, summary in view.metrics.items() if "batch" not in name}
    del last["perf/steps_per_second"]
    assert last == {
        "train/g_loss": 4,
        "train/d_loss": 8,
        "val/g_loss": 3,
        "val/d_loss": 6,
        "epoch": 2,
        "learning_rate": 0.5,
        "learning_rate/g_optimizer": 0.25,
    }
    assert warnings_() == []


def test_a_rule_ends_fit_in_mid_epoch():
    class High:
        metric = "train/batch_loss"

        def check(self, point):
            return "high" if point.value > 10 else None

    mlmetrics.init(stop=[High()])
    spy = Spy()
    fit(echo(), range(50), MetricsCallback(), spy, epochs=3)
    assert len(spy.seen) == 20


def test_on_several_ranks_what_they_could_disagree_on_is_refused(monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ValueError, match="every_n_secs"):
        fit(echo(), [1], MetricsCallback(every_n_secs=1))


def test_functions_can_read_the_weights_and_a_dict_of_results_is_spread():
    class Both(keras.metrics.Sum):
        def update_state(self, y_true, y_pred, sample_weight=None):
            return super().update_state(y_true)

        def result(self):
            return {"sum": self.total + 0, "twice": self.total * 2}

    model = echo(metrics=[Both()])
    model.set_weights([np.full((1, 1), 5.0)])
    functions = {"weight": lambda: model.get_weights()[0]}
    with capture() as view:
        fit(model, [1, 2, 3], MetricsCallback(every_n_steps=2, functions=functions))
    assert pairs(view.history("weight")) == [(2, 5), (3, 5)]
    assert (values(view, "train/sum"), values(view, "train/twice")) == ([6], [12])


def test_the_model_is_left_as_it_was():
    model = echo()
    fit(model, [1])
    function = model.train_function
    fit(model, [1, math.inf, 1], MetricsCallback(every_n_steps=1))
    assert model.train_function is function


def test_an_execution_that_runs_past_steps_per_epoch_is_counted_in_full():
    model = echo(steps_per_execution=4)
    with capture() as view:
        fit(model, [1] * 40, MetricsCallback(), steps_per_epoch=5)
    assert steps(view, "train/loss") == [model.optimizer.iterations.numpy()]


def test_an_evaluation_in_mid_epoch_stays_out_of_the_training_values():
    class Evaluate(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            if batch == 1:
                callbacks = [MetricsCallback(phase="val")]
                self.model.evaluate(*data([100] * 3), verbose=0, callbacks=callbacks)
            mlmetrics.log("note", 0)

    with capture() as view:
        fit(echo(), [1, 3, 5, 7], MetricsCallback(every_n_steps=2), Evaluate())
    assert pairs(view.history("train/batch_loss")) == [(2, 2), (4, 6)]
    assert values(view, "train/loss") == [4]
    assert pairs(view.history("val/loss")) == [(2, 100)]
    assert steps(view, "note") == [1, 2, 3, 4]


def test_a_loop_that_calls_the_callback_itself_is_recorded_or_on_jax_told_why_not(warnings_):
    model = echo()
    fit(model, [1])
    model.reset_metrics()
    callbacks = keras.callbacks.CallbackList([MetricsCallback()], model=model)
    with capture() as view:
        callbacks.on_train_begin()
        callbacks.on_epoch_begin(0)
        for batch in range(2):
            callbacks.on_train_batch_begin(batch)
            model.metrics[0].update_state(4.0)
            callbacks.on_train_batch_end(batch, {"loss": model.metrics[0].result()})
        callbacks.on_epoch_end(0)
        callbacks.on_train_end()
    if BACKEND == "jax":
        (warning,) = warnings_()
        assert "Loop" in warning
    else:
        assert values(view, "train/loss") == [4]


@pytest.mark.parametrize("then", ["the same callback", "another callback", "none"])
def test_a_fit_after_an_interrupted_one_does_not_mix_with_it(then):
    crash = keras.callbacks.LambdaCallback(on_batch_end=lambda batch, logs: 1 / (batch - 1))
    model, first = echo(), MetricsCallback()
    with capture() as view:
        with pytest.raises(ZeroDivisionError):
            fit(model, [1, 3, 5], first, crash)
        callbacks = {"the same callback": [first], "another callback": [MetricsCallback()]}
        fit(model, [9, 9, 9], *callbacks.get(then, []))
    records = pairs(view.histories().get("train/batch_loss", []))
    assert records == ([(2, 2)] if then == "none" else [(2, 2), (5, 9)])


@pytest.mark.skipif(BACKEND == "jax", reason="a step that assigns to variables")
def test_a_step_that_accumulates_by_hand_in_a_helper_counts_updates():
    class Accumulating(keras.Model):
        calls = 0

        def train_step(self, batch):
            self.calls += 1
            if self.calls % 4 == 0:
                self.update()
            return {"loss": ops.mean(batch[1])}

        def update(self):
            self.optimizer.apply_gradients([(ops.ones_like(w), w) for w in self.trainable_weights])

    with capture() as view:
        model = echo(kind=Accumulating, run_eagerly=True)
        fit(model, range(1, 17), MetricsCallback(every_n_steps=2))
    assert pairs(view.history("train/batch_loss")) == [(2, 4.5), (4, 12.5)]


@pytest.mark.skipif(BACKEND == "jax", reason="a step that assigns to variables")
def test_a_gan_that_uses_the_optimizers_of_its_parts_counts_batches():
    class Parts(keras.Model):
        def train_step(self, batch):
            critic.optimizer.apply_gradients([(ops.ones_like(w), w) for w in critic.weights])
            return {"loss": ops.mean(batch[1])}

    critic = echo()
    with capture() as view:
        fit(echo(kind=Parts), [1, 3, 8], MetricsCallback(every_n_steps=2))
    assert pairs(view.history("train/batch_loss")) == [(2, 2), (3, 8)]


def test_values_that_are_equal_in_the_first_batch_are_not_taken_for_one_another():
    class Annealed(Gan):
        def measure(self, batch):
            self.tracker.update_state(ops.mean(batch[1]))
            return {"a_square": ops.mean(batch[1]) ** 2, "generator_loss": self.tracker.result()}

    model = Annealed()
    model.compile()
    with capture() as view:
        fit(model, [1, 3, 8], MetricsCallback(every_n_steps=1))
    assert values(view, "train/batch_generator_loss") == [1, 3, 8]
    assert values(view, "train/batch_a_square") == [1, 9, 64]


@pytest.mark.skipif(BACKEND == "jax", reason="a step that returns no state")
def test_a_loss_that_begins_at_zero_is_not_taken_for_the_unused_tracker():
    class Plain(keras.Model):
        def train_step(self, batch):
            return {"loss": ops.mean(batch[1])}

    with capture() as view:
        fit(echo(kind=Plain), [0, 1, 2], MetricsCallback(every_n_steps=1))
    assert values(view, "train/batch_loss") == [0, 1, 2]


@pytest.mark.skipif(BACKEND == "jax", reason="a step that returns no state")
def test_a_value_that_begins_at_zero_is_not_taken_for_a_precision_of_zero():
    class Warming(keras.Model):
        def train_step(self, batch):
            return {"warmth": ops.mean(batch[1]), **super().train_step(batch)}

    with capture() as view:
        fit(
            echo(kind=Warming, metrics=[keras.metrics.Precision()]), [0, 1, 1, 1], MetricsCallback()
        )
    assert values(view, "train/warmth") == [0.75]
    assert values(view, "train/precision") == [0]


def test_a_callback_pickled_by_the_last_release_keeps_its_settings():
    with capture() as view:
        fit(echo(), [1, 3, 8], load_old("keras"), validation_data=data([5]))
    assert pairs(view.history("old/train/batch_loss")) == [(2, 2), (3, 8)]
    assert pairs(view.history("old/val/clean/loss")) == [(3, 5)]


@pytest.mark.skipif(BACKEND == "jax", reason="a step that assigns to variables")
def test_a_late_update_that_the_steps_code_does_not_show_gives_a_warning(warnings_):
    class Hidden(keras.Model):
        calls = 0

        def train_step(self, batch):
            self.calls += 1
            if self.calls % 4 == 0:
                optimizer.apply_gradients([(ops.ones_like(w), w) for w in self.trainable_weights])
            return {"loss": ops.mean(batch[1])}

    optimizer = keras.optimizers.SGD(0.0)
    model = echo(kind=Hidden, run_eagerly=True, optimizer=optimizer)
    fit(model, range(8), MetricsCallback(every_n_steps=2))
    (warning,) = warnings_()
    assert "counted batches so far" in warning
