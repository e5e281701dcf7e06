import itertools
import os
import pickle
import signal
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

import mlmetrics
from mlmetrics._util.log import WarnOnce
from mlmetrics.system import MaxResidentMemory, ResidentMemory, _probes, _sampler
from tests.support import pairs, require, run_script, start_script, until, wait_for

psutil = require("psutil")
pynvml = require("pynvml")

MB = 2**20
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")


@pytest.fixture(autouse=True)
def unwarned(monkeypatch):
    monkeypatch.setattr(_probes, "_once", WarnOnce())


def view():
    return mlmetrics.read().runs()[-1]


def samples(name="system/memory_bytes"):
    mlmetrics.flush()
    metrics = view().metrics
    return metrics[name].count if name in metrics else 0


def test_memory_comes_in_the_unit_asked_for():
    size = psutil.Process().memory_info().rss
    for function, unit in [(ResidentMemory("kb"), 2**10), (ResidentMemory("MB"), MB)]:
        assert function() * unit == pytest.approx(size, rel=0.01)
    assert pickle.loads(pickle.dumps(ResidentMemory()))() * 2**30 == pytest.approx(size, rel=0.01)
    with pytest.raises(ValueError, match="unit must be one of kb, mb, gb, not 'tb'"):
        MaxResidentMemory("tb")


def test_peaks_include_a_spike_between_samples_and_not_the_launchers_memory():
    ballast = b"x" * (300 * MB)
    script = """
        import mlmetrics
        from mlmetrics.system import MaxResidentMemory, ResidentMemory

        run = mlmetrics.init(system=True)
        before = MaxResidentMemory("mb")()
        spike = b"x" * (100 * 2**20)
        del spike
        print(before, ResidentMemory("mb")(), MaxResidentMemory("mb")())
    """
    before, now, peak = map(float, run_script(script).stdout.split())
    assert before < 100 < len(ballast) / MB
    assert peak - now == pytest.approx(100, abs=10)
    assert view().metrics["system/memory_peak_bytes"].last / MB == pytest.approx(peak, abs=10)


def test_cpu_use_is_that_of_the_process(monkeypatch):
    monkeypatch.setenv("MLMETRICS_INTERVAL", "3600")
    began, spent = time.monotonic(), time.process_time()
    with mlmetrics.init(system=True):
        until(lambda: samples() == 1)
        while time.process_time() - spent < 0.5:
            pass
    expected = 100 * (time.process_time() - spent) / (time.monotonic() - began)
    metrics = view().metrics
    assert metrics["system/cpu_percent"].last == pytest.approx(expected, rel=0.5)
    assert 0 < metrics["system/host/cpu_percent"].last <= 100


def test_sampling_leaves_steps_and_measurements_alone(monkeypatch):
    monkeypatch.setenv("MLMETRICS_INTERVAL", "0.01")
    # Time stands almost still, so that a slow machine cannot end the measurement.
    ticks = itertools.count()
    monkeypatch.setattr("mlmetrics._core.point_writer.time", lambda: 1.7e9 + next(ticks) / 10**5)
    with mlmetrics.init(system=True) as run:
        run.log("loss", 1.0, step=7)
        before = samples()
        until(lambda: samples() > before + 2)
        run.log("accuracy", 0.5, step=7)
        run.log("loss", 0.5)
        run.log("other", 0.5)
    histories = view().histories()
    assert histories["accuracy"][0].timestamp == histories["loss"][0].timestamp
    assert pairs(histories["loss"]) == [(7, 1.0), (8, 0.5)]
    assert pairs(histories["other"]) == [(1, 0.5)]
    assert 7 in {point.step for point in histories["system/memory_bytes"]}


def test_the_last_sample_is_at_the_adapters_step_and_reaches_the_sinks():
    with mlmetrics.init(system=True, sinks=["jsonl=out.jsonl"]) as run:
        run.drive(lambda: 42)
    assert view().metrics["system/memory_peak_bytes"].step == 42
    assert '"global_step": 42' in Path("out.jsonl").read_text().splitlines()[-1]


def test_nothing_is_sampled_unless_asked_nor_on_a_rank_that_does_not_record():
    for options in ({}, {"system": True, "rank": 1}):
        with mlmetrics.init(**options):
            assert "mlmetrics-system" not in {thread.name for thread in threading.enumerate()}
    assert not view().metrics
    with pytest.raises(ValueError, match="system must be"):
        mlmetrics.init(system="gpu")


