import math
import shutil
import time
from contextlib import ExitStack
from operator import attrgetter

import pytest
import requests

import mlmetrics
from mlmetrics._formats.prometheus import pages, remote_write, schema
from mlmetrics._formats.prometheus.schema import group_path
from mlmetrics.sinks import RemoteWrite
from tests.support import pairs, until
from tests.support.cli import cli
from tests.support.faults import Proxy
from tests.support.remote import (
    DAY,
    OUT_OF_ORDER,
    ago,
    assert_same,
    assert_same_state,
    exact,
    export,
    logged_ago,
    scraping,
    sink,
)
from tests.support.servers import Gateway, Prometheus, VictoriaMetrics, free_port

TEXTS = [
    'a"} or vector(1) or {b="',
    "back\\slash\\",
    ".*",
    "a.b",
    "a|b",
    "aXb",
    "line\nbreak\ttab",
    "损失 \U0001f600 \ufffd é",
    " {[(^$+?)]} %s #",
    "nul\0",
]


@pytest.fixture(scope="module")
def scraped_gateway(tmp_path_factory):
    with Gateway(tmp_path_factory.mktemp("gateway")) as server:
        yield server


@pytest.fixture(scope="module")
def scrape_address():
    return f"127.0.0.1:{free_port()}"


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory, scraped_gateway, scrape_address):
    config = scraping(scraped_gateway.address, scrape_address) + OUT_OF_ORDER % "30d"
    with Prometheus(tmp_path_factory.mktemp("prometheus"), config=config) as server:
        yield server


@pytest.fixture(scope="module")
def victoria(tmp_path_factory):
    with VictoriaMetrics(tmp_path_factory.mktemp("victoria")) as server:
        yield server


@pytest.fixture
def job(request, monkeypatch):
    """Tests share the servers, so each has a job of its own."""
    monkeypatch.setenv("MLMETRICS_JOB", request.node.name)
    return request.node.name


def train(run, steps):
    for step in steps:
        run.log_many({"loss": 1 / step, "accuracy": 1 - 1 / step}, step)


def scraped(prometheus, run, state):
    selected = f'mlmetrics_run_state{{run="{run.run_id}",via="",state="{state}"}}'
    return until(lambda: prometheus.query(f"{selected} == 1"))


def settled(victoria, job, count):
    """Once it shows that many ended runs."""
    reader = mlmetrics.read(victoria.url)

    def views():
        victoria.show_all()
        found = [view for view in reader.runs(job) if view.state != "running"]
        return len(found) == count and found

    return until(views)


def test_runs_have_their_states_params_and_labels(prometheus, job):
    params = {"lr": 1e-3, "layers": [64, 32], "name": "", "warm": None, "opt": {"nesterov": True}}
    runs = []
    for count, state in enumerate(["finished", "failed", "terminated", None], 2):
        run = mlmetrics.Run(params=params, labels={"Team": "vision"}, sinks=[sink(prometheus)])
        train(run, range(1, count))
        if state is None:
            run.stop("it has converged")
        assert run.finish(state, timeout=60)
        runs.append(run)
    reader = mlmetrics.read(prometheus.url)
    assert [view.run_id for view in reader.runs(job)] == [run.run_id for run in runs]
    for run in runs:
        assert_same(prometheus, run)
    assert reader.best("loss", "min", job).stop_reason == "it has converged"
    with pytest.raises(KeyError, match=runs[0].run_id):
        reader.run("absent", job)
    with pytest.raises(KeyError, match="'accuracy', 'loss'"):
        reader.run(runs[0].run_id).history("los")


def test_a_view_stays_as_it_was_and_the_reader_follows_the_run(prometheus, job):
    reader = mlmetrics.read(prometheus.url)
    run = mlmetrics.Run(sinks=[sink(prometheus)])
    with logged_ago(10):
        train(run, range(1, 11))
        assert run.flush(60)
        early = reader.run(run.run_id)
        train(run, range(11, 21))
    assert run.finish(timeout=60)
    assert (early.state, len(early.history("loss"))) == ("running", 10)
    late = reader.wait(run.run_id, timeout=60)
    assert (late.state, len(late.history("loss"))) == ("finished", 20)


