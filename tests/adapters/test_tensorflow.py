"""MetricsHook and LoggingMetricHook in monitored sessions. tests/legacy has Estimator."""

import copy
import logging
import pickle
import time
from contextlib import suppress
from types import SimpleNamespace

import pytest

import mlmetrics
from mlmetrics.stop import Budget
from mlmetrics.testing import capture
from tests.adapters.digits import steps, values
from tests.adapters.old_pickles import load_old
from tests.support import pairs, require

tf = require("tensorflow")
hooks = require("mlmetrics.adapters.tensorflow")
MetricsHook, LoggingMetricHook = hooks.MetricsHook, hooks.LoggingMetricHook
v1 = tf.compat.v1


@pytest.fixture
def graph():
    """A global step, and a train op that works on the mean of the fed `x`."""
    with tf.Graph().as_default():
        step = v1.train.get_or_create_global_step()
        x = v1.placeholder(tf.float32, (None,), name="x")
        loss = tf.identity(tf.reduce_mean(x), name="loss")
        yield SimpleNamespace(step=step, x=x, loss=loss, train=training(loss))


def training(loss):
    with tf.control_dependencies([loss]):
        return tf.group(v1.train.get_global_step().assign_add(1))


def session(*hooks):
    return v1.train.MonitoredTrainingSession(hooks=hooks)


def counter(stop):
    iterator = v1.data.make_initializable_iterator(v1.data.Dataset.range(stop))
    return iterator.initializer, tf.cast(iterator.get_next(), tf.float32)


class Above:
    def __init__(self, metric, limit):
        self.metric, self.limit = metric, limit

    def check(self, point):
        return "high" if point.value > self.limit else None


@pytest.mark.parametrize("named", [True, False])
def test_unrelated_runs_are_left_alone(graph, named, warnings_):
    other = tf.constant(5)
    train_op = graph.train if named else None
    hook = MetricsHook({"loss": "loss:0"}, train_op=train_op, steps_per_epoch=2, learning_rate=0.5)
    with capture() as view, session(hook) as sess:
        for loss in (1, 3):
            assert sess.run(other) == 5
            assert sess.run(graph.loss, {graph.x: [100]}) == 100
            assert sess.run({"a": [graph.train, "loss:0"]}, {"x:0": [loss]}) == {"a": [None, loss]}
        assert sess.run(graph.step) == 2
    assert pairs(view.history("train/loss")) == [(2, 2)]
    assert pairs(view.history("learning_rate")) == [(2, 0.5)]
    assert warnings_() == []


def test_it_never_takes_a_batch(graph, warnings_):
    (start, batch), (start_other, other) = counter(9), counter(9)
    train = training(batch)
    hook = MetricsHook({"loss": batch, "stray": other}, train_op=train)
    with capture() as view, session(hook) as sess:
        sess.run([start, start_other])
        taken = []
        for _ in range(3):
            sess.run(graph.step)
            taken.append(sess.run([train, batch])[1])
        assert (taken, sess.run(other)) == ([0, 1, 2], 0)
    assert pairs(view.history("train/batch_loss")) == [(3, 1)]
    (warning,) = warnings_()
    assert "stray" in warning


def test_a_validation_dataset_is_read_to_its_end(graph):
    start, batch = counter(5)
    hook = MetricsHook({"loss": batch, "constant": tf.constant(1.0)}, train_op=graph.train)
    with capture() as view, session(hook) as sess:
        sess.run(graph.train, {graph.x: [1]})
        with pytest.raises(tf.errors.OutOfRangeError), hook.test("digits"):
            sess.run(start)
            while True:
                sess.run(batch)
    assert pairs(view.history("test/digits/loss")) == [(1, 2)]


def test_a_second_hook_takes_the_runs_between_training_steps_for_validation(graph):
    options = {"batch_size": tf.shape(graph.x)[0]}
    first = MetricsHook({"loss": graph.loss}, steps_per_epoch=1, **options)
    second = MetricsHook({"loss": graph.loss}, phase="val", **options)
    with capture() as view, session(first, second) as sess:
        for factor in (1, 2):
            sess.run(graph.train, {graph.x: [9]})
            mlmetrics.log("note", 0)
            sess.run(graph.loss, {graph.x: [0, 0, 0]})
            sess.run(graph.step)
            sess.run(graph.loss, {graph.x: [4 * factor]})
    assert pairs(view.history("val/loss")) == [(1, 1), (2, 2)]
    assert values(view, "train/loss") == [9, 9]
    assert steps(view, "note") == [1, 2]


