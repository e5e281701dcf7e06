"""All the data in one call, in the programs that people analyse it with."""

import math
import tracemalloc
from dataclasses import replace
from itertools import product
from pathlib import Path

import pytest

import mlmetrics
from tests.support import need, require
from tests.support.cli import cli

COLUMNS = ["job", "run_id", "metric", "step", "value", "timestamp"]
ROWS = [
    ("sweep", "a", "loss", 1, 3.0),
    ("sweep", "a", "loss", 2, 1.5),
    ("sweep", "a", "val/loss", 2**53, math.inf),
    ("other", "007", "loss", 1, 0.1),
]


@pytest.fixture
def reader():
    with mlmetrics.Run("sweep", "a", params={"lr": 1}) as run:
        run.log("loss", 3.0, 1)
        run.log("loss", 2.0, 2)
    with mlmetrics.Run("sweep", "a", resume_step=1) as run:
        run.log("loss", 1.5, 2)
        run.log("val/loss", math.inf, 2**53)
    with mlmetrics.Run("other", "007", params={"lr": 2}) as run:
        run.log("loss", 0.1, 1)
    mlmetrics.Run("other", "empty").finish()
    return mlmetrics.read()


def rows(frame):
    return list(frame[COLUMNS[:5]].itertuples(index=False, name=None))


def test_points_has_every_point_that_counts(reader):
    require("pandas")
    frame = reader.points()
    assert (list(frame), rows(frame)) == (COLUMNS, ROWS)
    logged = reader.run("a").history("loss")[0].timestamp
    assert frame["timestamp"][0].timestamp() == pytest.approx(logged, abs=1e-5)
    assert rows(reader.points("val/*")) == ROWS[2:3]
    assert rows(reader.points(["loss"], "sweep")) == ROWS[:2]
    assert rows(reader.points(where="lr=2")) == ROWS[3:]
    assert list(reader.points("loss", where="lr=3")) == COLUMNS
    for wrong in ({"metrics": "lss"}, {"job": "swep"}):
        with pytest.raises(KeyError):
            reader.points(**wrong)


@pytest.mark.parametrize("turn", ["ab", "aba", "abb", "a"])
def test_long_interleaved_metrics_come_apart_also_across_a_resume(turn, monkeypatch):
    require("pandas")
    monkeypatch.setattr("mlmetrics._journal.histories.BLOCK", 64)
    logged = []
    for resume_step, steps in ((None, range(4000)), (2000, range(2001, 2500))):
        logged = [point for point in logged if point[1] <= resume_step]
        with mlmetrics.Run("job", "r", resume_step=resume_step) as run:
            for step, (place, name) in product(steps, enumerate(turn)):
                logged.append((name, step, step + place / 4 + len(steps)))
                run.log(name, logged[-1][2], step)
    view = mlmetrics.read().run("r")
    # A summary's count is only a hint of the room that a history needs.
    miscounted = {
        n: replace(s, count=s.count + 5 * (-1) ** ord(n)) for n, s in view.metrics.items()
    }
    for frame in (view.to_pandas(), replace(view, metrics=miscounted).to_pandas()):
        found = list(zip(frame["metric"], frame["step"], frame["value"], strict=True))
        assert found == sorted(logged, key=lambda point: point[0])


def test_the_points_load_in_pandas_polars_and_duckdb(reader):
    pandas, polars, duckdb = map(require, ("pandas", "polars", "duckdb"))
    said = cli("export", ".mlmetrics", "--to", "parquet=out/p.parquet", "--to", "jsonl=p.jsonl")
    assert "Wrote 4 points of 3 runs" in said.err and Path("p.jsonl").exists()
    frame, stored = reader.points(), pandas.read_parquet("out/p.parquet")
    assert (list(stored), rows(stored)) == (COLUMNS, ROWS)
    assert (stored["timestamp"] - frame["timestamp"]).abs().max().total_seconds() < 2e-6
    for table in (polars.read_parquet("out/p.parquet"), polars.from_pandas(frame)):
        assert table.select(COLUMNS[:5]).rows() == ROWS
    for table in (duckdb.read_parquet("out/p.parquet"), duckdb.from_df(frame)):
        assert table.select(*COLUMNS[:5]).fetchall() == ROWS


