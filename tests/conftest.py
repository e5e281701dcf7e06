import logging
import os
import signal
import time

import pytest

import mlmetrics
from mlmetrics._process import lifecycle
from tests.support.servers import Gateway

# Set before any framework is imported, and inherited by every subprocess.
os.environ.update(
    DO_NOT_TRACK="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_OFFLINE="1",
    MLFLOW_DISABLE_TELEMETRY="true",
    OMP_NUM_THREADS="1",
    TF_CPP_MIN_LOG_LEVEL="2",
)

# A background job ignores SIGINT, and nohup SIGHUP. So would every process that the tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)
if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)  # A handler does not outlast exec.

# `make test-cluster` runs these.
collect_ignore = ["cluster"]

_SETTINGS = ("MLMETRICS_", "KATIB_", "KUBEFLOW_", "SLURM_", "OMPI_", "OTEL_", "PMI_", "TF_CONFIG")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch, caplog):
    """An empty working directory and no settings. A fault that the package swallows fails."""
    for name in list(os.environ):
        if name.startswith(_SETTINGS) or name in ("RANK", "WORLD_SIZE", "MASTER_ADDR"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path.parent / "cache"))
    monkeypatch.chdir(tmp_path)
    yield
    mlmetrics.finish(timeout=2)
    # A run that stayed open would be listed for the children of later tests.
    for run in lifecycle.open_under(tmp_path):
        run.begin_finish(None, time.monotonic() + 2, None)
        run.await_finish(time.monotonic() + 2)
    records = caplog.get_records("call") + caplog.records
    faults = [r for r in records if r.name == "mlmetrics" and r.levelno >= logging.ERROR]
    assert not faults, [logging.Formatter().format(fault) for fault in faults]


@pytest.fixture
def warnings_(caplog):
    """A function that gives the package's warnings so far."""
    return lambda: [
        record.getMessage()
        for record in caplog.records
        if record.name == "mlmetrics" and record.levelno == logging.WARNING
    ]


@pytest.fixture
def gateway(tmp_path_factory):
    with Gateway(tmp_path_factory.mktemp("gateway")) as server:
        yield server
