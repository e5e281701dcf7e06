"""Wide measurements, which are stored as rows."""

import json
import math
import random
import signal
import struct
import sys
import threading
import time
import zlib
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

import mlmetrics
from mlmetrics._core.layouts import ROW_WIDTH
from mlmetrics._journal import format, rows, state
from mlmetrics.sinks import BaseSink
from mlmetrics.stop import Target
from tests.support import pairs, run_script, start_script, wait_for
from tests.support.faults import Memory

NAMES = [f"layer{n}" for n in range(ROW_WIDTH + 8)]
JOURNAL = Path(".mlmetrics/job/r/0001.journal")


def parse(data):
    """Each record's points by its span, read as docs/contributing/journal.md says."""
    names, found, text, at = {}, {}, b"", 0
    while at < len(data):
        time, value, step, number, _, kind, size = struct.unpack_from("<ddqHBBI", data, at)
        size = size if kind == 0xE4 else 32
        record = data[at : at + size]
        if kind == 0xE4:
            assert struct.unpack_from("<Q", record, 8) == (size,)
            assert record[-4:] == struct.pack("<I", zlib.crc32(record[:-4], 0x2144DF1C))
            numbers = []
            for (entry,) in struct.iter_unpack("<h", record[32 + 8 * number : -4]):
                following = range(numbers[-1] + 1, numbers[-1] + 1 - entry) if numbers else ()
                numbers += following if entry < 0 else [entry]
            values = zip(numbers, struct.unpack_from(f"<{number}d", record, 32), strict=False)
            found[at, at + size] = {(names[n], step, value, time) for n, value in values}
        elif kind in (0xA1, 0xA2):
            found[at, at + size] = {(names[number], step, value, time)}
        elif kind in (0xB1, 0xB2):
            text += record[:24]
        if kind == 0xB1:
            note, text = json.loads(text.rstrip(b"\0")), b""
            if note["type"] == "name":
                names[note["number"]] = note["name"]
        at += size
    return found


def readable():
    histories = mlmetrics.read().run("r").histories()
    return {(name, *point) for name, history in histories.items() for point in history}


@pytest.fixture
def records():
    draw = random.Random(0).random
    with mlmetrics.init("job", "r"):
        for step in range(60):
            names = NAMES[::-1] if step % 7 == 3 else NAMES
            mlmetrics.log({name: draw() if draw() < 0.8 else 0.0 for name in names}, step)
            if step % 5 == 0:
                mlmetrics.log("lr", draw(), step)
    return parse(JOURNAL.read_bytes())


def test_rows_are_as_specified(records):
    assert set().union(*records.values()) == readable()
    assert sorted(map(len, records.values())) == [1] * 12 + [len(NAMES)] * 60


def test_a_thousand_names_take_under_ten_bytes_a_point():
    with mlmetrics.init("job", "r"):
        for step in range(500):
            mlmetrics.log({f"layer{n}/grad_norm": n / (step + 1) for n in range(1000)}, step)
    assert sum(path.stat().st_size for path in JOURNAL.parent.iterdir()) < 10 * 500_000


def log_at_random(run, chance, steps, shuffles):
    """Rows that share names with each other and with single points. Returns what was logged."""
    shapes = [NAMES, [*NAMES, "extra"], NAMES[::-1], NAMES[2:], [f"val/{n}" for n in NAMES]]
    odd = [math.nan, math.inf, -math.inf, 0.0, 1, True, np.float32(0.5), Fraction(1, 4)]
    logged, names = [], NAMES
    for step in steps:
        if chance.random() < 0.3:
            names = chance.choice([*shapes, NAMES[:1], NAMES[:3]])
        elif shuffles and step % 3 == 0:  # More sequences of names than get rows.
            names = chance.sample(NAMES, ROW_WIDTH)
        values = {name: round(chance.random(), 2) for name in names}
        if chance.random() < 0.1:
            values[chance.choice(names)] = chance.choice(odd)
        run.log(values, step)
        logged += [(name, step, float(value)) for name, value in values.items()]
    return logged