def test_the_runs_load_there_too_whatever_their_params():
    pandas, polars, duckdb = map(require, ("pandas", "polars", "duckdb"))
    params = {
        "depth": [3, "auto", None],
        "clip": [True, 0.5, 1],
        "layers": [[8, 4], 16, [1, "a"]],
        "sizes": [[8, 4], [2.5], None],
        "seed": [2**60 + 1, None, 2**70],
        "prompt": ["a\nb", 'c,"d"', "e"],
        "lr": [1, None, 0.5],
    }
    for index in range(3):
        with mlmetrics.Run("job", params={k: v[index] for k, v in params.items()}) as run:
            run.log(f"loss{index}", 0.5)
    frame = mlmetrics.read().to_pandas()
    frame.to_parquet("runs.parquet")
    Path("runs.csv").write_text(cli("runs", "--csv").out)
    tables = {
        "polars": polars.from_pandas(frame),
        "parquet": polars.read_parquet("runs.parquet"),
        "duckdb": duckdb.from_df(frame).pl(),
        "polars, CSV": polars.read_csv("runs.csv"),
        "duckdb, CSV": duckdb.read_csv("runs.csv").pl(),
        "pandas, CSV": polars.from_pandas(pandas.read_csv("runs.csv", dtype={"param.seed": str})),
    }
    for name, table in tables.items():
        assert table["param.depth"].to_list() == ["3", "auto", None], name
        assert table["param.layers"].to_list() == ["[8, 4]", "16", '[1, "a"]'], name
        assert table["param.prompt"].to_list() == params["prompt"], name
        assert table["param.lr"].to_list() == params["lr"], name
        assert table["last.loss1"].to_list() == [None, 0.5, None], name
    assert tables["polars"]["param.seed"].to_list() == [str(2**60 + 1), None, str(2**70)]
    assert frame["param.sizes"][0] == [8, 4]


def test_parquet_is_written_in_bounded_memory(monkeypatch):
    parquet = require("pyarrow.parquet")
    monkeypatch.setattr("mlmetrics.readers._points._ROW_GROUP", 10_000)

    def peak(steps):
        with mlmetrics.Run("job", dir=f"runs{steps}") as run:
            for step in range(steps):
                run.log_many(dict.fromkeys("abcdefghij", step / 2), step)
        tracemalloc.start()
        cli("export", f"runs{steps}", "--to", "parquet=p.parquet")
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        values = parquet.read_table("p.parquet", filters=[("metric", "=", "c")])["value"]
        assert values.to_pylist() == [step / 2 for step in range(steps)]
        return most

    peak(10)  # for the imports
    # Holding the further 300,000 points would take 7 MB.
    assert peak(60_000) < peak(30_000) + 2e6


def test_a_parquet_file_is_replaced_only_by_a_whole_one(reader, gateway):
    need("pyarrow")
    Path("notes.txt").write_text("mine")
    for target, status, message in [
        ("parquet=notes.txt", 1, "not a Parquet file"),
        ("parquet=.", 1, "is a directory"),
        ("parquet", 2, "needs a file"),
    ]:
        assert message in cli("export", ".mlmetrics", "--to", target, status=status).err
    to = "--to", "parquet=out/p.parquet"
    assert "cannot follow" in cli("export", ".mlmetrics", *to, "--follow", status=2).err
    assert cli("export", ".mlmetrics", *to, "--run", "007", "--json").json()[0]["delivered"] == 1
    before = Path("out/p.parquet").read_bytes()
    with mlmetrics.Run("job", pushgateway=gateway.url) as run:
        run.log("loss", 1)
    assert "history" in cli("export", gateway.url, *to, status=1).err
    assert [file.read_bytes() for file in Path("out").iterdir()] == [before]
    assert Path("notes.txt").read_text() == "mine"
