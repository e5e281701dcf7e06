import itertools
import math
import random
import threading
import time
from types import SimpleNamespace

import pytest

import mlmetrics
from mlmetrics import Point
from mlmetrics._core.handle import live_of
from mlmetrics._journal.journal import Journal
from mlmetrics.adapters import EpochTracker
from mlmetrics.adapters.loop import Loop
from mlmetrics.stop import (
    Budget,
    Diverged,
    MedianStop,
    Plateau,
    Target,
    _missing_metric,
    _other_runs,
)
from tests.support import require, until
from tests.support.servers import Prometheus

NAN, INF = math.nan, math.inf


def train(values, *rules, steps=None, **arguments):
    """Logs "m" until a rule fires. Gives the step at which it did, or None."""
    with mlmetrics.Run(stop=rules, **arguments) as run:
        for step, value in zip(steps or range(1, 10**6), values, strict=False):
            run.log("m", value, step)
            if run.should_stop():
                return step
    return None


def last_run():
    return mlmetrics.read().runs()[-1]


def curve(rng, mode, length=15):
    level, noise = rng.uniform(0, 1), rng.uniform(0.01, 0.3)
    losses = (level + 1 / (step + 1) + rng.gauss(0, noise) for step in range(length))
    # Sixty-fourths are exact in float32, and make ties.
    return [round(loss * 64) / (64 if mode == "min" else -64) for loss in losses]


@pytest.mark.parametrize(
    ("rule", "values", "step", "reason"),
    [
        (Plateau("m", "min", 2), [3, 2, 2, 1, 1, 5, 0], 6, "for 2 points, since 1 at step 4"),
        (Plateau("m", "MAX", 1, min_delta=0.5), [1, 2, 2.5], 3, "by more than 0.5"),
        (Plateau("m", "min", 1, warmup=2), [0, 9, 5, 4, 4], 5, "since 4 at step 4"),
        (Plateau("m", "min", 2), [NAN, -INF, 3, 2, 2, 2], 6, "since 2 at step 4"),
        (Target("m", "max", 0.9), [0.5, NAN, INF, 0.9], 4, "m has reached 0.9"),
        (Target("m", "max", 0.7), [0.6999999, 0.699999988079071], 2, "m has reached 0.7"),
        (Target("m", "min", 1, hold=2), [1, 2, 0, NAN, 1, 0.5], 6, "for 2 points, with 0.5"),
        (Diverged("m"), [1, 1e308, NAN], 3, "m is nan at step 3"),
        (Diverged("m"), [-INF], 1, "m is -inf at step 1"),
        (Budget(steps=3.0), [1] * 9, 3, "the 3 steps are used up"),
        (Budget(steps=9, seconds=1e-9), [1] * 9, 1, "seconds are used up"),
    ],
    ids=str,
)
def test_a_rule_stops_the_run_and_says_why(rule, values, step, reason):
    assert train(values, rule) == step
    assert last_run().state == "stopped"
    assert reason in last_run().stop_reason


def test_the_reason_reaches_a_gateway(gateway):
    train([NAN], Diverged("m"), pushgateway=gateway.url)
    (view,) = mlmetrics.read(gateway.url).runs()
    assert (view.state, view.stop_reason) == ("stopped", "Diverged: m is nan at step 1")


def test_nan_is_not_convergence_and_plateau_says_so_once(warnings_):
    assert train([1, NAN, NAN, NAN, INF], Plateau("m", "min", 2)) is None
    (warning,) = warnings_()
    assert "m is nan at step 3" in warning and "Diverged('m')" in warning


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: Plateau("", "min", 1), "metric"),
        (lambda: Plateau("m", "auto", 1), "mode"),
        (lambda: Plateau("m", "min", -1), "patience"),
        (lambda: Plateau("m", "min", 1.5), "patience"),
        (lambda: Plateau("m", "min", 1, min_delta=-0.1), "min_delta"),
        (lambda: Target("m", "max", NAN), "value"),
        (lambda: Target("m", "max", 1, hold=0), "hold"),
        (lambda: Diverged(None), "metric"),
        (lambda: Budget(), "steps, seconds"),
        (lambda: Budget(seconds=0), "seconds"),
        (lambda: MedianStop("runs", "m", "min"), "mlmetrics.read"),
        (lambda: MedianStop(mlmetrics.read(), "m", "min", min_runs=0), "min_runs"),
        (lambda: MedianStop(mlmetrics.read(), "m", "min", align="epoch"), "align"),
        (lambda: mlmetrics.init(stop=[Plateau]), "is not a rule"),
        (lambda: mlmetrics.init(stop=[SimpleNamespace(metric="", check=print)]), "is not a rule"),
    ],
)
def test_a_bad_argument_is_named(make, named):
    with pytest.raises((ValueError, TypeError), match=named):
        make()


