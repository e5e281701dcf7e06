"""Which points count. The table in docs/guide/runs.md is the specification."""

import itertools
import random
import re

import pytest

import mlmetrics
from mlmetrics._model.attempts import add_up
from mlmetrics._model.digest import digest_of
from mlmetrics._model.facts import AttemptFacts
from mlmetrics.readers import History
from tests.support import ROOT, pairs
from tests.support.cli import cli

EARLIER = range(1, 6)


def steps_in(cell):
    ends = [int(each) for each in re.findall(r"\d+", cell)]
    return list(range(ends[0], ends[-1] + 1)) if ends else []


def rows():
    table = (ROOT / "docs/guide/runs.md").read_text().split("| The second attempt |")[1]
    for line in table.split("\n\n")[0].splitlines()[2:]:
        what, declared, logged, kept = (cell.strip() for cell in line.strip("|").split("|"))
        name = next(iter(re.findall(r"`(.+)`", logged)), "loss")
        step = int(declared) if declared else None
        yield pytest.param(
            "other params" in what, step, name, steps_in(logged), steps_in(kept), id=what
        )


def facts(number, name, points, **more):
    history = History((step, value, 0.0) for step, value in points)
    metrics = {name: digest_of(history, "min")} if history else {}
    start = 1000.0 * number
    return AttemptFacts(id=int(start * 1000), start=start, end=start + 1, metrics=metrics, **more)


@pytest.mark.parametrize(("is_other", "declared", "name", "logged", "kept"), list(rows()))
def test_each_row_of_the_table_holds_on_one_disk_and_in_a_store(
    gateway, is_other, declared, name, logged, kept
):
    first = facts(1, "loss", [(step, -step) for step in EARLIER])
    second = facts(
        2, name, [(s, 0) for s in logged], resume_step=declared, has_other_params=is_other
    )
    limit = add_up([second, first, second]).attempts[0].cutoff.of("loss")
    assert [step for step in EARLIER if limit is None or step <= limit] == kept

    for disks, url in (("one", "one"), None), (("old", "new"), gateway.url):
        with mlmetrics.Run("j", "r", dir=disks[0], pushgateway=url, params={"lr": 0}) as run:
            for step in EARLIER:
                run.log("loss", -step, step)
        options = {"params": {"lr": int(is_other)}, "resume_step": declared}
        with mlmetrics.Run("j", "r", dir=disks[1], pushgateway=url, **options) as run:
            for step in logged:
                run.log(name, 0, step)
    due = [(step, -step) for step in kept] + [(step, 0) for step in logged if name == "loss"]
    assert pairs(mlmetrics.read("one").run("r").history("loss")) == due
    for location in "one", gateway.url:
        loss = mlmetrics.read(location).run("r").metrics["loss"]
        assert (loss.count, loss.min) == (len(due), min(value for _, value in due))


def test_a_sum_is_exact_or_bounds_what_it_does_not_know_in_whatever_order_attempts_come():
    for seed in range(200):
        chance, true, given = random.Random(seed), [], []
        for number in range(1, chance.randint(2, 4) + 1):
            step = chance.randint(0, len(true))
            own = [(step + n, chance.random()) for n in range(1, chance.randint(2, 60))]
            true = true[:step] + own
            given.append(facts(number, "m", own, resume_step=step, state="terminated"))
        totals = [add_up(order) for order in itertools.permutations(given)]
        assert all(each.metrics == totals[0].metrics for each in totals)
        found, unknown = totals[0].summaries()["m"], totals[0].unknown()
        low, high = (end(value for _, value in true) for end in (min, max))
        assert (found.count, found.min, (found.step, found.last)) == (len(true), low, true[-1])
        bound = unknown.bound("m", "max")
        assert found.max == high if bound is None else found.max <= high <= bound


def test_system_samples_outlast_a_resume():
    for declared in None, 1:
        with mlmetrics.init("j", "r", resume_step=declared, sinks=["jsonl=out.jsonl"]) as run:
            for step in (2, 3):
                run.log_many({"loss": 1, "system/cpu": 1}, step)
    for location in ".mlmetrics", "out.jsonl":
        view = mlmetrics.read(location).run("r")
        assert {name: len(history) for name, history in view.histories().items()} == {
            "loss": 2,
            "system/cpu": 4,
        }
        assert view.metrics["system/cpu"].count == 4


def test_show_prints_each_attempt():
    with pytest.raises(KeyError), mlmetrics.init("j", "r") as run:
        run.log("loss", 1, 7)
        raise KeyError("batch")
    with mlmetrics.init("j", "r", resume_step=5) as run:
        run.log("loss", 1, 9)
    out = cli("show").out
    assert re.search(r"^1 .* - +7 +failed +KeyError: 'batch'", out, re.MULTILINE)
    assert re.search(r"^2 .* 5 +9 +finished", out, re.MULTILINE)
    assert [each["state"] for each in cli("show", "--json").json()["attempts"]] == [
        "failed",
        "finished",
    ]
