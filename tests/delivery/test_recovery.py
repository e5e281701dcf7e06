"""A run that starts again on an empty disk carries on from its store."""

import json
import threading

import pytest
import requests

import mlmetrics
from mlmetrics.cli import main
from mlmetrics.stop import Budget, Plateau
from tests.support import pairs, until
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
    for view in read(store, job), mlmetrics.read("second").run("r"):
        summary = view.metrics["loss"]
        assert (summary.count, summary.min, summary.min_step, summary.step) == (100, 0.1, 30, 100)
        assert (view.state, view.params, view.partial) == ("finished", {"lr": 0.1}, True)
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


def test_a_second_export_from_a_server_sends_only_what_is_new(store, job):
    def exported(*more):
        assert main(["export", store.url, "--job", job, "--to", "jsonl=out.jsonl", *more]) == 0
        with open("out.jsonl") as file:
            rows = list(map(json.loads, file))
        return [row["global_step"] for row in rows]

    first_attempt(store, job)
    has_history = store.kind == "remote-write"
    expected = list(range(1, 61)) if has_history else [60]
    assert exported() == exported() == expected
    with start(store, job, "first") as run:
        train(run, [61, 62])
    expected += [61, 62] if has_history else [62]
    assert exported() == exported() == expected
    assert exported("--again")[len(expected) :] == (expected if has_history else [62])
