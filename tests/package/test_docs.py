"""The Python blocks of a page run in order, as one script. Links lead somewhere."""

import re

import pytest

from tests.support import ROOT, need, run_script

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.M))


@pytest.mark.parametrize("page", [page for page in PAGES if code(page)], ids=lambda page: page.name)
def test_the_examples_run(page, gateway):
    need(*re.findall(r"^(?:import|from) (\w+)", code(page), re.M))
    result = run_script(code(page), env={"MLMETRICS_PUSHGATEWAY": gateway.url})
    assert "mlmetrics failed" not in result.stderr and "is not logged" not in result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def paths_named(page):
    text = (ROOT / "docs" / page).read_text()
    return set(re.findall(r"`([\w./]+(?:/|\.py|\.toml))`", text))


@pytest.mark.parametrize("page", ["architecture.md", "private-apis.md"])
def test_the_paths_named_exist(page):
    named = paths_named(page)
    homes = ROOT, ROOT / "mlmetrics"
    assert named
    assert {path for path in named if not any((home / path).exists() for home in homes)} == set()


def test_the_architecture_names_every_folder_of_the_package():
    folders = {f"{file.parent.name}/" for file in ROOT.glob("mlmetrics/*/__init__.py")}
    assert folders - paths_named("architecture.md") == set()
