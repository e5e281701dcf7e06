"""The framework-free loop, and through it the definitions that all adapters share."""

import collections
import dataclasses
import itertools
import math
import time

import pytest

import mlmetrics
from mlmetrics.adapters.loop import Loop
from mlmetrics.testing import capture
from tests.adapters.digits import steps, values
from tests.adapters.old_pickles import load_old
from tests.support import pairs, require, run_script

np = require("numpy")


def epoch(loop, losses, **options):
    for loss in loop.train(losses, **options):
        loop.log(loss=loss, n=1)


def test_means_are_weighted_by_samples_and_recorded_at_multiples_and_the_end():
    with capture() as view:
        loop = Loop(every_n_steps=2)
        for _ in loop.epochs(2):
            for batch in loop.train([np.full(4, 1.0), np.full(4, 2.0), np.full(2, 9.0)]):
                loop.log(loss=batch.mean())
    assert pairs(view.history("train/loss")) == [(3, 3.0), (6, 3.0)]
    assert pairs(view.history("train/batch_loss")) == [(2, 1.5), (3, 9), (4, 1), (6, 26 / 6)]
    assert pairs(view.history("epoch")) == [(3, 1), (6, 2)]


def test_it_works_without_init():
    epoch(Loop(), [1.0, 3.0])
    (view,) = mlmetrics.read().runs()
    assert view.metrics["train/loss"].last == 2


def test_it_binds_to_the_run_of_the_time_when_training_starts():
    loop = Loop()
    with capture() as view:
        epoch(loop, [1.0])
    assert values(view, "train/loss") == [1]


def test_a_given_run_is_used_instead_of_the_current_one():
    run = mlmetrics.Run("other", "second")
    with capture() as current:
        epoch(Loop(run=run), [1.0])
    run.finish()
    assert not current.metrics
    assert mlmetrics.read().run("second").metrics["train/loss"].last == 1


Pair = collections.namedtuple("Pair", "x y")
Record = dataclasses.make_dataclass("Record", ["name", "x"])


@pytest.mark.parametrize(
    "make",
    [
        lambda n: np.zeros((n, 7)),
        lambda n: (np.zeros((n, 7)), np.zeros(n)),
        lambda n: [np.float32(0), np.zeros((n, 7))],
        lambda n: collections.UserDict(ids=np.zeros((n, 7))),
        lambda n: ({"a": np.zeros((n, 7))}, {"b": np.zeros(n)}),
        lambda n: Pair((np.zeros((n, 7)), np.zeros((n, 7))), None),
        lambda n: Record("batch", np.zeros((n, 7))),
        lambda n: ["some text"] * n,
        lambda n: {"text": ["some text"] * n},
        lambda n: ((np.zeros((7, 7, 7)),) * n, ({"boxes": np.zeros((7, 4))},) * n),
    ],
)
def test_the_size_of_a_batch_is_inferred(make, warnings_):
    with capture() as view:
        loop = Loop()
        for loss, _ in zip([0.0, 4.0, None], loop.val([make(3), make(1)]), strict=False):
            loop.log(loss=loss)
    assert values(view, "val/loss") == [1]
    assert warnings_() == []


def test_a_batch_of_unknown_size_warns_once_but_an_index_does_not(warnings_):
    with capture() as view:
        loop = Loop()
        for index in loop.train(range(3)):
            loop.log(loss=index)
        assert warnings_() == []
        for _ in loop.train([object(), object()]):
            loop.log(loss=5)
    assert values(view, "train/loss") == [1, 5]
    assert "perf/samples_per_second" not in view.metrics
    (warning,) = warnings_()
    assert "n=" in warning


def test_weight_weights_the_means_while_n_counts_the_samples():
    with capture() as view:
        loop = Loop()
        for tokens, loss in loop.train([(30, 1.0), (10, 5.0), (0, math.nan)]):
            loop.log(loss=loss, weight=tokens, n=8)
            loop.log({"aux": {"loss": tokens}})
    assert values(view, "train/loss") == [2]
    assert values(view, "train/aux/loss") == [40 / 3]
    speeds = [view.metrics[f"perf/{unit}_per_second"].last for unit in ("samples", "steps")]
    assert speeds[0] / speeds[1] == pytest.approx(8)


def test_a_nan_spoils_only_its_own_record_and_epoch():
    with capture() as view:
        loop = Loop(every_n_steps=1)
        epoch(loop, [1.0, math.nan, 3.0])
        epoch(loop, [4.0])
    assert str(values(view, "train/batch_loss")) == "[1.0, nan, 3.0, 4.0]"
    assert str(values(view, "train/loss")) == "[nan, 4.0]"