@pytest.mark.parametrize("named", [True, False])
def test_a_train_op_that_updates_every_other_batch_counts_updates(named):
    with tf.Graph().as_default():
        step = v1.train.get_or_create_global_step()
        loss = v1.placeholder(tf.float32, ())
        train = tf.cond(loss % 2 < 1, lambda: tf.identity(step.assign_add(1)), step.read_value)
        hook = MetricsHook({"loss": loss + 0}, train_op=train if named else None, every_n_steps=1)
        with capture() as view, session(hook) as sess:
            for value in range(1, 5):
                sess.run(train, {loss: value})
    assert pairs(view.history("train/batch_loss")) == [(1, 1.5), (2, 3.5)]


def test_an_exception_still_gives_the_last_batch_record(graph):
    hook = MetricsHook({"loss": graph.loss}, steps_per_epoch=5)
    with pytest.raises(KeyError), mlmetrics.init("job", "crash"), session(hook) as sess:
        for loss in (1, 3):
            sess.run(graph.train, {graph.x: [loss]})
        raise KeyError
    view = mlmetrics.read().run("crash")
    assert pairs(view.history("train/batch_loss")) == [(2, 2)]
    assert "train/loss" not in view.metrics


@pytest.mark.parametrize(
    ("make", "metric"),
    [
        (lambda t: MetricsHook(t, every_n_steps=1), "train/batch_loss"),
        (lambda t: LoggingMetricHook(t, every_n_iter=1), "loss"),
        (lambda t: MetricsHook(t, phase="val"), "val/loss"),
    ],
)
def test_a_rule_cleanly_ends_a_loop_that_never_asks(graph, make, metric):
    mlmetrics.init(stop=[Above(metric, 2)])
    done = 0
    with session(make({"loss": graph.loss})) as sess:
        for loss in range(1, 9):
            sess.run(graph.train, {graph.x: [loss]})
            sess.run(graph.loss, {graph.x: [loss]})
            done += 1
    assert done == 3


@pytest.mark.parametrize("make", [MetricsHook, lambda t: LoggingMetricHook(t, at_end=True)])
def test_no_global_step_is_a_clear_error(make):
    with tf.Graph().as_default(), pytest.raises(RuntimeError, match="get_or_create_global_step"):
        session(make({"loss": tf.constant(1.0)}))


def test_a_global_step_that_nothing_advances_is_a_clear_error():
    with tf.Graph().as_default(), pytest.raises(RuntimeError, match="Pass global_step"):
        v1.train.get_or_create_global_step()
        session(MetricsHook({"loss": tf.constant(1.0)}))


def test_an_unknown_tensor_is_named(graph):
    with pytest.raises(ValueError, match="'los:0'"):
        session(MetricsHook({"loss": "los:0"}))


@pytest.fixture
def printed(caplog):
    logger = tf.get_logger()
    logger.addHandler(caplog.handler)
    caplog.set_level(logging.INFO, logger.name)
    yield lambda: list(dict.fromkeys(m for m in caplog.messages if " = " in m or "<" in m))
    logger.removeHandler(caplog.handler)


@pytest.mark.parametrize(
    "when",
    [
        {"every_n_iter": 1},
        {"every_n_iter": 4},
        {"every_n_iter": 4, "at_end": True},
        {"every_n_secs": 2.5},
        {"every_n_secs": 0},
        {"at_end": True},
    ],
)
def test_sampling_triggers_as_tensorflows_own_hook(graph, when, monkeypatch):
    runs, theirs = v1.get_variable("runs", initializer=0), []
    setter, now = runs.initializer, time.time()
    own = v1.train.LoggingTensorHook(
        {"runs": runs}, **when, formatter=lambda values: str(theirs.append(values["runs"]))
    )
    with capture() as view, session(own, LoggingMetricHook({"runs": runs}, **when)) as sess:
        for index in range(11):
            monkeypatch.setattr(time, "time", lambda index=index: now + index)
            sess._tf_sess().run(setter, {setter.inputs[1]: index})
            sess.run(graph.train if index % 3 else graph.loss, {graph.x: [1]})
    assert theirs
    assert values(view, "runs") == theirs


