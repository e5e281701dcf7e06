"""One wandb run that several processes log to."""

import copy
import os
import pickle
import pickletools
import tempfile
from pathlib import Path

import pytest

import mlmetrics
from mlmetrics.compat import wandb
from tests.support import pairs, run_script, start_script, wait_for

SHARED = """
    import sys
    from mlmetrics.compat import wandb
    name = sys.argv[1]
    settings = wandb.Settings(mode="shared", x_primary=name == "main")
    with wandb.init(project="p", id="a", settings=settings, config={name: 1}) as run:
        for value in range(20):
            run.log({name: value})
"""


def history(name):
    return pairs(mlmetrics.read().run("a").history(name))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_rows_of_concurrent_children_each_get_a_step_of_their_own(method):
    script = f"""
        import multiprocessing
        from mlmetrics.compat import wandb

        def work(run, worker):
            assert run.config.api_key == "hunter2"
            for i in range(50):
                run.log({{"n": run.config.scale * worker + i}})
            run.finish()  # Only the parent ends the run.

        if __name__ == "__main__":
            run = wandb.init(id="a", config={{"scale": 100, "api_key": "hunter2"}})
            run.log({{"open": 1}}, commit=False)
            context = multiprocessing.get_context({method!r})
            workers = [context.Process(target=work, args=(run, n)) for n in (1, 2, 3)]
            for worker in workers:
                worker.start()
            for i in range(50):
                run.log({{"n": i}})
            for worker in workers:
                worker.join()
            run.log({{"done": run.step}})
    """
    run_script(script)
    steps, values = zip(*history("n"), strict=True)
    assert sorted(steps) == list(range(200))
    assert sorted(values) == [100 * worker + i for worker in range(4) for i in range(50)]
    assert (history("open"), history("done")) == ([(0, 1)], [(200, 200)])
    assert mlmetrics.read().run("a").state == "finished"


def test_workers_keep_their_own_steps_step_metrics_and_open_rows():
    script = """
        import multiprocessing
        from mlmetrics.compat import wandb

        def work(run, name):
            for step in range(3):
                run.log({name: step, "epoch": 10 * step, f"val/{name}": step}, step=step)

        if __name__ == "__main__":
            run = wandb.init(id="a")
            run.define_metric("val/*", step_metric="epoch")
            with multiprocessing.get_context("spawn").Pool(1) as pool:  # It kills its worker.
                pool.starmap(work, [(run, "first"), (run, "second")])
            run.log({})
            print(run.summary["first"])
    """
    assert run_script(script).stdout == "2.0\n"
    for name in ("first", "second"):
        assert history(name) == [(0, 0), (1, 1), (2, 2)]
        assert history(f"val/{name}") == [(0, 0), (10, 1), (20, 2)]


def test_a_forked_child_that_calls_init_gets_a_run_of_its_own():
    script = """
        import multiprocessing
        from mlmetrics.compat import wandb

        def work():
            with wandb.init(id="child"):
                wandb.log({"loss": 2})

        wandb.init(id="a").log({"loss": 1})
        child = multiprocessing.get_context("fork").Process(target=work)
        child.start()
        child.join()
    """
    run_script(script)
    found = {view.run_id: pairs(view.history("loss")) for view in mlmetrics.read().runs()}
    assert found == {"a": [(0, 1)], "child": [(0, 2)]}


def test_a_pickle_has_public_names_and_no_secret_and_outlives_the_run():
    with wandb.init(id="a", name="saved", config={"depth": 2, "api_key": "hunter2"}) as run:
        run.log({"loss": 1.0})
        saved, config = pickle.dumps(run), pickle.dumps(run.config)
        assert pickle.loads(saved).config.api_key == "hunter2"
        assert copy.deepcopy(run) is copy.copy(run) is run
    assert b"hunter2" not in saved
    for data in (saved, config):
        texts = [text for _, text, _ in pickletools.genops(data) if isinstance(text, str)]
        assert texts[0] == "mlmetrics.compat.wandb"
        assert "version" in texts and not any("._" in text for text in texts)
    loaded = pickle.loads(saved)
    assert (loaded.id, loaded.name, loaded.config.depth, loaded.step) == ("a", "saved", 2, 1)
    loaded.log({"loss": 0.5}, step=7)
    assert history("loss") == [(0, 1), (7, 0.5)]


def test_a_pickled_run_whose_journal_is_gone_loads_and_warns(warnings_):
    with wandb.init(id="a") as run:
        saved = pickle.dumps(run)
    os.rename(".mlmetrics", "elsewhere")
    loaded = pickle.loads(saved)
    assert (loaded.id, warnings_()) == ("a", [])
    loaded.log({"loss": 1})
    assert ["is not on this machine" in text for text in warnings_()] == [True]
    assert not Path(".mlmetrics").exists()


def test_programs_in_shared_mode_that_start_together_make_one_run():
    names = ["node1", "main", "node2"]
    ranks = [{"RANK": rank, "WORLD_SIZE": "3", "MASTER_ADDR": "localhost"} for rank in "102"]
    started = [
        start_script(SHARED, name, name=f"{name}.py", env=env)
        for name, env in zip(names, ranks, strict=True)
    ]
    for process in started:
        wait_for(process)
    [view] = mlmetrics.read().runs()
    assert (view.state, view.params) == ("finished", dict.fromkeys(names, 1))
    for name in names:
        assert list(view.history(name).values) == list(range(20))


def test_an_evaluator_in_shared_mode_leaves_the_runs_state_alone():
    with pytest.raises(MemoryError), wandb.init(project="p", id="a", mode="shared") as run:
        run.log({"loss": 1})
        run_script(SHARED, "during")
        assert mlmetrics.read().run("a").state == "running"
        run.log({"loss": 2})
        raise MemoryError
    run_script(SHARED, "after")
    assert history("loss") == [(0, 1), (21, 2)]
    assert (history("during")[0], history("after")[0]) == ((1, 0), (22, 0))
    assert mlmetrics.read().run("a").state == "failed"


def test_the_shared_files_go_when_the_run_ends(monkeypatch, tmp_path):
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    with wandb.init(id="a") as run:
        run.log({"loss": 1})
        assert list(temporary.glob("*wandb*"))
    assert not list(temporary.iterdir())