@pytest.mark.parametrize("with_numpy", [True, False])
@pytest.mark.parametrize("shuffles", [False, True])
def test_any_mix_of_rows_and_points_reads_as_it_was_logged(shuffles, with_numpy, monkeypatch):
    chance, sink = random.Random(0), Memory()
    if not with_numpy:
        monkeypatch.setitem(sys.modules, "numpy", None)
    with mlmetrics.Run("job", "r", sinks=[sink]) as run:
        first = log_at_random(run, chance, range(600), shuffles)
    assert repr(sink.points) == repr(first)
    with mlmetrics.Run("job", "r", resume_step=400) as run:
        logged = [each for each in first if each[1] <= 400]
        logged += log_at_random(run, chance, range(401, 500), shuffles)
    expected = {}
    for name, step, value in logged:
        expected.setdefault(name, []).append((step, value))
    for _ in ("from the checkpoint", "from the journal"):
        view = mlmetrics.read().run("r")
        assert list(view.metrics) == list(view.histories()) == list(expected)
        assert repr({name: pairs(h) for name, h in view.histories().items()}) == repr(expected)
        assert repr(pairs(mlmetrics.read().run("r").history("layer2"))) == repr(expected["layer2"])
        for name, points in expected.items():
            s, finite = view.metrics[name], [p for p in points if math.isfinite(p[1])]
            assert repr((s.count, (s.step, s.last))) == repr((len(points), points[-1]))
            assert (s.min_step, s.min) == min(finite, key=lambda point: point[1])
            assert (s.max_step, s.max) == max(finite, key=lambda point: point[1])
        JOURNAL.with_name("run.json").unlink(missing_ok=True)


def test_a_bad_value_in_a_row_costs_no_other(warnings_):
    bad = [None, "1.5", 10**400, np.array([1.0, 2.0]), np.ma.masked, np.complex128(1j), [1.0]]
    with mlmetrics.init("job", "r") as run:
        for step, value in enumerate([1.0, np.array([2.0]), *bad]):
            run.log({**dict.fromkeys(NAMES, 0.5), "layer3": value}, step)
    view = mlmetrics.read().run("r")
    assert pairs(view.history("layer3")) == [(0, 1), (1, 2)]
    assert view.metrics["layer4"].count == 2 + len(bad) == 2 + run.stats().rejected
    assert all("'layer3'" in warning for warning in warnings_())


def test_omitted_steps_follow_each_name_through_rows():
    values = dict.fromkeys(NAMES, 0.5)
    with mlmetrics.init("job", "r") as run:
        for step in (None, 5, 7, None):
            run.log(values, step)
        run.log("layer0", 0.5)
        run.log(values)
    view = mlmetrics.read().run("r")
    assert list(view.history("layer0").steps) == [1, 5, 7, 8, 9, 10]
    assert list(view.history("layer1").steps) == [1, 5, 7, 8, 9]


def test_a_name_that_comes_twice_in_a_call_has_both_points():
    with mlmetrics.init("job", "r") as run:
        run.log({**dict.fromkeys(NAMES, 0.5), "a/b": 1, "a": {"b": 2}}, 1)
    assert pairs(mlmetrics.read().run("r").history("a/b")) == [(1, 1), (1, 2)]


def test_a_stop_rule_sees_its_metric_in_a_row():
    run = mlmetrics.init(stop=[Target("layer5", "max", 3)])
    for step in range(1, 5):
        run.log({**dict.fromkeys(NAMES, 9.0), "layer5": np.float32(step)}, step)
        assert run.should_stop() == (step >= 3)


def test_a_sink_gets_whole_rows_in_batches_of_its_size():
    with mlmetrics.Run(sinks=[sink := Memory()]) as run:
        for step in range(300):
            run.log(dict.fromkeys(NAMES, 0.5), step)
    sizes = [len(batch.points) for batch in sink.batches]
    assert sum(sizes) == 300 * len(NAMES)
    assert all(size <= BaseSink.max_batch_points and size % len(NAMES) == 0 for size in sizes)


def test_damage_costs_only_the_rows_that_it_touches(records, warnings_):
    data, everything = JOURNAL.read_bytes(), set().union(*records.values())
    for seed in range(120):
        chance = random.Random(seed)
        start = chance.randrange(len(data))
        stop = min(start + chance.choice([1, 5, 32, 100, 384, 5000]), len(data))
        middle = [chance.randbytes(stop - start), bytes(stop - start), b"", b"\xe4" * 77][seed % 4]
        JOURNAL.write_bytes(data[:start] + middle + data[stop:])
        warned, found = len(warnings_()), readable()
        assert found <= everything, seed
        for (first, last), points in records.items():
            is_touched = first < stop and start < last
            assert points <= found or (is_touched and found.isdisjoint(points)), seed
        assert found == everything or len(warnings_()) == warned + 1, seed


