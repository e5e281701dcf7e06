"""The same sweep, read from each kind of place."""

import re
from array import array

import pytest

from tests.support import until
from tests.support.cli import cli
from tests.support.remote import scraping
from tests.support.servers import Gateway, Prometheus


def float32(value):
    """What event files can hold."""
    return array("f", [value])[0]


@pytest.fixture(scope="module")
def places(tmp_path_factory, sweeper):
    root = tmp_path_factory.mktemp("sources")
    with Gateway(root / "gateway") as gateway, Prometheus(root / "prometheus") as prometheus:
        sinks = [f"remote-write={prometheus.write_url}", f"tensorboard={root / 'events'}"]
        sweeper(float32, dir=root / "runs", pushgateway=gateway.url, sinks=sinks)
        yield {
            "directory": [root / "runs"],
            "gateway": [gateway.address],
            "prometheus": [prometheus.url],
            "events": [root / "events" / "sweep", "--each"],
        }


def timeless(text):
    """Without times, and without the stop reason, which event files do not hold."""
    text = re.sub(r"^(Started|Stop reason).*\n", "", text, flags=re.MULTILINE)
    return [line.split() for line in re.sub(r" \d+[sm] ", " ", text).splitlines()]


@pytest.mark.parametrize("place", ["gateway", "prometheus", "events"])
def test_runs_gives_the_same_table(places, place):
    here, there = (cli("runs", *places[p], "--sort", "val/loss").out for p in ("directory", place))
    if place == "gateway":  # It has only the last value.
        here = here.replace("diverged at step 30", "diverged by step 40")
    assert timeless(there) == timeless(here)


@pytest.mark.parametrize("place", ["prometheus", "events"])
@pytest.mark.parametrize("command", ["show --run overfits", "plot", "watch --until-done"])
def test_the_commands_with_curves_give_the_same(places, place, command):
    here, there = (cli(*command.split(), *places[p]).out for p in ("directory", place))
    assert timeless(there) == timeless(here)


def test_a_gateway_gives_summaries_and_says_where_the_curves_are(places):
    out, err = cli("show", *places["gateway"], "--run", "overfits")
    assert ["val/loss", "0.7000", "40", "0.4000", "min", "20"] in timeless(out)
    assert "keeps summaries but no history" in err
    assert "Read the run's MLMETRICS_DIR" in cli("plot", *places["gateway"], status=1).err
    assert "wins has the lowest" in cli("watch", *places["gateway"], "--until-done").out


def test_tags_of_event_files_can_be_chosen_and_ignored(places):
    options = "--tag", "val/*", "--ignore", "*/accuracy", "--json"
    assert list(cli("show", *places["events"], *options).json()["metrics"]) == ["val/loss"]


def test_a_prometheus_that_only_scrapes_a_gateway_is_as_good_as_the_gateway(places, tmp_path):
    with Prometheus(tmp_path / "server", config=scraping(*places["gateway"])) as server:
        until(lambda: server.query("mlmetrics_run_state"))
        for command in ("runs", "show", "watch --until-done"):
            here, there = (cli(*command.split(), p).out for p in (*places["gateway"], server.url))
            assert timeless(there) == timeless(here)
        assert "remote-write sink" in cli("plot", server.url, status=1).err
