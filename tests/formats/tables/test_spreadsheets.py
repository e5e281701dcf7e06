"""A table reads the same however it was saved, or gets a message that names the cause."""

import csv
import io
import json
from datetime import datetime, timezone

import pytest

import mlmetrics
from mlmetrics._formats.tables import parse
from tests.support import require
from tests.support.logs import curves, json_lines, write

hypothesis = require("hypothesis")
st = hypothesis.strategies
seeded = hypothesis.settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=150,
    suppress_health_check=list(hypothesis.HealthCheck),
)

PLAIN = "step,loss,val_acc\n1000,1234.5,0.5\n2000,1.5e-05,\n"
EXPECTED = {"loss": [(1000, 1234.5), (2000, 1.5e-05)], "val/accuracy": [(1000, 0.5)]}


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace(",", "\t").replace("val_acc", "Val Acc").replace("0.5", "０．５"),
        '[{"step": 1000, "loss": 1234.5, "val": {"acc": 0.5}},\n {"step": 2000, "loss": 1.5e-5}]',
        PLAIN.replace(",", " , ").upper(),
        "Results, by step\n\n" + PLAIN.replace("\n", "\n,,\n") + "# the end\n",
        "sep=;\nStep;Loss;Val Acc;;\n1.000;1.234,5;50 %;;\n2.000;1,5E-05;#N/A;;\n",
        'step,loss,val_acc\n"1,000","1,234.5",50%\n"2,000",0.000015,-\n',
        'step,loss,val_acc\n1 000,"1\xa0234,5","0,5"\n2000,"0,000015",\n',
        "step,loss,val_acc\n2000.0,1.5e-05,\n1000.0,1234.5,0.5\n",
        "step,loss,val_acc\n1000,1234.5,0.5\nloss,step\n1.5e-05,2000\n",
    ],
)
def test_a_saved_table_reads_the_same(text, warnings_):
    assert curves(write("log.csv", text), canonical=True) == EXPECTED
    assert not warnings_()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("step;loss\n1;1,234\n", "'1,234' in line 2, column 'loss', where the mark could"),
        ("step;loss\n1;0,5\n2;1.234\n", "'1.234' in line 3"),
        ("step;loss\n1.000;5\n", "'1.000' in line 2"),
        ("step,loss\n1,0,5\n", "3 cells in line 2, but 2 in its header"),
        ("epoch,loss\n0.5,1\n", "a step must be a whole number"),
        ("step,loss,loss\n1,2,3\n", "two columns named 'loss'"),
        ("x,y\n1,2\n", "no column of steps"),
        (PLAIN.encode("utf-16"), "not UTF-8"),
        (PLAIN.encode("utf-16-le"), "not UTF-8"),
        ("step,pr\xe9cision\n1,2\n".encode("cp1252"), r"not UTF-8 text \(line 1\)"),
        ("version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ('{"a": ' * 100_000 + "\n", "is not JSON lines"),
        (",".join(["step", *map(str, range(10_000))]) + "\n", "more than 10,000 columns"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_table_that_could_be_misread_is_refused(text, cause):
    with pytest.raises(ValueError, match=f"^log.csv .*{cause}"):
        mlmetrics.read(write("log.csv", text))


def test_text_that_is_no_table_is_told_what_a_log_is():
    with pytest.raises(ValueError, match="A log of another tool must be CSV"):
        mlmetrics.read(write("log.txt", "epoch loss\n1 0.5\n"))


def test_a_file_past_a_limit_is_refused(monkeypatch):
    with open("huge.csv", "wb") as file:
        file.truncate(parse.MAX_BYTES + 1)
    with pytest.raises(ValueError, match="larger than 256 MiB"):
        mlmetrics.read("huge.csv")
    rows = "".join(f"m{number},1,1\n" for number in range(10_001))
    with pytest.raises(ValueError, match="more than 10,000 metrics"):
        mlmetrics.read(write("log.csv", "name,step,value\n" + rows))
    monkeypatch.setattr(parse, "MAX_CELLS", 8)
    for text in (PLAIN, PLAIN.replace("\n", "\r"), json_lines([{"step": 1, "a": 2}] * 5)):
        with pytest.raises(ValueError, match="more than 8 cells"):
            mlmetrics.read(write("log.csv", text))
    assert curves(write("log.csv", f'step,a,b\n1,2,"{[0] * 9}"\n'))["a"] == [(1, 2)]


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        ("2,tensor(0.25)\n", "'tensor(0.25)' in line 3, column 'loss', which is no number"),
        ("2,1.234.567\n", "'1.234.567' in line 3"),
        ("2,1_0\n", "'1_0' in line 3"),
        ("2/10,0.5\n", "'2/10' in line 3, column 'step'"),
        (",0.5\n", "no 'step' in line 3"),
        ('2,"0.25\n3,0.125\n', "a quote in line 3 that never closes"),
        ("2", "ends within line 3"),
    ],
)
def test_what_is_left_out_gets_a_warning(rest, cause, warnings_):
    assert curves(write("log.csv", "step,loss\n1,0.5\n" + rest)) == {"loss": [(1, 0.5)]}
    assert [cause in text for text in warnings_()] == [True]


def test_a_last_row_of_totals_is_no_point(warnings_):
    path = write("log.csv", "run,step,loss\na,1,0.5\na,2,0.25\nTotal,3,0.75\n")
    assert curves(path) == {"loss": [(1, 0.5), (2, 0.25)]}
    path = write("log.csv", "name,step,value\ntotal,1,0.5\ntotal,2,0.25\n")
    assert curves(path) == {"total": [(1, 0.5), (2, 0.25)]}
    assert ["totals in line 4" in text for text in warnings_()] == [True]