@pytest.mark.parametrize(
    "when",
    [
        {},
        {"every_n_iter": 0},
        {"every_n_iter": -1, "at_end": True},
        {"every_n_iter": 1, "every_n_secs": 1},
        {"every_n_iter": 1, "every_n_secs": 1, "at_end": True},
    ],
)
def test_sampling_refuses_what_tensorflows_own_hook_does(when):
    for make in (v1.train.LoggingTensorHook, LoggingMetricHook, hooks.logging_hook_factory):
        with pytest.raises(ValueError, match="every_n_iter"):
            make(["loss"], **when)


def sample(graph, hook, losses=(1, 2, 3)):
    with capture() as view, session(hook) as sess:
        for loss in losses:
            sess.run(graph.train, {graph.x: [loss]})
    return view


def test_samples_keep_their_names_and_share_a_step_and_a_timestamp(graph, printed):
    tensors = {
        "acc": graph.loss / 3,
        "n": tf.size(graph.x),
        "steps": graph.step,
        "named": "global_step",
    }
    view = sample(graph, LoggingMetricHook(tensors, every_n_iter=2, functions={"f": lambda: 7}))
    assert set(view.metrics) == {*tensors, "f"}
    assert pairs(view.history("steps")) == pairs(view.history("named")) == [(1, 1), (3, 3)]
    assert len({tuple((p.step, p.timestamp) for p in h) for h in view.histories().values()}) == 1
    assert printed()[0] == "acc = 0.3333333, n = 1, steps = 1, named = 1, f = 7"


def test_an_iterable_of_tensors_or_names_is_named_as_given(graph):
    double = tf.multiply(graph.loss, 2, name="double")
    view = sample(graph, LoggingMetricHook(iter(["loss", double]), every_n_iter=5))
    assert {name: s.last for name, s in view.metrics.items()} == {"loss": 1, "double:0": 2}


def test_no_tensors_means_every_scalar_summary(graph):
    v1.summary.scalar("error", graph.loss)
    with tf.name_scope("head"):
        v1.summary.scalar("twice", graph.loss * 2)
    v1.summary.histogram("inputs", graph.x)
    view = sample(graph, LoggingMetricHook(every_n_iter=5))
    assert {name: s.last for name, s in view.metrics.items()} == {"error": 1, "head/twice": 2}


def test_a_prefix_a_last_step_and_a_formatter(graph, printed):
    hook = LoggingMetricHook(
        ["loss"], every_n_iter=1, name="a", skip_after_step=2, formatter="<{}|{:.0f}>".format
    )
    assert pairs(sample(graph, hook).history("a/loss")) == [(1, 1), (2, 2)]
    assert printed() == ["<a/loss|1>", "<a/loss|2>"]


def test_a_vector_or_a_bad_formatter_warns_and_loses_nothing_else(graph, warnings_):
    tensors = {"loss": graph.loss, "vector": tf.zeros(3)}
    view = sample(graph, LoggingMetricHook(tensors, every_n_iter=1, formatter=lambda values: ""))
    assert values(view, "loss") == [1, 2, 3]
    assert len(warnings_()) == 2


def test_a_sample_waits_for_a_run_that_has_its_feed(graph, warnings_):
    hook = LoggingMetricHook(["loss"], every_n_iter=5, at_end=True)
    with capture() as view, session(hook) as sess:
        sess.run(graph.step)
        sess.run(graph.train, {graph.x: [4]})
    assert pairs(view.history("loss")) == [(1, 4)]
    assert warnings_() == []


def test_the_factory_picks_the_named_tensors_or_else_all_scalars(graph):
    tensors = {"loss": graph.loss, "step": graph.step, "x": graph.x, "text": tf.constant("a")}
    both = [hooks.logging_hook_factory(names, every_n_iter=5) for names in (None, ["loss"])]
    with pytest.raises(ValueError, match=r"'auc'.*loss, step"):
        hooks.logging_hook_factory(["auc"], at_end=True)(tensors)
    assert [set(sample(graph, make(tensors)).metrics) for make in both] == [
        {"loss", "step"},
        {"loss"},
    ]


