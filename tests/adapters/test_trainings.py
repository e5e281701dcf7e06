"""Several trainings in one process: failures, counters that restart, trials and checkpoints."""

import contextlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import mlmetrics
from mlmetrics._core import ranks
from mlmetrics._host.calls import EXACT
from mlmetrics.adapters import EpochTracker, Trial
from mlmetrics.stop import Budget, Plateau
from mlmetrics.testing import capture
from tests.support import pairs, run_script


class Model:
    pass


def fit(model, losses, *, step=0, reports=True, saves=None, options=None, **start):
    """A framework with one step an epoch. A loss that is an exception is raised."""
    tracker = EpochTracker(**(options or {}))
    tracker.start(step, model=model, within="fit", **start)
    with tracker.failing() if reports else contextlib.nullcontext():
        for loss in losses:
            if tracker.should_stop():
                break
            tracker.begin_epoch()
            if isinstance(loss, BaseException):
                raise loss
            tracker.add({"loss": loss})
            tracker.advance(tracker.step + 1)
            tracker.end_epoch()
            if saves is not None:
                saves.append(json.loads(json.dumps(tracker.state_dict())))
    tracker.close()


def evaluate(model, step, loss):
    tracker = EpochTracker()
    tracker.start(step, training=False, model=model)
    tracker.log({"loss": loss}, scope="train/")
    tracker.close()


def views(location=None):
    mlmetrics.finish()
    return mlmetrics.read(location).runs()


def curve(view, name="train/loss"):
    return pairs(view.history(name))


@pytest.mark.parametrize("reports", [True, False])
@pytest.mark.parametrize("with_init", [True, False])
def test_an_exception_that_a_sweep_catches_fails_its_run(reports, with_init):
    for losses in ([0.1, MemoryError("api_key=hunter22")], [0.5]):
        if with_init:
            mlmetrics.init()
        with contextlib.suppress(MemoryError):
            fit(Model(), losses, reports=reports)
    crashed, sound = views()
    assert (crashed.state, sound.state, sound.error) == ("failed", "finished", None)
    kind = "MemoryError" if reports or EXACT else "Exception"
    assert (crashed.error.type, crashed.error.step) == (kind, 1)
    assert "hunter22" not in crashed.error.message
    assert mlmetrics.read().best("train/loss", "min").run_id == sound.run_id


def test_a_run_that_is_finished_during_its_training_is_not_failed():
    def losses():
        yield 1.0
        mlmetrics.finish()

    fit(Model(), losses())
    assert views()[0].state == "finished"


@pytest.mark.parametrize("same_model", [True, False])
def test_a_retry_supersedes_the_first_try_and_nothing_else(same_model):
    model = Model()
    with mlmetrics.init(stop=[Plateau("train/loss", "min", 2)], sinks=["jsonl=out.jsonl"]):
        mlmetrics.log("size", 7)
        fit(Model(), [4, 3], options={"prefix": "teacher"})
        with pytest.raises(MemoryError):
            fit(model, [0.1, 0.2, MemoryError()])
        fit(model if same_model else Model(), [3, 2, 1])
    [view] = views()
    assert (view.state, view.error, view.metrics["train/loss"].min) == ("finished", None, 1)
    assert curve(view) == [(1, 3), (2, 2), (3, 1)]
    assert curve(view, "teacher/train/loss") == [(1, 4), (2, 3)]
    assert curve(view, "size") == [(1, 7)]
    assert len(view.history("train/loss", superseded=True)) == 5


def test_the_same_model_goes_on_when_its_counter_restarts(warnings_):
    model = Model()
    fit(model, [4, 3])
    fit(model, [2])
    fit(model, [1], step=1)
    [view] = views()
    assert curve(view) == [(1, 4), (2, 3), (3, 2), (4, 1)]
    assert curve(view, "epoch") == [(1, 1), (2, 2), (3, 3), (4, 3)]
    assert not warnings_()


def test_ctrl_c_does_not_make_the_next_training_a_retry():
    model = Model()
    with pytest.raises(KeyboardInterrupt):
        fit(model, [4, 3, KeyboardInterrupt()])
    fit(model, [2])
    [view] = views()
    assert (view.state, curve(view)) == ("finished", [(1, 4), (2, 3), (3, 2)])