@pytest.mark.parametrize("bad", ["0.5", None, np.zeros(3), np.ma.masked, [1.0, 2.0], 1j])
def test_a_bad_value_warns_once_and_the_rest_is_kept(bad, warnings_):
    with capture() as view:
        loop = Loop()
        for index in loop.train(range(25)):
            loop.log(loss=index, bad=bad)
    assert values(view, "train/loss") == [12]
    assert not [name for name in view.metrics if "bad" in name]
    (warning,) = warnings_()
    assert "train/bad" in warning


def test_a_bad_weight_or_argument_warns_and_the_rest_is_kept(warnings_):
    with capture() as view:
        loop = Loop()
        for weight in loop.train([1, -1, "many", math.nan]):
            loop.log(loss=2 if weight == 1 else 100, weight=weight, n=1)
            loop.log(0.5, n=1)
    assert values(view, "train/loss") == [2]
    assert len(warnings_()) == 2


def test_a_strict_run_raises_at_the_bad_call():
    mlmetrics.init(strict=True)
    loop = Loop()
    for _ in loop.train(range(1)):
        with pytest.raises((TypeError, ValueError), match="train/loss"):
            loop.log(loss="0.5")


@pytest.mark.parametrize(
    "option",
    [
        {"every_n_steps": 0},
        {"every_n_steps": 2.5},
        {"every_n_secs": -1},
        {"every_n_step": 5},
        {"rename": ["loss"]},
        {"functions": {"memory": 3}},
        {"skip_after_step": "9"},
        {"prefix": 3},
        {"run": "name"},
        {"step": -1},
    ],
)
def test_a_bad_option_is_refused_by_name(option):
    with pytest.raises((TypeError, ValueError), match=next(iter(option))):
        Loop(**option)


def test_an_exception_publishes_the_last_batch_record_but_no_epoch_value():
    with capture() as view:
        loop = Loop()
        with pytest.raises(ZeroDivisionError):
            for index in loop.train(range(50)):
                loop.log(loss=index + 0 / (13 - index))
    assert pairs(view.history("train/batch_loss")) == [(10, 4.5), (13, 11)]
    assert not {"train/loss", "epoch"} & set(view.metrics)


def test_a_break_on_a_held_iterator_is_closed_by_the_next_epoch():
    with capture() as view:
        loop = Loop()
        held = iter(loop.train([7.0] * 9))
        for loss in itertools.islice(held, 3):
            loop.log(loss=loss, n=1)
        epoch(loop, [1.0, 1.0])
        assert list(held) == []
    assert pairs(view.history("train/batch_loss")) == [(3, 7), (5, 1)]
    assert pairs(view.history("train/loss")) == [(5, 1)]


def test_steps_make_epochs_of_an_endless_stream_with_validation_inside():
    with capture() as view:
        loop, endless = Loop(every_n_steps=100), (i for i in itertools.count())
        for _ in loop.epochs(2):
            for index in loop.train(endless, steps=4):
                if loop.step % 3 == 0:
                    for _ in loop.val(range(2), name="wiki"):
                        loop.log(loss=-1)
                    mlmetrics.log("val/auc", 0.5)
                loop.log(loss=index)
        for _ in loop.test(range(2)):
            loop.log(loss=-2)
    assert pairs(view.history("train/loss")) == [(4, 1.5), (8, 5.5)]
    assert pairs(view.history("val/wiki/loss")) == [(3, -1), (6, -1)]
    assert steps(view, "val/auc") == [3, 6]
    assert pairs(view.history("test/loss")) == [(8, -2)]


def test_steps_go_round_a_finite_loader():
    loop, loader = Loop(), [0, 1, 2]
    assert [list(loop.train(loader, steps=2)) for _ in range(3)] == [[0, 1], [2, 0], [1, 2]]


def test_a_spent_generator_warns_and_is_no_epoch(warnings_):
    loop, once = Loop(), iter([1.0])
    for _ in loop.epochs(3):
        epoch(loop, once)
    assert (loop.step, loop.epoch) == (1, 1)
    (warning,) = warnings_()
    assert "generator" in warning


def test_a_progress_bar_finds_the_length_where_there_is_one():
    tqdm = require("tqdm").tqdm
    loop = Loop()
    passes = [
        loop.train([1, 2, 3]),
        loop.train(itertools.count(), steps=5),
        loop.val([1, 2], steps=5),
        loop.val(iter([1])),
    ]
    assert [tqdm(each, disable=True).total for each in passes] == [3, 5, 2, None]


