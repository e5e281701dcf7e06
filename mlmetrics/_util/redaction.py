"""Finds secrets by their names and by their look. Every pattern is linear in its input."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from enum import IntEnum
from functools import lru_cache
from typing import Any

from mlmetrics._util.log import without_credentials

REDACTED = "[redacted]"


class Secrecy(IntEnum):
    """How surely a name says that its value is a secret."""

    NONE = 0
    UNLIKELY = 1  # train_tokens, sort_key, password_file: only if the value looks random.
    LIKELY = 2  # token, my_token: unless the value looks like a word or id of a vocabulary.
    SURE = 3


# These match a name as lower-case words, with a space between two.
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_OWNER = (
    r"api|access|auth|authentication|private|service|account|license|ssh|oauth|bearer|jwt|hf|hub"
    r"|huggingface|wandb|openai|anthropic|github|gh|gitlab|slack|aws|azure|comet|neptune|mlflow"
    r"|databricks|kaggle|vault|bot|sas|security|refresh"
)
_SURE = re.compile(
    r"(passw(or)?d|passphrase|passcode|secret|credential)s?\b|authorization"
    r"|(secret|priv(ate)?) ?key"
    r"|\b(pwd|creds|jwt|webhook)\b|\b(auth|cookies?)$|^(pass|pw)$"
    r"|\b(db|database|user|admin|root|smtp|mail|proxy|ftp|ssh|redis|mysql|pg) ?(pass|pw)\b"
    rf"|\b({_OWNER}) ?(key|token)s?\b|\b(key|token)s? ({_OWNER})\b|(api|access) ?(key|token)s?\b"
    r"|\b(signing|encryption|master|subscription|deploy|client|app) ?key\b|\b(session|id) token\b"
)
_TOKEN = re.compile(r"token( (value|str|string))?$")
_VOCABULARY = re.compile(
    r"\b(pad|padding|eos|bos|sos|eot|eod|unk|unknown|oov|sep|cls|class|mask|blank|start|end|stop"
    r"|special|image|video|audio|vision|text|patch|register|dist|placeholder|initializer|instance"
    r"|prefix|suffix|middle|prompt|delimiter|lang|language|task|first|last|next|new|per|by|max"
    r"|min|num|n|think|thinking|pause|target|source|src|tgt|query|memory|latent|answer|question"
    r"|yes|no|true|false|positive|negative|ignore|trigger|control|action|speaker|concept|summary"
    r"|begin|go|null|empty|filler|sentinel|global|readout|fim|eol|space|newline) ?token$"
)
# A name that ends so says something about a secret, such as where it is.
_ABOUT = re.compile(
    r" (path|file|dir|name|env|var|type|len|length|size|count|limit|budget|ttl|timeout|prob|rate"
    r"|dim|weight|enabled|required|ratio|fraction|scale|loss|bits|tokens per \w+)$"
    r"|^(max|min|num|n|total) .*s$"
)
_UNLIKELY = re.compile(r"token(?!i[sz])|\b(?<!cache )keys?\b")
_RANDOM = re.compile(r"[A-Za-z0-9]{20,}")
_VOCABULARY_WORD = re.compile(r"<[^<>]{1,30}>|\[\w{1,30}\]|\W{0,5}|-?\d{1,5}")

# Formats that their issuers have made recognisable.
_ISSUED = re.compile(
    r"(?<![\w-])((hf|gh[pousr])_[A-Za-z0-9]{20,}|(github_pat_|glpat-|xox[abprs]-|wandb_v1_)[\w-]{16,}"
    r"|sk-[\w-]{20,}|A[KS]IA[A-Z0-9]{16}|AIza[\w-]{35}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)"
    r"|(?<=[Bb]earer )(?![a-z]{1,15}\b(?![-.]\w))[\w.~+/=-]+|(?<=[?&]sig=)[^&\s]+"
    r"|(?<=[?&-]Signature=)[^&\s]+|(?<=hooks\.slack\.com/services/)\S+"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[^-]*(-----END [A-Z ]{0,20}PRIVATE KEY-----)?"
)
# `name=`, `name: `, `"name": ` `--name ` or `'--name', `.
_NAME = re.compile(
    r"""(?<![\w.-])(?:([\w.-]{1,256})\\?["']?\]? {0,9}[:=] {0,9}"""
    r"""|(-[\w.-]{1,256})(?: {1,9}(?=[^\s-])|["'], ?(?=["'][^-])))"""
)
_VALUE = re.compile(
    r"""b?"(\\.|[^"\\])*"?|b?'(\\.|[^'\\])*'?|\[[^]]*]?|\([^)]*\)?|\{[^}]*}?"""
    r"""|((?i:bearer|basic|token) )?[^\s"']+?(?=[,;})\]]{0,9}(\s|$)|["']|[&;,][\w.-]{1,40}[=:])"""
)


@lru_cache(maxsize=4096)
def secrecy(name: str) -> Secrecy:
    """Of a param, variable or option. Dots separate the names of nested ones."""
    *outer, last = (" ".join(_WORD.findall(part)).lower() for part in name.split("."))
    joined = f"{outer[-1]} {last}" if outer else last
    if any(_SURE.search(part) and not _ABOUT.search(part) for part in (*outer, last, joined)):
        return Secrecy.SURE
    if _TOKEN.search(joined) and not _VOCABULARY.search(last):
        return Secrecy.LIKELY
    related = _UNLIKELY.search(joined) or _SURE.search(joined)
    return Secrecy.UNLIKELY if related else Secrecy.NONE


def is_secret(value: str | float, level: Secrecy) -> bool:
    text = str(value)
    if level == Secrecy.UNLIKELY:
        is_path = "." in text or "/" in text
        runs = () if is_path else _RANDOM.findall(text)
        return any(not (run.isalpha() or run.isdigit()) for run in runs)
    if level == Secrecy.LIKELY:
        return not (isinstance(value, float) or _VOCABULARY_WORD.fullmatch(text))
    return level == Secrecy.SURE and text != ""


def without_secrets(text: str) -> str:
    """Free text, such as an error's message, without the secrets that can be recognised."""
    text = without_credentials(text)
    parts, done = [], 0
    for found in _NAME.finditer(text):
        start, name = found.end(), found[1] or found[2]
        if found.start() < done or not (level := secrecy(name)):
            continue
        # A value that stays is searched for more names, so only a bounded part of it is looked at.
        head = _VALUE.match(text, start, start + 100)
        shown = head[0].strip("\"'") if head else text[start : start + 100].strip()
        if _is_secret_text(shown, level) and (value := _VALUE.match(text, start)):
            quote = text[start] if text[start] in "\"'" else ""
            parts += [text[done:start], quote, REDACTED, quote]
            done = value.end()
    return _ISSUED.sub(REDACTED, "".join([*parts, text[done:]]))


def without_secret_arguments(arguments: Iterable[Any]) -> Iterator[Any]:
    """A command's arguments, without the values of options such as `--token X` and `token=X`."""
    level = Secrecy.NONE
    for argument in arguments:
        if not isinstance(argument, str):
            level = Secrecy.NONE
            yield argument
            continue
        option = re.match(r"([+~]*[\w.-]{1,256})(=|$)", argument)
        own = secrecy(option[1]) if option else Secrecy.NONE
        if not argument.startswith("--") and _is_secret_text(argument, level):
            yield REDACTED
        elif option and option[2] and _is_secret_text(argument[option.end() :], own):
            yield option[0] + REDACTED
        else:
            yield argument
        # mmdetection's and detectron2's overrides are `KEY VALUE`, with no dashes.
        is_name = argument.startswith("-") or (own == Secrecy.SURE and re.search("[._]", argument))
        level = own if option and not option[2] and is_name else Secrecy.NONE


def _is_secret_text(value: str, level: Secrecy) -> bool:
    return value.lower() not in ("true", "false", "none", "null") and is_secret(value, level)
