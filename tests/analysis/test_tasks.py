"""Methods over several tasks, against a baseline, and the table for a paper."""

import csv
import io
import json
import random
import statistics
from dataclasses import replace

import pytest

import mlmetrics
from mlmetrics.analysis import compare
from tests.support import require
from tests.support.cli import cli
from tests.support.views import seeds, view

stats = require("scipy.stats")

LEVELS = {"easy": 0.9, "fair": 0.7, "hard": 0.4}
AGAINST = {"tasks": "task", "baseline": "method=base"}


def ablation(gains, count=5, noise=0.003, extra=lambda method, task: {}):
    """`gains` has each method's gain on each task, beside a method named base."""
    chance = random.Random(0)
    return [
        view(
            {"accuracy": level + gain + chance.gauss(0, noise)},
            {"method": method, "task": task, "seed": seed, **extra(method, task)},
        )
        for method, row in {"base": (0, 0, 0), **gains}.items()
        for (task, level), gain in zip(LEVELS.items(), row, strict=True)
        for seed in range(count)
    ]


def noted(text, result):
    return any(text in note for note in result.notes)


def test_each_method_has_a_result_on_each_task_and_a_gap_over_them():
    result = compare(ablation({"ours": (0.02, 0.03, 0.04)}), **AGAINST)
    ours, base = result.groups
    assert (result.tasks, result.group_by, result.baseline) == (tuple(LEVELS), ("method",), base)
    assert [round(each.gap, 2) for each in ours.tasks.values()] == [0.02, 0.03, 0.04]
    assert ours.mean == pytest.approx(statistics.mean(each.mean for each in ours.tasks.values()))
    assert ours.gap == pytest.approx(ours.mean - base.mean)
    by_seed = [[statistics.mean(g.values[seed::5]) for seed in range(5)] for g in (ours, base)]
    assert ours.gap_interval == pytest.approx(
        tuple(stats.ttest_rel(*by_seed).confidence_interval())
    )
    assert ours.sd == pytest.approx(statistics.stdev(by_seed[0]))
    assert (base.gap, base.gap_interval, result.seeds_needed) == (None, None, None)
    assert result.verdict.startswith("method=ours beats the baseline method=base in mean accuracy")
    assert noted("more seeds narrow", result) and not noted("dominates", result)


def test_more_seeds_narrow_the_interval():
    def width(count):
        low, high = (
            compare(ablation({"a": (0.2, 0.02, 0.01)}, count), **AGAINST).groups[0].gap_interval
        )
        return high - low

    assert width(30) < width(5) / 2


def test_a_gap_is_in_the_units_of_the_metric_where_less_is_better():
    runs = seeds([1.0, 1.2, 1.1], "loss", lr=1) + seeds([3.1, 3.0, 3.3], "loss", lr=2)
    better = compare(runs, baseline="lr=2")
    assert better.groups[0].gap_interval[0] < better.groups[0].gap < -2
    assert better.verdict.startswith("lr=1 beats the baseline lr=2")
    worse = compare(runs, baseline=["lr=1"])
    assert worse.groups[1].gap > 2
    assert worse.verdict.endswith("the baseline is the best at 95% confidence.")


def test_a_gap_within_the_noise_is_not_called_a_win():
    result = compare(ablation({"ours": (0.005,) * 3}, 3, noise=0.02), **AGAINST)
    assert "may be noise" in result.verdict
    assert result.seeds_needed > 3
    assert "noise is unknown" in compare(ablation({"ours": (0.1,) * 3}, 1), **AGAINST).verdict


def test_tasks_that_disagree_or_dominate_are_pointed_out():
    runs = ablation({"ours": (0.05, 0.05, -0.04)})
    for options in (AGAINST, {"tasks": "task"}):
        assert "the tasks disagree, as it is behind on hard" in compare(runs, **options).verdict
    assert noted("The scale of fair dominates", compare(ablation({"a": (0.1, 9, 0.1)}), **AGAINST))


def test_a_method_cannot_win_by_failing_on_the_hard_task():
    runs = [
        replace(run, state="failed") if run.params["task"] == "hard" else run
        for run in ablation({"frail": (-0.1,) * 3})[15:]
    ]
    result = compare(runs + ablation({"ours": (0.05,) * 3}), **AGAINST)
    frail = result.groups[-1]
    assert (frail.mean, frail.gap, frail.contender, frail.failed) == (None, None, False, 5)
    assert frail.tasks["easy"].mean == pytest.approx(0.8, abs=0.01)
    assert noted("no result on hard: method=frail", result)


