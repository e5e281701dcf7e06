"""A run that starts again on an empty disk carries on from its store."""

import json
import re
import threading
from pathlib import Path

import pytest
import requests

import mlmetrics
from mlmetrics.cli import main
from mlmetrics.stop import Budget, Plateau
from tests.support import pairs, run_script, until
from tests.support.faults import Proxy
from tests.support.remote import ago


@pytest.fixture
def job(request):
    return request.node.name


def loss(step):
    return 0.1 + abs(step - 30) / 100


def train(run, steps, of=loss):
    for step in steps:
        run.log("loss", of(step), step)


def start(store, job, disk, **options):
    return mlmetrics.init(job, "r", dir=disk, **{"sinks": [store.sink], **options})


def first_attempt(store, job, state="terminated", **options):
    run = start(store, job, "first", **options)
    train(run, range(1, 61))
    assert run.finish(state)


def read(store, job):
    return mlmetrics.read(store.url).run("r", job)


def test_summaries_params_and_history_carry_on(store, job, warnings_):
    first_attempt(store, job, params={"lr": 0.1})
    with start(store, job, "second", resume_step=50) as run:
        train(run, range(51, 101))
    for view, lacks_points in (read(store, job), False), (mlmetrics.read("second").run("r"), True):
        summary = view.metrics["loss"]
        assert (summary.count, summary.min, summary.min_step, summary.step) == (100, 0.1, 30, 100)
        assert (view.state, view.params, view.partial) == ("finished", {"lr": 0.1}, lacks_points)
        assert [(a.number, a.resume_step, a.last_step, a.state) for a in view.attempts] == [
            (1, None, 60, "terminated"),
            (2, 50, 100, "finished"),
        ]
    if store.kind == "remote-write":
        assert pairs(read(store, job).history("loss")) == [(s, loss(s)) for s in range(1, 101)]
    assert warnings_() == []


@pytest.mark.parametrize("resume_step", [None, 60])
def test_a_restart_with_nothing_to_train_erases_nothing(store, job, resume_step):
    first_attempt(store, job, "finished")
    before = read(store, job)
    assert start(store, job, "second", resume_step=resume_step).finish()
    assert (read(store, job).metrics, read(store, job).state) == (before.metrics, "finished")


@pytest.mark.parametrize("store_answers_first", [False, True])
def test_a_checkpoint_and_the_store_count_nothing_twice(store, job, store_answers_first):
    def falling(step):
        return 1 / step

    run = start(store, job, "first")
    train(run, [*range(1, 40), 45, 50], falling)
    saved = json.loads(json.dumps(run.state_dict()))
    train(run, range(51, 61), lambda step: 0.0)
    run.finish("terminated")
    with start(store, job, "second") as run:
        if store_answers_first:
            assert run.flush()
        run.load_state_dict(saved)
        train(run, range(51, 61), lambda step: 0.5)
    summary = read(store, job).metrics["loss"]
    assert (summary.count, summary.min, summary.min_step) == (51, 1 / 50, 50)


def test_stop_rules_and_training_time_carry_on(store, job):
    first_attempt(store, job)
    with start(store, job, "second", resume_step=60, stop=[Plateau("loss", "min", 35)]) as run:
        train(run, [61])
        assert run.flush()
        for step in range(62, 101):
            train(run, [step])
            if run.should_stop():
                break
    assert step == 65 and "since 0.1 at step 30" in read(store, job).stop_reason


def stops_at(run, first, of=loss):
    assert run.flush()
    for step in range(first, 200):
        train(run, [step], of)
        if run.should_stop():
            return step
    return None


def test_stop_rules_count_the_points_between_the_best_and_the_checkpoint(store, job):
    first_attempt(store, job)
    with start(store, job, "second", resume_step=50, stop=[Plateau("loss", "min", 35)]) as run:
        assert stops_at(run, 51) == 65


@pytest.mark.parametrize("last_disk", ["first", "second"])
def test_stop_rules_see_each_attempt_once_when_a_disk_is_used_again(store, job, last_disk):
    def later(step):
        return loss(step - 40)

    for disk, begin, end in ("first", 0, 40), ("second", 40, 80):
        run = start(store, job, disk, resume_step=begin)
        train(run, range(begin + 1, end + 1), later)
        assert run.finish("failed")
    with start(store, job, last_disk, resume_step=75, stop=[Plateau("loss", "min", 35)]) as run:
        assert stops_at(run, 76, later) == 105


def test_no_rule_fires_on_an_old_point_that_stands_in_for_the_last(store, job):
    class TooHigh:
        metric = "loss"

        def check(self, point):
            return "too high" if point.value > 0.5 else None

    run = start(store, job, "first")
    train(run, range(1, 61), lambda step: 1 / step)
    assert run.finish("terminated")
    with start(store, job, "second", resume_step=50, stop=[TooHigh()]) as run:
        assert run.flush() and not run.should_stop()