def test_plateau_agrees_with_keras_early_stopping():
    keras = require("keras")
    rng, outcomes = random.Random(0), set()
    for _ in range(200):
        mode, patience, warmup = rng.choice(["min", "max"]), rng.randrange(6), rng.randrange(4)
        values, delta = curve(rng, mode), rng.choice([0, 1 / 64, 1 / 8])
        theirs = keras.callbacks.EarlyStopping(
            "m", delta, patience, mode=mode, start_from_epoch=warmup
        )
        theirs.set_model(SimpleNamespace(stop_training=False))
        theirs.on_train_begin()
        ours = Plateau("m", mode, patience, min_delta=delta, warmup=warmup)
        for epoch, value in enumerate(values):
            theirs.on_epoch_end(epoch, {"m": value})
            stopped = bool(ours.check(Point(45 * (epoch + 1), value, 0.0)))
            assert stopped == theirs.model.stop_training, (ours, values, epoch)
            if stopped:
                break
        outcomes.add(epoch if stopped else None)
    assert None in outcomes and len(outcomes) > 10


@pytest.mark.parametrize(("mode", "min_runs", "warmup"), [("min", 5, 0), ("max", 2, 4)])
def test_median_stop_agrees_with_optunas_median_pruner(mode, min_runs, warmup):
    optuna = require("optuna")
    pruner = optuna.pruners.MedianPruner(n_startup_trials=min_runs, n_warmup_steps=warmup)
    study = optuna.create_study(direction=mode + "imize", pruner=pruner)
    rule = MedianStop(mlmetrics.read(), "m", mode, min_runs=min_runs, warmup=warmup)
    rng, outcomes = random.Random(1), set()
    for _ in range(60):
        values = [NAN if rng.random() < 0.08 else v for v in curve(rng, mode, rng.randint(8, 12))]
        trial, pruned_at = study.ask(), None
        for step, value in enumerate(values, 1):
            trial.report(value, step)
            if trial.should_prune():
                pruned_at = step
                break
        if pruned_at:
            study.tell(trial, state=optuna.trial.TrialState.PRUNED)
        else:
            study.tell(trial, 0.0)
        assert train(values, rule) == pruned_at, values
        outcomes.add(pruned_at)
    assert None in outcomes and len(outcomes) > 3


def median_stop(location=None, **options):
    return MedianStop(mlmetrics.read(location), "m", "min", min_runs=1, **options)


def test_median_stop_compares_with_the_jobs_runs_that_ran_their_course():
    train([0, 0], job="other")
    train([0, NAN], Diverged("m"), job="sweep")
    with pytest.raises(RuntimeError), mlmetrics.Run("sweep") as run:
        run.log("m", 0)
        raise RuntimeError
    train([0, 0], job="sweep", run_id="own")
    assert train([5, 5], median_stop(), job="sweep", run_id="own", resume_step=0) is None
    assert train([1, 1, 1], Plateau("m", "min", 1), job="converged") == 2
    assert train([5, 5], median_stop(), job="converged") == 1
    assert last_run().stop_reason.endswith("5, is worse than the median of the job's other runs, 1")


def test_median_stop_counts_a_run_of_several_ranks_once(monkeypatch):
    monkeypatch.setenv("MLMETRICS_ALL_RANKS", "1")
    for rank in range(3):
        train([1], run_id="wide", rank=rank)
    assert len(mlmetrics.read().runs()) == 3
    assert train([2], MedianStop(mlmetrics.read(), "m", "min", min_runs=2)) is None


