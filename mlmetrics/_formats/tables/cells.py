"""Numbers and times, as programs and spreadsheets spell them."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from typing import Any

# A cell with no value. NaN is a value.
_MISSING = frozenset({"", "-", "na", "n/a", "#n/a", "<na>", "none", "null"})

_NUMBER = re.compile(r"([+-]?)([0-9.,][0-9.,' ]{0,400})(?:e([+-]?[0-9]{1,4}))?( ?%)?")
_NOT_FINITE = re.compile(r"[+-]?(nan|inf|infinity)")
# "1,234" and "1.234" are each a fraction in some countries and a whole number in others.
_EITHER = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")
# By decimal mark. Groups of points count only before a decimal comma: a spreadsheet that misread
# 1.234567 saves it as 1.234.567.
_DIGITS = {
    ".": re.compile(r"[0-9]+\.?[0-9]*|\.[0-9]+|[1-9][0-9]{0,2}([,' ][0-9]{3})+(\.[0-9]+)?"),
    ",": re.compile(
        r"[0-9]+|[0-9]*,[0-9]+|[1-9][0-9]{0,2}((\.[0-9]{3})+,[0-9]+|([' ][0-9]{3})+(,[0-9]+)?)"
    ),
}
_TYPESET = str.maketrans("\u2212\xa0\u202f\u2019０１２３４５６７８９．－", "-  '0123456789.-")
_TIME = re.compile(
    r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)"
    r"(?:[T_ ](\d\d?)[:-](\d\d)(?:[:-](\d\d)([.,]\d{1,9})?)? ?(Z|UTC|[+-]\d\d:?\d\d)?)?"
)
_LITERAL = re.compile(
    r"[\[({][^\\]*$|(-?(0|[1-9]\d*)(\.\d+)?([eE][+-]\d+)?|[Tt]rue|[Ff]alse|None|null)$"
)
_LONGEST_PARAM = 10_000


class Ambiguous(ValueError):
    """A number whose comma or point could mark either decimals or thousands."""


def is_missing(cell: object) -> bool:
    return isinstance(cell, str) and cell.strip().lower() in _MISSING


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that most of the cells use, of those that can be read in one way only."""
    votes = {".": 0, ",": 0}
    for cell in cells:
        match = _NUMBER.fullmatch(_plain(cell))
        if match and (match[3] or not _EITHER.fullmatch(match[2].rstrip())):
            for mark, digits in _DIGITS.items():
                votes[mark] += bool(digits.fullmatch(match[2].rstrip()))
    return None if votes["."] == votes[","] else max(votes, key=votes.__getitem__)


def number(cell: str, mark: str | None, *, whole: bool = False) -> float | None:
    """The number in a cell, or None. `mark` is the file's decimal mark, if that is known.

    With `whole` the cell is a count, and so "1,000" is a thousand.
    """
    text = _plain(cell)
    if not (match := _NUMBER.fullmatch(text)):
        return float(text) if _NOT_FINITE.fullmatch(text) else None
    sign, digits, exponent, percent = match[1], match[2].rstrip(), match[3], match[4]
    if not exponent and _EITHER.fullmatch(digits) and (used := digits[-4]) != mark:
        if (used, mark) == (",", ".") or (whole and (mark or used == ",")):
            digits = digits.replace(used, "")
        elif mark or used == "," or whole:
            raise Ambiguous(cell)
    mark = mark or ("." if _DIGITS["."].fullmatch(digits) else ",")
    if not _DIGITS[mark].fullmatch(digits):
        return None
    digits = re.sub(f"[^0-9{mark}]", "", digits).replace(",", ".")
    return float(f"{sign}{digits}e{int(exponent or 0) - (2 if percent else 0)}")


def is_unix_time(seconds: float) -> bool:
    return 1e8 < seconds < 1e10


def unix_time(value: float) -> float | None:
    """Seconds, from a time since 1970 in seconds or in milli-, micro- or nanoseconds."""
    return next((value / unit for unit in (1, 1e3, 1e6, 1e9) if is_unix_time(value / unit)), None)


def date_time(cell: str) -> float | None:
    """Seconds, from a date that begins with its year. Without a zone it is local time."""
    if not (match := _TIME.fullmatch(cell.strip())):
        return None
    year, month, day, hour, minute, second = (int(part or 0) for part in match.groups()[:6])
    try:
        zone = datetime.strptime(match[8].replace("UTC", "Z"), "%z").tzinfo if match[8] else None
        seconds = datetime(year, month, day, hour, minute, second, tzinfo=zone).timestamp()
    except (ValueError, OverflowError, OSError):
        return None
    return seconds + float((match[7] or "0").replace(",", "."))


def _plain(cell: str) -> str:
    return (cell if cell.isascii() else cell.translate(_TYPESET)).strip().lower()


def param(text: str) -> Any:
    """The value that was written as this text by `str()` or as JSON. "007" stays text."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            if len(text) <= _LONGEST_PARAM and _LITERAL.match(text):
                return parse(text)
    return text