def test_a_notebook_shows_tasks_and_gaps_and_draws_no_method_that_lacks_a_task():
    require("plotly")
    result = compare(ablation({"ours": (0.05,) * 3, "late": (0,) * 3})[:-5], **AGAINST)
    html = result._repr_html_()
    assert "<th>hard</th><th>mean</th>" in html and "<td>baseline</td>" in html
    assert [each.x for each in result.plot().data] == [(g.mean,) for g in result.groups[:2]]


def test_params_that_are_set_for_each_task_split_no_method():
    def extra(method, task):
        lr = 0.1 if (method == "base") == (task == "easy") else 0.01
        return {"classes": len(task) + ord(task[0]), "lr": lr, "augment": method == "ours"}

    result = compare(ablation({"ours": (0.05,) * 3}, extra=extra), **AGAINST)
    assert [group.n for group in result.groups] == [15, 15]
    assert result.group_by == ("method", "augment")
    assert noted("classes and lr", result)


def options_of_one_method(method, task):
    return {"classes": ord(task[0]), **{"smooth": {"eps": 0.1}, "drop": {"p": 0.5}}.get(method, {})}


def test_a_method_is_named_by_its_name_and_not_by_its_options():
    runs = ablation({"smooth": (0.05,) * 3, "drop": (0.02,) * 3}, extra=options_of_one_method)
    result = compare(runs, **AGAINST)
    assert result.verdict.startswith("method=smooth beats the baseline method=base in mean")
    assert result.to_markdown().startswith("| method | eps | p ")
    assert result.groups[0].params == {"method": "smooth", "eps": 0.1}


def test_what_follows_from_the_grouping_is_neither_set_for_each_task_nor_noise():
    runs = ablation({"smooth": (0.05,) * 3, "drop": (0.02,) * 3}, extra=options_of_one_method)
    assert noted("a configuration: classes.", compare(runs, group_by="method", **AGAINST))
    assert compare(runs, group_by="method").ignored == ("classes", "task")


def test_a_task_may_be_a_job():
    runs = [replace(run, job=run.params["task"]) for run in ablation({"ours": (0.05,) * 3})]
    assert compare(runs, tasks="job").groups[0].params == {"method": "ours"}


def test_tasks_that_are_taken_for_settings_or_for_a_sample_are_pointed_out():
    runs = ablation({"ours": (0.15, 0.03, 0.02)})
    assert noted("give --tasks task", compare(runs))
    assert noted("only 3 tasks", compare(runs, over=["task", "seed"]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tasks": "tsk"}, "no run has a param, label or metric 'tsk'"),
        ({"tasks": "task", "over": "task"}, "names the tasks"),
        ({"baseline": "method=base"}, "fits 3 configurations"),
        ({"tasks": "task", "baseline": "method=bass"}, "configurations are method=base and"),
        ({"baseline": "base"}, "not one test"),
    ],
)
def test_bad_tasks_and_baselines_are_refused(options, message):
    with pytest.raises((ValueError, LookupError), match=message):
        compare(ablation({"ours": (0, 0, 0)}), **options)


def paper(name):
    runs = seeds([0.90, 0.94, 0.92], method=name) + seeds([0.91, 0.89, 0.90], method="close")
    return compare(runs + seeds([0.50, 0.52, 0.54], method="base"), baseline="method=base")


def test_markdown_marks_the_best_and_the_contenders_and_keeps_text_in_its_cell():
    lines = paper("a|b\n*c* <i>").to_markdown().splitlines()
    rows = [[cell.strip() for cell in line[1:-1].split(" | ")] for line in lines[2:5]]
    assert [row[:3] for row in rows] == [
        [r"a\|b\\n\*c\* \<i\>", "3", "**0.920 ± 0.020**"],
        ["close", "3", "*0.900 ± 0.010*"],
        ["base", "3", "0.520 ± 0.020"],
    ]
    assert rows[0][3].startswith("+0.400 (+0.") and rows[2][3] == "baseline"
    assert "Italic: cannot be ruled out" in lines[-1]