def test_the_hook_of_a_failed_session_writes_nothing_after_its_successor(graph):
    first, second = (MetricsHook({"loss": graph.loss}) for _ in range(2))
    with capture() as view:
        with pytest.raises(KeyError), session(first) as sess:
            sess.run(graph.train, {graph.x: [1]})
            raise KeyError
        with session(second) as sess:
            sess.run(graph.train, {graph.x: [2]})
    assert view.metrics["train/batch_loss"].last == 2


@pytest.mark.parametrize("make", [MetricsHook, lambda t: LoggingMetricHook(t, every_n_iter=1)])
def test_a_saver_does_not_hide_a_train_op_inside_a_condition(make):
    mlmetrics.init(stop=[Budget(steps=3)])
    with tf.Graph().as_default():
        step = v1.train.get_or_create_global_step()
        loss = v1.placeholder(tf.float32, ())
        train = tf.cond(loss > 0, lambda: tf.identity(step.assign_add(1)), step.read_value)
        v1.train.Saver()
        done = 0
        with session(make({"loss": loss + 0})) as sess:
            for _ in range(9):
                done = sess.run(train, {loss: 1})
    assert done == 3


def test_a_saver_does_not_pass_for_training():
    with tf.Graph().as_default(), pytest.raises(RuntimeError, match="Pass global_step"):
        v1.train.get_or_create_global_step()
        v1.train.Saver()
        session(MetricsHook({"loss": tf.constant(1.0)}))


def test_a_second_session_on_the_finalized_graph_can_have_hooks(graph):
    tensors = {"loss": graph.loss}
    with capture() as view, session(MetricsHook(tensors)) as sess:
        sess.run(graph.train, {graph.x: [1]})
        inner = [MetricsHook(tensors, phase="val"), LoggingMetricHook(tensors, every_n_iter=1)]
        with v1.train.MonitoredSession(hooks=inner) as evaluation:
            evaluation.run(graph.loss, {graph.x: [5]})
    assert values(view, "val/loss") == values(view, "loss") == [5]


def test_hooks_pickled_by_the_last_release_keep_their_settings(graph):
    with capture() as view, session(load_old("metrics_hook"), load_old("logging_hook")) as sess:
        for loss in (1, 3, 8):
            sess.run(graph.train, {graph.x: [loss]})
    assert pairs(view.history("old/train/batch_loss")) == [(2, 2), (3, 8)]
    assert pairs(view.history("old/loss")) == [(1, 1), (3, 8)]


def test_hooks_are_copied_before_during_and_after_training(graph):
    hook = MetricsHook({"loss": graph.loss}, train_op=[graph.train], batch_size=tf.size(graph.x))
    both, copies = [hook, LoggingMetricHook([graph.step], every_n_iter=1, name="raw")], []

    def take():
        copies.extend([pickle.loads(pickle.dumps(both)), copy.deepcopy(both)])

    take()
    with capture(), session(*both) as sess:
        sess.run(graph.train, {graph.x: [9]})
        take()
    take()
    for each in copies:
        tf.compat.v1.get_default_graph()._unsafe_unfinalize()
        with capture() as view, session(*each) as sess:
            sess.run(graph.train, {graph.x: [2]})
        assert pairs(view.history("train/batch_loss")) == [(1, 2)]
        assert values(view, "raw/global_step:0") == [1]


def test_sessions_are_runs_of_their_own_and_one_that_an_exception_ends_is_failed(graph):
    for rate in (0.5, 0, 0.25):
        tf.compat.v1.get_default_graph()._unsafe_unfinalize()
        hook = MetricsHook({"loss": graph.loss}, learning_rate=rate)
        with suppress(ZeroDivisionError), session(hook) as sess:
            sess.run(graph.train, {graph.x: [1]})
            sess.run(graph.train, {graph.x: [1 / rate]})
    mlmetrics.finish()
    views = {view.params["optimizer.learning_rate"]: view for view in mlmetrics.read().runs()}
    assert [views[rate].state for rate in (0.5, 0, 0.25)] == ["finished", "failed", "finished"]
    assert (views[0].error.type, views[0].error.step) == ("ZeroDivisionError", 1)
