"""Bad input: every intact record is read, and one message names the cause."""

import gzip
import random
import struct
import tracemalloc
from pathlib import Path

import pytest

import mlmetrics
from mlmetrics._formats.tensorboard import crc, encode, fast_decode, schema
from mlmetrics._formats.tensorboard.framing import Window, frame
from mlmetrics._formats.tensorboard.scan import Scanner
from mlmetrics._util.protobuf import double, integer, sized, varint
from tests.support import require
from tests.support.events import (
    LFS_POINTER,
    NAME,
    THEN,
    curve,
    only_run,
    scalar,
    steps_in,
    write,
)

OPENING = len(encode.version(THEN))
SIZE = len(scalar("loss", 1))


def header(length):
    encoded = length.to_bytes(8, "little")
    return encoded + crc.masked(crc.extend(0, encoded))


def event(step, *values):
    summary = sized(schema.SUMMARY, *(sized(schema.VALUE, value) for value in values))
    return frame(double(schema.WALL_TIME, THEN) + integer(schema.STEP, step) + summary)


def simple(tag, value):
    return sized(schema.TAG, tag.encode()) + varint(schema.SIMPLE_VALUE) + struct.pack("<f", value)


def tensor(tag, value, plugin=None):
    content = integer(schema.DTYPE, 1), sized(schema.TENSOR_CONTENT, struct.pack("<f", value))
    about = sized(schema.PLUGIN_DATA, sized(schema.PLUGIN_NAME, (plugin or "").encode()))
    metadata = sized(schema.METADATA, about) if plugin else b""
    return sized(schema.TAG, tag.encode()) + sized(schema.TENSOR, *content) + metadata


def scanned(content, chunk):
    window = Window(lambda at, size: content[at : at + size], len(content), chunk)
    found = {}
    for block in Scanner({}).blocks(window, 0):
        for tag, history in block.series.items():
            found.setdefault(tag, []).extend((p.step, p.value) for p in history)
    return found


def test_the_checksum_in_python_is_the_standard_one():
    assert crc.extend_in_python(0, b"123456789") == 0xE3069283
    reference, rng = require("google_crc32c"), random.Random(0)
    for size in [*range(0, 1100, 7), 4096, 65_537]:
        data, start = rng.randbytes(size), rng.getrandbits(32)
        assert crc.extend_in_python(start, data) == reference.extend(start, data)


@pytest.mark.parametrize("cut", [1, 4, 5, SIZE - 12, SIZE - 1])
def test_a_truncated_file_gives_the_whole_records(cut, warnings_):
    file = write("logs", curve("loss", range(1, 11))[:-cut])
    reader = mlmetrics.read("logs")
    for _ in range(2):
        assert len(reader.run("logs").history("loss")) == 9
    (warning,) = warnings_()
    assert str(file) in warning and f"byte {OPENING + 9 * SIZE}" in warning


