"""Objects that release 0.1.0 pickled, as users' checkpoints hold them."""

import pickle

import mlmetrics
from tests.support import ROOT, pairs, run_script

PICKLE = ROOT / "tests/fixtures/pickles-0.1.0/core.pickle"


def test_a_history_a_point_and_a_summary_load():
    old = pickle.loads(PICKLE.read_bytes())
    assert pairs(old["history"].by_step()) == [(1, 0.5), (2, 0.25)]
    assert isinstance(old["point"], mlmetrics.Point) and old["point"] == old["history"][0]
    assert isinstance(old["summary"], mlmetrics.Summary)
    assert (old["summary"].min, old["summary"].min_step, old["summary"].count) == (0.25, 2, 2)


def test_a_run_loads_in_a_new_process_and_logs_to_its_journal():
    script = """
        import pickle, sys
        with open(sys.argv[1], "rb") as file:
            run = pickle.load(file)["run"]
        import mlmetrics
        assert isinstance(run, mlmetrics.Run)
        assert (run.job, run.run_id, run.rank, run.world_size) == ("digits", "first", 0, 1)
        pickle.loads(pickle.dumps(run)).log("loss", 0.125, 3)
    """
    with mlmetrics.init("digits", "first", dir="runs"):
        assert run_script(script, PICKLE).stderr == ""
    assert pairs(mlmetrics.read("runs").run("first").history("loss")) == [(3, 0.125)]
