"""Makes the script's `raise SystemExit(n)` a call of `sys.exit(n)`, whose status can be noted."""

from __future__ import annotations

import ast
import linecache
import sys
import warnings
from contextlib import suppress
from types import FrameType


def route_through_exit(script: FrameType) -> None:
    """Only if that is the script's one use of the name: `except SystemExit` needs the class."""
    code = script.f_code
    with suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python has given them once
        tree = ast.parse("".join(linecache.getlines(code.co_filename)))
        if compile(tree, code.co_filename, "exec", dont_inherit=True) != code:
            return  # not the source that is running
        nodes = list(ast.walk(tree))
        raised = (node.exc for node in nodes if isinstance(node, ast.Raise))
        called = {each.func for each in raised if isinstance(each, ast.Call) and len(each.args) < 2}
        uses = {node for node in nodes if isinstance(node, ast.Name) and node.id == "SystemExit"}
        if uses and uses <= called:
            script.f_globals.setdefault("SystemExit", sys.exit)