@posix
def test_no_thread_or_descriptor_outlives_the_run_and_no_gpu_is_no_warning():
    script = """
        import threading, psutil, mlmetrics

        mlmetrics.init(system=True).finish()
        before = psutil.Process().num_fds()
        for _ in range(5):
            mlmetrics.init(system=True).finish()
        print(psutil.Process().num_fds() - before, threading.active_count())
    """
    done = run_script(script, env={"CUDA_VISIBLE_DEVICES": ""})
    assert (done.stdout.split(), done.stderr) == (["0", "1"], "")
    assert not [name for name in view().metrics if "gpu" in name]


@posix
def test_a_forked_child_takes_no_sample():
    script = """
        import os, sys, mlmetrics

        run = mlmetrics.init(system=True)
        if os.fork() == 0:
            run.log("child", 1)
            run.finish()
            sys.exit()
        os.wait()
        while "system/memory_bytes" not in mlmetrics.read().runs()[0].metrics:
            run.flush()
    """
    run_script(script, env={"MLMETRICS_INTERVAL": "3600"})
    assert view().metrics["child"].count == 1
    assert view().metrics["system/memory_bytes"].count == 2


@posix
def test_sigterm_takes_a_last_sample():
    script = """
        import time, mlmetrics

        mlmetrics.init(system=True)
        mlmetrics.log("loss", 1, step=9)
        print(flush=True)
        time.sleep(600)
    """
    process = start_script(script, env={"MLMETRICS_INTERVAL": "3600"})
    process.stdout.readline()
    process.terminate()
    wait_for(process, status=-signal.SIGTERM)
    assert (view().state, view().metrics["system/memory_bytes"].step) == ("terminated", 9)


@pytest.mark.parametrize("call", ["init(system=True)", "system.ResidentMemory()"])
def test_a_missing_psutil_is_named(call):
    script = f"import sys; sys.modules['psutil'] = None; import mlmetrics; mlmetrics.{call}"
    assert run_script(script, status=1).stderr.endswith("pip install psutil\n")
    assert not os.path.exists(".mlmetrics")


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        pytest.param(
            {
                "cgroup": "0::/\n",
                "memory.current": "900\n",
                "memory.peak": "1500\n",
                "memory.max": "2000\n",
                "memory.stat": "anon 500\nactive_file 100\ninactive_file 300\n",
            },
            (600, 1500, 2000),
            id="version 2 in a container",
        ),
        pytest.param(
            {
                "cgroup": "0::/job/task\n",
                "job/memory.current": "5000\n",
                "job/memory.max": "8000\n",
                "job/task/memory.current": "900\n",
                "job/task/memory.max": "max\n",
            },
            (900, 900, 8000),
            id="version 2 with no peak and a parent's limit",
        ),
        pytest.param(
            {
                "cgroup": "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n0::/\n",
                "memory/memory.usage_in_bytes": "900\n",
                "memory/memory.max_usage_in_bytes": "1500\n",
                "memory/memory.limit_in_bytes": "9223372036854771712\n",
                "memory/memory.stat": "inactive_file 1\ntotal_inactive_file 300\n",
            },
            (600, 1500),
            id="version 1 told the host's path",
        ),
        pytest.param({"cgroup": "0::/\n"}, (), id="the root group"),
        pytest.param({}, (), id="no control groups"),
    ],
)
def test_container_memory_is_read_from_either_kind_of_control_group(tmp_path, files, expected):
    for name, text in files.items():
        path = tmp_path / ("proc/self" if name == "cgroup" else "sys/fs/cgroup") / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    names = [f"container/memory{kind}_bytes" for kind in ("", "_peak", "_limit")]
    assert _probes.container_memory(tmp_path) == dict(zip(names, expected, strict=False))


