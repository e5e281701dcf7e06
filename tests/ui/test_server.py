"""What the server answers, and what it refuses."""

import math
import socket
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import requests

import mlmetrics
from tests.support import need, until
from tests.support.browser import served
from tests.support.cli import cli, start_cli
from tests.support.servers import Prometheus, free_port


@contextmanager
def opened(*args, **options):
    """The server's root, and a client that has opened the printed URL as a browser does."""
    with served(*args, **options) as printed, requests.Session() as client:
        yield client.get(printed).url, client


@pytest.fixture(scope="module")
def server(sweep):
    with opened(sweep) as both:
        yield both


def test_it_listens_on_loopback_and_answers_nobody_without_the_token(server):
    url, client = server
    port = urlsplit(url).port
    assert url == f"http://127.0.0.1:{port}/"
    need("psutil")
    import psutil

    sockets = (s for p in psutil.Process().children() for s in p.net_connections())
    assert [s.laddr.ip for s in sockets if s.status == "LISTEN" and s.laddr.port == port] == [
        "127.0.0.1"
    ]
    for path in ("", "api/runs", "api/run?id=sweep/crashed", "static/main.js", "?token="):
        assert requests.get(url + path).status_code == 403, path
        assert client.get(url + path).status_code == 200, path


def test_it_only_reads_and_serves_only_its_own_files(server, sweep):
    url, client = server
    [(_, token)] = client.cookies.items()

    def files():
        return {path: path.stat().st_mtime_ns for path in sweep.rglob("*")}

    before = files()
    for method in ("POST", "PUT", "DELETE"):
        assert requests.request(method, f"{url}api/runs").status_code == 405
    for path in (
        "/static/../_server.py",
        "/static/%2e%2e/_server.py",
        "/static/types.d.ts",
        "/api/",
    ):
        connection = HTTPConnection(urlsplit(url).netloc)
        connection.request("GET", f"{path}?token={token}")
        assert connection.getresponse().status == 404, path
        connection.close()
    assert "no run" in client.get(f"{url}api/run", {"id": "../sweep/crashed"}).json()["error"]
    assert client.get(f"{url}api/curves", {"name": "val/loss", "run": "sweep/crashed"}).json()[
        "lines"
    ]
    assert "default-src 'none'" in client.get(url).headers["Content-Security-Policy"]
    assert files() == before


@pytest.mark.parametrize(
    ("question", "text"),
    [
        ("runs?mode=up", "'up'"),
        ("runs?by=worst", "'worst'"),
        ("compare?metric=absent", "no metric 'absent'"),
        ("compare?over=absent", "no param 'absent'"),
        ("curves?name=val/loss&smooth=1", "from 0 to below 1"),
        ("curves?name=val/loss&start=nan&stop=1", "start must be a number"),
        ("curves?name=val/loss" + "&run=r" * 101, "at most 100 runs"),
        ("diff?id=sweep/crashed", "two runs"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_question_is_told_why(server, question, text):
    url, client = server
    assert text in client.get(f"{url}api/{question}").json()["error"]


def test_the_printed_url_opens_the_page_on_any_address(sweep):
    with served(sweep, "--host", "127.0.0.2") as url:
        base, _, token = url.partition("?token=")
        assert base.startswith("http://127.0.0.2:") and len(token) >= 32
        for path in ("", "api/runs", "static/main.js", "?token=wrong", "?token=é"):
            assert requests.get(base + path).status_code == 403
        with requests.Session() as session:
            answer = session.get(url)
            assert (answer.status_code, answer.url) == (200, base)
            assert "HttpOnly" in answer.history[0].headers["Set-Cookie"]
            assert session.get(f"{base}api/runs").json()["total"] == 20


def test_a_token_can_be_set(sweep):
    with served(sweep, "--where", "lr<0.1", env={"MLMETRICS_UI_TOKEN": "a b&c"}) as url:
        assert url.endswith("/?token=a%20b%26c#where=lr%3C0.1")
        assert requests.get(url.partition("?")[0]).status_code == 403
        assert requests.get(url).status_code == 200


def test_a_source_s_credentials_stay_in_the_server(gateway):
    with mlmetrics.init("job", "r", pushgateway=gateway.url):
        mlmetrics.log("loss", 1.0)
    locations = (f"http://me:hunter2@127.0.0.1:{port}" for port in (gateway.port, free_port()))
    env = {"MLMETRICS_PUSHGATEWAY_HEADERS": "X-Key=hunter2"}
    with opened(*locations, env=env) as (url, client):
        questions = ("runs", "csv", "run?id=job/r", "curves?name=loss&run=job/r", "compare")
        answers = [client.get(f"{url}api/{question}") for question in questions]
    assert answers[0].json()["total"] == len(answers[0].json()["errors"]) == 1
    assert not [answer.url for answer in answers if "hunter2" in answer.text]


def test_the_table_outlasts_an_outage_of_the_store_that_has_the_histories(tmp_path):
    with Prometheus(tmp_path / "prometheus") as store:
        with mlmetrics.init("job", "r", sinks=[f"remote-write={store.write_url}"]):
            for step, loss in enumerate((1.0, math.nan, math.nan), 1):
                mlmetrics.log("loss", loss, step=step)
        with opened(store.url) as (url, client):

            def table():
                return client.get(f"{url}api/runs").json()

            assert table()["rows"][0]["reason"] == "loss diverged at step 2"
            store.stop()
            until(lambda: table()["errors"])
            assert table()["rows"][0]["outcome"] == "diverged"


def test_a_port_that_is_taken_is_named():
    need("plotly", "waitress", "werkzeug")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port} is taken" in cli("ui", "--port", port, status=1).err
    assert "not a port" in cli("ui", "--port", "65536", status=2).err


def test_it_opens_a_browser_with_a_url_that_works_once():
    need("plotly", "waitress", "werkzeug")
    Path("browser").write_text('#!/bin/sh\necho "$1" >opened.part && mv opened.part opened\n')
    Path("browser").chmod(0o755)
    with start_cli("ui", "--port", 0, env={"BROWSER": str(Path("browser").absolute())}) as process:
        try:
            until(Path("opened").exists)
            launch, printed = Path("opened").read_text().strip(), process.stdout.readline().strip()
            assert launch != printed
            with requests.Session() as browser:
                assert browser.get(f"{browser.get(launch).url}api/runs").status_code == 200
            assert requests.get(launch).status_code == 403
        finally:
            process.kill()
