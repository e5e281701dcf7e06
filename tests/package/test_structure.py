"""Rules for the source as a whole."""

import ast
import graphlib
from functools import cache

from tests.support import ROOT


@cache
def modules():
    found = {}
    for path in sorted((ROOT / "mlmetrics").rglob("*.py")):
        name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        found[name] = ast.parse(path.read_text(encoding="utf-8"))
    return found


def imported_by(tree):
    """Every import, also those in functions and those for types, as (module, name or None)."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, None) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0
            for alias in node.names:
                full = f"{node.module}.{alias.name}"
                yield (full, None) if full in modules() else (node.module, alias.name)


def test_no_imports_form_a_cycle_but_for_the_display_in_notebooks():
    displayed = ("mlmetrics.readers.", "mlmetrics.analysis.")
    graph = {
        name: {
            module
            for module, _ in imported_by(tree)
            if module in modules()
            and not (name.startswith(displayed) and module.startswith("mlmetrics.ui."))
        }
        for name, tree in modules().items()
    }
    assert sum(map(len, graph.values())) > 1000
    graphlib.TopologicalSorter(graph).prepare()


STACK = {
    *("_getframe", "_current_frames", "currentframe", "walk_stack", "walk_tb", "extract_stack"),
    *("f_back", "f_locals", "f_globals", "f_code", "f_trace", "tb_frame", "__code__"),
    *("settrace", "setprofile", "monitoring"),
}


def is_own(target):
    return isinstance(target, ast.Name) and target.id in ("self", "cls")


def patches_in(tree):
    """Assignments to what another module holds, and `setattr` on any object but one's own."""
    foreign = {
        (alias.asname or alias.name).partition(".")[0]
        for node in ast.walk(tree)
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
        if not (getattr(node, "module", None) or alias.name).startswith("mlmetrics")
    }
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            if isinstance(node.value, ast.Name) and node.value.id in foreign:
                yield node
        elif isinstance(node, ast.Call):
            sets = getattr(node.func, "id", "") in ("setattr", "delattr")
            if sets and not is_own(node.args[0]):
                yield node


def test_only_host_looks_at_a_stack_or_patches_an_object():
    found = {
        f"{name}: {ast.unparse(node)}"
        for name, tree in modules().items()
        for node in [
            *(each for each in ast.walk(tree) if getattr(each, "attr", None) in STACK),
            *patches_in(tree),
        ]
    }
    assert {each for each in found if each.startswith("mlmetrics._host.")}
    assert {each for each in found if not each.startswith("mlmetrics._host.")} == set()


def private_names_of(tree):
    """The names with an underscore that a module defines."""
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.Attribute) and is_own(node.value):
            yield node.attr


def test_no_module_uses_the_underscore_names_of_another():
    def is_private(name):
        return name.startswith("_") and not name.endswith("__")

    defined = {name: set(private_names_of(tree)) for name, tree in modules().items()}
    ours = set().union(*defined.values()) - {"_replace"}  # A named tuple's public method.
    found = set()
    for name, tree in modules().items():
        used = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)} - {"_exit"}
        found |= {(name, each) for each in used & ours - defined[name] if is_private(each)}
        for module, each in imported_by(tree):
            if module in modules() and each and is_private(each):
                found.add((name, each))
    assert found == set()


def test_the_manual_lists_at_most_thirty_private_apis():
    (page,) = (ROOT / "docs").rglob("private-apis.md")
    rows = [line for line in page.read_text().splitlines() if line.startswith("| ")]
    assert 0 < len([row for row in rows if not row.startswith("| What")]) <= 30
