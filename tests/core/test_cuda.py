"""What only an NVIDIA GPU can show. Without one these are skipped, in CI too."""

import shutil
import signal
import time
import warnings
from contextlib import contextmanager

import pytest

import mlmetrics
from tests.support import pairs, run_script, until

if not shutil.which("nvidia-smi"):
    pytest.skip("no NVIDIA GPU", allow_module_level=True)
torch = pytest.importorskip("torch")
if not torch.cuda.is_available():
    pytest.skip("PyTorch has no CUDA", allow_module_level=True)

SECOND = 2 * 10**9  # about, in the cycles of torch.cuda._sleep


def history(name):
    return pairs(mlmetrics.read().runs()[-1].history(name))


def scalars():
    """Of every type, with values that a float32 would round."""
    given = {"float32": 0.1, "float64": 0.1, "bfloat16": 1.5, "int64": 2**40 + 1, "bool": True}
    return {k: torch.tensor([v], dtype=getattr(torch, k), device="cuda") for k, v in given.items()}


@contextmanager
def synchronisations():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield lambda: sum("called a synchronizing" in str(each.message) for each in caught)
        finally:
            torch.cuda.set_sync_debug_mode("default")


def transfers(work):
    """The copies from the device that `work` makes."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        work()
        torch.cuda.synchronize()
    return sum("Memcpy DtoH" in event.name for event in profile.events())


@pytest.mark.parametrize("defer", [False, True])
def test_a_measurement_is_one_transfer(defer):
    values = scalars() | {f"norm/{n}": torch.ones((), device="cuda") * n for n in range(100)}
    mlmetrics.init(defer=defer)
    mlmetrics.log_many(values, 1)
    assert transfers(lambda: [value.item() for value in values.values()]) == len(values)
    assert transfers(lambda: mlmetrics.log_many(values, 2)) == 1
    step = torch.tensor(3, device="cuda")
    assert transfers(lambda: mlmetrics.log({**values, "host": 1.0, "bad": "text"}, step)) == 1
    mlmetrics.finish()
    for name, value in values.items():
        assert history(name) == [(step, value.item()) for step in (1, 2, 3)]


def test_defer_does_not_wait_and_later_changes_miss_the_value():
    values, loss = scalars(), torch.ones((), device="cuda", requires_grad=True) * 1
    mlmetrics.init(defer=True)
    with torch.inference_mode():
        mlmetrics.log_many(values, 0)  # CUDA waits when it first loads a kernel.
    loss *= 1
    for _ in range(2):
        mlmetrics.log("warm", loss)
    mlmetrics.flush()
    with synchronisations() as count:
        torch.cuda._sleep(SECOND)
        for step in range(1, 101):
            mlmetrics.log("loss", loss, step)
            loss *= 1.5
        mlmetrics.log_many(values, 1)
        assert count() == 0 and not torch.cuda.current_stream().query()
    assert "loss" not in mlmetrics.read().runs()[0].metrics
    until(lambda: len(history("bool")) == 2)
    assert [value for _, value in history("loss")] == pytest.approx(
        [1.5**n for n in range(100)], 1e-5
    )


def test_values_of_side_streams_keep_the_order_of_the_calls():
    slow, quick = torch.cuda.Stream(), torch.cuda.Stream()
    mlmetrics.init(defer=True)
    for stream, cycles, value in ((slow, SECOND // 2, 1), (quick, 1, 2)):
        with torch.cuda.stream(stream):
            loss = torch.zeros((), device="cuda")
            torch.cuda._sleep(cycles)
            mlmetrics.log("a", loss.add_(value))
    # Made on one stream, logged on a busy one, and freed for the first to use again.
    with torch.cuda.stream(quick):
        loss = torch.full((), 3.0, device="cuda")
    torch.cuda.current_stream().wait_stream(quick)
    torch.cuda._sleep(SECOND // 2)
    mlmetrics.log("a", loss)
    del loss
    with torch.cuda.stream(quick):
        others = [torch.full((), -1.0, device="cuda") for _ in range(50)]
    mlmetrics.finish()
    assert others and history("a") == [(1, 1), (2, 2), (3, 3)]


def test_a_cuda_graph_is_captured_while_points_are_queued(warnings_):
    mlmetrics.init(defer=True)
    total, graph = torch.zeros((), device="cuda"), torch.cuda.CUDAGraph()
    total += 0
    torch.cuda._sleep(SECOND // 4)
    mlmetrics.log("a", total)
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin()
        total += 1
        mlmetrics.log("a", total)
        until(lambda: "a" in mlmetrics.read().runs()[0].metrics)
        graph.capture_end()
    for _ in range(2):
        graph.replay()
        mlmetrics.log("a", total)
    mlmetrics.finish()
    assert history("a") == [(1, 0), (2, 1), (3, 2)] and "being captured" in warnings_()[0]


def test_a_loop_waits_once_for_each_record():
    from mlmetrics.adapters.torch import Loop

    model = torch.nn.Linear(4, 1, device="cuda")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    loop, counts, losses = Loop(optimizer), [], []
    with synchronisations() as count:
        for x in loop.train([torch.ones(8, 4, device="cuda")] * 30):
            counts.append(count())
            loss = model(x).square().mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.detach().clone())
            loop.log(loss=loss, hits=(x > 0).sum(), weight=(x > 0).sum())
            loop.count_tokens((x > 0).sum())
            loss /= 4
    assert counts == [0] * 10 + [1] * 10 + [2] * 10
    assert history("train/loss") == [(30, pytest.approx(torch.stack(losses).mean().item()))]


@pytest.mark.parametrize(
    ("ending", "status", "last"),
    [
        ("pass", 0, []),
        ("signal.raise_signal(15)", -signal.SIGTERM, []),
        ("mlmetrics.log('a', x[far].sum()); mlmetrics.log('a', 4.0)", 0, [(4, 4)]),
    ],
    ids=["exit", "sigterm", "device-side-assert"],
)
def test_the_end_of_the_process_waits_for_the_device(ending, status, last):
    script = f"""
        import signal, torch, mlmetrics
        mlmetrics.init(defer=True)
        x, far = torch.ones(1, device="cuda"), torch.tensor([9], device="cuda")
        mlmetrics.log("a", x[far * 0].sum())
        x += 0
        for batch in torch.utils.data.DataLoader([1], num_workers=1):
            torch.cuda._sleep({SECOND})
            mlmetrics.log("a", x.add_(1))
        list(torch.utils.data.DataLoader([1], num_workers=1))
        {ending}
    """
    run_script(script, status=status)
    assert history("a") == [(1, 1), (2, 2), *last]


@pytest.mark.parametrize("defer", [False, True])
def test_jax_values_on_the_gpu_are_exact_and_outlive_their_donation(defer):
    pytest.importorskip("jax")
    script = f"""
        import jax, jax.numpy as jnp, mlmetrics
        assert jax.default_backend() == "gpu"

        def step(state):
            w = jax.lax.fori_loop(0, 50, lambda _, w: jnp.tanh(w @ w), state["w"])
            return dict(w=w, loss=state["loss"] + w[0, 0], count=state["count"] + 1)

        step = jax.jit(step, donate_argnums=0)
        state = dict(w=jnp.ones((4096, 4096)), loss=jnp.zeros(()), count=jnp.int32(2**24))
        mlmetrics.init(defer={defer})
        ready = []
        for _ in range(4):
            state = step(state)
            mlmetrics.log({{"loss": state["loss"], "count": state["count"]}})
            mlmetrics.log("single", state["loss"])
            ready.append(state["loss"].is_ready())
        print(ready[-1])
    """
    done = run_script(script, env={"XLA_PYTHON_CLIENT_PREALLOCATE": "false"})
    assert history("loss") == history("single") == [(n, n) for n in range(1, 5)]
    assert history("count") == [(n, 2**24 + n) for n in range(1, 5)]
    assert done.stdout.strip() == str(not defer)


def test_system_metrics_and_provenance_describe_the_gpu(monkeypatch):
    pytest.importorskip("pynvml")
    monkeypatch.setenv("MLMETRICS_INTERVAL", "0.5")
    mlmetrics.init(system=True)
    block, deadline = torch.ones(2**30, device="cuda"), time.monotonic() + 4
    while time.monotonic() < deadline:
        block.mul_(1).sum().item()
    mlmetrics.finish()
    (view,) = mlmetrics.read().runs()
    gpu = {
        name.rpartition("/")[2]: max(view.history(name).values)
        for name in view.metrics
        if "gpu0/" in name
    }
    free, total = torch.cuda.mem_get_info()
    assert gpu["utilization_percent"] > 80 and gpu["memory_peak_bytes"] >= 2**32
    assert gpu["memory_bytes"] == pytest.approx(total - free, rel=0.05)
    assert gpu["memory_limit_bytes"] == pytest.approx(total, rel=0.02)
    assert torch.cuda.get_device_name() in view.provenance["accelerator"]
