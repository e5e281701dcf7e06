"""The page gets runs as they are read, and no verdict until it has them all."""

import json

import mlmetrics
from mlmetrics.ui._answers import Answers
from mlmetrics.ui._catalog import Catalog
from mlmetrics.ui._curves import Curves
from mlmetrics.ui._scope import Query
from tests.support.events import curve, write


def test_the_first_runs_are_shown_while_the_others_are_read():
    for number in range(4):
        write(f"logs/{number}", curve("loss", [number]))
    catalog, answers = Catalog(mlmetrics.read("logs"), portion=0), Answers(Curves())

    def ask(name):
        return json.loads(answers.json(catalog.refreshed(), name, Query()))

    assert ask("runs")["total"] == 1 and "More follow" in ask("runs")["warnings"][0]
    assert "still being read" in ask("compare")["error"] and "error" in ask("csv")
    assert ask("runs")["leader"] is None
    catalog.read_on()
    assert ask("runs")["leader"] == "logs/0"
    assert (ask("runs")["total"], ask("runs")["warnings"]) == (4, []) and "error" not in ask("csv")
