"""For tests of remote write: runs from the past, and a server's run beside the journal's."""

import dataclasses
import json
import time
from contextlib import contextmanager
from unittest import mock

import mlmetrics
from mlmetrics._formats import description
from mlmetrics.cli import main

OUT_OF_ORDER = "storage: {tsdb: {out_of_order_time_window: %s}}\n"
HOUR, DAY = 3600, 86400


def scraping(*servers, honor=True):
    """A Prometheus configuration that scrapes these addresses."""
    job = {"job_name": "scraped", "honor_labels": honor, "scrape_interval": "200ms"}
    job["static_configs"] = [{"targets": list(servers), "labels": {"cluster": "west"}}]
    return f"scrape_configs: {json.dumps([job])}\n"


@contextmanager
def logged_ago(seconds):
    """The points of the block get older times. Sinks still see the true clock."""
    real = time.time
    with mock.patch("mlmetrics._core.point_writer.time", lambda: real() - seconds) as clock:
        yield clock


@contextmanager
def ago(seconds):
    """Everything in the block happens this long ago."""
    with logged_ago(seconds) as clock, mock.patch("time.time", clock):
        yield


def sink(server):
    return f"remote-write={server.url}"


def export(server, *options, source=".mlmetrics"):
    """The exit status."""
    return main(["export", source, "--to", sink(server), *options])


def exact(history):
    """As text, in which NaN equals NaN."""
    return [(point.step, repr(point.value)) for point in history]


def summaries(view):
    return {name: repr(dataclasses.astuple(summary)) for name, summary in view.metrics.items()}


def assert_same_state(remote, local):
    assert summaries(remote) == summaries(local), (summaries(remote), summaries(local))
    for field in ("job", "run_id", "state", "params", "labels", "stop_reason", "start_time"):
        assert getattr(remote, field) == getattr(local, field), field
    assert remote.end_time == local.end_time
    assert description.encode(remote) == description.encode(local)


def assert_same(server, run):
    """That `run` reads the same from the server as from the journal. Returns the server's view."""
    local = mlmetrics.read().run(run.run_id, run.job)
    remote = mlmetrics.read(server.url).run(run.run_id, run.job)
    assert_same_state(remote, local)
    for superseded in (False, True):
        found, due = (view.histories(superseded=superseded) for view in (remote, local))
        assert found.keys() == due.keys()
        for name, history in due.items():
            assert exact(found[name]) == exact(history), name
    return remote


def stored(server, run):
    """How many points Prometheus itself holds, doubles included."""
    selected = f'mlmetrics_history_value{{run="{run.run_id}"}}[30d]'
    return sum(int(each["value"][1]) for each in server.query(f"count_over_time({selected})"))
