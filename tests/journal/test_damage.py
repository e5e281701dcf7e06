import json
import random
import struct
import zlib
from pathlib import Path

import pytest

import mlmetrics
from mlmetrics._journal import format
from mlmetrics._util.files import Descriptor, store


@pytest.fixture
def journal():
    with mlmetrics.init("job", "r", params={"lr": 0.1}):
        for step in range(3000):
            mlmetrics.log("a", step / 3, step)
            mlmetrics.log_many({"b": 0.0, "c": -step / 3}, step)
    return Path(".mlmetrics/job/r/0001.journal")


def parse(data):
    """Each point by offset, read as docs/contributing/journal.md says and without the package."""
    names, points, text = {}, {}, b""
    for offset in range(0, len(data), 32):
        time, value, step, number, signature, kind, crc = struct.unpack_from(
            "<ddqHBBI", data, offset
        )
        assert (signature, crc) == (0x5A, zlib.crc32(data[offset : offset + 28]))
        if kind in (0xA1, 0xA2):
            points[offset] = (names[number], step, value, time)
        elif kind in (0xB1, 0xB2):
            text += data[offset : offset + 24]
        if kind == 0xB1:
            note, text = json.loads(text.rstrip(b"\0")), b""
            if note["type"] == "name":
                names[note["number"]] = note["name"]
    return points


def readable():
    view = mlmetrics.read().run("r")
    return {(name, *point) for name, history in view.histories().items() for point in history}


def test_the_file_is_as_specified_and_keeps_no_reserve(journal):
    points = parse(journal.read_bytes())
    assert set(points.values()) == readable()
    assert len(points) == 9000
    assert sum(path.stat().st_size for path in journal.parent.iterdir()) <= 33 * 9000
    assert journal.stat().st_blocks * 512 < journal.stat().st_size + 3 * 4096


def test_damage_anywhere_costs_only_the_records_it_touches(journal, warnings_):
    data = journal.read_bytes()
    points = parse(data)
    for seed in range(120):
        chance = random.Random(seed)
        start = chance.randrange(600 if seed % 3 == 0 else len(data))
        stop = min(start + chance.choice([1, 5, 32, 100, 5000]), len(data))
        middle = {
            0: bytes(byte ^ chance.randrange(1, 256) for byte in data[start:stop]),
            1: bytes(stop - start),
            2: b"",
            3: b"\xff" * (stop - start),
        }[seed % 4]
        if seed % 5 == 0:
            middle, stop = b"", len(data)
        damaged = data[:start] + middle + data[stop:]
        journal.write_bytes(damaged)
        warned = len(warnings_())
        found = readable()
        untouched = {point for at, point in points.items() if at + 32 <= start or at >= stop}
        assert untouched <= found <= set(points.values()), seed
        if found != set(points.values()):
            assert [str(journal) in text for text in warnings_()[warned:]] == [True], seed


def test_one_flipped_bit_costs_nothing_even_in_a_note(warnings_):
    with mlmetrics.init("job", "r", params={"lr": 0.1}, labels={"team": "a"}):
        for step in range(3):
            mlmetrics.log_many({"a": step / 3, "b": 0.0}, step)
    journal = Path(".mlmetrics/job/r/0001.journal")
    journal.with_name("run.json").unlink()
    data, view, points = journal.read_bytes(), mlmetrics.read().run("r"), readable()
    # A stride that is prime to a record's 256 bits, so that every record and every bit is hit.
    flips = range(0, len(data) * 8, 13)
    for bit in flips:
        damaged = bytearray(data)
        damaged[bit // 8] ^= 1 << bit % 8
        journal.write_bytes(damaged)
        assert (mlmetrics.read().run("r"), readable()) == (view, points), bit
    assert len(warnings_()) == 2 * len(flips)


@pytest.mark.parametrize("checkpoint", [None, b"", b'{"crc":"00000000","body":{}}'])
def test_the_journal_alone_is_enough(journal, checkpoint):
    before = mlmetrics.read().run("r")
    path = journal.with_name("run.json")
    path.unlink() if checkpoint is None else path.write_bytes(checkpoint)
    assert mlmetrics.read().run("r") == before


def test_without_a_checkpoint_any_cut_gives_the_whole_measurements_before_it(journal, warnings_):
    data = journal.read_bytes()
    points = parse(data)
    journal.with_name("run.json").unlink()
    for seed in range(40):
        cut = random.Random(seed).randrange(1000, len(data))
        journal.write_bytes(data[:cut])
        whole = {p for at, p in points.items() if at + (64 if p[0] == "b" else 32) <= cut}
        assert readable() == whole
        assert mlmetrics.read().run("r").state == "lost"
    assert all("cut or damaged" in warning for warning in warnings_()) and warnings_()


@pytest.mark.parametrize("half", [slice(0, 16), slice(16, 32)])
def test_a_record_torn_by_a_kill_is_not_a_point(journal, half):
    before = readable()
    record = bytearray(format.pack_point(1e9, 5.0, 9999, format.tag(format.POINT, 0)))
    record[half] = bytes(16)
    journal.write_bytes(journal.read_bytes() + record + bytes(4096))
    assert readable() == before


def test_summaries_of_a_finished_run_need_no_point(journal, monkeypatch):
    monkeypatch.setattr(Descriptor, "read", lambda *_: pytest.fail("read the journal"))
    assert mlmetrics.read().run("r").metrics["a"].count == 3000


@pytest.mark.parametrize("checkpoint", [False, True])
def test_a_newer_format_is_refused_by_name(journal, checkpoint, warnings_, monkeypatch):
    path = journal.with_name("run.json")
    store(path, {"format": 7}) if checkpoint else path.unlink()
    journal.write_bytes(format.header(7) + journal.read_bytes()[32:])
    for refused in (lambda: mlmetrics.read().run("r"), lambda: mlmetrics.init("job", "r")):
        with pytest.raises(ValueError, match=r"format 7.*Upgrade mlmetrics"):
            refused()
    monkeypatch.setenv("MLMETRICS_JOB", "job")
    monkeypatch.setenv("MLMETRICS_RUN_ID", "r")
    mlmetrics.log("m", 1.0)
    assert [view.run_id for view in mlmetrics.read().runs()] == ["r.2"]
    assert "format 7" in warnings_()[-1]
