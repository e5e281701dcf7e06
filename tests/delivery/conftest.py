import pytest

from tests.support.servers import Gateway, Prometheus


@pytest.fixture(scope="module", params=["pushgateway", "remote-write"])
def store(request, tmp_path_factory):
    """A real server, with the `sink` that sends to it."""
    kind = Gateway if request.param == "pushgateway" else Prometheus
    with kind(tmp_path_factory.mktemp("store")) as server:
        server.kind, server.sink = request.param, f"{request.param}={server.url}"
        yield server
