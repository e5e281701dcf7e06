"""A saved cursor hides no point from a destination that lacks it."""

import shutil
from pathlib import Path

import pytest

import mlmetrics
from mlmetrics._util.files import load, store
from tests.support.cli import cli
from tests.support.faults import Proxy
from tests.support.servers import Prometheus, VictoriaMetrics


def record(job="job", **options):
    with mlmetrics.init(job, "a", **options) as run:
        for step in (1, 2, 3):
            run.log("loss", step, step)


@pytest.fixture(params=["journal", "table", "gateway"])
def source(request):
    """A location, and the number of its points."""
    if request.param == "table":
        Path("log.csv").write_text("step,loss\n1,1\n2,2\n3,3\n")
        return "log.csv", 3
    if request.param == "gateway":
        record(pushgateway=(url := request.getfixturevalue("gateway").url))
        return url, 1
    record()
    return ".mlmetrics", 3


def sent(location, sink):
    return cli("export", location, "--to", sink, "--json").json()[0]["delivered"]


@pytest.mark.parametrize("sink", ["jsonl=out/m.jsonl", "katib-file=out/m.log", "tensorboard=out"])
def test_files_that_are_deleted_emptied_or_replaced_get_everything(source, sink):
    location, points = source

    def overwrite(content):
        for path in filter(Path.is_file, Path("out").rglob("*")):
            path.write_bytes(content)

    losses = [lambda: shutil.rmtree("out"), lambda: overwrite(b"")]
    if not sink.startswith("tensorboard"):
        losses.append(lambda: overwrite(b'{"another": "program"}\n' * 500))
    for lose in [lambda: None, *losses]:
        lose()
        assert [sent(location, sink), sent(location, sink)] == [points, 0]
    Path("out").rename("moved")
    shutil.copytree("moved", "out")
    assert sent(location, sink) == 0


@pytest.fixture
def receiver():
    with Proxy(None) as proxy:
        proxy.fault = 204, {}, ""
        yield f"remote-write={proxy.url}/push"


@pytest.mark.parametrize(
    ("variable", "value"), [("HEADERS", "X-Scope-OrgID="), ("USERNAME", ""), ("TOKEN", "")]
)
def test_a_second_tenant_behind_one_url_gets_everything(receiver, monkeypatch, variable, value):
    record()
    delivered = []
    for tenant in "aabba":
        monkeypatch.setenv(f"MLMETRICS_REMOTE_WRITE_{variable}", value + tenant)
        delivered.append(sent(".mlmetrics", receiver))
    # A token may also have been renewed, so tokens share a cursor.
    assert delivered == [3, 0, 3, 0, 3 if variable == "TOKEN" else 0]


def test_a_run_that_resumes_with_a_renewed_token_repeats_nothing(receiver, monkeypatch):
    for token in ("first", "second"):
        monkeypatch.setenv("MLMETRICS_REMOTE_WRITE_TOKEN", token)
        with mlmetrics.init("job", "a", sinks=[receiver]) as run:
            run.log("loss", 1)
        assert run.stats().sinks[0].delivered == 1


def test_the_first_tenant_takes_over_the_cursor_that_all_once_shared(receiver, monkeypatch):
    record()
    sent(".mlmetrics", receiver)
    (path,) = Path(".mlmetrics").rglob("sent-*.json")
    store(path, {key: value for key, value in load(path).items() if key != "login"})
    for tenant, due in (("a", 0), ("b", 3)):
        monkeypatch.setenv("MLMETRICS_REMOTE_WRITE_HEADERS", f"X-Scope-OrgID={tenant}")
        assert sent(".mlmetrics", receiver) == due


def test_a_prometheus_that_was_wiped_gets_everything(tmp_path):
    record()
    with Prometheus(tmp_path / "server") as server:
        export = "export", ".mlmetrics", "--to", f"remote-write={server.url}"
        cli(*export)
        assert "Sent 0 points" in cli(*export).err
        server.stop()
        shutil.rmtree(server.directory / "data")
        server.start()
        assert "Sent 3 points" in cli(*export).err
        assert list(mlmetrics.read(server.url).run("a").history("loss").values) == [1, 2, 3]


def test_a_store_that_shows_points_late_is_not_taken_for_wiped(tmp_path):
    record()
    with VictoriaMetrics(tmp_path / "server") as server:
        export = "export", ".mlmetrics", "--to", f"remote-write={server.url}"
        cli(*export)
        assert "Sent 0 points" in cli(*export).err
