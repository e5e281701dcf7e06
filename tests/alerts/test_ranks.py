"""The slowest rank, and a crash on any rank, on three gloo ranks."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import mlmetrics
from mlmetrics.alerts._steps import RankTimes, StepFacts
from tests.support import need, run_script
from tests.support.servers import free_port

FRAMEWORKS = ("loop", "lightning", "transformers")
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}


def torchrun(ranks):
    addresses = "--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={free_port()}"
    return sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}", *addresses


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    need("torch", "lightning", "transformers")
    directory = tmp_path_factory.mktemp("ranks")
    command = [*torchrun(3), Path(__file__).with_name("three_ranks.py"), *FRAMEWORKS]
    options = {"cwd": directory, "env": os.environ | LOOPBACK, "text": True, "timeout": 500}
    done = subprocess.run(command, capture_output=True, **options)
    assert "MemoryError: no room" in done.stderr, done.stderr[-5000:]
    assert "mlmetrics failed" not in done.stderr, done.stderr
    return mlmetrics.read(directory / ".mlmetrics")


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize(("case", "rank"), [("compute", 1), ("data", 2)])
def test_the_run_says_which_rank_is_slowest_and_if_it_waits_for_data(reader, framework, case, rank):
    view = reader.run(f"{framework}-{case}")
    last = {name.removeprefix("perf/"): each.last for name, each in view.metrics.items()}
    assert last["slowest_rank"] == rank and 2 < last["slowest_rank_ratio"] < 12
    assert last["data_wait_fraction"] > 0.6 if case == "data" else last["data_wait_fraction"] < 0.2


def test_a_rank_that_stays_slow_and_a_spike_on_another_raise_alerts(reader):
    straggler, spike = reader.run("straggler").alerts
    assert straggler.kind == "straggler" and "rank 1" in straggler.message
    assert (spike.kind, spike.step, spike.value) == ("spike", 48, 11.0)


def test_an_exception_on_another_rank_fails_the_run(reader):
    view = reader.run("crash")
    assert (view.state, view.error.type) == ("failed", "MemoryError")
    assert view.error.message == "on rank 1: no room"


def test_so_it_does_for_spawned_ranks_that_leave_their_group_first():
    need("torch")
    script = """
        import os, torch, mlmetrics
        from mlmetrics.adapters.torch import Loop

        def train(rank):
            address = f"file://{os.getcwd()}/ranks"
            torch.distributed.init_process_group("gloo", address, rank=rank, world_size=2)
            try:
                mlmetrics.init("j", "r")
                for step in Loop().steps(9):
                    assert (rank, step) != (1, 3), "bad batch"
                    torch.distributed.barrier()
            finally:
                torch.distributed.destroy_process_group()

        if __name__ == "__main__":
            torch.multiprocessing.start_processes(train, nprocs=2, start_method="fork")
    """
    run_script(script, status=1, env=LOOPBACK)
    view = mlmetrics.read().run("r")
    assert (view.state, view.error.message) == ("failed", "on rank 1: bad batch")


def test_a_thousand_ranks_give_the_same_three_metrics():
    facts = StepFacts()
    for rank in range(1024):
        facts.merge(StepFacts([RankTimes(rank, 4.0, 3.0 if rank == 700 else 1.0, 0.5)]))
    assert facts.metrics() == {
        "perf/slowest_rank": 700,
        "perf/slowest_rank_ratio": 3,
        "perf/data_wait_fraction": 0.125,
    }