def test_a_run_whose_heartbeat_has_ceased_is_lost(prometheus, job):
    run = mlmetrics.Run(sinks=[sink(prometheus)])
    assert run.flush(60)
    reader = mlmetrics.read(prometheus.url)
    assert reader.run(run.run_id).state == "running"
    with ago(-60):
        assert reader.run(run.run_id).state == "lost"
    assert run.finish(timeout=60)


def resume_twice(server):
    with mlmetrics.Run(run_id="r", params={"lr": 0.1}, sinks=[sink(server)]) as run:
        run.log("late_start", math.nan, 1)
        train(run, range(1, 21))
        run.log_many({"late_start": 3.0, "gone": 1.0}, 15)
    with mlmetrics.Run(run_id="r", resume_step=10, sinks=[sink(server)]) as run:
        train(run, range(11, 14))
    with mlmetrics.Run(run_id="r", params={"lr": 0.2}, resume_step=12, sinks=[sink(server)]) as run:
        run.log("loss", 9.0, 13)
    return run


def assert_resumed(view):
    assert [point.step for point in view.history("loss")] == list(range(1, 14))
    assert len(view.history("loss", superseded=True)) == 24
    assert view.params == {"lr": 0.2}
    assert view.metrics.keys() == {"loss", "accuracy", "late_start"}
    assert math.isnan(view.metrics["late_start"].last) and view.metrics["late_start"].min is None
    assert [attempt.resume_step for attempt in view.attempts] == [None, 10, 12]


def test_resumes_are_read_from_remote_write_alone(prometheus, job):
    view = assert_same(prometheus, resume_twice(prometheus))
    assert_resumed(view)
    assert view.attempts == mlmetrics.read().run("r").attempts


def test_resumes_are_read_from_victoriametrics(victoria, job):
    resume_twice(victoria)
    assert_resumed(*settled(victoria, job, 1))


def test_an_id_used_again_without_its_journal_carries_on(prometheus, job):
    for steps in range(1, 6), range(6, 9):
        shutil.rmtree(".mlmetrics", ignore_errors=True)
        with mlmetrics.Run(run_id="r", sinks=[sink(prometheus)]) as run:
            train(run, steps)
    view = mlmetrics.read(prometheus.url).run("r", job)
    assert [point.step for point in view.history("loss")] == list(range(1, 9))
    assert [point.step for point in view.history("loss", superseded=True)] == list(range(1, 9))


@pytest.mark.parametrize("kind", ["prometheus", "victoria"])
def test_names_and_ids_stay_text(request, kind):
    server, job = request.getfixturevalue(kind), "".join(TEXTS)
    for index, text in enumerate(TEXTS):
        with mlmetrics.Run(job, text, params={text: text}, sinks=[sink(server)]) as run:
            run.log_many({name: 100 * index + at for at, name in enumerate(TEXTS)}, 1)
    reader = mlmetrics.read(server.url)
    views = settled(server, job, len(TEXTS)) if kind == "victoria" else reader.runs(job)
    assert sorted(view.run_id for view in views) == sorted(TEXTS)
    for index, text in enumerate(TEXTS):
        view = reader.run(text, job)
        assert view.params == {text: text}
        assert pairs(view.history(text)) == [(1, 101 * index)]


def test_victoriametrics_keeps_steps_and_what_is_not_finite(victoria, job):
    steps = [1, 10**12 + 1, 2**53 - 1, 2**53, -(2**53) + 1, 10**15, 7]
    values = [1.5, math.inf, -math.inf, math.nan, 0.25, 0.0, math.nan]
    with mlmetrics.Run(sinks=[sink(victoria)]) as run:
        for step, value in zip(steps, values, strict=True):
            run.log("odd", value, step)
    [view] = settled(victoria, job, 1)
    assert exact(view.history("odd")) == list(zip(steps, map(repr, values), strict=True))
    assert (view.metrics["odd"].min_step, view.metrics["odd"].count) == (10**15, 7)


