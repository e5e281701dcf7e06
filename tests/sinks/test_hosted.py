"""Remote write to, and reading from, stand-ins for Mimir, Thanos and Amazon's service."""

import hashlib
import hmac
import json
import os
import re

import pytest

import mlmetrics
from mlmetrics.cli import main
from mlmetrics.sinks import RemoteWrite
from tests.support import require
from tests.support.hosted import STORES, Endpoint, Store
from tests.support.remote import DAY, OUT_OF_ORDER, ago, assert_same, logged_ago, sink, stored
from tests.support.servers import Prometheus

# Words of the servers' errors, which quote a series' labels.
MISLEADING = "too far in the future, too old, out of order"


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    directory, retention = tmp_path_factory.mktemp("store"), "--storage.tsdb.retention.time=1y"
    with Prometheus(directory, retention, config=OUT_OF_ORDER % "200d") as server:
        assert mlmetrics.Run(dir=directory / "first", sinks=[sink(server)]).finish(timeout=60)
        yield server


def run_to(store, job="job", **arguments):
    return mlmetrics.Run(job, sinks=[RemoteWrite(store.write_url, interval=60)], **arguments)


def counts(run):
    [stats] = run.stats().sinks
    return stats.delivered, stats.given_up


@pytest.mark.parametrize(("limit", "most"), [("most_samples", 70), ("most_series", 7)])
def test_a_request_that_is_too_large_is_split_and_later_ones_are_smaller(
    prometheus, warnings_, limit, most
):
    with Store("thanos", prometheus) as store:
        setattr(store, limit, most)
        run = run_to(store, params={"lr": 0.1})
        for steps in (range(1, 101), range(101, 201)):
            before = len(store.requests)
            for step in steps:
                run.log_many({f"m{number}": step / 7 for number in range(10)}, step)
            assert run.flush(60)
        assert max(len(request.body) for request in store.requests[before:]) < 10_000
        assert run.finish(timeout=60)
    assert_same(prometheus, run)
    assert stored(prometheus, run) == 2000 and not warnings_()


def test_a_server_that_finds_everything_too_large_is_not_asked_for_each_point(
    prometheus, warnings_
):
    with Store("thanos", prometheus) as store:
        store.most_samples = 0
        run = run_to(store)
        for step in range(500):
            run.log_many({"a": 1, "b": 2}, step)
        assert not run.finish(timeout=60)
        assert counts(run) == (0, 1000) and len(store.requests) < 60
        assert "too large" in warnings_()[0]
        store.most_samples = 5000
        assert main(["export", ".mlmetrics", "--to", f"remote-write={store.write_url}"]) == 0
    assert_same(prometheus, run)


@pytest.mark.parametrize("can_query", [True, False])
@pytest.mark.parametrize("kind", STORES)
def test_what_a_refused_request_stored_is_counted_and_not_doubled(
    prometheus, warnings_, kind, can_query
):
    with Store(kind, prometheus) as store:
        store.can_query = can_query
        run = run_to(store, MISLEADING)
        for step in range(100):  # The first 37 are more than an hour old.
            with logged_ago(3600 + 50 * (36.5 - step)):
                run.log_many({"a": step, "b": step} if step % 2 else {"a": step}, step)
        assert not run.finish(timeout=60)
    assert counts(run) == (63 + 32, 37 + 18)
    assert stored(prometheus, run) == 63 + 32
    assert "older than the server accepts" in warnings_()[0]


def test_a_refusal_is_not_classified_by_the_words_of_a_label(prometheus, warnings_, monkeypatch):
    with Store("mimir", prometheus) as store:
        store.refused_metric = MISLEADING
        run = run_to(store)
        for step in range(10):
            run.log_many({MISLEADING: 1, "a": 2, "b": 3}, step)
        assert not run.finish(timeout=60)
    assert counts(run) == (20, 10) and stored(prometheus, run) == 20
    assert "series limit" in warnings_()[0] and "out_of_order_time_window" not in warnings_()[0]
    with ago(-120):
        assert set(mlmetrics.read(prometheus.url).run(run.run_id).metrics) == {"a", "b"}
    assert "lacks some series" in warnings_()[-1]


def test_no_label_is_longer_than_2048_bytes(prometheus):
    texts = {
        "han": "请翻译" * 240,
        "emoji": "🙂" * 1024,
        "escaped": '\x01"' * 500,
        "ascii": "x" * 1024,
    }
    params = {**texts, "listed": ["请" * 300] * 3, "fits": "请" * 682}
    with Store("mimir", prometheus) as store:
        run = run_to(store, params=params, labels={"team": texts["han"][:250]})
        assert run.finish(timeout=60)
        found = mlmetrics.read(store.write_url).run(run.run_id).params
    assert (found["ascii"], found["fits"]) == (params["ascii"], params["fits"])
    for key in ("han", "emoji", "escaped"):
        assert found[key].endswith("…") and params[key].startswith(found[key][:-1])
        assert 2035 < len(json.dumps(found[key], ensure_ascii=False).encode()) <= 2048


