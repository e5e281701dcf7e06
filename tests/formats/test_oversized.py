"""Input at and beyond the limits: one short refusal, the rest is read, and work is linear."""

import json
import shutil

import pytest

import mlmetrics
from mlmetrics import analysis
from mlmetrics._formats import runs_file
from mlmetrics._formats.tables import params, parse
from mlmetrics._formats.tensorboard import crc, scan
from mlmetrics._formats.tensorboard.framing import HEADER, frame
from mlmetrics._model import Point
from mlmetrics._util.protobuf import MAX_FIELDS
from mlmetrics.readers import RunView
from tests.support import logs
from tests.support.cli import cli
from tests.support.events import THEN, curve, purge, scalar, steps_in, write
from tests.support.work import growth


@pytest.mark.parametrize("length", [500, 5000, 100_000])
def test_overlapping_damaged_records_are_not_checked_again_and_again(
    length, monkeypatch, warnings_
):
    headers = frame(bytes(length))[:HEADER] * 20_000
    file = write("logs", curve("a", [1]), headers, curve("a", range(2, 3000)))
    checked, extend = [], crc.extend
    monkeypatch.setattr(crc, "extend", lambda s, data: checked.append(len(data)) or extend(s, data))
    assert steps_in("logs") == {"a": list(range(1, 3000))}
    assert sum(checked) < (50 if length == 500 else 10) * file.stat().st_size
    assert len(warnings_()) == 1


def test_large_records_are_read_after_any_number_of_torn_ones():
    tag = "x" * 2000
    write("logs", *(scalar(tag, 0)[:900] + scalar(tag, step) for step in range(1, 20)))
    assert steps_in("logs") == {tag: list(range(1, 20))}


def test_tags_beyond_the_limit_are_left_out_of_a_read_and_an_export(monkeypatch, warnings_):
    monkeypatch.setattr(scan, "MAX_TAGS", 2)
    write("logs", *(scalar(tag, step) for step in (1, 2, 3) for tag in "abcd"))
    assert steps_in("logs") == {"a": [1, 2, 3], "b": [1, 2, 3]}
    assert ["scalar tags, which is the limit" in text for text in warnings_()] == [True]
    cli("export", "logs", "--to", "jsonl=out.jsonl")
    assert {name: len(points) for name, points in logs.curves("out.jsonl").items()} == {
        "a": 3,
        "b": 3,
    }


def test_a_record_of_too_many_fields_counts_as_damage(warnings_):
    write("logs", curve("a", [1]), frame(b"\x50\0" * (MAX_FIELDS + 1)), curve("a", [2]))
    assert steps_in("logs") == {"a": [1, 2]} and len(warnings_()) == 1


def markers(size):
    write("in", *(scalar(f"a{n}", n) + purge(n + 1) for n in range(size)))
    write("in", *(purge(n, THEN) for n in range(size)), name="events.out.tfevents.1700000000.z")


INPUTS = {
    "markers": markers,
    "tags": lambda size: write("in", *(scalar(f"a{n}", 1) for n in range(size))),
    "damage": lambda size: write("in", *(scalar("a", n) + b"junk" for n in range(size))),
    "headers": lambda size: logs.write("in/a.csv", "step,a\n1,2\n" * size),
    "keys": lambda size: logs.write(
        "in/a.jsonl", logs.json_lines({"step": n, f"a{n}": 1} for n in range(size))
    ),
    "runs": lambda size: logs.write(
        "in/a.csv", "run,step,a\n" + "".join(f"r{n},1,2\n" for n in range(size))
    ),
}


@pytest.mark.parametrize("kind", INPUTS)
def test_reading_is_linear(kind):
    def prepare(size):
        shutil.rmtree("in", ignore_errors=True)
        INPUTS[kind](size)
        return lambda: [view.histories() for view in mlmetrics.read("in").runs()]

    assert growth(prepare, 150) < 4.5


def test_a_config_that_names_every_metric_is_linear():
    def prepare(size):
        names = [f"m{n}" for n in range(size)]
        view = RunView.from_points("j", "r", {name: [Point(1, 1.0, THEN)] for name in names})
        config = {"metric_to_aggregation_strategies": dict.fromkeys(names, "min")}
        return lambda: analysis.summarize(view, config)

    assert growth(prepare, 150) < 4.5


CONFIGS = {
    "larger than 1 MiB": " " * 2**20 + "{}",
    "nested too deeply": "[" * 500_000,
    "10,001 names": json.dumps({"tags_to_ignore": ["a"] * 10_001}),
    "11,000 characters in patterns": json.dumps({"tags_to_ignore": ["[" * 1000] * 11}),
    "2,000 characters in a name": json.dumps({"tags_to_ignore": ["a" * 2000]}),
    "unknown key": json.dumps({"a" * 1000: 1}),
    "unknown strategy": json.dumps({"default_aggregation_strategies": "a" * 1000}),
}


@pytest.mark.parametrize("command", ["summarize", "check"])
@pytest.mark.parametrize("cause", CONFIGS)
def test_a_config_is_refused_in_one_short_line(command, cause):
    write("logs", curve("a", [1]))
    logs.write("config.json", CONFIGS[cause])
    (line,) = cli(command, "logs", "--config", "config.json", status=1).err.splitlines()
    assert cause in line and len(line) < 300


def test_a_glob_that_is_too_long_is_refused():
    write("logs", curve("a", [1]))
    with pytest.raises(ValueError, match="at most 1,024 characters, not 50,000"):
        mlmetrics.read("logs", tags="[" * 50_000)
    (line,) = cli("show", "logs", "-m", "[" * 50_000, status=1).err.splitlines()
    assert len(line) < 200


def test_a_json_line_that_is_too_long_costs_only_itself(monkeypatch, warnings_):
    monkeypatch.setattr(parse, "MAX_LINE", 100)
    rows = [{"step": 1, "a": 1}, {"step": 2, "a": 2, "b": [0] * 100}, {"step": 3, "a": 3}]
    assert logs.curves(logs.write("a.jsonl", logs.json_lines(rows))) == {"a": [(1, 1), (3, 3)]}
    assert ["characters (line 2), left out" in text for text in warnings_()] == [True]


def test_a_file_that_does_not_begin_as_json_lines_is_not_read_to_its_end():
    logs.write("a.jsonl", "{\n" * (parse.MAX_BAD_LINES + 1) + '{"step": 1, "a": 1}\n')
    with pytest.raises(ValueError, match="is not JSON lines"):
        logs.curves("a.jsonl")


def test_an_oversized_file_of_runs_costs_no_point(warnings_):
    path = logs.write("a.jsonl", '{"step": 1, "a": 1}\n')
    with runs_file.beside(path).open("wb") as file:
        file.truncate(parse.MAX_BYTES + 1)
    assert logs.curves(path) == {"a": [(1, 1)]}
    assert ["larger than 256 MiB" in text for text in warnings_()] == [True]


def test_too_many_params_in_yaml_are_refused_before_they_are_parsed(monkeypatch, warnings_):
    monkeypatch.setattr(params, "_load_yaml", lambda text: pytest.fail("parsed"))
    logs.write("run/hparams.yaml", f"a: [{'1,' * 120_000}]")
    assert logs.curves(logs.write("run/metrics.csv", "step,a\n1,2\n")) == {"a": [(1, 2)]}
    assert ["more than 100,000 values" in text for text in warnings_()] == [True]
