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
