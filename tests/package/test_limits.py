"""The table in docs/reference/limits.md states the limits that the code has."""

from pkgutil import resolve_name

from tests.support import ROOT

# In the order of the table.
CONSTANTS = """
    _model:MAX_NAMES _model:MAX_NAME_LENGTH _model:MAX_STEP _model.scalars:_MAX_ENTRIES
    _model.scalars:_MAX_DEPTH _model.description:MAX_NOTE_LENGTH _journal.journal:_MAX_MESSAGE
    alerts._recorder:_MAX_MESSAGE alerts._recorder:_MOST_A_MINUTE _journal.health:_MOST_OF_A_KIND
    alerts._run_health:_MOST_NAMES alerts._new_points:_FLOOD
    _model:MAX_NAMES media._store:MAX_RUN_FILES media._store:MAX_RUN_BYTES media._value:MAX_BYTES
    media._image:MAX_PIXELS media._image:MAX_CAPTION media._text:MAX_LENGTH media._table:MAX_CELLS
    media._histogram:MAX_BINS media._watch:MAX_TENSORS
    _model:MAX_PARAMS _core.point_writer:_MAX_DEFAULT_PARAMS _model.params:MAX_SIZE
    _model.params:MAX_SIZE/_model.params:_ITEM _model.params:_MAX_TOTAL_SIZE
    _formats.prometheus.schema:LONGEST_LABEL _formats.prometheus.schema:_LABEL_BYTES
    _net.http:MAX_ANSWER _util.files:MAX_STORED
    _formats.tensorboard.scan:MAX_TAGS _formats.tensorboard.decode:_LONGEST_TEXT
    _util.protobuf:MAX_FIELDS _formats.tensorboard.scan:MAX_OVERLAP
    _formats.tensorboard.framing:SMALL_RECORD
    _formats.tables.parse:MAX_BYTES _formats.tables.parse:MAX_CELLS _model:MAX_NAMES
    _formats.tables.table:MAX_LIST
    _formats.tables.dialect:MAX_RUNS _formats.tables.parse:MAX_LINE
    _formats.tables.parse:MAX_BAD_LINES
    _formats.tables.params:MAX_BYTES _formats.tables.params:MAX_VALUES
    analysis._summary_config:MAX_BYTES _model:MAX_NAMES analysis._summary_config:MAX_GLOB_TEXT
    _model.names:MAX_GLOB_LENGTH _model.where:MAX_LENGTH
"""


def constant(name):
    first, *divisor = (resolve_name(f"mlmetrics.{part}") for part in name.split("/"))
    return first // divisor[0] if divisor else first


def stated(cell):
    number, _, unit = cell.strip().replace(",", "").partition(" ")
    base, _, power = number.partition("^")
    return int(base) ** int(power or 1) * {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30}.get(unit, 1)


def test_the_table_equals_the_constants():
    lines = (ROOT / "docs/reference/limits.md").read_text().splitlines()
    rows = [line.split("|") for line in lines if line.startswith("| ")][1:]
    for row, name in zip(rows, CONSTANTS.split(), strict=True):
        assert stated(row[3]) == constant(name), (row, name)