def test_a_run_has_not_ended_while_victoriametrics_shows_only_part_of_it(victoria, job):
    run = mlmetrics.Run(sinks=[sink(victoria)])
    train(run, range(1, 5))
    assert run.flush(60)
    reader = mlmetrics.read(victoria.url)
    until(lambda: victoria.show_all() or reader.runs(job))
    run.log("test/accuracy", 0.5)
    assert run.finish(timeout=60)
    assert reader.wait(run.run_id, job, timeout=120).metrics["test/accuracy"].last == 0.5


def test_a_long_history_is_read_in_pages(prometheus, job, monkeypatch):
    monkeypatch.setattr(pages, "PAGE", 500)
    with mlmetrics.Run() as run:
        for days in (20, 3, 0.001):
            with logged_ago(days * DAY):
                train(run, range(1, 1501))
    assert export(prometheus) == 0
    sizes, raw = [], pages.query.Api.raw

    def measured(*args, **options):
        found = raw(*args, **options)
        sizes.append(sum(len(series.times) for series in found))
        return found

    monkeypatch.setattr(pages.query.Api, "raw", measured)
    assert len(assert_same(prometheus, run).history("loss")) == 4500
    assert max(sizes) <= 2 * 500


def test_ended_runs_are_fetched_together_and_once(prometheus, job):
    for _ in range(12):
        assert mlmetrics.Run(sinks=[sink(prometheus)]).finish(timeout=60)
    with Proxy(prometheus.url) as proxy:
        reader = mlmetrics.read(proxy.url)
        assert len(reader.runs(job)) == 12
        assert len(proxy.seen) <= 6
        proxy.seen.clear()
        assert len(reader.runs(job)) == 12
        assert len(proxy.seen) == 3


def test_best_lets_the_store_rank_and_agrees_with_the_journals(prometheus, job, warnings_):
    def train(run_id, values, state="finished", **options):
        run = mlmetrics.Run(job, run_id, objective=("score", "min"), **options)
        for step, value in enumerate(values, options.get("resume_step", 0) + 1):
            run.log("score", value, step)
        run.finish(state)

    for number in range(30):
        train(f"r{number}", [50 + number, 10 + number, 60 - number])
    for number in range(9):  # They fill the first shortlist, and none of them may win.
        train(f"failed{number}", [number - 20], "failed")
    train("superseded", [40, -30], "terminated")
    train("superseded", [45], resume_step=1)
    assert export(prometheus, "--job", job) == 0
    local = mlmetrics.read()
    for options in {}, {"by": "last"}, {"mode": "max"}, {"metric": "score", "states": "failed"}:
        best = mlmetrics.read(prometheus.url).best(job=job, **options)
        assert (best.run_id, best.metrics) == attrgetter("run_id", "metrics")(local.best(**options))
    with Proxy(prometheus.url) as proxy:
        assert mlmetrics.read(proxy.url).best("score", "max", job).run_id == "r29"
        assert not any(b"r15" in seen.body for seen in proxy.seen)
    train("gap", [30], resume_step=9, dir="empty", sinks=[sink(prometheus)])
    assert mlmetrics.read(prometheus.url).best(job=job).run_id == "r0"
    assert "gap is partial" in warnings_()[-1]


def test_a_run_that_is_both_scraped_and_written_is_shown_once(prometheus, scraped_gateway, job):
    with mlmetrics.Run(pushgateway=scraped_gateway.url, sinks=[sink(prometheus)]) as run:
        train(run, range(1, 11))
        assert run.flush(60)
        scraped(prometheus, run, "running")
        train(run, range(11, 21))
    scraped(prometheus, run, "finished")
    assert len(mlmetrics.read(prometheus.url).runs(job)) == 1
    assert run.stats().sinks[1].given_up == 0
    assert_same(prometheus, run)