@pytest.mark.parametrize("sign", [{"warnings": ["receive-0: Unavailable"]}, {"isPartial": True}])
def test_a_partial_answer_is_an_error_until_the_store_is_back(prometheus, capsys, sign):
    with mlmetrics.Run(sinks=[sink(prometheus)]) as run:
        run.log("loss", 1)
    with Store("thanos", prometheus) as store:
        reader = mlmetrics.read(store.read_url)
        store.additions = sign
        with pytest.raises(ConnectionError, match="lacks data"):
            reader.runs()
        assert main(["doctor", "--prometheus", store.read_url]) == 1
        assert "lacks data" in capsys.readouterr().out
        store.additions = {"infos": ["harmless"], "isPartial": False}
        view = reader.run(run.run_id)
        store.additions = sign
        with pytest.raises(ConnectionError, match="lacks data"):
            view.history("loss")
        assert b"partial_response=false" in store.requests[-1].body


@pytest.mark.parametrize(("limit", "reach"), [(32, 418), (7, 96)])
def test_runs_and_histories_are_read_past_a_limit_on_a_querys_length(
    prometheus, warnings_, limit, reach
):
    job = f"limit-{limit}"
    with ago(70 * DAY), mlmetrics.Run(job, "old", sinks=[sink(prometheus)]) as run:
        run.log("loss", 1)
    with mlmetrics.Run(job, "long", sinks=[sink(prometheus)]) as run:
        for day in range(101):
            with logged_ago((100 - day) * DAY):
                run.log("loss", day, day)
    with Store("amazon", prometheus) as store:
        store.most_days = limit
        reader = mlmetrics.read(store.read_url)
        assert {view.run_id for view in reader.runs(job)} == {"old", "long"}
        before = len(store.requests)
        assert len(reader.runs(job)) == 2 and len(store.requests) - before <= 3
        for superseded in (False, True):
            history = reader.run("long", job).history("loss", superseded=superseded)
            assert [point.value for point in history] == list(range(101))
    [warning] = warnings_()
    assert f"only the runs of the last {reach} days" in warning


def is_signed(request, secret, region):
    """Signature Version 4, worked out apart from the library that signs."""
    match = re.fullmatch(
        rf"AWS4-HMAC-SHA256 Credential=KEY/(\d+/{region}/aps/aws4_request), "
        r"SignedHeaders=(\S+), Signature=(\w+)",
        request.headers.get("Authorization", ""),
    )
    if not match:
        return False
    scope, names, signature = match.groups()
    headers = "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";"))
    digest = hashlib.sha256(request.body).hexdigest()
    canonical = "\n".join([request.command, request.path, "", headers, names, digest])
    text = ["AWS4-HMAC-SHA256", request.headers["X-Amz-Date"], scope]
    text.append(hashlib.sha256(canonical.encode()).hexdigest())
    key = f"AWS4{secret}".encode()
    for part in [*scope.split("/"), "\n".join(text)]:
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex() == signature


@pytest.fixture
def amazon(prometheus, monkeypatch, isolated):
    require("botocore")
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    # No file of this machine is read, and no metadata service is asked.
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "KEY")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "right")
    monkeypatch.setenv("AWS_SESSION_TOKEN", "session-token")
    monkeypatch.setenv("MLMETRICS_REMOTE_WRITE_SIGV4_REGION", "eu-west-1")

    def answer(request):
        if is_signed(request, "right", "eu-west-1"):
            return store.answer(request)
        return 403, f"It should have signed {request.headers['X-Amz-Security-Token']}"

    with Store("amazon", prometheus) as store, Endpoint(answer) as front:
        yield front.url + store.write_path


def test_the_command_line_signs_what_it_writes_and_reads(prometheus, amazon, capsys):
    with mlmetrics.Run("signed") as run:
        run.log("loss", 0.25)
    assert main(["doctor", "--to", f"remote-write={amazon}"]) == 0
    assert main(["export", ".mlmetrics", "--to", f"remote-write={amazon}"]) == 0
    assert_same(prometheus, run)
    capsys.readouterr()
    assert main(["runs", amazon, "--job", "signed", "--json"]) == 0
    assert run.run_id in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "value", "said"),
    [
        ("AWS_SECRET_ACCESS_KEY", "wrong", "not authorised"),
        ("AWS_ACCESS_KEY_ID", "", "no AWS credentials"),
        ("MLMETRICS_REMOTE_WRITE_SIGV4_REGION", "1", "must be an AWS region"),
        ("MLMETRICS_REMOTE_WRITE_TOKEN", "both", "cannot be used with"),
    ],
)
def test_doctor_says_why_signing_fails(amazon, monkeypatch, capsys, name, value, said):
    monkeypatch.setenv(name, value)
    assert main(["doctor", "--to", f"remote-write={amazon}"]) == 1
    printed = capsys.readouterr().out
    assert said in printed and "session-token" not in printed