@pytest.mark.parametrize("extend", [crc.extend, crc.extend_in_python])
def test_a_flipped_bit_anywhere_in_a_record_costs_that_record(extend, monkeypatch):
    monkeypatch.setattr(crc, "extend", extend)
    content = curve("loss", range(1, 21))
    for bit in range(8 * SIZE):
        damaged = bytearray(content)
        damaged[10 * SIZE + bit // 8] ^= 1 << bit % 8
        expected = [(step, step) for step in range(1, 21) if step != 11]
        assert scanned(bytes(damaged), 1 << 20) == {"loss": expected}, bit


@pytest.mark.parametrize(
    "junk",
    [
        bytes(5000),
        b"\xff" * 8 + b"junk",
        header(2**62),
        header(2**31 - 1),
        scalar("loss", 99)[:30],
        frame(b"\xff\xff\xff"),
    ],
    ids=["zeros", "bad header", "absurd length", "long length", "half a record", "no event"],
)
def test_reading_goes_on_after_damage_with_one_warning(junk, warnings_):
    records = curve("loss", range(1, 4)), junk, curve("loss", [4]), junk, curve("loss", [5, 6])
    file = write("logs", *records)
    assert peak_memory(lambda: steps_in("logs")) < 5e6
    (warning,) = warnings_()
    assert str(file) in warning and f"byte {OPENING + 3 * SIZE}" in warning
    assert steps_in("logs") == {"loss": [1, 2, 3, 4, 5, 6]}


def test_a_file_whose_beginning_is_lost_is_still_read():
    first, rest = event(0, tensor("t", 0, "scalars")), [event(n, tensor("t", n)) for n in (1, 2)]
    Path(NAME).write_bytes(first[7:] + b"".join(rest))
    assert steps_in(NAME) == {"t": [1, 2]}


def peak_memory(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_large_image_is_verified_but_not_held(warnings_):
    image = sized(schema.TAG, b"image") + sized(4 << 3 | 2, random.Random(0).randbytes(30_000_000))
    file = write("logs", curve("loss", [1]), event(2, image, simple("loss", 2)), curve("loss", [3]))
    found = {}
    assert peak_memory(lambda: found.update(steps_in("logs"))) < 12e6
    assert found == {"loss": [1, 2, 3]} and not warnings_()
    with file.open("r+b") as stream:
        stream.seek(20_000_000)
        stream.write(b"damage")
    assert steps_in("logs") == {"loss": [1, 3]} and len(warnings_()) == 1


OTHER_KINDS = {
    "Git LFS pointer": LFS_POINTER,
    "gzip archive": gzip.compress(scalar("loss", 1)),
    "something other than events": frame(sized(0x0A, b"features")),
    "not an event file": b"step,loss\n1,0.5\n2,0.25\n",
}


@pytest.mark.parametrize("cause", OTHER_KINDS)
def test_a_file_of_another_kind_is_named_as_such(cause, warnings_):
    Path("logs").mkdir()
    Path("logs", NAME).write_bytes(OTHER_KINDS[cause])
    with pytest.raises(ValueError, match=cause):
        mlmetrics.read(Path("logs", NAME))
    reader = mlmetrics.read("logs")
    assert reader.runs() == []
    with pytest.raises(KeyError, match=cause):
        reader.run("logs")
    write("logs", scalar("loss", 1), name="events.out.tfevents.2")
    assert list(reader.run("logs").metrics) == ["loss"]
    (warning,) = warnings_()
    assert cause in warning and NAME in warning


def random_log(rng):
    """Records of many shapes, some alike in size and first tag, and the points of each."""
    tags, step, log = ["a", "b", "cc", "loss", "x" * 200], rng.choice([0, 100, 16_300]), []
    for _ in range(rng.randrange(1, 400)):
        step = step + 1 if rng.random() < 0.95 else rng.choice([0, -1, 5, 2**35, 2**62])
        chosen = rng.sample(tags, rng.choice([1, 1, 1, 2, 3]))
        points = [(tag, step, float(rng.randrange(1000))) for tag in chosen]
        form = simple if rng.random() < 0.7 else lambda tag, v: tensor(tag, v, "scalars")
        log.append((event(step, *(form(tag, value) for tag, _, value in points)), points))
        if rng.random() < 0.05:
            log.append((event(step, tensor("other", 1, "custom")), []))
    return log


def expected_of(log):
    found = {}
    for _, points in log:
        for tag, step, value in points:
            found.setdefault(tag, []).append((step, value))
    return found


@pytest.mark.parametrize("seed", range(10))
def test_any_mix_of_records_reads_back_whatever_the_chunk_size(seed):
    rng = random.Random(seed)
    for _ in range(10):
        log = random_log(rng)
        content = b"".join(record for record, _ in log)
        assert scanned(content, rng.choice([64, 300, 1024, 1 << 20])) == expected_of(log)


@pytest.mark.parametrize("seed", range(10))
def test_random_damage_costs_only_the_records_that_it_touches(seed):
    rng = random.Random(seed)
    for _ in range(10):
        log = random_log(rng)
        for index in rng.sample(range(len(log)), min(len(log), 5)):
            record, at = log[index][0], rng.randrange(13, len(log[index][0]) - 4)
            flipped = record[:at] + bytes([record[at] ^ rng.randrange(1, 256)]) + record[at + 1 :]
            harmed = [record[:at], record[at:], flipped, bytes(at), rng.randbytes(at)]
            log[index] = rng.choice(harmed), []
        content = b"".join(record for record, _ in log)
        assert scanned(content, rng.choice([64, 1024, 1 << 20])) == expected_of(log)


@pytest.mark.parametrize("seed", range(10))
def test_nonsense_with_sound_checksums_neither_crashes_nor_differs_on_the_fast_path(
    seed, monkeypatch
):
    rng = random.Random(seed)
    models = [record for record, _ in random_log(rng)[:4]]
    models += [encode.hparams(THEN, {"a": 1, "b": "c"}), encode.session(THEN, 3, schema.START)]
    records = []
    for _ in range(1000):
        content = bytearray(rng.choice(models)[12:-4])
        for _ in range(rng.choice([0, 0, 1, 1, 4])):
            content[rng.randrange(len(content))] = rng.randrange(256)
        records.append(frame(bytes(content)))
    write("version_0", *records)

    def everything():
        views = [only_run("version_0", canonical=canonical) for canonical in (False, True)]
        return [{name: repr(list(h)) for name, h in v.histories().items()} for v in views]

    fast = everything()
    monkeypatch.setattr(fast_decode.Template, "of", lambda record, event: None)
    assert fast[0] and fast == everything()