def test_latex_escapes_text():
    text = paper(r"[a] \input{x}_1 & 5% λ--").to_latex()
    name = r"{[}a{]} \textbackslash{}input\{x\}\_1 \& 5\% $\lambda$-{}-"
    assert rf"{name} & 3 & \textbf{{0.920 $\pm$ 0.020}} & +0.400" in text
    assert r"\underline{0.900 $\pm$ 0.010}" in text
    assert "%" not in text.replace(r"\%", "").replace("% without ", "")


def test_csv_has_the_figures_unrounded_and_no_formula():
    result = paper("=1+1")
    first, second, _ = csv.DictReader(io.StringIO(result.to_csv()))
    assert (first["param.method"], first["best"], second["best"]) == ("'=1+1", "true", "false")
    assert (float(first["gap_low"]), float(first["gap_high"])) == result.groups[0].gap_interval


def test_csv_counts_the_runs_on_each_task_as_the_other_formats_do():
    result = compare(ablation({"ours": (0.05,) * 3}, 3)[1:], **AGAINST)
    ours, base = csv.DictReader(io.StringIO(result.to_csv()))
    assert (ours["n"], base["n"], base["n.easy"], base["n.hard"]) == ("3", "2", "2", "3")


def test_several_gaps_are_said_to_be_corrected_wherever_they_are_shown():
    def shown(result):
        return " ".join(result.notes), result.to_markdown(), result.to_latex(), result._repr_html_()

    several = compare(ablation({"a": (0.05,) * 3, "b": (0.02,) * 3}), **AGAINST)
    assert all("corrected for 2 comparisons (Bonferroni)" in text for text in shown(several))
    assert "corrected 95% interval" in several.verdict
    by_seed = [[statistics.mean(g.values[s::5]) for s in range(5)] for g in several.groups[::2]]
    wider = stats.ttest_rel(*by_seed).confidence_interval(0.975)
    assert several.groups[0].gap_interval == pytest.approx(tuple(wider))
    one = compare(ablation({"a": (0.05,) * 3}), **AGAINST)
    assert not any("corrected" in text for text in (*shown(one), one.verdict))


@pytest.mark.parametrize("count", [1, 3, 8])
def test_values_that_agree_to_float32_rounding_tie(count):
    runs = seeds([0.94399999] * count, lr=1) + seeds([0.944] * count, lr=2)
    result = compare(runs)
    assert result.verdict.startswith("lr=1 ties for the highest")
    assert all(group.contender for group in result.groups)
    assert result.to_markdown().count("**0.944") == 2
    against = compare(runs, baseline="lr=1")
    assert against.verdict.startswith("lr=2 ties with the baseline lr=1")
    assert "more than noise" not in result.verdict + against.verdict


@pytest.mark.parametrize("base", [[0.8, 0.88, 0.96], [0.8, 0.8, 0.8]])
def test_float32_rounding_is_not_taken_for_a_tiny_noise(base):
    def gap_interval(rounding):
        ours = [value + 0.008 + rounding * seed for seed, value in enumerate(base)]
        runs = seeds(ours, lr=1) + seeds(base, lr=2) + seeds([0.1, 0.3, 0.5], lr=3)
        return compare(runs, baseline="lr=2").groups[0].gap_interval

    assert gap_interval(1e-8) == pytest.approx(gap_interval(0), abs=1e-6)


def test_the_command_prints_each_format():
    for each in ablation({"ours": (0.02, 0.03, 0.04)}, 3):
        with mlmetrics.Run("paper", params=each.params) as run:
            run.log("accuracy", each.metrics["accuracy"].last)
    asked = "compare", "--tasks", "task", "--baseline", "method=base"
    result = compare(mlmetrics.read().runs(), **AGAINST)
    table = cli(*asked).out
    assert table.splitlines()[1].split()[:7] == ["method", "n", *LEVELS, "mean", "sd"]
    assert result.verdict in table
    for name in ("markdown", "latex", "csv"):
        printed = cli(*asked, "--format", name)
        assert printed.out == getattr(result, f"to_{name}")()
        assert result.verdict in printed.err
    ours = json.loads(cli(*asked, "--json").out)["groups"][0]
    assert ours["tasks"]["hard"]["gap"] == result.groups[0].tasks["hard"].gap