def test_median_stop_works_inside_a_users_rule():
    class Wrapper:
        metric = "m"

        def __init__(self, inner):
            self.inner = inner

        def check(self, point):
            return self.inner.check(point)

    train([1], job="a")
    assert train([2], Wrapper(median_stop()), job="b") is None
    assert train([2], Wrapper(median_stop()), job="a") == 1


def test_runs_that_evaluate_at_other_steps_are_aligned_on_request(warnings_):
    train([1] * 5, steps=range(45, 999, 45))
    assert train([2] * 5, median_stop(), steps=range(23, 999, 23)) is None
    assert "'evaluation'" in warnings_()[0]
    rule = median_stop(align="evaluation", warmup=2)
    assert train([2] * 5, rule, steps=range(23, 999, 23)) == 69


def test_median_stop_notices_runs_that_finish_later_and_leaves_no_thread(monkeypatch):
    monkeypatch.setattr(_other_runs, "INTERVAL", 0.01)
    with mlmetrics.Run(stop=[median_stop()]) as run:
        run.log("m", 2, 1)
        assert not run.should_stop()
        train([1])
        until(lambda: run.log("m", 2, 1) or run.should_stop())
    until(lambda: not any("median" in thread.name for thread in threading.enumerate()))


def test_median_stop_reads_only_in_the_background():
    release, readers = threading.Event(), []

    class Hanging:
        def runs(self, job):
            readers.append(threading.current_thread())
            release.wait(60)
            return []

    try:
        assert train([1] * 100, MedianStop(Hanging(), "m", "min")) is None
        assert until(lambda: readers) and readers[0].is_alive()
    finally:
        release.set()
    until(lambda: not readers[0].is_alive())


def test_median_stop_scans_no_curve_once_the_run_has_outlasted_the_others():
    class Unscannable(dict):
        __iter__ = None

    rule = median_stop()
    rule._others._has_read = True
    rule._others._groups = {(): [Unscannable({1: 0.0}), Unscannable()]}
    assert rule.check(Point(2, 1.0, 0.0)) is None
    assert rule.check(Point(1, 1.0, 0.0))


def test_median_stop_says_that_a_gateway_has_no_history(gateway, warnings_):
    train([1], pushgateway=gateway.url)
    with mlmetrics.Run(stop=[median_stop(gateway.url)]) as run:
        run.log("m", 2)
        assert "keeps summaries but no history" in until(warnings_)[0]
        assert not run.should_stop()


def test_median_stop_outlives_its_server(gateway, warnings_):
    rule = median_stop(gateway.url)
    gateway.stop()
    with mlmetrics.Run(stop=[rule]) as run:
        run.log("m", 2)
        assert "MedianStop cannot read" in until(warnings_)[0]
    assert last_run().state == "finished"


def test_median_stop_reads_prometheus():
    with Prometheus("server") as prometheus:
        train([1, 1], sinks=[f"remote-write={prometheus.write_url}"])
        with mlmetrics.Run(stop=[median_stop(prometheus.url)]) as run:
            until(lambda: run.log("m", 2, 2) or run.should_stop())


def test_keras_refuses_median_stop_on_several_ranks():
    model = require("keras").Sequential()
    callback = require("mlmetrics.adapters.keras").MetricsCallback()
    callback.set_model(model)
    with mlmetrics.Run(stop=[median_stop()], rank=1), pytest.raises(ValueError, match="MedianStop"):
        callback.on_train_begin()


class Counting:
    """A user's rule: stops at its third point."""

    def __init__(self, metric="m"):
        self.metric, self.seen = metric, 0

    def check(self, point):
        self.seen += 1
        return f"three points by step {point.step}" if self.seen == 3 else None


def test_each_run_has_its_own_copy_of_a_users_rule():
    rule = Counting()
    assert [train([0] * 5, rule), train([0] * 5, rule), rule.seen] == [3, 3, 0]
    assert last_run().stop_reason == "three points by step 3"


def test_each_copy_of_a_rule_is_started_in_its_run_and_closed():
    events = []

    class Tracked:
        metric = "m"

        def start(self):
            events.append(f"start {mlmetrics.current_run().run_id}")

        def check(self, point):
            events.append(point.step)

        def close(self):
            events.append("close")

    train([0, 0], Tracked(), run_id="r")
    assert events == ["start r", 1, 2, "close"]
    events.clear()
    run = mlmetrics.Run(run_id="r", stop=[Tracked()])
    run.drive(lambda: 1, training=True)
    run.finish()
    run.finish()
    assert events == ["start r", 1, 2, "close", "start r", 1, "close"]


