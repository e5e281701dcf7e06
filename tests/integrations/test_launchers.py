"""A run's state under programs that catch its exception: Hydra, Optuna and IPython."""

import pytest

import mlmetrics
from tests.process.test_failures import outcome
from tests.support import need, require, run_script


def test_hydra_turns_an_exception_into_a_status_and_the_run_keeps_the_exception():
    need("hydra")
    script = """
        import hydra, mlmetrics

        @hydra.main(version_base=None)
        def main(config):
            mlmetrics.init()
            mlmetrics.log("loss", 0.1, 3)
            raise RuntimeError("out of memory")

        main()
    """
    run_script(script, status=1)
    assert outcome() == ("failed", "RuntimeError: out of memory (at step 3)")


@pytest.mark.parametrize("start", ["mlmetrics.init()", "pass"])
def test_each_job_of_a_hydra_multirun_is_a_run_with_its_own_state(start):
    need("hydra")
    script = f"""
        import hydra, mlmetrics

        @hydra.main(version_base=None)
        def main(config):
            {start}
            mlmetrics.log("loss", config.by)
            1 / config.by

        main()
    """
    assert "Warning" not in run_script(script, "--multirun", "+by=2,0,1", status=1).stderr
    reader = mlmetrics.read()
    ends = [(view.state, view.error and view.error.type) for view in reader.runs()]
    assert ends == [("finished", None), ("failed", "ZeroDivisionError"), ("finished", None)]
    assert reader.best("loss", "min").metrics["loss"].min == 1


@pytest.mark.parametrize("threads", [1, 2])
def test_a_run_that_an_optuna_objective_leaves_open_gets_the_trials_state(threads):
    optuna = require("optuna")
    endings = [ValueError(), optuna.TrialPruned(), None]
    runs = []

    def objective(trial):
        runs.append(mlmetrics.init("job", str(trial.number)))
        if endings[trial.number]:
            raise endings[trial.number]
        return 1

    optuna.create_study().optimize(objective, 3, n_jobs=threads, catch=ValueError)
    for run in runs:
        run.finish()
    states = [mlmetrics.read().run(number).state for number in "012"]
    assert states == ["failed", "stopped", "finished"]


def test_a_notebook_cell_fails_the_run_that_it_logged_to():
    need("IPython")
    script = """
        from IPython.core.interactiveshell import InteractiveShell

        for cell in [
            "import mlmetrics; from mlmetrics import init, log",
            "init('nb', 'crashed'); log('m', 0.1, 4); 1 / 0",
            "print('looking into it')",
            "init('nb', 'typo later'); log('m', 0.5)",
            "plot()",
            "init('nb', 'retried')",
            "log('m', 0.5); 1 / 0",
            "log('m', 0.4)",
            "init('nb', 'left open')",
            "log('m', 0.1); 1 / 0",
        ]:
            InteractiveShell.instance().run_cell(cell)
    """
    run_script(script, env={"IPYTHONDIR": "ipython"})
    views = {view.run_id: view for view in mlmetrics.read().runs()}
    assert {name: view.state for name, view in views.items()} == {
        "crashed": "failed",
        "typo later": "finished",
        "retried": "finished",
        "left open": "failed",
    }
    assert str(views["crashed"].error) == "ZeroDivisionError: division by zero (at step 4)"
