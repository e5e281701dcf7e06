"""Sinks that another package registers under the entry-point group mlmetrics.sinks."""

import importlib
import sys

import pytest

import mlmetrics
from mlmetrics._util.log import WarnOnce
from mlmetrics.sinks import BaseSink, _registry
from tests.support import run_script
from tests.support.cli import cli
from tests.support.runs import record

MODULE = """
from mlmetrics.sinks import BaseSink, Finding

received, faults, closed, text = [], [], [], "not callable"

class Plain:
    def __init__(self, target):
        if target == "bad":
            raise ValueError("give a good target")
        self.target, self.is_open = target, True

    def send(self, batch, timeout):
        assert self.is_open
        if faults:
            raise faults.pop()
        received.extend((self.target, batch.run.run_id, p.step) for _, p in batch.points)

    def close(self):
        self.is_open = False
        closed.append(self)

class Counting(BaseSink):
    max_batch_points = 2

    def __init__(self, target):
        self.target = target

    def open(self, state):
        self.count = state or 0

    def send(self, batch, timeout):
        self.count += len(batch.points)
        if batch.points:
            received.append(self.count)

    def saved_state(self):
        return self.count

    def check(self, timeout):
        return Finding("ok", f"it counts to {int(self.target)}")

def crashing(target):
    return {}["key"]
"""
ENTRY_POINTS = """
[mlmetrics.sinks]
my_plain = outside:Plain
counting = outside:Counting
jsonl = outside:crashing
crashing = outside:crashing
absent = outside_absent:Sink
uncallable = outside:text
no-sink = builtins:str
"""


@pytest.fixture
def outside(tmp_path_factory, monkeypatch):
    site = tmp_path_factory.mktemp("site")
    (site / "outside.py").write_text(MODULE)
    (metadata := site / "outside-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: outside\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(ENTRY_POINTS)
    monkeypatch.syspath_prepend(site)
    monkeypatch.setattr(_registry, "_broken_plugins", WarnOnce())
    yield importlib.import_module("outside")
    del sys.modules["outside"]


def test_a_plain_plug_in_is_retried_and_an_export_repeats_nothing(outside, monkeypatch):
    outside.faults.append(OSError("down"))
    record("a", 2, sinks=["my-plain=x"])
    with monkeypatch.context() as patch:
        patch.setenv("MLMETRICS_SINKS", "My_Plain=x")
        record("b", 1)
    record("c", 1)
    record("d", 1)
    for _ in range(2):
        cli("export", ".mlmetrics", "--to", "my-plain=x")
    assert outside.received == [("x", "a", 1), ("x", "a", 2), *(("x", run, 1) for run in "bcd")]
    assert len(set(outside.closed)) == len(outside.closed) == 4


def test_a_subclass_gets_its_batch_size_and_its_saved_state(outside):
    record("a", 3)
    cli("export", ".mlmetrics", "--to", "counting=5")
    assert outside.received == [2, 3]
    with mlmetrics.Run("job", "a", sinks=["counting=5"]) as run:
        run.log("loss", 1)
    assert outside.received[-1] == 4


def test_doctor_checks_a_plug_in_and_leaves_it_its_variables(outside, monkeypatch):
    monkeypatch.setenv("MLMETRICS_SINKS", "counting=5,my-plain=https://ada:hunter22@host/x")
    monkeypatch.setenv("MLMETRICS_MY_PLAIN_TOKEN", "hunter22")
    out = cli("doctor").out
    assert "it counts to 5" in out and "my-plain=https://host/x" in out and "no check" in out
    assert "hunter22" not in out and "is not a setting" not in out
    assert "its check failed: ValueError" in cli("doctor", "--to", "counting=many", status=1).out


@pytest.mark.parametrize("kind", ["crashing", "absent", "uncallable", "no-sink"])
def test_a_broken_plug_in_is_named_once_and_training_goes_on(outside, kind, warnings_):
    for run_id in "ab":
        record(run_id, 1, sinks=[kind, "my-plain"])
    (warning,) = warnings_()
    assert f"The plug-in {kind!r}" in warning and "uninstall outside" in warning
    assert outside.received == [(None, "a", 1), (None, "b", 1)]
    assert f"plug-in {kind!r}" in cli("export", ".mlmetrics", "--to", kind, status=1).err
    assert f"plug-in {kind!r}" in cli("doctor", "--to", kind, status=1).out


def test_a_bad_target_or_kind_is_refused_and_a_built_in_kind_wins(outside, warnings_):
    with pytest.raises(ValueError, match="sinks: my-plain: give a good target"):
        mlmetrics.init(sinks=["my-plain=bad"])
    with pytest.raises(ValueError, match=r"'plain' is not a kind of sink.*console.*my-plain"):
        mlmetrics.init(sinks=["plain"])
    record("a", sinks=["jsonl=out.jsonl"])
    assert not warnings_()


def test_two_subclass_objects_without_a_spec_share_no_cursor():
    class Keeping(BaseSink):
        def __init__(self):
            self.steps = []

        def send(self, batch, timeout):
            self.steps += [point.step for _, point in batch.points]

    sinks = Keeping(), Keeping()
    record("a", 2, sinks=(sink for sink in sinks))  # A generator has `send` and `close` too.
    assert [sink.steps for sink in sinks] == [[1, 2], [1, 2]]


def test_a_state_that_cannot_be_had_is_reported_and_repeats_no_point(warnings_):
    steps, faults = [], [RuntimeError("no state")]

    class Forgetful(BaseSink):
        def send(self, batch, timeout):
            steps.extend(point.step for _, point in batch.points)

        def saved_state(self):
            if steps and faults:
                raise faults.pop()

    record("a", 2, sinks=[Forgetful()])
    assert steps == [1, 2]
    assert "no state" in warnings_()[0]


def test_nothing_is_loaded_before_it_is_needed():
    script = """
        import sys, mlmetrics
        mlmetrics.Run().finish()
        print({"mlmetrics._delivery.sender", "mlmetrics.sinks._base"} & set(sys.modules))
        mlmetrics.Run(sinks=["jsonl=out.jsonl"]).finish()
        print("importlib.metadata" in sys.modules)
    """
    assert run_script(script).stdout == "set()\nFalse\n"