def test_a_resumed_loop_continues_its_steps_and_epochs():
    with capture() as view:
        loop = Loop(step=np.int64(200), epoch=4)
        for index in loop.epochs(6):
            epoch(loop, [float(index)] * 5)
    assert pairs(view.history("train/loss")) == [(205, 4), (210, 5)]
    assert values(view, "epoch") == [5, 6]


def test_a_log_without_a_step_follows_the_loop_only_while_it_runs():
    with capture() as view:
        loop = Loop()
        for _ in loop.epochs(2):
            epoch(loop, [1.0] * 3)
            mlmetrics.log("inside", 0)
            loop.log(between=0)
        loop.log(final=0)
        mlmetrics.log("after", 0)
    assert steps(view, "final") == [6]
    assert steps(view, "inside") == steps(view, "between") == [3, 6]
    assert steps(view, "after") == [1]


@pytest.fixture
def tick(monkeypatch):
    now = [1000.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    return lambda seconds: now.__setitem__(0, now[0] + seconds)


def test_records_by_time_and_a_speed_that_leaves_validation_out(tick):
    with capture() as view:
        loop = Loop(every_n_secs=12)
        for _ in loop.epochs(2):
            for index in loop.train(range(30)):
                tick(0.5)
                loop.log(loss=1, n=4)
                if index == 5:
                    for _ in loop.val(range(1)):
                        tick(100)
            tick(100)
    assert pairs(view.history("perf/steps_per_second")) == [(24, 2), (30, 2), (54, 2), (60, 2)]
    assert set(values(view, "perf/samples_per_second")) == {8}


@pytest.mark.parametrize(
    ("logged", "rename", "names"),
    [
        (["acc"], {}, ["accuracy"]),
        (["acc"], {"acc": "acc"}, ["acc"]),
        (["acc", "accuracy"], {}, ["acc", "accuracy"]),
        (["acc", "binary_accuracy"], {}, ["acc", "binary_accuracy"]),
        (["a", "b"], {"a": "c", "b": "c"}, ["c", "b"]),
    ],
)
def test_aliases_and_renames_never_merge_two_metrics(logged, rename, names):
    with capture() as view:
        loop = Loop(rename=rename)
        for _ in loop.val(range(1)):
            loop.log({name: index for index, name in enumerate(logged)})
    assert {name: s.last for name, s in view.metrics.items()} == {
        f"val/{name}": index for index, name in enumerate(names)
    }


def test_a_latecomer_does_not_join_the_metric_that_has_its_name(warnings_):
    with capture() as view:
        loop = Loop()
        for metrics in ({"acc": 1}, {"acc": 1, "accuracy": 2}):
            for _ in loop.val(range(1)):
                loop.log(metrics)
    assert values(view, "val/accuracy") == [1, 1]
    assert values(view, "val/accuracy_2") == [2]
    assert len(warnings_()) == 1


def test_a_function_that_raises_warns_once_and_loses_nothing_else(warnings_):
    with capture() as view:
        epoch(Loop(functions={"broken": lambda: 1 / 0, "fine": lambda: 2}), [1.0] * 20)
    assert steps(view, "fine") == steps(view, "train/batch_loss") == [10, 20]
    (warning,) = warnings_()
    assert "broken" in warning
    assert "ZeroDivisionError" in warning


class AtLeast:
    metric = "train/batch_loss"

    def check(self, point):
        return "reached" if point.step >= 10 else None


@pytest.mark.parametrize(("length", "epochs"), [(10, 1), (11, 0)])
def test_a_stop_at_the_last_batch_still_completes_the_epoch(length, epochs):
    mlmetrics.init(stop=[AtLeast()])
    loop = Loop()
    for _ in loop.epochs():
        epoch(loop, [1.0] * length)
    assert (loop.step, loop.epoch) == (10, epochs)


def test_on_several_ranks_it_warns_and_refuses_rules_if_it_cannot_reduce(monkeypatch, warnings_):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    mlmetrics.init()
    epoch(Loop(), [1.0])
    (warning,) = warnings_()
    assert "init_process_group" in warning

    mlmetrics.init(stop=[AtLeast()])
    with pytest.raises(ValueError, match="distributed=False"):
        next(Loop(distributed=False).epochs(1))
    with pytest.raises(ValueError, match="init_process_group"):
        next(Loop().epochs(1))


def test_distributed_on_one_process_changes_nothing(warnings_):
    with capture() as view:
        epoch(Loop(distributed=True), [1.0, 3.0])
    assert values(view, "train/loss") == [2]
    assert warnings_() == []


def test_a_fault_in_the_adapter_is_logged_once_and_training_goes_on():
    result = run_script("""
        from mlmetrics.adapters.loop import Loop

        class Hostile:
            @property
            def shape(self):
                raise OSError("no shape")

        loop = Loop()
        for _ in loop.train([Hostile()] * 3):
            loop.log(loss=1, n=1)
        print(loop.step)
    """)
    assert result.stdout == "3\n"
    assert result.stderr.count("OSError: no shape") == 1


def test_the_loop_imports_no_framework_and_the_others_say_what_to_install():
    result = run_script("""
        import importlib, sys
        import mlmetrics.adapters.loop
        assert not {"numpy", "torch", "keras", "tensorflow", "jax"} & set(sys.modules)

        class Without:
            def find_spec(self, name, path, target=None):
                if name in ("torch", "keras", "tensorflow"):
                    raise ModuleNotFoundError(name, name=name)

        sys.meta_path.insert(0, Without())
        for name in ("torch", "keras", "tensorflow"):
            try:
                importlib.import_module(f"mlmetrics.adapters.{name}")
            except ImportError as error:
                print(error)
    """)
    assert [line.split(": ")[-1] for line in result.stdout.splitlines()] == [
        f"pip install {name}" for name in ("torch", "keras", "tensorflow")
    ]


def test_a_loop_inside_another_hands_the_run_back():
    with capture() as view:
        outer = Loop(step=100)
        for _ in outer.train(range(1)):
            probe = Loop(prefix="probe")
            for _ in probe.epochs(1):
                epoch(probe, [1.0])
            mlmetrics.log("note", 0)
    assert steps(view, "probe/train/loss") == [1]
    assert steps(view, "note") == [101]


def test_a_run_that_ends_under_a_held_iterator_gets_the_last_batch_record():
    with capture() as view:
        loop = Loop()
        held = iter(loop.train([1.0, 3.0, 5.0]))
        for loss in itertools.islice(held, 2):
            loop.log(loss=loss, n=1)
    assert pairs(view.history("train/batch_loss")) == [(2, 2)]
    assert "train/loss" not in view.metrics


def test_further_trainings_in_a_stopped_run_say_once_why_they_end_at_once(warnings_):
    mlmetrics.init(stop=[AtLeast()])
    seen = []
    for _fold in range(3):
        loop = Loop()
        for _ in loop.epochs(5):
            epoch(loop, [1.0] * 10)
            epoch(loop, [1.0] * 10)
        seen.append((loop.step, len(warnings_())))
    assert seen == [(10, 0), (0, 2), (0, 2)]
    another_model, stopped = warnings_()
    assert "another model" in another_model
    assert "reached" in stopped and "init()" in stopped


def test_a_plain_range_of_epochs_is_told_that_it_no_longer_trains(warnings_):
    mlmetrics.init(stop=[AtLeast()])
    loop = Loop()
    for _ in range(4):
        epoch(loop, [1.0] * 10)
    assert loop.step == 10
    (warning,) = warnings_()
    assert "should_stop()" in warning


@pytest.mark.parametrize("first", ["train", "test"])
def test_a_loop_whose_run_has_ended_goes_on_in_the_next(first, warnings_):
    loop = Loop()
    with mlmetrics.init("job", "first"):
        for _ in getattr(loop, first)(range(2)):
            loop.log(loss=1)
    with mlmetrics.init("job", "second"):
        loop.log(note=1)
        epoch(loop, [3.0])
    with mlmetrics.init("job", "third"):
        for _ in loop.test(range(1)):
            loop.log(loss=5)
    reader = mlmetrics.read()
    assert values(reader.run("second"), "note") == [1]
    assert values(reader.run("second"), "train/loss") == [3]
    assert values(reader.run("third"), "test/loss") == [5]
    assert not [warning for warning in warnings_() if "dropped" in warning]


def test_finishing_the_run_in_the_last_epoch_starts_no_other():
    loop = Loop()
    for _ in loop.epochs(1):
        epoch(loop, [1.0])
        mlmetrics.finish()
    assert len(mlmetrics.read().runs()) == 1


def test_a_loop_pickled_by_the_last_release_goes_on_from_its_step():
    loop = load_old("loop")
    with capture() as view:
        epoch(loop, [1.0, 3.0, 8.0])
    assert pairs(view.history("old/train/batch_loss")) == [(6, 2), (7, 8)]
    assert pairs(view.history("old/epoch")) == [(7, 3)]
