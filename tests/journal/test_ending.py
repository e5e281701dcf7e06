"""The end of a run, when its file is trimmed while it is still mapped."""

import mmap
from pathlib import Path

import pytest

import mlmetrics
from mlmetrics._journal import format, writer
from tests.support import ROOT, pairs, run_script, until

PAGE = mmap.PAGESIZE // format.SIZE
SEGMENT = writer._FIRST // format.SIZE
WITH_SUPPORT = {"PYTHONPATH": str(ROOT)}

# In a process of its own, since reading past the end of the file is SIGBUS.
EVERY_LENGTH = """
    import sys, mlmetrics
    from tests.support.faults import Memory

    for points in range(*map(int, sys.argv[1:])):
        sink = Memory()
        run = mlmetrics.Run("job", str(points), sinks=[sink])
        for step in range(1, points + 1):
            run.log("m", step, step)
        assert run.finish(timeout=60) and len(sink.points) == points
"""


@pytest.mark.parametrize(
    ("first", "boundary"),
    [(1, PAGE), (SEGMENT - PAGE, SEGMENT)],
    ids=["page", "segment"],
)
def test_a_journal_may_end_at_any_length(first, boundary):
    # Notes hold times, whose digits can add a record, so the range passes the boundary by some.
    lengths = range(first, first + PAGE + 8)
    assert not run_script(EVERY_LENGTH, lengths.start, lengths.stop, env=WITH_SUPPORT).stderr
    sizes = [path.stat().st_size // format.SIZE for path in Path().rglob("*.journal")]
    assert min(sizes) < boundary < max(sizes)
    reader = mlmetrics.read()
    for points in lengths:
        history = reader.run(str(points)).history("m")
        assert pairs(history) == [(step, step) for step in range(1, points + 1)]


TRIMMED = """
    import sys
    from pathlib import Path
    from mlmetrics._journal import format
    from mlmetrics._journal.writer import Writer
    from tests.support import until

    size, path = int(sys.argv[1]), Path("0001.journal")
    writer = Writer(path, print)
    writer.worker.start()
    while writer.end() < size:
        writer.append(format.PAD)
    writer.freeze()
    until(lambda: writer.worker.done)
    assert writer.end() == path.stat().st_size == size
    assert writer.read(0, 4 * size) == path.read_bytes()
"""


@pytest.mark.parametrize("records", [PAGE - 1, PAGE, PAGE + 1, SEGMENT, 3 * SEGMENT])
def test_a_trimmed_journal_is_not_read_past_its_end(records):
    assert not run_script(TRIMMED, records * format.SIZE, env=WITH_SUPPORT).stdout


def test_an_append_that_interrupts_the_end_is_kept_or_refused(monkeypatch):
    journal = writer.Writer(Path("0001.journal"), pytest.fail)
    journal.worker.start()
    journal.append(format.PAD * (SEGMENT // 2))
    until(journal.request())  # The next segment is made ahead of need.
    before, accepted, freeze = journal.end(), [], writer._Segment.freeze

    def interrupted(segment):
        freeze(segment)
        accepted.append(journal.append(format.PAD) is not None)

    monkeypatch.setattr(writer._Segment, "freeze", interrupted)
    journal.freeze()
    until(lambda: journal.worker.done)
    assert len(accepted) == 2
    assert journal.end() == before + sum(accepted) * format.SIZE
