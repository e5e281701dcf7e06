"""Keras as scripts use it: beside other callbacks, fitted again, in sweeps, saved and copied."""

import copy
import pickle

import pytest

import mlmetrics
from mlmetrics.stop import Target
from mlmetrics.testing import capture
from tests.adapters.digits import caught, np, values
from tests.adapters.test_keras import MetricsCallback, data, echo, fit, keras
from tests.support import pairs

Lambda = keras.callbacks.LambdaCallback


def runs():
    mlmetrics.finish()
    return sorted(mlmetrics.read().runs(), key=lambda view: view.start_time)


@pytest.mark.parametrize("order", [1, -1])
def test_what_another_callback_adds_is_recorded_and_can_stop_training(order, warnings_):
    def add(epoch, logs):
        logs.update(val_f1=np.float32(epoch), test_acc=1, seconds=3, lr=0.0)
        logs.update(f1=0.5, val_recall={0: 0.25, np.int64(1): 0.75}, val_iou=np.array([1, 2]))

    callbacks = [MetricsCallback(), Lambda(on_epoch_end=add)][::order]
    mlmetrics.init(stop=[Target("val/f1", "max", 1)])
    history = fit(echo(), [1, 1], *callbacks, epochs=5, validation_data=data([1]))
    (view,) = runs()
    assert (history.epoch, pairs(view.history("val/f1"))) == ([0, 1], [(2, 0), (4, 1)])
    added = {"test/accuracy": 1, "seconds": 3, "train/f1": 0.5, "val/recall/0": 0.25}
    added |= {"val/recall/1": 0.75, "val/iou/0": 1, "val/iou/1": 2}
    assert {name: values(view, name) for name in added} == {k: [v, v] for k, v in added.items()}
    assert ("lr" in view.metrics, warnings_()) == (False, [])


def test_a_value_that_a_callback_changes_or_that_is_no_number_is_named(warnings_):
    change = Lambda(on_epoch_end=lambda _, logs: logs.update(val_loss=7, mood="good"))
    with capture() as view:
        fit(echo(), [1], MetricsCallback(), change, epochs=2, validation_data=data([3]))
    assert (values(view, "val/loss"), values(view, "history/val_loss")) == ([3, 3], [7, 7])
    changed, text = warnings_()
    assert "history/val_loss" in changed and "'mood'" in text


def test_a_metric_for_each_class_gives_a_name_for_each():
    class Each(keras.metrics.Sum):
        def update_state(self, y_true, y_pred, sample_weight=None):
            return super().update_state(y_true)

        def result(self):
            return self.total * np.array([1, 2], "float32")

    with capture() as view:
        fit(echo(metrics=[Each(name="e")]), [1, 2], MetricsCallback(), validation_data=data([5]))
    found = {name: each.last for name, each in view.metrics.items() if "/e/" in name}
    assert found == {"train/e/0": 3, "train/e/1": 6, "val/e/0": 5, "val/e/1": 10}


def test_it_is_copied_before_during_and_after_training():
    callback, copies = MetricsCallback(prefix="p"), []

    def take(*_):
        copies.extend([pickle.loads(pickle.dumps(callback)), copy.deepcopy(callback)])
        copies.append(copy.copy(callback))

    during = Lambda(on_train_begin=take, on_epoch_end=take)
    with capture():
        take()
        fit(echo(), [1], callback, during, validation_data=data([1]))
        take()
    model = echo()
    for each in copies:
        with capture() as view:
            fit(model, [4], each)
        assert values(view, "p/train/loss") == [4]


def test_a_sweep_without_init_gives_a_run_for_each_model_and_fails_the_one_that_raised():
    def crash(epoch, logs):
        if epoch == 1 and logs["loss"] == 0.25:
            raise MemoryError("too wide")

    for loss in (1.0, 0.25, 0.5):
        try:
            fit(echo(loss), [loss] * 2, MetricsCallback(), Lambda(on_epoch_end=crash), epochs=3)
        except MemoryError:
            continue
    assert [view.state for view in runs()] == ["finished", "failed", "finished"]
    error = runs()[1].error
    assert error.type in caught("MemoryError") and error.step == 4
    assert error.message == "too wide" or error.type == "Exception"
    assert mlmetrics.read().best("train/loss", "min").params["optimizer.learning_rate"] == 0.5