def test_going_back_to_a_checkpoint_supersedes_what_came_after_it():
    fit(Model(), [4, 3, 0.1])
    fit(Model(), [2], step=2)
    [view] = views()
    assert curve(view) == [(1, 4), (2, 3), (3, 2)]


@pytest.mark.parametrize("pretrained", [0, 500])
def test_unrelated_trainings_without_init_are_runs_with_their_own_params(pretrained):
    for rate in (1, 2):
        mlmetrics.log_params({"lr": rate})
        fit(Model(), [rate, rate], step=pretrained)
    found = [(view.params, view.metrics["train/loss"].min, view.state) for view in views()]
    assert found == [({"lr": 1}, 1, "finished"), ({"lr": 2}, 2, "finished")]


def test_unrelated_trainings_on_threads_are_runs_of_their_own():
    both = threading.Barrier(2, timeout=30)
    begun = threading.Event()

    def losses(value):
        begun.set()
        yield value
        both.wait()
        yield value

    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(fit, Model(), losses(1))
        assert begun.wait(30)
        pool.submit(fit, Model(), losses(2)).result(), first.result()
    assert sorted(map(curve, views())) == [[(1, 1), (2, 1)], [(1, 2), (2, 2)]]


def test_threads_that_begin_together_keep_their_trainings_and_later_values_apart():
    both = threading.Barrier(2, timeout=30)

    def trial(value):
        both.wait()
        fit(Model(), [value])
        both.wait()
        mlmetrics.log("score", value)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(trial, range(6)))
    fit(Model(), [9])  # which ends the runs of the threads
    *found, _ = views()
    seen = sorted((curve(view), view.metrics["score"].last, view.state) for view in found)
    assert seen == [([(1, value)], value, "finished") for value in range(6)]


def test_models_that_train_at_once_in_the_users_run_get_a_warning(warnings_):
    def losses():
        with ThreadPoolExecutor(1) as pool:
            pool.submit(fit, Model(), [2]).result()
        yield 1

    with mlmetrics.init():
        fit(Model(), losses())
    [warning] = warnings_()
    assert "several models at once" in warning


def test_a_model_goes_back_to_its_run_to_train_or_be_evaluated(warnings_):
    first, second, crashed = Model(), Model(), Model()
    with pytest.raises(OSError):
        fit(crashed, [9, OSError()])
    for step in (0, 1):
        fit(first, [1 + step], step=step)
        fit(second, [5 + step], step=step)
    for model, loss in [(first, 3), (crashed, 8), (second, 7)]:
        evaluate(model, None, loss)
    found = sorted((curve(v), curve(v, "train/evaluated/loss"), v.state) for v in views())
    assert found == [
        ([(1, 1), (2, 2)], [(2, 3)], "finished"),
        ([(1, 5), (2, 6)], [(2, 7)], "finished"),
        ([(1, 9)], [(1, 8)], "failed"),
    ]
    assert not warnings_()


def test_a_model_does_not_go_back_to_a_run_that_the_user_finished():
    model = Model()
    for loss in (1, 2):
        fit(model, [loss])
        mlmetrics.finish()
    assert [curve(view) for view in views()] == [[(1, 1)], [(1, 2)]]


def test_a_capture_has_runs_of_its_own_and_leaves_the_outer_one_open():
    fit(model := Model(), [1])
    outer = mlmetrics.current_run()
    with capture() as view:
        fit(model, [2])
        fit(Model(), [3])
    assert curve(view) == [(1, 2), (1, 3)]
    assert mlmetrics.current_run() is outer
    assert [curve(view) for view in views()] == [[(1, 1)]]


def test_a_teacher_that_is_evaluated_within_a_training_does_not_end_its_run():
    def losses():
        yield 2
        evaluate(teacher, None, 2)
        yield 1

    fit(teacher := Model(), [5])
    fit(Model(), losses())
    assert curve(views()[1])[-1] == (2, 1)


def test_a_baseline_of_the_next_model_follows_it_to_its_run(warnings_):
    for loss in (1, 2):
        evaluate(model := Model(), None, 10 * loss)
        fit(model, [loss])
    assert [curve(view) for view in views()] == [[(0, 10), (1, 1)], [(0, 20), (1, 2)]]
    [warning] = warnings_()
    assert "train/loss" in warning and "next model" in warning


