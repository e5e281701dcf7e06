"""Builds the manual and the API reference into .venv/site/html. A broken link is an error.

The README is the home page, and its table of pages is the navigation. Each public module gets a
reference page, and each example that a page links to gets a page that shows it. The reference of
the commands is their --help.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SITE = ROOT / ".venv/site"
PAGES = SITE / "pages"
README = ROOT / "README.md"
MANUAL = [README, *ROOT.glob("docs/**/*.md")]
IMAGES = {".gif", ".jpg", ".png", ".svg"}
LOCAL_LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+")

Navigation = list[dict[str, object]]


def write(path: Path, text: str) -> None:
    (PAGES / path).parent.mkdir(parents=True, exist_ok=True)
    (PAGES / path).write_text(text, encoding="utf-8")


def add_page(page: Path) -> None:
    """Copy a page, and bring along the images and source files that it links to."""

    def relink(link: re.Match[str]) -> str:
        target = (page.parent / link[0]).resolve()
        if not target.exists():  # The generator checks only links to pages, and their anchors.
            sys.exit(f"{page.relative_to(ROOT)} links to {link[0]}, which does not exist")
        path = target.relative_to(ROOT)
        if target.suffix in IMAGES:
            (PAGES / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(target, PAGES / path)
        elif target not in MANUAL:
            # The generator passes over hidden folders, such as .github.
            shown = Path(f"{path}.md".removeprefix("."))
            write(shown, source_page(path))
            return os.path.relpath(ROOT / shown, page.parent)
        return link[0]

    write(page.relative_to(ROOT), LOCAL_LINK.sub(relink, page.read_text(encoding="utf-8")))


def source_page(path: Path) -> str:
    """A page that shows a file, or the files of a folder that git does not ignore."""
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard", str(path)]
    parts = [f"# `{path}`"]
    for name in subprocess.check_output(command, cwd=ROOT, text=True).splitlines():
        file = ROOT / name
        text = "(an image)" if file.suffix in IMAGES else file.read_text(encoding="utf-8")
        parts.append(f'`````{file.suffix[1:] or "text"} title="{name}"\n{text}\n`````')
    return "\n\n".join(parts)


def manual() -> Navigation:
    for page in MANUAL:
        add_page(page)
    table = README.read_text(encoding="utf-8").partition("\n## Manual\n")[2]
    return [
        {section: [{title: path} for title, path in re.findall(r"\[(.+?)\]\((.+?)\)", links)]}
        for section, links in re.findall(r"^\| (\w.*?) \| (.+) \|$", table, re.MULTILINE)
    ]


def commands_page() -> str:
    def help_of(*command: str) -> str:
        line = [sys.executable, "-m", "mlmetrics", *command, "--help"]
        plain = {**os.environ, "COLUMNS": "100", "NO_COLOR": "1"}
        return subprocess.check_output(line, cwd=ROOT, env=plain, text=True)

    overview = help_of()
    parts = [f"# Commands\n\n```text\n{overview}```"]
    for name in re.findall(r"^    (\w+)", overview, re.MULTILINE):
        parts.append(f"## {name}\n\n```text\n{help_of(name)}```")
    return "\n\n".join(parts)


def reference() -> Navigation:
    modules = sorted(
        ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        for file in ROOT.glob("mlmetrics/**/*.py")
    )
    public = [module for module in modules if "._" not in module]
    for module in public:
        write(Path(f"reference/{module}.md"), f"# `{module}`\n\n::: {module}\n")
    write(Path("reference/commands.md"), commands_page())
    pages = {"Commands": "commands"} | {module: module for module in public}
    return [{title: f"reference/{name}.md"} for title, name in pages.items()]


def main() -> int:
    shutil.rmtree(SITE, ignore_errors=True)
    navigation = [{"Home": "README.md"}, *manual(), {"Reference": reference()}]
    settings = Path(__file__).with_name("zensical.yml").read_text(encoding="utf-8")
    config = SITE / "zensical.yml"
    config.write_text(f"{settings}nav: {json.dumps(navigation)}\n", encoding="utf-8")
    command = [sys.executable, "-m", "zensical", "build", "--strict", "--config-file", config.name]
    return subprocess.call(command, cwd=SITE)


if __name__ == "__main__":
    sys.exit(main())
