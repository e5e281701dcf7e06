"""The Python blocks of a page run in order, as one script. Links lead somewhere."""

import re
import runpy

import pytest

from tests.support import ROOT, need, run_script
from tests.support.pages import assert_prints, blocks

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
TUTORIAL = ROOT / "docs/guide/tutorial.md"


def code(page):
    return "\n".join(blocks(page, "python"))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if code(page) and page != TUTORIAL], ids=lambda page: page.name
)
def test_the_examples_run(page, gateway):
    need(*re.findall(r"^(?:import|from) (\w+)", code(page), re.M))
    result = run_script(code(page), env={"MLMETRICS_PUSHGATEWAY": gateway.url})
    assert "mlmetrics failed" not in result.stderr and "is not logged" not in result.stderr


def test_the_tutorial_shows_what_its_commands_print(monkeypatch):
    need("sklearn", "optuna", "matplotlib")
    monkeypatch.setenv("MLMETRICS_JOB", "train")  # By default, the script's name.
    names = {}
    for kind, block in blocks(TUTORIAL, "(python|console)"):
        if kind == "python":
            exec(block, names)
        else:
            assert_prints(block)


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
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []


def test_the_manual_has_every_name_variable_and_extra():
    api, manual = (
        (ROOT / "docs/reference/api.md").read_text(),
        "".join(page.read_text() for page in PAGES),
    )
    public = (ROOT / "tests/public_api.txt").read_text()
    names = re.findall(r"^mlmetrics\.(?!compat)(?:[a-z]\w*\.)*(\w+)(?:\(|$)", public, re.M)
    assert {name for name in names if not re.search(rf"\b{name}\b", api)} == set()
    variables = re.findall(r" (MLMETRICS_\w+)$", public, re.M)
    assert {name for name in variables if name not in manual} == set()
    settings = (ROOT / "pyproject.toml").read_text().partition("optional-dependencies]")[2]
    extras = re.findall(r"^([\w-]+) = ", settings.partition("\n\n")[0], re.M)
    table = (ROOT / "docs/reference/configuration.md").read_text().partition("## Extras")[2]
    assert {name for name in extras if f"`{name}`" not in table} == set()
    assert names and variables and extras


def test_the_generated_reference_explains_every_flag():
    page = runpy.run_path(str(ROOT / "docs/site/build.py"))["commands_page"]()
    sections = dict(re.findall(r"^## (\w+)\n\n```text(.*?)```", page, re.M | re.S))
    flags = re.findall(
        r"^mlmetrics (\w+) (--[\w-]+)$", (ROOT / "tests/public_api.txt").read_text(), re.M
    )
    # After a flag and its value come two spaces and its help, or that on the next line.
    explained = r"(?m)^  (-\w.*, )?{}(?![\w-])( \S+)*(  +|\n {{6,}})\S".format
    assert flags
    assert [(c, flag) for c, flag in flags if not re.search(explained(flag), sections[c])] == []


def paths_named(page):
    text = (ROOT / "docs/contributing" / page).read_text()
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
