"""A store that is down costs a sweep little, and gets everything when it returns."""

import json
import signal
from pathlib import Path

import pytest

import mlmetrics
from mlmetrics.cli import main
from mlmetrics.sinks import Http, Pushgateway
from tests.support import run_script
from tests.support.faults import Proxy


def trial(sink, name, **options):
    run = mlmetrics.init("sweep", name, sinks=[sink], **options)
    run.log("loss", 0.5, 1)
    return run.finish()


def undelivered(capsys):
    capsys.readouterr()
    main(["doctor", "--json"])
    checks = json.loads(capsys.readouterr().out)["checks"]
    return [f["text"] for c in checks if c["subject"] == "undelivered runs" for f in c["findings"]]


@pytest.mark.parametrize("fault", ["refuses", "hangs"])
def test_trials_do_not_wait_and_the_next_run_sends_them(store, fault, monkeypatch, capsys):
    # With this default, a trial that waited for the store would outlast the test.
    monkeypatch.setattr("mlmetrics._core.config.DEFAULT_EXIT_TIMEOUT", 3600.0)
    names = [f"{fault}-{number}" for number in range(3)]
    store.stop() if fault == "refuses" else store.process.send_signal(signal.SIGSTOP)
    try:
        assert [trial(store.sink, name) for name in names] == [False] * 3
    finally:
        store.stop()
        store.start()
    (text,) = undelivered(capsys)
    assert all(name in text for name in names)
    run = mlmetrics.init("sweep", f"{fault}-next", sinks=[store.sink])
    assert run.flush(30) and run.finish()
    for name in names:
        view = mlmetrics.read(store.url).run(name)
        assert (view.state, view.metrics["loss"].count) == ("finished", 1)
    assert undelivered(capsys) == [] and not Path(".mlmetrics/.unsent").exists()


def test_a_killed_run_is_sent_by_the_next_and_an_export_clears_the_report(store, capsys):
    script = """
        import os, sys, mlmetrics
        mlmetrics.init("sweep", sys.argv[2], sinks=[sys.argv[1]]).log("loss", 0.25, 1)
        os.kill(os.getpid(), 9)
    """
    run_script(script, store.sink, "killed", status=-9)
    assert trial(store.sink, "after")
    assert mlmetrics.read(store.url).run("killed").metrics["loss"].last == 0.25
    run_script(script, store.sink, "exported", status=-9)
    assert len(undelivered(capsys)) == 1
    assert main(["export", ".mlmetrics", "--to", store.sink]) == 0
    assert undelivered(capsys) == []


def test_a_run_is_not_sent_to_another_tenant(gateway):
    def sink(tenant):
        return Pushgateway(proxy.url, http=Http(headers={"X-Scope-OrgID": tenant}))

    with Proxy(gateway.url) as proxy:
        proxy.fault = 503, {}, "down"
        assert not trial(sink("vision"), "left")
        proxy.fault = None
        assert mlmetrics.init("sweep", "other", sinks=[sink("speech")]).finish(timeout=30)
        assert [view.run_id for view in mlmetrics.read(gateway.url).runs()] == ["other"]
        assert mlmetrics.init("sweep", "same", sinks=[sink("vision")]).finish(timeout=30)
        assert len(mlmetrics.read(gateway.url).runs()) == 3