def test_tokens_go_on_with_the_steps():
    model = Model()
    for _ in range(3):
        tracker = EpochTracker(prefix="lm")
        tracker.start(model=model)
        tracker.begin_epoch()
        tracker.count_tokens(10)
        tracker.advance(1)
        tracker.close()
    assert curve(views()[0], "lm/tokens_seen") == [(1, 10), (2, 20), (3, 30)]


def test_folds_in_the_users_run_go_on_with_fresh_rules(warnings_):
    with mlmetrics.init(stop=[Plateau("train/loss", "min", 1), Budget(steps=5)]):
        fit(Model(), [1, 2, 3])
        fit(Model(), [9, 8, 7, 6])
    [view] = views()
    assert curve(view) == [(1, 1), (2, 2), (3, 9), (4, 8), (5, 7)]
    assert view.stop_reason.startswith("Budget")
    [warning] = warnings_()
    assert "another model" in warning


@pytest.mark.parametrize("threads", [1, 3])
def test_each_trial_is_a_run_with_its_params_and_fresh_rules(threads, warnings_):
    def trial(depth):
        fit(Model(), [depth, depth + 1, 0], trial={"depth": depth}, options={"run": parent})

    rules = [Plateau("train/loss", "min", 1)]
    with mlmetrics.init("search", params={"data": "d"}, labels={"a": "b"}, stop=rules) as parent:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(trial, (1, 2, 3)))
        assert not parent.should_stop()
    own, *trials = views()
    assert (own.state, dict(own.metrics)) == ("finished", {})
    for depth, view in enumerate(sorted(trials, key=lambda view: view.params["depth"]), 1):
        assert (view.job, view.state) == ("search", "stopped")
        assert view.params == {"data": "d", "depth": depth}
        assert view.labels == {"a": "b", "parent": parent.run_id}
        assert curve(view) == [(1, depth), (2, depth + 1)]
    assert len(trials) == 3 and not warnings_()


def test_a_trial_is_current_until_it_ends_and_needs_no_parent():
    Trial({"n": 1})
    with pytest.raises(OSError):
        fit(Model(), [1, OSError()], reports=False)
    trial = Trial({"n": 2})
    fit(Model(), [2])
    mlmetrics.log("score", 3)
    trial.end()
    first, second = views()
    assert (first.state, second.state, second.metrics["score"].last) == ("failed", "finished", 3)


@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_a_child_process_trains_with_its_parents_rules(method):
    script = """
        import multiprocessing, sys, mlmetrics
        from mlmetrics.adapters.loop import Loop
        from mlmetrics.stop import Plateau
        from tests.adapters.test_trainings import Model, fit

        def train(adapter, trial):
            fit(Model(), [1, 2, 3, 4], trial=trial)

        if __name__ == "__main__":
            for trial in (None, {"b": 2}):
                with mlmetrics.init(params={"a": 1}, stop=[Plateau("train/loss", "min", 1)]):
                    context = multiprocessing.get_context(sys.argv[1])
                    child = context.Process(target=train, args=(Loop(), trial))
                    child.start(), child.join()
    """
    assert run_script(script, method).stderr == ""
    trained, parent, trial = views()
    assert (trained.state, curve(trained)) == ("stopped", [(1, 1), (2, 2)])
    assert trained.stop_reason.startswith("Plateau")
    assert (trial.state, trial.params, len(curve(trial))) == ("stopped", {"a": 1, "b": 2}, 2)
    assert parent.state == "finished"


def test_trainings_in_one_child_after_another_make_one_curve():
    script = """
        import multiprocessing, mlmetrics
        from mlmetrics.adapters.loop import Loop
        from mlmetrics.stop import Target
        from tests.adapters.test_trainings import Model, fit

        def train(adapter, losses):
            fit(Model(), losses)

        if __name__ == "__main__":
            mlmetrics.init(stop=[Target("train/loss", "min", 1)])
            for losses in ([4, 3], [2, 1, 0]):
                context = multiprocessing.get_context("spawn")
                child = context.Process(target=train, args=(Loop(), losses))
                child.start(), child.join()
                print(mlmetrics.should_stop())
    """
    assert run_script(script).stdout.split() == ["False", "True"]
    [view] = views()
    assert curve(view) == [(1, 4), (2, 3), (3, 2), (4, 1)]
    assert view.metrics["epoch"].last == 4