def test_one_flipped_bit_costs_no_row(records):
    data, everything = JOURNAL.read_bytes(), readable()
    start, stop = list(records)[4]
    for bit in [*range(8 * start, 8 * start + 256, 5), *range(8 * start + 256, 8 * stop, 61)]:
        damaged = bytearray(data)
        damaged[bit // 8] ^= 1 << bit % 8
        JOURNAL.write_bytes(damaged)
        assert readable() == everything, bit


@pytest.mark.parametrize("written", [slice(0, 32), slice(0, 192), slice(64, None), slice(0, -32)])
def test_a_row_torn_by_a_kill_is_absent_and_no_cause_for_a_warning(records, written, warnings_):
    # The values look like points that are yet to be sealed.
    values = struct.unpack("4d", format.pack_point(0.5, 1.0, 2**62, format.tag(format.POINT)))
    row = rows.row_packer(range(len(NAMES)))(time.time(), 999, values * (len(NAMES) // 4))
    before, torn = readable(), bytearray(len(row))
    torn[written] = row[written]
    JOURNAL.write_bytes(JOURNAL.read_bytes() + torn + bytes(4096))
    assert readable() == before and not warnings_()


def test_a_file_that_is_cut_in_a_row_says_so(records, warnings_):
    start, stop = list(records)[-1]
    JOURNAL.with_name("run.json").unlink()
    JOURNAL.write_bytes(JOURNAL.read_bytes()[: stop - 40])
    assert len(readable()) == 12 + 59 * len(NAMES)
    assert [f"byte {start}" in warning for warning in warnings_()] == [True]


KILLED = """
    import itertools, mmap, struct, threading, mlmetrics
    with open("returned", "w+b") as file:
        file.truncate(24)
        returned = mmap.mmap(file.fileno(), 24)

    def work(number, width):
        names = [f"t{number}/{n}" for n in range(width)]
        for step in itertools.count(1):
            mlmetrics.log(dict.fromkeys(names, step / 7), step)
            returned[8 * number : 8 * number + 8] = struct.pack("q", step)
            if step == 1:
                together.wait()

    together = threading.Barrier(4)
    mlmetrics.init("job", "r")
    for arguments in enumerate([1, 40, 1500]):
        threading.Thread(target=work, args=arguments).start()
    together.wait()
    print("ready", flush=True)
"""


@pytest.mark.parametrize("seed", range(3))
def test_kill_9_loses_no_row_and_leaves_no_part_of_one(seed):
    process = start_script(KILLED)
    assert process.stdout.readline() == "ready\n"
    time.sleep(random.Random(seed).uniform(0.02, 0.3))  # The random moment itself.
    process.kill()
    wait_for(process, status=-signal.SIGKILL)
    view = mlmetrics.read().run("r")
    for number, returned in enumerate(struct.unpack("3q", Path("returned").read_bytes())):
        (count,) = {s.count for name, s in view.metrics.items() if name.startswith(f"t{number}/")}
        assert count - returned in (0, 1)
        assert pairs(view.history(f"t{number}/0")) == [(n, n / 7) for n in range(1, count + 1)]
    with mlmetrics.init("job", "r"):
        mlmetrics.log("t2/9", 0.0)
    assert mlmetrics.read().run("r").metrics["t2/9"].step == count + 1


def test_a_signal_handler_and_a_child_process_log_rows():
    script = """
        import multiprocessing, signal, mlmetrics
        ticks = iter(range(1, 10**9))

        def log(prefix, step):
            mlmetrics.log({f"{prefix}/{n}": float(step) for n in range(50)}, step)

        mlmetrics.init("job", "r")
        child = multiprocessing.get_context("fork").Process(target=log, args=("child", 7))
        child.start()
        child.join()
        signal.signal(signal.SIGALRM, lambda *_: log("handler", next(ticks)))
        signal.setitimer(signal.ITIMER_REAL, 0.002, 0.002)
        for step in range(1, 5001):
            log("main", step)
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(next(ticks))
    """
    ticks = int(run_script(script).stdout)
    found = mlmetrics.read().run("r").histories()
    assert len(found) == 150 and pairs(found["child/49"]) == [(7, 7)]
    assert pairs(found["main/49"]) == [(step, step) for step in range(1, 5001)]
    assert sorted(pairs(found["handler/49"])) == [(step, step) for step in range(1, ticks)]


def test_a_reader_does_not_chase_a_writer_that_is_quicker(monkeypatch):
    def fold_slowly(*arguments):
        blocks.append(None)
        assert len(blocks) < 50
        for _ in range(500):
            run.log(dict.fromkeys(NAMES, 0.5), 1)
        return digests_in(*arguments)

    blocks, digests_in, main = [], state.digests_in, threading.current_thread()
    with mlmetrics.Run("job", "r") as run:
        run.flush()
        run.log(dict.fromkeys(NAMES, 0.5), 0)
        monkeypatch.setattr(
            state,
            "digests_in",
            lambda *given: (fold_slowly if threading.current_thread() is main else digests_in)(
                *given
            ),
        )
        assert mlmetrics.read().run("r").metrics["layer0"].count >= 1


def test_a_reader_of_a_live_run_sees_only_whole_rows(warnings_):
    def train():
        for step in range(3000):
            run.log(dict.fromkeys(NAMES, float(step)), step)

    with mlmetrics.Run("job", "r") as run:
        run.flush()
        (thread := threading.Thread(target=train)).start()
        reader, counts = mlmetrics.read(), set()
        while counts != {3000}:
            counts = {summary.count for summary in reader.run("r").metrics.values()}
            assert len(counts) <= 1
        thread.join()
    assert not warnings_()
