import json
from pathlib import Path

import pytest

import mlmetrics
from tests.support import run_script


def test_an_argument_beats_a_variable(monkeypatch):
    for name, value in {"JOB": "env", "RUN_ID": "env", "DIR": "env", "STRICT": "1"}.items():
        monkeypatch.setenv(f"MLMETRICS_{name}", value)
    with mlmetrics.init("arg", "arg", dir="arg", strict=False):
        mlmetrics.log("m", object())
    with mlmetrics.init(), pytest.raises(TypeError):
        mlmetrics.log("m", object())
    for place in ("arg", "env"):
        assert [(v.job, v.run_id) for v in mlmetrics.read(place).runs()] == [(place, place)]


@pytest.mark.parametrize("variable", ["MLMETRICS_RUN_ID", "KATIB_TRIAL_NAME"])
def test_an_id_from_the_environment_goes_to_the_first_run_only(variable, monkeypatch):
    monkeypatch.setenv(variable, "t")
    assert [mlmetrics.init().run_id for _ in range(3)] == ["t", "t.2", "t.3"]


def test_new_ids_sort_by_time():
    ids = [mlmetrics.init().run_id for _ in range(20)]
    assert ids == sorted(set(ids))


@pytest.mark.parametrize(
    "arguments",
    [
        {"job": ""},
        {"run_id": 3},
        {"dir": 3},
        {"dir": "s3://bucket/runs"},
        {"params": [1]},
        {"labels": {"job": "x"}},
        {"labels": {"no-dash": "x"}},
        {"labels": {"team": None}},
        {"pushgateway": "ftp://localhost"},
        {"pushgateway": "localhost:port"},
        {"sinks": ["pushgatway=localhost:1"]},
        {"sinks": ["pushgateway"]},
        {"sinks": [object()]},
        {"stop": ["soon"]},
        {"resume_step": 1.5},
        {"rank": -1},
        {"strict": "perhaps"},
    ],
    ids=lambda arguments: str(arguments)[:30].partition(" at ")[0].partition("<")[0],
)
def test_a_bad_argument_raises_by_name_and_leaves_nothing(arguments):
    with pytest.raises((TypeError, ValueError), match=f"^{next(iter(arguments))}"):
        mlmetrics.init(**arguments)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("MLMETRICS_INTERVAL", "soon"),
        ("MLMETRICS_INTERVAL", "0"),
        ("MLMETRICS_EXIT_TIMEOUT", "nan"),
        ("MLMETRICS_DISABLED", "perhaps"),
        ("MLMETRICS_DIR", "s3://bucket/runs"),
        ("MLMETRICS_SINKS", "nowhere"),
        ("MLMETRICS_PUSHGATEWAY", "http://"),
    ],
)
def test_a_bad_variable_raises_at_init_and_warns_at_log(name, value, monkeypatch, warnings_):
    monkeypatch.setenv(name, value)
    with pytest.raises(ValueError, match=name):
        mlmetrics.init()
    mlmetrics.log("m", 1.0)
    assert [name in warning for warning in warnings_()] == [True]
    assert mlmetrics.read(".mlmetrics").runs()[0].metrics["m"].last == 1


def test_disabled_writes_nothing_and_starts_no_thread():
    script = """
        import threading, mlmetrics
        mlmetrics.log("m", 1.0)
        mlmetrics.log_params({"a": 1})
        print(threading.active_count(), mlmetrics.finish())
    """
    assert run_script(script, env={"MLMETRICS_DISABLED": "1"}).stdout == "1 True\n"
    assert [path.name for path in Path().iterdir()] == ["train.py"]


def tf_config(kind, index, **cluster):
    cluster = {role: ["localhost:1"] * size for role, size in cluster.items()}
    return {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": kind, "index": index}})}


SLURM = {"SLURM_PROCID": "3", "SLURM_NTASKS": "4"}
MASTER = {"MASTER_ADDR": "127.0.0.1"}


@pytest.mark.parametrize(
    ("variables", "rank"),
    [
        ({"RANK": "1", "WORLD_SIZE": "2"}, 1),
        ({"RANK": "1"}, 0),
        (SLURM, 0),
        (SLURM | MASTER, 3),
        (SLURM | MASTER | {"RANK": "0", "WORLD_SIZE": "4"}, 0),
        ({"OMPI_COMM_WORLD_RANK": "2", "OMPI_COMM_WORLD_SIZE": "4"} | MASTER, 2),
        ({"LOCAL_RANK": "1", "NODE_RANK": "0", "WORLD_SIZE": "2"} | MASTER, 1),
        ({"NODE_RANK": "1", "WORLD_SIZE": "4"} | MASTER, 1),
        (tf_config("worker", 0, worker=2), 0),
        (tf_config("worker", 0, chief=1, worker=2), 1),
        (tf_config("chief", 0, chief=1, worker=2), 0),
        (tf_config("evaluator", 0, worker=2), 2),
        ({"TF_CONFIG": "{}"}, 0),
    ],
)
def test_only_rank_zero_records(variables, rank, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with mlmetrics.init() as run:
        mlmetrics.log("m", 1.0)
    assert (run.rank, Path(".mlmetrics").exists()) == (rank, rank == 0)


def test_with_all_ranks_each_is_a_run(monkeypatch):
    monkeypatch.setenv("MLMETRICS_ALL_RANKS", "1")
    for rank in range(2):
        mlmetrics.init(run_id="r", rank=rank).finish()
    assert [view.run_id for view in mlmetrics.read().runs()] == ["r", "r.rank1"]


def test_ids_never_escape_the_directory_or_collide():
    ids = [
        "..",
        ".",
        "../../x",
        "/etc/x",
        "a/b",
        "a_b",
        "A_b",
        "nul",
        "a.",
        "长" * 256,
        "lock",
        "\0",
    ]
    for text in ids:
        mlmetrics.init(text, text, dir="deep/root").finish()
    assert [(v.job, v.run_id) for v in mlmetrics.read("deep/root").runs()] == [(i, i) for i in ids]
    journals = list(Path().rglob("*.journal"))
    assert {path.parents[2] for path in journals} == {Path("deep/root")}
    assert len({str(path).lower() for path in journals}) == len(ids)