def test_a_gateways_end_counts_once_remote_write_has_given_up(prometheus, scraped_gateway, job):
    reader = mlmetrics.read(prometheus.url)
    with Proxy(prometheus.url) as proxy:
        sinks = [RemoteWrite(proxy.url, interval=60)]
        run = mlmetrics.Run(pushgateway=scraped_gateway.url, sinks=sinks)
        assert run.flush(60)
        proxy.fault = 503, {"Retry-After": 500}, "not now"
        train(run, range(1, 11))
        assert not run.finish(timeout=60)
    scraped(prometheus, run, "finished")
    assert reader.run(run.run_id).state == "running"  # Its points may yet come.
    with ago(-600):
        assert reader.run(run.run_id).state == "finished"


def test_a_scraped_gateway_gives_the_state_also_after_its_group_is_gone(
    prometheus, scraped_gateway, job
):
    run = mlmetrics.Run(params={"lr": 0.1}, labels={"team": "a"}, pushgateway=scraped_gateway.url)
    train(run, range(1, 11))
    assert run.flush(60)
    scraped(prometheus, run, "running")
    reader = mlmetrics.read(prometheus.url)
    with ago(-120):  # Silence is measured up to the scrape.
        assert reader.run(run.run_id).state == "running"
    run.log_params({"lr": 0.2})
    run.log("loss", math.nan)
    assert run.finish(timeout=60)
    local = mlmetrics.read().run(run.run_id)
    view = reader.wait(run.run_id, timeout=60)
    assert_same_state(view, local)
    with pytest.raises(LookupError, match="remote-write"):
        view.history("loss")

    requests.delete(scraped_gateway.url + group_path(job, run.run_id), timeout=60)
    until(lambda: not prometheus.query(f'mlmetrics_run_info{{run="{run.run_id}"}}'))
    assert_same_state(mlmetrics.read(prometheus.url).run(run.run_id), local)
    cli("export", prometheus.url, "--job", job, "--to", "jsonl=last.jsonl")
    with open("last.jsonl") as lines:
        assert sum("accuracy" in line for line in lines) >= 1


def test_the_scrape_sink_is_read_through_prometheus(prometheus, scrape_address, job):
    with mlmetrics.Run(labels={"team": "a"}, sinks=[f"scrape={scrape_address}"]) as run:
        train(run, range(1, 11))
        assert run.flush(60)
        until(lambda: prometheus.query(f'mlmetrics_step{{run="{run.run_id}"}} == 10'))
        view = mlmetrics.read(prometheus.url).run(run.run_id)
        assert_same_state(view, mlmetrics.read().run(run.run_id))


def test_a_run_that_was_last_scraped_days_ago_is_found(prometheus, job):
    with ago(9 * DAY), mlmetrics.Run(params={"lr": 0.1}) as run:
        train(run, range(1, 11))
    local = mlmetrics.read().run(run.run_id)
    # What a scrape would have stored, a day after the run had ended.
    target = {"job": job, "run": run.run_id, "instance": "node-1:9400"}
    then = int((time.time() - 8 * DAY) * 1000)
    columns, samples = schema.encode(local)
    for family, names, values in columns:
        samples += (
            schema.Sample(family, {"metric": n}, v) for n, v in zip(names, values, strict=True)
        )
    named = [remote_write.labels(family, {**labels, **target}) for family, labels, _ in samples]
    series = remote_write.singles(named, then, [sample.value for sample in samples])
    requests.post(prometheus.write_url, remote_write.request(series), timeout=60).raise_for_status()
    assert_same_state(mlmetrics.read(prometheus.url).run(run.run_id), local)


def test_a_scrape_without_honor_labels_is_read_all_the_same(tmp_path, gateway, warnings_):
    with ExitStack() as stack:
        config = scraping(gateway.address, honor=False)
        server = stack.enter_context(Prometheus(tmp_path / "server", config=config))
        run = stack.enter_context(mlmetrics.Run(pushgateway=gateway.url))
        scraped(server, run, "running")
        for job in None, run.job:
            [view] = mlmetrics.read(server.url).runs(job)
            assert (view.job, view.run_id, view.labels) == (run.job, run.run_id, {})
    assert not warnings_()
