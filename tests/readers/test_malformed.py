"""Journals, cursors and answers of the wrong shape or size cost no more than themselves."""

import json
from pathlib import Path

import pytest
import requests

import mlmetrics
from mlmetrics._formats.prometheus import query, schema
from mlmetrics._journal import format
from mlmetrics._net import http
from mlmetrics._util.files import MAX_STORED, load, store
from tests.fuzz.targets import answering, checksummed, note
from tests.support import logs
from tests.support.cli import cli
from tests.support.faults import Proxy

RUN = Path(".mlmetrics/job/bad")


@pytest.fixture(autouse=True)
def two_runs(isolated):
    for run_id in ("bad", "good"):
        with mlmetrics.init("job", run_id):
            for step in (1, 2, 3):
                mlmetrics.log("loss", step, step)


def counts():
    return {view.run_id: len(view.history("loss")) for view in mlmetrics.read().runs()}


def append(records):
    with (RUN / "0001.journal").open("ab") as file:
        file.write(records)


@pytest.mark.parametrize(
    "text", [b'{"typd":"end"}', b'{"type":"param","kex":"a","value":1}', b'{"type":"end"}', b"[1]"]
)
def test_a_garbled_note_without_a_checksum_costs_only_itself(text, warnings_):
    append(note(text))
    assert counts() == {"bad": 3, "good": 3}
    assert ["cut or damaged" in warning for warning in warnings_()] == [True]


def test_a_note_that_is_nested_too_deeply_is_passed_over():
    append(note(b"[" * 100_000))
    assert counts() == {"bad": 3, "good": 3}


def test_points_whose_name_is_lost_are_reported(warnings_):
    append(note(b'{"type":"name";') + format.pack_point(1e9, 1.0, 1, format.tag(format.POINT, 7)))
    assert counts() == {"bad": 3, "good": 3} and len(warnings_()) == 1


@pytest.mark.parametrize("change", [{"attempts": 5}, {"job": 5}, {"labels": {"a": [1]}}])
def test_a_run_of_the_wrong_shape_does_not_hide_the_others(change, warnings_):
    content = load(RUN / "run.json")
    (content if "attempts" in change else content["description"]).update(change)
    store(RUN / "run.json", content)
    assert counts() == {"good": 3}
    assert ["malformed" in warning for warning in warnings_()] == [True]
    with pytest.raises(ValueError, match="malformed"):
        mlmetrics.read().run("bad")


@pytest.mark.parametrize("size", [None, MAX_STORED + 1])
def test_a_deep_or_huge_checkpoint_is_replaced_by_the_journal(size, warnings_):
    with (RUN / "run.json").open("wb") as file:
        file.write(checksummed(b"[" * 100_000))
        file.truncate(size)
    assert counts() == {"bad": 3, "good": 3} and len(warnings_()) == 1


@pytest.mark.parametrize("content", [5, [], {"place": {"0001.journal": "x"}}, {"refused": [1]}])
def test_a_cursor_of_the_wrong_shape_starts_the_export_over(content):
    export = "export", RUN, "--to", "jsonl=out.jsonl"
    cli(*export)
    Path("out.jsonl").unlink()
    (cursor,) = RUN.glob("sent-*.json")
    store(cursor, content)
    assert "is not a cursor" in cli(*export).err
    assert logs.curves("out.jsonl") == {"loss": [(1, 1), (2, 2), (3, 3)]}


@pytest.mark.parametrize(
    "result", [[5], [{}], [{"metric": {"a": 1}, "value": [1, "1"]}], [{"metric": {}, "value": []}]]
)
def test_a_query_answer_of_the_wrong_shape_is_refused(result):
    api = query.Api(answering(json.dumps({"data": {"result": result}})))
    with pytest.raises(query.NotPrometheus):
        api.instant("up", timeout=1)


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (200, " " * 2**21, "larger than 1 MiB"),
        (200, "[" * 100_000, "did not answer as"),
        (200, '{"data": [5]}', "did not answer as"),
        (403, "no " * 2**20, "HTTP 403: no no"),
    ],
    ids=["huge", "deep", "no group", "long refusal"],
)
def test_a_bad_answer_is_refused_and_the_next_is_read(status, body, cause, gateway, monkeypatch):
    monkeypatch.setattr(http, "MAX_ANSWER", 2**20)
    with Proxy(gateway.url) as proxy:
        reader = mlmetrics.read(proxy.url)
        assert reader.runs() == []
        proxy.fault = status, {}, body
        with pytest.raises(ConnectionError, match=cause):
            reader.runs()
        proxy.fault = None
        assert reader.runs() == []


def test_a_deeply_nested_param_on_a_gateway_costs_only_its_run(gateway, warnings_):
    for run_id, value in (("bad", "[" * 100_000), ("good", "1")):
        text = f'{schema.STATE}{{state="finished"}} 1\n{schema.START} 1\n'
        text += f'{schema.PARAM}{{param="a",value="{value}"}} 1\n'
        url = gateway.url + schema.group_path("job", run_id)
        requests.put(url, text, timeout=10).raise_for_status()
    assert [view.run_id for view in mlmetrics.read(gateway.url).runs()] == ["good"]
    assert len(warnings_()) == 1