class Driver:
    """Stands in for NVIDIA's C library, under the real nvidia-ml-py. A handle is its index + 1."""

    def __init__(self):
        self.gpus = [SimpleNamespace(uuid=f"GPU-{c * 8}", used=i) for i, c in enumerate("abc", 1)]
        self.users = self.reads = self.init_status = self.use_status = 0
        self.awake = threading.Event()
        self.awake.set()

    def _gpu(self, handle):
        return self.gpus[pynvml.cast(handle, pynvml.c_void_p).value - 1]

    def nvmlInitWithFlags(self, flags):
        self.awake.wait()
        self.users += not self.init_status
        return self.init_status

    def nvmlShutdown(self):
        self.users -= 1
        return 0

    def nvmlDeviceGetCount_v2(self, count):
        count._obj.value = len(self.gpus)
        return 0

    def nvmlDeviceGetHandleByIndex_v2(self, index, handle):
        pynvml.c_void_p.from_buffer(handle._obj).value = index.value + 1
        return 0

    def nvmlDeviceGetHandleByUUID(self, uuid, handle):
        assert uuid.value == b"MIG-cc"
        return self.nvmlDeviceGetHandleByIndex_v2(pynvml.c_uint(2), handle)

    def nvmlDeviceGetUUID(self, handle, text, size):
        text.value = self._gpu(handle).uuid.encode()
        return 0

    def nvmlDeviceGetUtilizationRates(self, handle, use):
        use._obj.gpu = 75
        return self.use_status

    def nvmlDeviceGetMemoryInfo(self, handle, memory):
        memory._obj.used, memory._obj.total = self._gpu(handle).used, 1000
        self.reads += 1
        return 0


@pytest.fixture
def driver(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(pynvml, "nvmlLib", Driver())
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    return pynvml.nvmlLib


def gpu_metrics():
    return {n.removeprefix("system/"): s.last for n, s in view().metrics.items() if "gpu" in n}


@pytest.mark.parametrize(
    ("visible", "used"),
    [
        (None, [1, 2, 3]),
        ("2, 0", [3, 1]),
        ("GPU-bb", [2]),
        ("MIG-cc", [3]),
        ("1,7,0", [2]),
        ("-1", []),
        ("", []),
    ],
)
def test_gpus_are_those_that_cuda_shows(driver, monkeypatch, visible, used):
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    mlmetrics.init(system=True).finish()
    found = {name: value for name, value in gpu_metrics().items() if "memory_bytes" in name}
    assert found == {f"gpu{number}/memory_bytes": value for number, value in enumerate(used)}
    assert driver.users == 0


def test_a_gpus_peak_is_watched_between_samples(driver, monkeypatch):
    monkeypatch.setenv("MLMETRICS_INTERVAL", "3600")
    monkeypatch.setattr(_sampler, "_GPU_POLL_INTERVAL", 0.01)
    del driver.gpus[1:]
    driver.nvmlDeviceGetMemoryInfo_v2 = driver.nvmlDeviceGetMemoryInfo
    with mlmetrics.init(system=True):
        until(lambda: driver.reads)
        driver.gpus[0].used, before = 800, driver.reads
        until(lambda: driver.reads > before + 1)
        driver.gpus[0].used = 5
    assert gpu_metrics() == {
        "gpu0/utilization_percent": 75,
        "gpu0/memory_bytes": 5,
        "gpu0/memory_peak_bytes": 800,
        "gpu0/memory_limit_bytes": 1000,
    }
    assert view().metrics["system/gpu0/memory_bytes"].count == 2


def test_what_a_gpu_does_not_support_is_left_out(driver, warnings_):
    driver.use_status = pynvml.NVML_ERROR_NOT_SUPPORTED
    mlmetrics.init(system=True).finish()
    assert "gpu0/memory_bytes" in gpu_metrics()
    assert "gpu0/utilization_percent" not in gpu_metrics()
    assert not warnings_()


def test_a_broken_driver_is_reported_once(driver, warnings_):
    driver.init_status = pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH
    for _ in range(2):
        mlmetrics.init(system=True).finish()
    (warning,) = warnings_()
    assert "version mismatch" in warning
    assert "system/memory_bytes" in view().metrics


def test_a_hung_driver_holds_up_neither_the_run_nor_its_end(driver):
    driver.awake.clear()
    try:
        assert mlmetrics.init(system=True).finish()
    finally:
        driver.awake.set()
    assert view().state == "finished" and "system/memory_bytes" in view().metrics
    until(lambda: "mlmetrics-system" not in {thread.name for thread in threading.enumerate()})
    assert driver.users == 0


@pytest.mark.parametrize("tool", [None, "/usr/bin/nvidia-smi"])
def test_a_missing_nvidia_ml_py_is_named_only_beside_a_driver(monkeypatch, warnings_, tool):
    monkeypatch.setitem(sys.modules, "pynvml", None)
    monkeypatch.setattr(_probes.shutil, "which", lambda name: tool)
    mlmetrics.init(system=True).finish()
    assert ["pip install nvidia-ml-py" in text for text in warnings_()] == [True] * bool(tool)
    assert "system/memory_bytes" in view().metrics
