"""What describes a run comes back from every sink that can be read, live or after an export."""

import json
from pathlib import Path

import pytest
import requests

import mlmetrics
from mlmetrics._core.handle import live_of
from mlmetrics._model import RunError
from tests.support import require, until
from tests.support.cli import cli
from tests.support.remote import scraping
from tests.support.runs import record
from tests.support.servers import Gateway, Prometheus, free_port

COMMIT = "0123456789abcdef0123456789abcdef01234567"
ERROR = RunError("ValueError", 'bad: "shape"\n{{ 损失 }} \\', 0)
# Labels may have the names of the fields.
LABELS = {"name": "mine", "objective": "mine", "rank": "7", "field": "x", "commit": "mine"}
EXPECTED = {
    "state": "failed",
    "name": "=wide, “net”",
    "note": "0.50",
    "objective": ("coco/mAP@.5:.95", "max"),
    "error": ERROR,
    "rank": 0,
    "total_steps": 100,
    "provenance": {"git.commit": COMMIT},
    "params": {"lr": 0.1},
    "labels": LABELS,
}


def described(view):
    return {key: getattr(view, key) for key in EXPECTED}


def begin(job, *sinks):
    given = {key: EXPECTED[key] for key in ("name", "objective", "total_steps", "params", "labels")}
    run = mlmetrics.Run(job, "a", sinks=sinks, **given)
    run.describe(note=EXPECTED["note"])
    live_of(run).backend.journal.note(
        "provenance", values={"git.commit": COMMIT, "host": "private"}
    )
    run.log("loss", 0.5, 1)
    assert run.flush(60)
    return run


def fail(run, error=ERROR):
    live_of(run).backend.journal.note_error(error)
    assert run.finish("failed", timeout=60)


@pytest.fixture(autouse=True)
def no_other_provenance(monkeypatch):
    monkeypatch.setenv("MLMETRICS_PROVENANCE", "0")


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    directory, address = tmp_path_factory.mktemp("servers"), f"127.0.0.1:{free_port()}"
    with (
        Gateway(directory / "gateway") as gateway,
        Prometheus(directory / "prometheus", config=scraping(address)) as prometheus,
    ):
        yield gateway, prometheus, address


@pytest.fixture(params=["pushgateway", "remote-write", "jsonl", "mlflow"])
def store(request, servers, monkeypatch):
    """A sink, and the location that reads it."""
    kind = request.param
    if kind == "mlflow":
        require("mlflow")
        monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    urls = {"pushgateway": servers[0].url, "remote-write": servers[1].url}
    location = urls.get(kind, {"jsonl": "out.jsonl", "mlflow": "mlruns"}.get(kind))
    return f"{kind}={location}", location


def test_it_comes_back_and_follows_later_changes(store):
    sink, location = store
    fail(begin("live", sink))
    assert described(mlmetrics.read(location).run("a", "live")) == EXPECTED
    mlmetrics.read().annotate("a", name="", note="looked at")
    cli("export", ".mlmetrics", "--to", sink)
    changed = {**EXPECTED, "name": None, "note": "looked at"}
    assert described(mlmetrics.read(location).run("a", "live")) == changed
    record("a", job="live", sinks=[sink])
    resumed = {**changed, "state": "finished", "error": None, "provenance": None}
    assert described(mlmetrics.read(location).run("a", "live")) == resumed


def test_it_survives_an_export_from_one_store_to_another(store):
    sink, location = store
    fail(begin("exported"))
    cli("export", ".mlmetrics", "--to", sink)
    cli("export", location, "--job", "exported", "--to", "jsonl=again.jsonl")
    assert described(mlmetrics.read("again.jsonl").run("a")) == EXPECTED


def test_a_run_whose_earlier_attempt_is_lost_stays_partial(store):
    sink, location = store
    with mlmetrics.Run("partial", "a", sinks=[sink], resume_step=5) as run:
        run.log("loss", 0.3, 6)
    assert mlmetrics.read(location).run("a", "partial").partial


def test_it_comes_back_from_event_files():
    fail(begin("job", "tensorboard=board"))
    assert described(mlmetrics.read("board/job/a").run("a")) == EXPECTED
    mlmetrics.read().annotate("a", name="renamed")
    record("b", name="another")
    for _ in range(2):
        cli("export", ".mlmetrics", "--to", "tensorboard=board")
    view = mlmetrics.read("board/job", each=True).run("a")
    assert (view.name, view.state, view.metrics["loss"].count) == ("renamed", "failed", 1)
    assert len(list(Path("board/job/a").iterdir())) == 2
    assert [view.name for view in mlmetrics.read("board").runs()] == ["renamed", "another"]