@pytest.mark.parametrize("where", ["step", "validation"])
def test_an_error_of_the_models_own_fails_the_run(where):
    wrong = (np.zeros((2, 3), "float32"), np.zeros((2, 1), "float32"))
    model = echo()
    fit(model, [1])
    x, y = wrong if where == "step" else data([1])
    with mlmetrics.init(), pytest.raises(Exception) as raised:
        model.fit(x, y, validation_data=wrong, verbose=0, callbacks=[MetricsCallback()])
    (view,) = runs()
    assert view.state == "failed" and view.error.type in caught(raised.type.__name__)


def test_fine_tuning_after_a_recompile_goes_on_in_the_same_run(warnings_):
    model = echo(0.5)
    history = fit(model, [1, 1], MetricsCallback(), epochs=2)
    model.compile(keras.optimizers.SGD(0.25), "mae")
    fit(model, [1, 1], MetricsCallback(), initial_epoch=history.epoch[-1], epochs=3)
    (view,) = runs()
    assert pairs(view.history("epoch")) == [(2, 1), (4, 2), (6, 3), (8, 4)]
    assert (view.params["optimizer.learning_rate"], view.total_steps, warnings_()) == (0.5, 8, [])


@pytest.mark.parametrize("restored", ["by early stopping", "from a file", "by hand"])
def test_evaluating_earlier_weights_replaces_no_value(restored):
    model, weights = echo(1.0), []
    model.set_weights([np.full((1, 1), 2.0)])
    x, y = np.ones((1, 1), "float32"), np.full((1, 1), -9, "float32")
    keep = {
        "by early stopping": keras.callbacks.EarlyStopping(patience=2, restore_best_weights=True),
        "from a file": keras.callbacks.ModelCheckpoint(
            "best.weights.h5", save_best_only=True, save_weights_only=True
        ),
        "by hand": Lambda(on_epoch_end=lambda *_: weights.append(model.get_weights())),
    }[restored]
    with capture() as view:
        callbacks = [MetricsCallback(), keep]
        model.fit(x, y, validation_data=(x, x * 0), epochs=4, verbose=0, callbacks=callbacks)
        if restored == "from a file":
            model.load_weights("best.weights.h5")
        elif restored == "by hand":
            model.set_weights(weights[1])
        model.evaluate(x, x * 0, verbose=0, callbacks=[MetricsCallback(phase="val")])
        model.evaluate(x, x * 7, verbose=0, callbacks=[MetricsCallback()])
        model.set_weights([np.full((1, 1), 5.0)])  # those of no epoch
        model.evaluate(x, x * 0, verbose=0, callbacks=[MetricsCallback(phase="val")])
    assert pairs(view.history("val/loss").by_step()) == [(1, 1), (2, 0), (3, 1), (4, 2)]
    assert (values(view, "val/evaluated/loss"), pairs(view.history("test/loss"))) == ([5], [(2, 7)])


def test_it_records_what_keras_knows_and_the_users_own_win():
    schedule = keras.optimizers.schedules.ExponentialDecay(0.01, 5, 0.5)
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)], name="tiny")
    model.compile(keras.optimizers.Adam(schedule, beta_1=0.8), keras.losses.Huber())
    mlmetrics.init(params={"epochs": "mine"})
    fit(model, [1, 1, 1], MetricsCallback(), epochs=2, batch_size=2)
    mlmetrics.init()
    fit(echo(0.001), [1], MetricsCallback())
    mlmetrics.init()
    fit(model, [1], MetricsCallback(describe=False))
    first, second, third = runs()
    expected = {"epochs": "mine", "loss": "Huber", "optimizer.name": "Adam"}
    expected |= {"optimizer.beta_1": 0.8, "optimizer.learning_rate.initial_learning_rate": 0.01}
    assert first.params.items() >= expected.items()
    assert (first.name, first.total_steps) == ("tiny", 4)
    assert (second.name, second.params["optimizer.learning_rate"]) == (None, 0.001)
    assert (third.name, third.params, third.total_steps) == (None, {}, None)


def test_an_error_in_the_data_fails_the_run():
    def batches():
        yield from [data([1])] * 8
        raise OSError("the disk is gone")

    with mlmetrics.init(), pytest.raises(Exception) as raised:
        echo().fit(batches(), verbose=0, callbacks=[MetricsCallback()])
    (view,) = runs()
    assert view.state == "failed" and view.error.type in caught(raised.type.__name__)


def test_what_a_callback_adds_to_the_logs_of_batches_is_recorded_once_an_epoch():
    add = Lambda(on_train_batch_end=lambda batch, logs: logs.update(norm=batch))
    with capture() as view:
        fit(echo(), [1, 1, 1], MetricsCallback(), add, epochs=2)
    assert pairs(view.history("norm")) == [(3, 2), (6, 2)]
