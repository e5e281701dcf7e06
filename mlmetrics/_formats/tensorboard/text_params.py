"""Hyper-parameters in a text summary, where CleanRL, Transformers and many scripts put them."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from mlmetrics._formats.tables.cells import param
from mlmetrics._util.log import MALFORMED

_WORDS = r"hyper[-_ ]?param(?:eter)?s?|h?param(?:eter)?s?|arg(?:ument)?s|config(?:uration)?s?|cfg"
_TAG = re.compile(
    rf"(?:(?:run|train|training|exp|experiment)[-_ /])?(?:{_WORDS}|flags|opt(?:ion)?s?|settings)"
    r"(?:/(.+))?",
    re.IGNORECASE,
)
_HEADER = re.compile(rf"\s*\|?\s*(?:{_WORDS})\s*\|", re.IGNORECASE)
_RULE = re.compile(r"[\s|:]*-[\s|:-]*")
_ASSIGNMENT = re.compile(r"[-*\s]*([A-Za-z_][\w./-]*)\**\s*[:=]\**\s*(.*)")


def params_in(tag: str, texts: Sequence[str], *, is_table: bool) -> dict[str, Any]:
    """Nothing unless the tag, or a table's header, says that these are params.

    A tensor that `is_table` has two columns.
    """
    named = _TAG.fullmatch(tag.removesuffix("/text_summary"))
    if not texts or not (named or _HEADER.match(texts[0])):
        return {}
    if is_table:
        return {key: param(text) for key, text in zip(texts[::2], texts[1::2], strict=False)}
    text = re.sub(r"```\w*|</?(?:pre|code)>", "", "\n".join(texts)).strip()
    lines = [line for line in re.split(r"\n|<br\s*/?>", text) if line.strip()]
    if named and named[1] and len(lines) == 1 and not text.startswith(("{", "Namespace(")):
        return {named[1]: param(text)}
    return _literal(text) or _table(lines) or _assignments(lines)


def _literal(text: str) -> dict[str, Any]:
    """JSON, or the repr of a dict, an argparse Namespace or a dataclass."""
    with suppress(ValueError, RecursionError):
        return found if isinstance(found := json.loads(text), dict) else {}
    with suppress(SyntaxError, MemoryError, *MALFORMED):
        node = ast.parse(text, mode="eval").body
        if isinstance(node, ast.Call):
            return {each.arg: _value(each.value) for each in node.keywords if each.arg}
        if isinstance(node, ast.Dict):
            pairs = zip(node.keys, node.values, strict=True)
            return {str(_value(key)): _value(value) for key, value in pairs if key}
    return {}


def _value(node: ast.expr) -> Any:
    with suppress(ValueError, TypeError):
        return ast.literal_eval(node)
    return ast.unparse(node)


def _table(lines: list[str]) -> dict[str, Any]:
    """The rows of a Markdown table, below the rule that ends its header."""
    rule = next((n for n, line in enumerate(lines) if "|" in line and _RULE.fullmatch(line)), None)
    rows = [] if rule is None else lines[rule + 1 :]
    cells = (row.strip().removeprefix("|").removesuffix("|").partition("|") for row in rows)
    return {key.strip(" *`"): param(text.strip(" `")) for key, bar, text in cells if bar}


def _assignments(lines: list[str]) -> dict[str, Any]:
    """Lines of `name: value` or `name=value`. As in YAML, indentation nests them."""
    found: dict[str, Any] = {}
    parents: list[tuple[int, str]] = []
    for line in lines:
        if match := _ASSIGNMENT.fullmatch(line.rstrip()):
            parents = [parent for parent in parents if parent[0] < match.start(1)]
            if match[2]:
                found[".".join([*(name for _, name in parents), match[1]])] = param(match[2])
            else:
                parents.append((match.start(1), match[1]))
    return found