def test_two_callbacks_of_one_call_do_not_fail_each_other():
    def fit(model):
        trackers = [EpochTracker(prefix=prefix) for prefix in "ab"]
        for tracker in trackers:
            tracker.start(model=model, within="fit")
        mlmetrics.finish()

    fit(Model())
    assert views()[0].state == "finished"


def test_an_evaluation_replaces_no_other_steps_value():
    model = Model()
    fit(model, [4, 3])
    fit(model, [2, 5])
    evaluate(model, 1, 2)
    evaluate(model, None, 5)
    evaluate(Model(), None, 2)
    [view] = views()
    assert pairs(view.history("train/loss").by_step()) == [(1, 4), (2, 3), (3, 2), (4, 5)]
    assert curve(view, "train/evaluated/loss") == [(4, 2)]


def test_a_trackers_state_carries_its_own_run_to_an_empty_disk_and_no_other(warnings_):
    model, saves = Model(), []
    with mlmetrics.init("job", "r", dir="old"):
        fit(model, [4, 0.1])
        fit(model, [3], saves=saves)
    for run_id in ("r", "other"):
        with mlmetrics.init("job", run_id, dir=run_id):
            fit(Model(), [2], step=1, state=saves[-1])
    [same], [other] = views("r"), views("other")
    loss = same.metrics["train/loss"]
    assert (loss.min, loss.min_step, loss.count, curve(same)) == (0.1, 2, 4, [(4, 2)])
    # The other run is a branch, which takes nothing over.
    assert (same.partial, other.partial, other.metrics["train/loss"].count) == (True, False, 1)
    assert other.parent.run_id == same.run_id
    assert [w for w in warnings_() if "'r'" in w] == []


@pytest.fixture
def unranked(monkeypatch):
    monkeypatch.setattr(ranks, "of_framework", None)


def test_a_run_that_turns_out_to_be_another_rank_is_removed(unranked):
    with mlmetrics.init("job", "r", params={"a": 1}) as run:
        EpochTracker().set_rank(1, 2)
        mlmetrics.log("m", 1)
    assert (run.rank, run.world_size, mlmetrics.init().rank) == (1, 2, 1)
    assert views() == []


def test_a_run_that_turns_out_to_be_rank_0_records_all_it_was_given(unranked, monkeypatch):
    monkeypatch.setenv("RANK", "3")
    monkeypatch.setenv("WORLD_SIZE", "4")
    mlmetrics.init("job", "r", params={"a": 1}, sinks=["jsonl=out.jsonl"])
    mlmetrics.log("m", 1)
    EpochTracker().set_rank(0, 2)
    mlmetrics.log("m", 2)
    [view] = views()
    assert (view.params, view.rank, curve(view, "m")) == ({"a": 1}, 0, [(1, 1), (2, 2)])
    assert curve(views("out.jsonl")[0], "m") == [(1, 1), (2, 2)]


def test_rank_0_gets_the_id_that_another_rank_opened_first(unranked):
    from mlmetrics._core import restart
    from mlmetrics._core.handle import live_of

    with mlmetrics.Run("job", "r") as first, mlmetrics.Run("job", "r") as second:
        assert second.run_id == "r.2"
        second.log("m", 1)
        restart.set_group(live_of(first), ranks.Group(1, 2))
        restart.set_group(live_of(second), ranks.Group(0, 2))
    [view] = views()
    assert (view.run_id, view.state, curve(view, "m")) == ("r", "finished", [(1, 1)])


def test_a_rank_that_is_given_to_init_wins(unranked):
    run = mlmetrics.init(rank=0)
    EpochTracker().set_rank(1, 2)
    assert run.rank == 0 and len(views()) == 1


def test_a_retry_reaches_the_sinks_as_one_curve(gateway):
    with mlmetrics.init(pushgateway=gateway.url, sinks=["jsonl=out.jsonl"]) as run:
        with pytest.raises(MemoryError):
            fit(Model(), [0.1, 0.2, MemoryError()])
        assert run.flush()
        fit(Model(), [3, 2, 1])
    [pushed], [written] = views(gateway.url), views("out.jsonl")
    assert (pushed.state, pushed.metrics["train/loss"].min) == ("finished", 1)
    assert pairs(written.history("train/loss").by_step()) == [(1, 3), (2, 2), (3, 1)]
