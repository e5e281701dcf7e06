"""Seeded property-based tests of the readers. Those of params are in tests/model."""

import math
import re
import struct
from itertools import chain, pairwise

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mlmetrics._formats.tensorboard import encode
from mlmetrics._formats.tensorboard.framing import Window
from mlmetrics._formats.tensorboard.purges import Purge, Purges
from mlmetrics._formats.tensorboard.scan import Scanner
from mlmetrics._journal import format, rows
from mlmetrics._journal.reader import scan
from mlmetrics._model import Point
from mlmetrics._model.history import History
from mlmetrics._util import protobuf as wire
from tests.fuzz.targets import TARGETS

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
INT64 = st.integers(-(2**63), 2**63 - 1)
FLOATS = st.floats(allow_nan=False, width=32)
TIMES = st.floats(1, 2e9)


@seeded
@given(st.lists(st.tuples(st.integers(1, 2**29 - 1), INT64 | FLOATS | st.binary())))
def test_protobuf_fields_read_back_and_a_cut_gives_those_before_it(given_fields):
    kinds = {int: (wire.VARINT, wire.integer), float: (wire.FIXED64, wire.double)}
    expected, message, ends = [], b"", [0]
    for number, value in given_fields:
        kind, pack = kinds.get(type(value), (wire.SIZED, wire.sized))
        expected.append((wire.key(number, kind), value))
        message += pack(wire.key(number, kind), value)
        ends.append(len(message))

    def read(end):
        for key, start, stop in wire.fields(message, 0, end):
            if key & 7 == wire.VARINT:
                yield key, wire.signed(wire.read_varint(message, start, stop)[0])
            else:
                content = message[start:stop]
                yield key, content if key & 7 == wire.SIZED else struct.unpack("<d", content)[0]

    for end in range(len(message) + 1):
        if end in ends:
            assert list(read(end)) == expected[: ends.index(end)]
        else:
            with pytest.raises(wire.Malformed):
                list(read(end))


def damaged(data, records):
    """The records as a file with one of them harmed, and the index of that one."""
    index = data.draw(st.integers(0, len(records) - 1))
    record = records[index]
    at = data.draw(st.integers(1, len(record) - 4))
    inverted = record[:at] + bytes([record[at] ^ 0xFF]) + record[at + 1 :]
    harmed = data.draw(st.sampled_from([b"", bytes(at), b"\xff" * at, inverted]))
    return b"".join([*records[:index], harmed, *records[index + 1 :]]), index


@seeded
@given(
    st.lists(st.tuples(st.sampled_from(["a", "b", "é" * 99]), INT64, FLOATS, TIMES), min_size=1),
    st.sampled_from([64, 300, 1 << 20]),
    st.data(),
)
def test_an_event_file_loses_only_the_record_that_is_harmed(rows, chunk, data):
    content, index = damaged(data, [encode.scalar(tag, Point(*rest)) for tag, *rest in rows])
    window = Window(lambda at, size: content[at : at + size], len(content), chunk)
    blocks = Scanner({}).blocks(window, 0)
    found = [(tag, *p) for block in blocks for tag, points in block.series.items() for p in points]
    del rows[index]
    assert sorted(found, key=lambda row: row[0]) == sorted(rows, key=lambda row: row[0])


SMALL = st.integers(0, 9)


@seeded
@given(st.lists(st.tuples(SMALL, SMALL)), st.lists(st.tuples(SMALL, SMALL)))
def test_markers_together_withdraw_what_each_would(points, markers):
    points = [Point(step, 0.0, time) for step, time in points]
    expected = [
        p for p in points if all(p.step < s or p.timestamp > (t or math.inf) for s, t in markers)
    ]
    purges = Purges(Purge(0, *marker) for marker in markers)
    assert list(purges.surviving(History(points))) == expected


def scanned(content, block):
    """The intact records, in their order. A block of 0 stands for a reader of names."""
    parts = []
    for each in scan(lambda at, size: content[at : at + size], 0, len(content), block, [0][block:]):
        starts = [0, *(place * format.SIZE for place in each.places)]
        between = [each.records[start:stop] for start, stop in pairwise([*starts, None])]
        parts += chain.from_iterable(zip(between, [*each.rows, b""], strict=True))
    return b"".join(parts)


POINTS = st.builds(format.pack_point, TIMES, st.floats(), INT64, st.just(format.tag(format.POINT)))
ROWS = st.sampled_from([[0, 1, 2], [2, 0, 1], range(40)]).flatmap(
    lambda numbers: st.builds(
        rows.row_packer(numbers), TIMES, INT64, st.tuples(*[st.floats()] * len(numbers))
    )
)
BLOCKS = st.sampled_from([0, 1, 3, 8192])
NOTES = st.text(max_size=40).map(lambda name: format.pack_note("name", number=0, name=name))


@seeded
@given(st.lists(POINTS | NOTES | ROWS), BLOCKS, st.data())
def test_a_journal_with_one_flipped_bit_reads_as_it_was_written(records, block, data):
    content = format.header() + format.seal(b"".join(records))
    bit = data.draw(st.integers(0, 8 * len(content) - 1))
    flipped = (int.from_bytes(content, "little") ^ 1 << bit).to_bytes(len(content), "little")
    assert scanned(flipped, block) == content


@seeded
@given(st.lists(POINTS.map(format.seal) | ROWS, min_size=1), BLOCKS, st.data())
def test_a_journal_loses_only_the_record_that_is_harmed(records, block, data):
    content, index = damaged(data, records)
    assert scanned(content, block) == b"".join(records[:index] + records[index + 1 :])


_WORDS = [b"", b"null", b"[]", b"{}", b'""', b"-1", b"1e999", b"\0", b"\xff", b"\n", b",", b'"']
EDITS = st.lists(
    st.tuples(st.floats(0, 1), SMALL, st.sampled_from(_WORDS) | st.binary(max_size=3)), max_size=3
)


@pytest.mark.parametrize("name", TARGETS)
@seeded
@given(st.data(), EDITS)
def test_an_edited_file_is_read_or_refused(name, data, edits):
    function, seeds = TARGETS[name]
    content = data.draw(st.sampled_from(seeds))
    for share, length, replacement in edits:
        at = int(share * len(content))
        content = content[:at] + replacement + content[at + length :]
    function(content)


# A number, text, or innermost list or object, unless it is a key.
_JSON_VALUE = re.compile(rb'(?<=[:,\[]) ?(?:"[^"]*"|[\w.+-]+|\[[^\[\]]*\]|\{[^{}]*\})(?=[,\]}])')


@pytest.mark.parametrize("name", ["journal", "checkpoint", "table", "config", "answers"])
def test_any_json_value_may_be_of_another_type(name):
    function, seeds = TARGETS[name]
    for seed in seeds:
        for value in _JSON_VALUE.finditer(seed):
            for other in (b"null", b"-1", b"1e999", b"9" * 400, b'"x"', b"[[]]", b'{"a":{}}'):
                function(seed[: value.start()] + other + seed[value.end() :])
