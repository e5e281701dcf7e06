"""Everything public is supported for good, so a change to it must be deliberate.

To accept an addition: python -m tests.package.test_public_api > tests/public_api.txt
"""

import argparse
import importlib
import inspect
import pkgutil
import re

import mlmetrics
from mlmetrics._formats.prometheus.schema import HELP
from mlmetrics._util.plain import public_fields
from mlmetrics.sinks._registry import KINDS
from tests.support import ROOT, need, run_script


def modules(package):
    yield package
    for found in pkgutil.iter_modules(getattr(package, "__path__", ())):
        if not found.name.startswith("_"):
            yield from modules(importlib.import_module(f"{package.__name__}.{found.name}"))


def signature(function, internal=()):
    """Without annotations, which may be refined."""
    whole = inspect.signature(function)
    bare = [
        parameter.replace(annotation=parameter.empty)
        for parameter in whole.parameters.values()
        if parameter.name not in ("self", *internal) and not parameter.name.startswith("_")
    ]
    return str(whole.replace(parameters=bare, return_annotation=whole.empty))


def members(kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("mlmetrics")]
    theirs = [base for base in kind.__mro__ if base not in ours]
    fields = set(getattr(kind, "__dataclass_fields__", ()))
    public = public_fields(kind) if fields else ()
    yield from (f".{name}" for name in public)
    if "__init__" in {name for base in ours for name in vars(base)} and not kind.__dict__.get(
        "_is_protocol"
    ):
        yield signature(kind.__init__, fields - set(public))
    for name in sorted({name for base in ours for name in vars(base)} - fields):
        # A framework's hooks are the framework's API.
        if not name.startswith("_") and not any(hasattr(base, name) for base in theirs):
            member = inspect.getattr_static(kind, name)
            yield f".{name}{signature(member) if inspect.isfunction(member) else ''}"


def flags(parser, command="mlmetrics"):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, below in action.choices.items():
                yield from flags(below, f"{command} {name}")
        elif action.dest != "help":
            yield f"{command} {' '.join(action.option_strings) or action.dest.upper()}"


def listing():
    for module in modules(mlmetrics):
        for name in module.__all__:
            thing, path = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isclass(thing):
                yield from (path + member for member in ("", *members(thing)))
            else:
                yield path + (signature(thing) if callable(thing) else "")
    yield from flags(importlib.import_module("mlmetrics.cli")._parser())
    yield from (f"sink {kind}" for kind in KINDS)
    yield from (f"family {family}" for family in HELP)
    for path in (ROOT / "mlmetrics").rglob("*.py"):
        names = re.findall(r"\"(MLMETRICS_[A-Z_]*[A-Z])\"", path.read_text())
        yield from (f"variable {name}" for name in names)


def test_the_public_api_is_as_listed():
    need(
        "torch", "tensorflow", "keras", "lightning", "transformers", "xgboost", "lightgbm", "optuna"
    )
    script = "import runpy; runpy.run_module('tests.package.test_public_api', run_name='__main__')"
    found = run_script(script, env={"PYTHONPATH": str(ROOT)}).stdout
    assert found == (ROOT / "tests/public_api.txt").read_text()


if __name__ == "__main__":
    print(*sorted(set(listing())), sep="\n")
