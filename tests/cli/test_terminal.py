"""What reaches a real terminal."""

import re
import unicodedata

import pytest

import mlmetrics
from tests.support.cli import cli
from tests.support.terminal import plain, shown

NASTY = "a\x1b]0;title\x07\r\n\x9b2J\u202e\x7fz"


def cells(text):
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


@pytest.fixture
def wide():
    for number, model in enumerate(["大きいモデル", "small"]):
        params = {"モデル": model, "notes": "long " * 40 * number, "a": number, "b": -number}
        with mlmetrics.Run("実験", params=params) as run:
            for step in (1, 2, 3):
                run.log_many({"検証/loss": (number + 1) / step, "x" * 200: step}, step)


def test_a_terminal_gets_colour_but_not_a_pipe_or_one_with_no_color(sweep):
    assert "\x1b[31mdiverged" in shown("runs")
    assert "\x1b" not in shown("runs", NO_COLOR="1")
    assert "\x1b" not in shown("runs", TERM="dumb")
    assert "\x1b" not in cli("runs").out


@pytest.mark.parametrize("columns", [50, 80, 200])
def test_a_table_fits_and_lines_up_with_wide_characters(wide, columns):
    _, *table = plain(shown("runs", columns=columns)).splitlines()[:4]
    assert max(map(cells, table)) <= columns
    ends = zip(table, ["検証/loss", "0.3333", "0.6667"], strict=True)
    assert len({cells(line.partition(text)[0] + text) for line, text in ends}) == 1
    ids = [view.run_id for view in mlmetrics.read().runs()]
    assert all(run_id[-9:] in line for run_id, line in zip(ids, table[1:], strict=True))


def test_columns_that_do_not_fit_are_named_and_a_pipe_has_them_all(wide):
    assert re.search(r"^No room for .*モデル", plain(shown("runs", columns=60)), re.MULTILINE)
    assert "long " * 39 in cli("runs").out


def test_a_chart_fits(wide):
    lines = plain(shown("plot", columns=50)).splitlines()
    assert max(map(cells, lines)) == 50
    assert len(lines) < 24
    assert re.search("[\u2801-\u28ff]", "".join(lines))


@pytest.mark.parametrize("command", ["runs", "show", "plot"])
def test_a_locale_without_utf8_gets_ascii(wide, command):
    out = shown(command, LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0")
    assert out.isascii()
    assert "8a3c/loss" in out


@pytest.mark.parametrize(
    "command",
    ["runs", "runs --csv", "runs --json", "show", "plot", "watch --until-done", "doctor"],
)
def test_control_characters_never_come_out_raw(command, monkeypatch):
    monkeypatch.setenv("MLMETRICS_JOB", NASTY)
    for number in "12":
        with mlmetrics.Run(None, NASTY + number, params={NASTY: NASTY + number}) as run:
            run.log(f"{NASTY}/loss", 1)
            run.stop(NASTY)
    out, err = cli(*command.split())
    assert "]0;title" in out
    if "--csv" in command:  # It keeps a value's line breaks.
        out = out.replace("\r\n", "")
    assert (out + err).replace("\n", "").isprintable()
    assert cli("show", "--run", NASTY, status=1).err.removesuffix("\n").isprintable()