def test_a_rule_with_a_start_or_close_of_another_meaning_still_works(warnings_):
    rule = Counting()
    rule.start, rule.close = 100, lambda file: None
    assert train([0] * 5, rule) == 3
    assert ["in close()" in warning for warning in warnings_()] == [True]


def test_median_stop_goes_by_the_kind_of_rule_and_not_by_its_words():
    with mlmetrics.Run("by hand") as run:
        run.log("m", 1, 1)
        run.stop("Budget: the cluster's quota is used up")
    assert train([2], median_stop(), job="by hand") is None
    inner = Target("m", "min", 1)
    assert train([1], SimpleNamespace(metric="m", check=inner.check), job="wrapped") == 1
    assert train([2], median_stop(), job="wrapped") == 1


@pytest.mark.parametrize(("rule", "step"), [(Budget(steps=1), 1), (Diverged("other"), None)])
def test_median_stop_reads_the_kind_from_the_text_of_an_old_run(rule, step, monkeypatch):
    note = Journal.note
    with monkeypatch.context() as patch:
        patch.setattr(Journal, "note", lambda self, of, kind=None, **rest: note(self, of, **rest))
        with mlmetrics.Run(stop=[rule]) as run:
            run.log_many({"m": 1, "other": NAN}, 1)
            assert run.should_stop()
    assert train([2], median_stop()) == step


def test_a_rule_that_raises_is_dropped_and_the_others_go_on(warnings_):
    broken = SimpleNamespace(metric="m", check=lambda point: 1 / 0)
    assert train([0] * 5, broken, Counting()) == 3
    (warning,) = warnings_()
    assert "ZeroDivisionError" in warning


def test_a_rule_sees_only_its_metric_and_others_keep_the_fast_path():
    with mlmetrics.Run(stop=[Counting()]) as run:
        for _ in range(5):
            run.log("other", 1.0)
        run.log_many({"m": 1.0, "other": 1.0}, 9)
        assert not run.should_stop()
        assert set(live_of(run).writer._plain) == {"other"}


def test_a_loop_that_never_asks_is_told(warnings_):
    with mlmetrics.Run(stop=[Diverged("m")]) as run:
        run.log("m", NAN)
        run.log("m", NAN)
    assert "must ask mlmetrics.should_stop()" in warnings_()[0]


def test_a_verdict_that_no_training_follows_gives_no_warning(warnings_):
    rules = [Diverged("m"), Diverged("other")]
    with mlmetrics.Run(run_id="r", stop=rules) as run:
        run.log_many({"m": NAN, "other": NAN})
    with mlmetrics.Run(run_id="r", stop=rules) as run:
        run.log("test/m", 1)
    assert not warnings_()


@pytest.mark.parametrize(
    ("epochs_of", "metric"), [(lambda loop: range(3), "val/m"), (lambda loop: loop.epochs(3), "m")]
)
def test_a_loop_hears_the_verdict_on_its_last_epoch_as_keras_does(epochs_of, metric, warnings_):
    with mlmetrics.Run(stop=[Plateau(metric, "min", 2)]) as run:
        loop = Loop()
        for _ in epochs_of(loop):
            for _ in loop.train(range(4)):
                loop.log(m=1.0)
            for _ in loop.val(range(1)):
                loop.log(m=1.0)
            run.log("m", 1.0)
    assert (last_run().state, warnings_()) == ("stopped", [])


def test_a_budget_counts_the_furthest_step_of_a_plain_loop():
    with mlmetrics.Run(stop=[Budget(steps=30)]) as run:
        while not run.should_stop():
            for _ in range(10):
                run.log("loss", 1.0)
            run.log("val/loss", 1.0)
    assert last_run().metrics["loss"].step == 30


def test_rules_keep_their_state_across_a_resume():
    rule = Plateau("m", "min", 3)
    assert train([1, 2, 2], rule, run_id="r") is None
    assert train([2, 2], rule, run_id="r", steps=[4, 5]) == 4


