"""The nightly job's training and its gate, with the command that its workflow runs."""

import runpy
import shutil
from xml.etree import ElementTree

import yaml

from tests.support import ROOT, need
from tests.support.cli import cli

EXAMPLE = ROOT / "integrations/examples/nightly"


def test_the_gate_passes_good_nights_and_fails_a_regression():
    need("sklearn")
    train = runpy.run_path(str(EXAMPLE / "train.py"))["main"]
    steps = yaml.safe_load((EXAMPLE / "workflow.yml").read_text())["jobs"]["train"]["steps"]
    (command,) = (step["run"].split()[1:] for step in steps if step.get("name") == "Check")
    shutil.copy(EXAMPLE / "gate.json", ".")
    for night in range(6):
        train(["--seed", str(night)])
        cli(*command)
    train(["--lr", "0.003"])
    cli(*command, status=1)
    failed = ElementTree.parse("report.xml").findall(".//testcase[failure]")
    assert "val/loss_min" in [case.get("name") for case in failed]