def test_only_a_run_that_was_stored_without_a_rank_has_it_read_off_its_id(store, monkeypatch):
    sink, location = store
    record("lora.rank8", job="ranks", sinks=[sink])
    Path("logs").mkdir()
    Path("logs/table.csv").write_text("job,run,step,loss\nranks,table.rank4,1,0.5\n")
    assert mlmetrics.read("logs").run("table.rank4").rank is None
    cli("export", "logs", "--to", sink)
    with monkeypatch.context() as as_released:
        as_released.setattr("mlmetrics._formats.description.encode", lambda run: {})
        as_released.setattr("mlmetrics.sinks._jsonl.Jsonl._describe", lambda *given: None)
        as_released.setattr("mlmetrics._journal.description._FIELDS", ())
        record("old.rank2", job="ranks", sinks=[sink])
    ranks = {view.run_id: view.rank for view in mlmetrics.read(location).runs("ranks")}
    assert ranks == {"lora.rank8": 0, "table.rank4": 0, "old.rank2": 2}
    assert [view.rank for view in mlmetrics.read().runs()] == [0, 2]


def test_json_lines_tell_a_live_run_from_an_ended_or_a_lost_one(monkeypatch):
    run = begin("job", "jsonl=out.jsonl")
    reader = mlmetrics.read("out.jsonl")
    with pytest.raises(LookupError, match="are running"):
        reader.best("loss", "min")
    monkeypatch.setenv("MLMETRICS_IDLE_TIMEOUT", "0.001")
    until(lambda: mlmetrics.read("out.jsonl").run("a").state == "lost")
    fail(run)
    assert reader.run("a").error == ERROR


def test_it_comes_back_from_a_scrape(servers):
    _, prometheus, address = servers
    with mlmetrics.Run("scraped", "keeps the server up", sinks=[f"scrape={address}"]):
        fail(begin("scraped", f"scrape={address}"))
        until(lambda: prometheus.query('mlmetrics_run_info{job="scraped",error!=""}'))
        assert described(mlmetrics.read(prometheus.url).run("a", "scraped")) == EXPECTED
        assert "private" not in requests.get(f"http://{address}/metrics", timeout=60).text


def test_a_label_named_error_stays_and_long_text_is_cut_to_what_stores_take(servers):
    url = servers[0].url
    run = mlmetrics.Run("long", "a", labels={"error": "mine"}, pushgateway=url)
    run.describe(note="损" * 5000)
    fail(run, RunError("OSError", "😀" * 1000, 5))
    view = mlmetrics.read(url).run("a", "long")
    assert (view.labels, view.error.type, view.error.step) == ({"error": "mine"}, "OSError", 5)
    assert view.note == "损" * 681 + "…"


def test_it_is_in_a_data_frame_and_comes_back_from_csv():
    fail(begin("job"))
    Path("runs.csv").write_text(cli("runs", "--csv").out, encoding="utf-8")
    error = RunError(ERROR.type, ERROR.message, 0)
    assert described(mlmetrics.read("runs.csv").run("a")) == {**EXPECTED, "error": error}
    require("pandas")
    row = mlmetrics.read().to_pandas().iloc[0]
    assert (row["objective"], row["label.objective"]) == ("coco/mAP@.5:.95:max", "mine")
    assert (row["total_steps"], row["commit"], row["error_step"]) == (100, COMMIT, 0)


def test_json_lines_stay_points_and_are_read_without_the_file_of_runs(warnings_):
    fail(begin("job", "jsonl=out.jsonl"))
    assert [json.loads(line)["name"] for line in Path("out.jsonl").read_text().splitlines()] == [
        "loss"
    ]
    with open("out.jsonl.runs", "a") as file:
        file.write('[]\n{"job": "job", "run_id": "a", "state": "finished"}\n{"job": "jo')
    assert described(mlmetrics.read("out.jsonl").run("a")) == EXPECTED
    record("b", name="after the damage", sinks=["jsonl=out.jsonl"])
    assert mlmetrics.read("out.jsonl").run("b").name == "after the damage"
    Path("out.jsonl.runs").unlink()
    assert mlmetrics.read("out.jsonl").run("a").name is None
    Path("out.jsonl.runs").mkdir()
    record("c", sinks=["jsonl=out.jsonl"])
    assert ["out.jsonl.runs cannot be written" in warning for warning in warnings_()] == [True]
    assert mlmetrics.read("out.jsonl").run("c").metrics["loss"].count == 3
