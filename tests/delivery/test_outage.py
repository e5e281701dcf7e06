"""A store that is down costs a sweep little, and gets everything when it returns."""

import json
import os
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import mlmetrics
from mlmetrics.cli import main
from mlmetrics.sinks import Http, Pushgateway
from tests.support import run_script, until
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
def test_only_the_first_trial_waits_and_the_next_run_sends_them(store, fault, monkeypatch, capsys):
    names = [f"{fault}-{number}" for number in range(3)]
    store.stop() if fault == "refuses" else store.process.send_signal(signal.SIGSTOP)
    try:
        monkeypatch.setattr("mlmetrics._core.config.DEFAULT_EXIT_TIMEOUT", 1.0)
        assert not trial(store.sink, names[0])
        # With this default, a trial that waited for the store would outlast the test.
        monkeypatch.setattr("mlmetrics._core.config.DEFAULT_EXIT_TIMEOUT", 3600.0)
        assert [trial(store.sink, name) for name in names[1:]] == [False] * 2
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


def test_a_run_on_a_new_disk_waits_for_a_store_that_comes_back(gateway, monkeypatch):
    monkeypatch.setattr("mlmetrics._core.config.DEFAULT_EXIT_TIMEOUT", 3600.0)
    with Proxy(gateway.url) as proxy, ThreadPoolExecutor() as pool:
        proxy.fault = 503, {}, "down"
        # A run that was told not to wait says nothing of how long the outage is.
        assert not mlmetrics.Run("sweep", "hasty", pushgateway=proxy.url).finish(timeout=0)
        ended = pool.submit(mlmetrics.Run("sweep", "patient", pushgateway=proxy.url).finish)
        until(lambda: len(proxy.seen) > 8 or ended.done())
        proxy.fault = None
        assert ended.result()


@pytest.mark.parametrize(("sinks", "due"), [([], False), (["console"], False), (["jsonl=m"], True)])
def test_finish_is_false_if_the_run_is_stored_nowhere(sinks, due, warnings_):
    Path("file").touch()
    run = mlmetrics.Run(dir="file/runs", sinks=sinks)
    run.log("loss", 1)
    assert (run.flush(), run.finish()) == (due, due)
    assert "cannot be written" in warnings_()[0]


@pytest.mark.skipif(getattr(os, "getuid", lambda: 1)() != 0, reason="needs root, to be two users")
@pytest.mark.parametrize("mode", [0o1777, 0o2770], ids=oct)
def test_two_users_share_a_directory_a_job_and_even_an_id(mode, gateway):
    script = """
        import os, sys, mlmetrics
        def train(**options):
            run = mlmetrics.Run("train", "baseline", pushgateway=sys.argv[1], **options)
            run.log("loss", os.getuid())
            assert run.finish()
        # Everything is imported while the interpreter's files can be read.
        import mlmetrics._core.catch_up, mlmetrics.readers._directory
        train(dir="warm" + sys.argv[3])
        os.setgid(61000), os.setuid(int(sys.argv[3])), os.umask(0o022)
        train(dir=sys.argv[2])
    """
    with tempfile.TemporaryDirectory(dir="/tmp") as shared:
        os.chown(shared, 0, 61000)
        os.chmod(shared, mode)
        for user in ("61001", "61002"):
            run_script(script, gateway.url, shared, user)
        runs = mlmetrics.read(shared).runs()
        assert [run.metrics["loss"].last for run in runs] == [61001, 61002]
        assert not [path for path in Path(shared).glob("train/*") if path.stat().st_mode & 0o022]


def test_a_run_is_not_sent_to_another_tenant(gateway, monkeypatch):
    monkeypatch.setattr("mlmetrics._core.config.DEFAULT_EXIT_TIMEOUT", 0.5)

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