@pytest.mark.parametrize("name, steps", [("test/accuracy", [1, 2, 3]), ("loss", [0, 60])])
def test_a_restart_that_only_evaluates_erases_nothing(store, job, name, steps):
    for disk, trained in ("first", range(1, 61)), ("second", ()):
        with start(store, job, disk) as run:
            train(run, trained)
            for step in steps:
                run.log(name, 0.9, step)
    assert read(store, job).metrics["loss"].min == 0.1


def test_an_attempt_that_trains_steps_again_supersedes_them_undeclared(store, job):
    for disk, steps in ("first", range(1, 61)), ("second", range(41, 46)):
        run = start(store, job, disk)
        train(run, steps, lambda step: 1 / step)
        assert run.finish("terminated")
    assert start(store, job, "third", resume_step=45).finish()
    summary = read(store, job).metrics["loss"]
    assert (summary.min, summary.min_step) == (1 / 45, 45)
    assert summary.count == 45


def test_omitted_steps_that_count_from_one_again_are_reported(store, job, warnings_):
    first_attempt(store, job)
    with start(store, job, "second", resume_step=60) as run:
        run.log("loss", 0.5)
    (warning,) = warnings_()
    assert "the steps of 'loss' count from 1 again" in warning


@pytest.mark.parametrize("by_export", [False, True])
@pytest.mark.parametrize("fate, checkpoint", [("terminated", 60), ("killed", 70)])
def test_a_replacement_whose_clock_is_behind_wins_after_an_outage(
    store, job, fate, checkpoint, by_export
):
    first_attempt(store, job)
    script = """
        import os, sys, mlmetrics
        run = mlmetrics.init(sys.argv[1], "r", dir="second", sinks=[sys.argv[2]], resume_step=60)
        for step in range(61, 76):
            run.log("loss", 0.5, step)
        run.flush(30) if sys.argv[3] == "killed" else run.finish("terminated", timeout=30)
        os._exit(0)
    """
    run_script(script, job, store.sink, fate)
    with Proxy(store.url) as proxy, ago(60):
        proxy.fault = 503, {}, "starting"
        sinks = [] if by_export else [f"{store.kind}={proxy.url}"]
        run = start(store, job, "third", resume_step=checkpoint, sinks=sinks)
        train(run, range(checkpoint + 1, 101))
        until(lambda: by_export or run.stats().sinks[0].last_error)
        proxy.fault = None
        assert run.finish(timeout=30)
    for disk in ["third", "second"] if by_export else ["second"]:
        assert main(["export", disk, "--to", store.sink]) == 0
        view = read(store, job)
        assert (view.state, view.metrics["loss"].count) == ("finished", 100)


def test_an_export_does_not_undo_a_later_attempt_that_went_back_to_an_older_checkpoint(store, job):
    for disk, checkpoint, state in ("first", 50, "finished"), ("second", 40, "failed"):
        run = start(store, job, disk, resume_step=checkpoint)
        train(run, [checkpoint + 1])
        assert run.finish(state)
    assert main(["export", "first", "--to", store.sink]) == 0
    assert read(store, job).state == "failed"


def test_an_older_attempt_that_arrives_last_completes_the_run(store, job, capsys):
    with ago(10):
        older = mlmetrics.Run(job, "r", dir="first")
    with start(store, job, "second", resume_step=50) as run:
        train(run, range(51, 56))
        assert run.flush()
        assert main(["show", store.url, "--job", job]) == 0
        assert "Partial: " in capsys.readouterr().out
        train(older, range(1, 61))
        older.finish("terminated")
        assert main(["export", "first", "--to", store.sink]) == 0
        train(run, range(56, 61))
    if store.kind == "remote-write":
        assert list(read(store, job).history("loss").steps) == list(range(1, 61))
    view = read(store, job)
    assert (view.state, view.metrics["loss"].count, view.metrics["loss"].min) == (
        "finished",
        60,
        0.1,
    )


def test_an_old_pod_that_has_overwritten_its_replacement_puts_that_back(store, job):
    def step_in_queries():
        if store.kind == "remote-write":
            return store.query(f'mlmetrics_step{{job="{job}"}}')[0]["value"][1]
        lines = requests.get(f"{store.url}/metrics", timeout=30).text.splitlines()
        return next(e for e in lines if e.startswith("mlmetrics_step{") and job in e).split()[-1]

    old = mlmetrics.Run(job, "r", dir="first", sinks=[store.sink])
    train(old, range(1, 61))
    assert old.flush()
    with start(store, job, "second", resume_step=50) as run:
        train(run, range(51, 101))
    before = read(store, job)
    train(old, [61])
    assert old.flush() and step_in_queries() == "61"
    assert old.finish("terminated") and step_in_queries() == "100"
    view = read(store, job)
    assert (view.state, view.metrics) == ("finished", before.metrics)
    if store.kind == "remote-write":
        assert list(view.history("loss").steps) == list(range(1, 101))


