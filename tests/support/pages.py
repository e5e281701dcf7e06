"""The code in the README and the manual."""

import re
import shlex

from tests.support.cli import cli


def blocks(page, kind):
    return re.findall(rf"^```{kind}\n(.*?)^```", page.read_text(), re.DOTALL | re.M)


def words(text):
    """Without what varies with the clock or scikit-learn's version: ids, numbers and trends."""
    varying = r"\d{8}-\d{6}-\w+|[-+]?\d[\d.]*[sm]?|[▁-█#]+|improving|best at"
    return re.sub(varying, " ", text).split()


def assert_prints(block):
    """A console block's command prints the rest of the block."""
    command, _, shown = block.partition("\n")
    arguments = shlex.split(command)[2:]
    assert words(cli(*arguments, status=int("check" in arguments)).out) == words(shown)