def test_steps_that_start_again_get_a_warning(warnings_):
    path = write("log.csv", "model,step,loss\nsmall,1,2\nlarge,1,1\n")
    assert curves(path) == {"loss": [(1, 2), (1, 1)]}
    repeats, unread = warnings_()
    assert "add a column `run`" in repeats and "left out, as no metrics: 'model'" in unread


def test_a_last_row_with_no_line_end_is_read_once_the_file_is_idle(warnings_):
    text = "step,loss\n1,0.5\n2,0.25"
    assert curves(write("log.csv", text, age=0)) == {"loss": [(1, 0.5)]}
    assert curves(write("log.csv", text)) == {"loss": [(1, 0.5), (2, 0.25)]}
    assert ["line 3" in text for text in warnings_()] == [True, True]


@pytest.mark.parametrize(
    "cell", ["2025-02-01T10:00:00Z", "2025/2/1 11:00+01:00", "1738404000", "1738404000000"]
)
def test_times_are_read_in_every_spelling_that_is_not_ambiguous(cell):
    [view] = mlmetrics.read(write("log.csv", f"timestamp,step,loss\n{cell},1,2\n")).runs()
    moment = datetime(2025, 2, 1, 10, tzinfo=timezone.utc).timestamp()
    assert view.histories() == {"loss": [(1, 2, moment)]}


def test_an_ambiguous_date_is_not_guessed(warnings_):
    path = write("log.csv", "date,step,loss\n01/02/2025,1,2\n")
    assert mlmetrics.read(path).runs()[0].start_time == path.stat().st_mtime
    assert ["'01/02/2025' in line 2" in text for text in warnings_()] == [True]


ROWS = st.lists(st.tuples(st.floats(), st.none() | st.floats()), min_size=1, max_size=6)


def expected(rows):
    columns = {"a": [row[0] for row in rows], "é": [row[1] for row in rows]}
    found = {n: [(s, v) for s, v in enumerate(c) if v is not None] for n, c in columns.items()}
    return {name: points for name, points in found.items() if points}


def as_csv(rows, separator=",", mark=".", **options):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, **options)
    writer.writerow(["step", "a", "é"])
    for step, row in enumerate(rows):
        writer.writerow([step, *("" if v is None else repr(v).replace(".", mark) for v in row)])
    return text.getvalue()


@seeded
@hypothesis.given(
    ROWS,
    st.sampled_from(",;\t"),
    st.sampled_from(".,"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["", "\ufeff", "A title\n\n"]),
)
def test_any_numbers_are_read_exactly_or_refused(rows, separator, mark, quoting, above):
    path = write("log.csv", above + as_csv(rows, separator, mark, quoting=quoting))
    try:
        found = curves(path)
    except ValueError as error:
        assert mark == "," and "decimals or for thousands" in str(error)
    else:
        assert repr(found) == repr(expected(rows))


@seeded
@hypothesis.given(ROWS, st.booleans(), st.data())
def test_a_file_that_is_being_written_reads_up_to_its_last_whole_row(rows, is_json, data):
    objects = [{"step": step, "a": a, "é": b} for step, (a, b) in enumerate(rows)]
    whole = (json_lines(objects) if is_json else as_csv(rows, lineterminator="\n")).encode()
    part = whole[: data.draw(st.integers(0, len(whole)))]
    views = mlmetrics.read(write("log.jsonl" if is_json else "log.csv", part, age=0)).runs()
    found = {n: [p[:2] for p in h] for view in views for n, h in view.histories().items()}
    ended = max(part.count(b"\n") - (not is_json), 0)
    # A JSON object shows that it is whole without a line end.
    assert repr(found) == repr(expected(rows[: ended + part.endswith(b"}")]))


HEADERS = [
    "step,epoch,train_loss,val_loss_epoch,time",
    "epoch,loss,val_loss,timestamp",
    "epoch,time,metrics/a,lr/pg0",
    "training_iteration,time_total_s,done,timestamp",
    "iteration,total_loss,bbox/AP",
    "step,data_time,time,lr,epoch",
    "step,a - b,a - b__MIN, - ",
    "step,name,value,run_id,job",
    "run_id,state,start_time,end_time,last.a,step.a,param.b",
    "Wall time,Step,Value",
]
CELLS = st.sampled_from(
    [
        None,
        0,
        1,
        2,
        -1,
        0.5,
        1e308,
        10**400,
        1.7e9,
        float("nan"),
        float("inf"),
        "",
        "1,5",
        "x",
        True,
    ]
)


@hypothesis.settings(seeded, max_examples=600)
@hypothesis.given(st.sampled_from(HEADERS), st.booleans(), st.booleans(), st.data())
def test_odd_cells_give_runs_or_a_refusal_in_every_dialect(header, is_json, canonical, data):
    names = header.split(",")
    row = st.tuples(st.integers(0, 3) | CELLS, *[CELLS] * (len(names) - 1))
    rows = data.draw(st.lists(row, max_size=4))
    text = io.StringIO()
    if is_json:
        text.writelines(json.dumps(dict(zip(names, row, strict=True))) + "\n" for row in rows)
    else:
        csv.writer(text).writerows([names, *rows])
    try:
        views = mlmetrics.read(write("log.csv", text.getvalue()), canonical=canonical).runs()
    except ValueError as error:
        assert str(error).startswith("log.csv ")
    else:
        assert all(view.job and view.run_id for view in views)