def test_a_budget_counts_the_earlier_attempt_but_not_the_gap(store, job):
    with ago(1000):
        run = start(store, job, "first", sinks=[])
    with ago(900):
        train(run, [1])
        run.finish("terminated")
    assert main(["export", "first", "--to", store.sink]) == 0
    for disk, seconds, stops in ("second", 500, False), ("third", 500, False), ("fourth", 99, True):
        with start(store, job, disk, resume_step=1, stop=[Budget(seconds=seconds)]) as run:
            assert run.flush()
            assert run.should_stop() is stops


def test_an_attempt_that_never_reached_the_store_takes_over_when_it_is_exported(store, job):
    first_attempt(store, job)
    with start(store, job, "second", resume_step=50, sinks=[]) as run:
        train(run, range(51, 101))
    assert mlmetrics.read("second").run("r").partial
    for disk in "second", "first", "second":
        assert main(["export", disk, "--to", store.sink]) == 0
        view = read(store, job)
        assert (view.state, view.metrics["loss"].count, view.metrics["loss"].min) == (
            *("finished", 100, 0.1),
        )


@pytest.mark.parametrize("state, lr", [("finished", 0.1), ("terminated", 0.2)])
def test_another_training_under_the_same_id_starts_over(store, job, state, lr, warnings_):
    first_attempt(store, job, state, params={"lr": 0.1})
    with start(store, job, "second", params={"lr": lr}) as run:
        train(run, range(1, 11))
    view = read(store, job)
    assert (view.metrics["loss"].count, view.metrics["loss"].min) == (10, loss(10))
    assert not view.partial and "is trained again" in warnings_()[0]


def test_training_goes_on_while_the_store_is_silent_and_nothing_is_overwritten(store, job):
    first_attempt(store, job)
    with Proxy(store.url) as proxy:
        proxy.fault = 503, {}, "starting"
        run = start(store, job, "second", resume_step=50, sinks=[f"{store.kind}={proxy.url}"])
        train(run, range(51, 101))
        until(lambda: proxy.seen)
        proxy.fault = None
        assert run.finish(timeout=30)
    assert (read(store, job).metrics["loss"].count, read(store, job).state) == (100, "finished")


def test_a_push_that_arrives_late_does_not_hide_the_newer_attempt(gateway):
    gateway.sink = f"pushgateway={gateway.url}"
    with Proxy(gateway.url) as proxy:
        first_attempt(gateway, "j", sinks=[f"pushgateway={proxy.url}"])
        late = [seen.body for seen in proxy.seen if seen.method == "PUT"][-1]
    with start(gateway, "j", "second", resume_step=50) as run:
        train(run, range(51, 101))

    def in_queries():
        lines = requests.get(f"{gateway.url}/metrics", timeout=30).text.splitlines()
        return [line.split()[-1] for line in lines if line.startswith("mlmetrics_step{")]

    assert in_queries() == ["100"]
    requests.put(f"{gateway.url}/metrics/job/j/run/r", late, timeout=30).raise_for_status()
    assert (read(gateway, "j").state, in_queries()) == ("finished", ["60"])
    assert main(["export", "first", "--to", gateway.sink]) == 0
    assert in_queries() == ["100"]
    assert main(["clean", gateway.url]) == 0
    assert requests.get(f"{gateway.url}/api/v1/metrics", timeout=30).json()["data"] == []


def test_wait_gives_a_preempted_run_time_to_start_again(store, job):
    first_attempt(store, job)
    reader, found = mlmetrics.read(store.url), []
    assert reader.wait("r", job).state == "terminated"
    assert reader.wait("r", job, retry_grace=0.1).state == "terminated"
    assert reader.wait("r", job, 0.1, retry_grace=60).state == "terminated"
    waiter = threading.Thread(target=lambda: found.append(reader.wait("r", job, retry_grace=60)))
    waiter.start()
    with start(store, job, "second", resume_step=60) as run:
        train(run, [61])
    waiter.join()
    assert (found[0].state, found[0].metrics["loss"].count) == ("finished", 61)
    with pytest.raises(ValueError, match="retry_grace"):
        reader.wait("r", job, retry_grace=-1)
    assert main(["watch", store.url, "--job", job, "--until-done", "--retry-grace", "60"]) == 0


def test_a_second_export_from_a_server_sends_only_what_is_new(store, job, capsys):
    def exported(*more):
        assert main(["export", store.url, "--job", job, "--to", "jsonl=out.jsonl", *more]) == 0
        sent = re.search(r"Sent (\d+) point", capsys.readouterr().err)
        return int(sent[1]) if sent else 0

    first_attempt(store, job)
    has_history = store.kind == "remote-write"
    assert [exported(), exported()] == [60 if has_history else 1, 0]
    with start(store, job, "first") as run:
        train(run, [61, 62])
    assert [exported(), exported()] == [2 if has_history else 1, 0]
    assert exported("--again") == (62 if has_history else 1)
    steps = [json.loads(line)["global_step"] for line in Path("out.jsonl").read_text().splitlines()]
    assert steps == (list(range(1, 63)) if has_history else [60, 62])
