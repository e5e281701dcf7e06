import re
from types import SimpleNamespace

import pytest

from mlmetrics.adapters._common.versions import LOWEST, warn_if_old
from tests.support import ROOT


@pytest.mark.parametrize(
    ("version", "warns"),
    [("2.9.9", True), ("2.1.0a0+git", True), ("2.10.0.dev0", False), ("11.0", False), ("", False)],
)
def test_an_old_framework_warns_once(version, warns, warnings_):
    package = SimpleNamespace(__name__=f"framework{version}", __version__=version)
    warn_if_old(package, "2.10")
    warn_if_old(package, "2.10")
    assert ["2.10 or later" in warning for warning in warnings_()] == [True] * warns


@pytest.mark.parametrize("name", sorted(LOWEST.keys() - {"pytorch_lightning"}))
def test_the_extras_and_the_docs_state_the_version_below_which_it_warns(name):
    lowest = re.escape(LOWEST[name])
    assert re.search(rf'"{name}(\[\w+\])?>={lowest}"', (ROOT / "pyproject.toml").read_text())
    page = (ROOT / "docs/reference/compatibility.md").read_text()
    assert re.search(rf"\| `{name}` \| {lowest} \|", page)
