"""Keeps our messages from Katib's collector, which reads all that a trial prints.

It takes each `name=value` for an observation, and with early stopping exits on one that is no
number.
"""

from __future__ import annotations

import logging
import os
import re

_BARE = re.compile(r"(?<=\w)=(?=[\s)\].,;`]|$)")
_PAIR = re.compile(r"(?<=[\w|\s-])=")

# The open sinks that print to the collector, by id.
printing: set[int] = set()


def inert(text: str) -> str:
    """In a trial, `text` with its equals signs in quotes, which leaves a shell command the same."""
    return _PAIR.sub("'='", _BARE.sub("", text)) if _is_collected() else text


def make_inert(record: logging.LogRecord) -> bool:
    """A logging filter. It covers the record's traceback too."""
    if _is_collected():
        record.msg, record.args = inert(logging.Formatter().format(record)), None
        record.exc_info = record.exc_text = None
    return True


def _is_collected() -> bool:
    return bool(printing or os.environ.get("KATIB_TRIAL_NAME"))
