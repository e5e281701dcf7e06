"""Each recipe, followed as a reader would: save the files that it names, and type its commands."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, need, wait_for
from tests.support.pages import blocks, words

RECIPES = ROOT / "docs/recipes"


@pytest.fixture(autouse=True)
def shell(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("WANDB_MODE", "offline")  # Should the real one ever be imported.


def follow(name):
    """What the last command printed. Each must succeed, and print what the page shows after it."""
    page = RECIPES / name
    for file, source in blocks(page, r'\w+ title="(.+?)"'):
        need(*set(re.findall(r"^ *(?:import|from) (\w+)", source, re.M)) - {"wandb"})
        Path(file).write_text(source, encoding="utf-8")
    for typed in re.split(r"^\$ ", "".join(blocks(page, "console")), flags=re.M)[1:]:
        command, _, shown = typed.partition("\n")
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
        result = wait_for(subprocess.Popen(command, shell=True, **pipes))
        assert "mlmetrics failed" not in result.stderr and "is not logged" not in result.stderr
        if shown:
            assert words(result.stdout) == words(shown), command
    return result.stdout


def test_three_frameworks_give_the_tuner_one_loss(gateway, monkeypatch):
    monkeypatch.setenv("MLMETRICS_PUSHGATEWAY", gateway.url)
    printed = follow("tuner.md")
    *same, other = map(float, re.findall(r"val/loss (\S+) at step 33", printed))
    assert same == pytest.approx([same[0]] * 3, abs=2e-5) and other < same[0]
    assert printed.endswith("trial-3\n")


def test_the_ablation_ends_in_a_table():
    assert r"\begin{tabular}" in follow("ablation.md")


def test_a_wandb_script_records_unedited():
    assert "digits: 2 finished" in follow("wandb.md")


def test_three_libraries_give_the_same_mean():
    need("pandas", "pyarrow")
    assert follow("data.md").count("0.353") == 3


def test_a_script_learns_what_failed_and_what_won():
    printed = follow("scripting.md")
    assert "lr1.5-seed0 failed at step 3" in printed and "lr=0.3 has the lowest" in printed
