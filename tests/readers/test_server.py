import threading

import pytest

import mlmetrics
from mlmetrics.sinks import Http
from tests.support.faults import Proxy
from tests.support.remote import sink
from tests.support.servers import Prometheus


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    with Prometheus(tmp_path_factory.mktemp("prometheus")) as server:
        directory = tmp_path_factory.mktemp("runs")
        assert mlmetrics.Run("j", "written", dir=directory, sinks=[sink(server)]).finish(timeout=60)
        yield server


def ids(url, **options):
    return [view.run_id for view in mlmetrics.read(url, **options).runs()]


def tokens(proxy):
    return {seen.headers["Authorization"] for seen in proxy.seen}


def test_each_kind_of_server_is_detected(prometheus, gateway):
    assert mlmetrics.Run("j", "pushed", pushgateway=gateway.url).finish(timeout=60)
    assert ids(gateway.url) == ["pushed"]
    for url in prometheus.url, prometheus.address, prometheus.write_url, prometheus.url + "/":
        assert ids(url) == ["written"]


def test_a_server_that_is_not_up_yet_is_detected_once_it_is(prometheus):
    prometheus.stop()
    reader = mlmetrics.read(prometheus.url)
    try:
        with pytest.raises(ConnectionError, match=prometheus.address):
            reader.runs()
    finally:
        starting = threading.Thread(target=prometheus.start)
        starting.start()
    assert reader.wait("written", timeout=120).state == "finished"
    starting.join()


@pytest.mark.parametrize("answer", [(404, {}, "no such page"), (200, {}, "<html>Sign in</html>")])
def test_another_kind_of_server_is_said_to_be_neither(answer):
    with Proxy(None) as proxy:
        proxy.fault = answer
        with pytest.raises(ConnectionError, match="Pushgateway does, nor as Prometheus"):
            ids(proxy.url)


def test_wrong_credentials_end_a_wait_and_say_so():
    with Proxy(None) as proxy:
        proxy.fault = 401, {}, "who is this?"
        with pytest.raises(ConnectionError, match="check the credentials"):
            mlmetrics.read(proxy.url).wait("written", timeout=60)


@pytest.mark.parametrize(
    ("sinks", "sent"),
    [
        ("", "Bearer for-writing"),
        ("console, remote-write={url}/api/v1/write", "Bearer for-writing"),
        ("remote-write=http://127.0.0.1:1/api/v1/write", None),
    ],
)
def test_remote_writes_credentials_go_to_its_host_alone(prometheus, monkeypatch, sinks, sent):
    monkeypatch.setenv("MLMETRICS_REMOTE_WRITE_TOKEN", "for-writing")
    monkeypatch.setenv("MLMETRICS_PUSHGATEWAY_TOKEN", "for-pushing")
    with Proxy(prometheus.url) as proxy:
        monkeypatch.setenv("MLMETRICS_SINKS", sinks.format(url=proxy.url))
        assert ids(proxy.url) == ["written"]
        assert tokens(proxy) == {sent}
        proxy.seen.clear()
        assert ids(proxy.url, http=Http(token="given")) == ["written"]
        assert tokens(proxy) == {"Bearer given"}


@pytest.mark.parametrize("name", ["MLMETRICS_PUSHGATEWAY", "MLMETRICS_SINKS"])
def test_the_configured_gateway_never_sees_remote_writes_credentials(gateway, monkeypatch, name):
    monkeypatch.setenv("MLMETRICS_REMOTE_WRITE_TOKEN", "for-writing")
    monkeypatch.setenv("MLMETRICS_PUSHGATEWAY_TOKEN", "for-pushing")
    with Proxy(gateway.url) as proxy:
        monkeypatch.setenv(name, "pushgateway=" * name.endswith("SINKS") + proxy.url)
        assert ids(proxy.url) == []
        assert tokens(proxy) == {"Bearer for-pushing"}
