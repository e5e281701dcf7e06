from pathlib import Path

import mlmetrics
from tests.support import need, run_script


def test_a_process_group_beats_the_rank_that_its_members_inherited():
    need("torch")
    script = """
        import os, torch, mlmetrics

        def work(rank):
            store = "file://" + os.path.abspath("store")
            torch.distributed.init_process_group("gloo", store, rank=rank, world_size=2)
            mlmetrics.log("rank", rank)
            torch.distributed.destroy_process_group()

        if __name__ == "__main__":
            torch.multiprocessing.start_processes(work, nprocs=2, start_method="fork")
    """
    run_script(script, env={"RANK": "0", "WORLD_SIZE": "1", "GLOO_SOCKET_IFNAME": "lo"})
    assert [view.metrics["rank"].last for view in mlmetrics.read().runs()] == [0]


def test_the_hosts_of_a_jax_program_are_ranks_before_any_backend_starts():
    need("jax")
    script = """
        import jax, mlmetrics
        from mlmetrics.adapters.loop import Loop
        from mlmetrics.stop import Budget
        # As jax.distributed.initialize() leaves it. Its service would listen on every address.
        state = jax._src.distributed.global_state
        state.process_id, state.num_processes = 1, 2
        run, loop = mlmetrics.init(stop=[Budget(steps=2)]), Loop()
        list(loop.train(range(5)))
        assert (run.rank, run.world_size, loop.step) == (1, 2, 2)
        assert not jax._src.xla_bridge.backends_are_initialized()
    """
    assert run_script(script).stderr == ""
    assert not Path(".mlmetrics").exists()