def test_superseded_points_leave_the_rules():
    rule = Plateau("m", "min", 2)
    assert train([5, 4, 0, 1, 1], rule, run_id="r") == 5
    assert train([3, 2, 2, 2], rule, run_id="r", resume_step=2, steps=range(3, 9)) == 6


@pytest.mark.parametrize("gather", [None, lambda report: [report]], ids=["alone", "distributed"])
def test_validating_a_checkpoint_does_not_revive_the_verdict_on_later_steps(gather):
    assert train([1, NAN], Diverged("m"), run_id="r") == 2
    with mlmetrics.Run(run_id="r", stop=[Diverged("m")]) as run:
        tracker = EpochTracker()
        tracker.start(1, training=False, gather=gather)
        tracker.begin_pass("val")
        tracker.end_pass({"loss": 1.0})
        tracker.start(1, gather=gather)
        assert not run.should_stop()


def test_a_resumed_run_is_judged_by_where_it_stands():
    train([1, 2, 2, 0], run_id="r")
    with mlmetrics.Run(run_id="r", stop=[Plateau("m", "min", 2)]) as run:
        assert not run.should_stop()
    with mlmetrics.Run(run_id="r", stop=[Budget(steps=4)]) as run:
        assert run.should_stop()


def test_a_budget_counts_earlier_attempts_but_not_the_time_between(monkeypatch):
    now = time.time
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: now() - 5000)
        first = mlmetrics.Run(run_id="r")
        patch.setattr(time, "time", lambda: now() - 4000)
        first.finish()
    for seconds, used_up in [(1500, False), (999, True)]:
        with mlmetrics.Run(run_id="r", stop=[Budget(seconds=seconds)]) as run:
            assert run.should_stop() == used_up


def epochs(run, count, each_batch, each_epoch):
    """Logs as an adapter does."""
    run.drive(itertools.count().__next__)
    for _ in range(count):
        for names in [each_batch] * 20 + [each_epoch]:
            run.log_many(dict.fromkeys(names, 1.0))
            run.should_stop()


@pytest.mark.parametrize("name", ["val_loss", "Val/Loss", "loss", "val/acc", "validation/los"])
def test_a_misspelt_name_warns_during_training_and_lists_the_names(name, warnings_):
    with mlmetrics.Run(stop=[Diverged(name)]) as run:
        epochs(run, 2, ["train/batch_loss"], ["val/loss", "val/accuracy"])
        (warning,) = warnings_()
    assert f"watches {name!r}" in warning
    assert "'train/batch_loss', 'val/accuracy', 'val/loss'" in warning
    assert len(warnings_()) == 1


@pytest.mark.parametrize(
    ("name", "each_batch"),
    [
        ("val/loss", "loss"),
        ("val/mean_squared_error", "train/mean_squared_error"),
        ("train/accuracy", "train/batch_accuracy"),
        ("epoch_loss", "loss"),
        ("loss", "loss_scale"),
    ],
)
def test_a_name_that_is_merely_late_gives_no_warning(name, each_batch, warnings_):
    with mlmetrics.Run(stop=[Diverged(name)]) as run:
        epochs(run, 4, [each_batch], ["epoch"])
        epochs(run, 1, [each_batch], [name])
    assert not warnings_()


def test_what_a_plain_loop_logs_with_each_batch_is_no_evidence(warnings_):
    with mlmetrics.Run(stop=[Diverged("loss")]) as run:
        for step in range(50):
            run.log_many({"epoch": 0, "train/loss": 1.0}, step)
            run.should_stop()
        run.log("loss", 1.0)
    assert not warnings_()


def test_a_name_like_no_other_warns_after_ten_epochs_an_hour_or_at_the_end(warnings_, monkeypatch):
    for count, seconds in [(10, 3600), (1, 3600), (1, -1)]:
        monkeypatch.setattr(_missing_metric, "_SECONDS", seconds)
        with mlmetrics.Run(stop=[Diverged("bleu")]) as run:
            epochs(run, count, ["loss"], ["epoch"])
    assert [warning.partition("which ")[2].partition(";")[0] for warning in warnings_()] == [
        "has not been logged in 10 epochs",
        "was never logged",
        "has not been logged in the first hour",
    ]
