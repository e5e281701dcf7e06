"""Finds secrets by their names and by their look. Every pattern is linear in its input."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from enum import IntEnum
from functools import lru_cache
from typing import Any
from urllib.parse import quote, unquote

REDACTED = "[redacted]"


class Secrecy(IntEnum):
    """How surely a name says that its value is a secret."""

    NONE = 0
    UNLIKELY = 1  # train_tokens, sort_key, password_file: only if the value looks random.
    POSSIBLE = 2  # client_key, second_pass, chess_token: unless it is words or a small number.
    LIKELY = 3  # token, lambda_secret: unless it is a small number or a tokenizer's token.
    SURE = 4


# These match a name as lower-case words, with a space between two.
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_OWNER = (
    r"api|access|auth|authentication|private|service|account|license|ssh|oauth|bearer|jwt|hf|hub"
    r"|huggingface|wandb|openai|anthropic|github|gh|gitlab|slack|aws|azure|comet|neptune|mlflow"
    r"|databricks|kaggle|vault|bot|sas|security|refresh"
)
_LOGIN = (
    r"db|database|user|admin|root|smtp|mail|proxy|s?ftp|ssh|redis|mysql|pg|postgres|mongo|mongodb"
    r"|rabbit|rabbitmq|elastic|kafka|ldap|registry|docker"
)
_SURE = re.compile(
    r"(passw(or)?d|passphrase|passcode|credential)s?$|authorization|(secret|priv(ate)?) ?key"
    rf"|^secrets?$|\b({_OWNER}|{_LOGIN}|client|app) ?secrets?$"
    r"|\b(pwd|creds|jwt|webhook)\b|\b(auth|cookies?)$|^(pass|pw)$"
    rf"|\b({_LOGIN}) ?(pass|pw)\b|\b({_OWNER}) pat\b"
    rf"|\b({_OWNER}) ?(key|token)s?\b|\b(key|token)s? ({_OWNER})\b|(api|access) ?(key|token)s?\b"
    r"|\b(signing|encryption|master|subscription|deploy|app) ?key\b|\b(session|id) token\b"
)
_LIKELY = re.compile(
    r"(passw(or)?d|passphrase|passcode|credential)s?\b|secrets?( (value|str|string|token))?$"
    r"|^token( (value|str|string))?$"
)
_POSSIBLE = re.compile(
    r"secrets?\b|\bclient ?key\b|\bpat$"
    r"|(?<!forward)(?<!backward)(?<!first)(?<!second)(?<!low)(?<!high)(?<!band) (pass|pw)$"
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
    r"|host|port|addr|dim|weight|enabled|required|ratio|fraction|scale|loss|bits|tokens per \w+)$"
    r"|^(max|min|num|n|total) .*s$"
)
_UNLIKELY = re.compile(r"token(?!i[sz])|\b(?<!cache )keys?\b")

# These match a value.
_RANDOM = re.compile(r"[A-Za-z0-9]{20,}")
_BASE64 = re.compile(r"[A-Za-z0-9+/]{32,}={0,2}")
_PIECE = re.compile(rf"{_WORD.pattern}|\d+")
_WORDS = re.compile(r"[A-Za-z]{1,15}([_ .-][A-Za-z]{1,15})*")
_NAME_PART = re.compile(r"([A-Z]{0,5}|[A-Z]?[a-z]{0,15})\d{0,4}[A-Za-z]?")
_SMALL_NUMBER = re.compile(r"-?\d{1,5}|-?\d+(\.\d+(e[+-]?\d+)?|e[+-]?\d{1,3})")
_VOCABULARY_WORD = re.compile(r"<[^<>]{1,30}>|\[\w{1,30}\]|\W{0,5}|cls|eos|bos|first|last|mean")
# What a variable holds where no secret is needed. Such a word is far more often something else.
_PLACEHOLDERS = ("password", "postgres", "changeme", "secret", "default", "disabled", "example")

# Formats that their issuers have made recognisable.
_ISSUED = re.compile(
    r"(?<![\w-])(?P<prefixed>(hf|gh[pousr])_[A-Za-z0-9]{20,}|sk-[\w-]{20,})"
    r"|(?<![\w-])((github_pat_|glpat-|xox[abprs]-|wandb_v1_|[sr]k_live_|pypi-AgE)[\w-]{16,}"
    r"|A[KS]IA[A-Z0-9]{16}|AIza[\w-]{35}|dapi[0-9a-f]{32}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)"
    r"|(?<=[Bb]earer )(?![a-z]{1,15}\b(?![-.]\w))[\w.~+/=-]+|(?<=[?&]sig=)[^&\s]+"
    r"|(?<=[?&-]Signature=)[^&\s]+"
    r"|((?<=hooks\.slack\.com/services/)|(?<=/api/webhooks/)|(?<=\.office\.com/webhookb2/)"
    r"|(?<=/bot/v2/hook/)|(?<=hooks\.zapier\.com/hooks/))[^\s\"']+"
    r"|(?<=api\.telegram\.org/bot)[\w:-]+"
    r"|(?<=notify=)[A-Za-z][\w+]{0,30}://(?!\*\*\*)[^\s\"']+"  # the sink, unless it hides its URL
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY( BLOCK)?-----((?!-----END )[\s\S])*(-----END [A-Z ]+-+)?"
)
# A password may have a bare slash in it, but digits and then a slash are a port and a path.
# It ends before the next URL, or a text of many URLs would take quadratic time.
_USERINFO = re.compile(
    r"(?<=://)([^/\s]*|[^/\s:\[]*:(?!\d{1,5}/|//)(?:(?!://)[^\s@])*)@(?!sha\d{3}:)"
)
# Where only its place says that a value is a secret: in a database's address, or in a command,
# which may be written as a list.
_NEXT, _GAP, _ARGUMENT = r"""(?:["'], ?["']| +)""", r"\b[^\n]{0,200}?", r"""([^\s"']+)"""
_PLACED = re.compile(
    r"""(?<![\w.:/@-])[\w.-]{1,64}:([^\s"'@]{1,256})@(?:tcp\(|unix\(|(?!sha\d)[\w.-]{1,99}:\d\d)"""
    rf"""|\bjdbc:oracle:\w{{1,9}}:\w{{1,64}}/([^\s"'@]{{1,256}})@"""
    rf"""|\bcurl{_GAP}[ "'](?:-u|--(?:proxy-)?user)(?:{_NEXT}|=)?[^\s:"']{{0,99}}:{_ARGUMENT}"""
    rf"""|\b(?:mysql|mysqldump|mariadb){_GAP}[ "']-p{_ARGUMENT}"""
    rf"""|\b(?:(?:login|sshpass){_GAP}[ "']-p|redis-cli{_GAP}[ "']-a){_NEXT}{_ARGUMENT}"""
    rf"""|\b(?:wandb|swanlab){_NEXT}login{_GAP}[ "'](?!https?:)(\w[\w-]{{19,}})"""
    rf"""|\baws_(?:secret_access_key|session_token){_NEXT}([\w/+=]{{16,}})"""
)
# `name=`, `name: `, `"name": `, `--name `, `'--name', ` or `('name', `.
_NAME = re.compile(
    r"""(?<![\w.-])(?:([\w.-]{1,256})\\{0,7}["']?\]? {0,9}[:=] {0,9}"""
    r"""|(-[\w.-]{1,256})(?: {1,9}(?=[^\s-])|["'], ?(?=["'][^-]))"""
    r"""|(?<=[(\[]["'])([\w.-]{1,256})["'], ?(?=["']))"""
)
_QUOTE = re.compile(r"""(\\{0,7}["'])?""")
_VALUE = re.compile(
    r"""\\{1,7}["']([^\\\n]|\\{1,32}[^\\"'\n])*(\\{1,7}["'])?"""
    r"""|b?"(\\.|[^"\\])*"?|b?'(\\.|[^'\\])*'?|\[[^]]*]?|\([^)]*\)?|\{[^}]*}?"""
    r"""|((?i:bearer|basic|token) )?[^\s"']+?(?=[,;})\]]{0,9}(\s|$)|["']|[&;,][\w.-]{1,40}[=:])"""
)


@lru_cache(maxsize=4096)
def secrecy(name: str) -> Secrecy:
    """Of a param, variable or option. Dots separate the names of nested ones."""
    *outer, last = (" ".join(_WORD.findall(part)).lower() for part in name.split("."))
    joined = f"{outer[-1]} {last}" if outer else last
    parts = [part for part in (*outer, last, joined) if not _ABOUT.search(part)]
    if any(map(_SURE.search, parts)):
        return Secrecy.SURE
    if any(_LIKELY.search(part) for part in parts if part != "token" or part == last):
        return Secrecy.LIKELY
    is_token = _TOKEN.search(joined) and not _VOCABULARY.search(last)
    if is_token or any(map(_POSSIBLE.search, parts)):
        return Secrecy.POSSIBLE
    related = any(each.search(joined) for each in (_UNLIKELY, _POSSIBLE, _LIKELY, _SURE))
    return Secrecy.UNLIKELY if related else Secrecy.NONE


def secrecy_in_pair(name: str) -> Secrecy:
    """Of the first of two items, which may be a header or variable, or just another word."""
    level = secrecy(name) if re.fullmatch(r"[\w.-]{1,256}", name) else Secrecy.NONE
    return min(level, Secrecy.POSSIBLE) if name.isalpha() and name.islower() else level


def is_secret(value: str | float, level: Secrecy) -> bool:
    text = str(value)
    if level in (Secrecy.NONE, Secrecy.SURE):
        return level == Secrecy.SURE and text != ""
    if level == Secrecy.UNLIKELY:
        return _looks_random(text)
    if _SMALL_NUMBER.fullmatch(text) or _VOCABULARY_WORD.fullmatch(text):
        return False
    return level == Secrecy.LIKELY or not (_WORDS.fullmatch(text) and text[1:].islower())


def stand_in(value: str | float, level: Secrecy) -> str:
    """What is stored for a secret. A random value may instead be the id of a configuration.

    It gets a short digest, which keeps two ids apart and says nothing of use about so long a key.
    """
    if level != Secrecy.UNLIKELY:
        return REDACTED
    return f"[redacted {hashlib.sha256(str(value).encode(errors='replace')).hexdigest()[:8]}]"


def _looks_random(text: str) -> bool:
    if "." not in text and "/" not in text:
        runs = [run for run in _RANDOM.findall(text) if not (run.isalpha() or run.isdigit())]
        if not all(map(_is_camel_case, runs)):
            return True
    if not _BASE64.fullmatch(text):
        return False
    # It has slashes, as a path does, but a path is mostly lower-case words.
    upper, lower = sum(map(str.isupper, text)), sum(map(str.islower, text))
    in_words = sum(map(len, re.findall("[a-z]{4,}", text)))
    return upper >= 0.15 * len(text) and lower >= 0.1 * len(text) and in_words < 0.4 * len(text)


def _is_camel_case(text: str) -> bool:
    pieces = _PIECE.findall(text)
    return len(pieces) > 2 and max(map(len, pieces)) <= 15 and len(text) > 4 * len(pieces)


def environment_secrets() -> list[str]:
    """The values of this process's secret variables, longest first."""
    found = set()
    for name in os.environ:  # It iterates over a copy of the names.
        value = os.environ.get(name, "")  # Another thread may have removed it.
        if "://" in value and (login := _USERINFO.search(value)):
            found.add(unquote(login[1].partition(":")[2]))
        if name in ("PWD", "OLDPWD") or not _is_secret_text(value.strip(), secrecy(name)):
            continue
        if not os.path.exists(value):  # Many name the file that holds the secret.
            found.add(value.strip())
    found = {value for value in found if len(value) >= 6 and value.lower() not in _PLACEHOLDERS}
    encoded = {quote(value, safe="", errors="replace") for value in found}
    return sorted(found | encoded, key=len, reverse=True)


def without_known_secrets(text: str, known: Sequence[str] | None = None) -> str:
    """Text without the secrets that need no name. `known` defaults to `environment_secrets()`."""
    text = _USERINFO.sub(_without_login, text)
    for secret in environment_secrets() if known is None else known:
        if len(secret) >= 12:
            text = text.replace(secret, REDACTED)
        elif secret in text:  # A short one may be a part of a word by chance.
            text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", REDACTED, text)
    return _ISSUED.sub(_without_issued, _PLACED.sub(_without_placed, text))


def _without_login(found: re.Match[str]) -> str:
    """Without a password it is a user, a bucket or a container, unless it is a token."""
    is_web = found.string.endswith(("http://", "https://"), 0, found.start())
    is_token = is_web and (_looks_random(found[1]) or _ISSUED.search(found[1]))
    return "" if ":" in found[1] or is_token else found[0]


def _without_placed(found: re.Match[str]) -> str:
    start, end = (at - found.start() for at in found.span(found.lastindex or 0))
    return found[0][:start] + REDACTED + found[0][end:]


def _without_issued(found: re.Match[str]) -> str:
    parts = re.split("[-_]", found[0])
    is_name = found["prefixed"] and all(_NAME_PART.fullmatch(p) or _is_camel_case(p) for p in parts)
    return found[0] if is_name else REDACTED


def without_secrets(text: str, known: Sequence[str] | None = None) -> str:
    """Free text, such as an error's message, without the secrets that can be recognised."""
    text = without_known_secrets(text, known)
    parts, done = [], 0
    for found in _NAME.finditer(text):
        start = found.end()
        level = secrecy_in_pair(found[3]) if found[3] else secrecy(found[1] or found[2])
        if found.start() < done or not level:
            continue
        # A value that stays is searched for more names, so only a bounded part of it is looked at.
        head = _VALUE.match(text, start, start + 100)
        shown = head[0].strip("\\\"'") if head else text[start : start + 100].strip()
        if _is_secret_text(shown, level) and (value := _VALUE.match(text, start)):
            mark = _QUOTE.findall(value[0][:8])[0]
            parts += [text[done:start], mark, stand_in(shown, level), mark]
            done = value.end()
    return "".join([*parts, text[done:]])


def without_secret_arguments(arguments: Iterable[Any]) -> list[Any]:
    """A command's arguments, without the values of options such as `--token X` and `token=X`."""
    kept, level = list(arguments), Secrecy.NONE
    line = " ".join(each[:1000] for each in kept if isinstance(each, str))
    placed = tuple(found[found.lastindex or 0] for found in _PLACED.finditer(line))
    for index, argument in enumerate(kept):
        if not isinstance(argument, str):
            level = Secrecy.NONE
            continue
        option = re.match(r"([+~]*[\w.-]{1,256})(=|$)", argument)
        own = secrecy(option[1]) if option else Secrecy.NONE
        if not argument.startswith("--") and _is_secret_text(argument, level):
            kept[index] = stand_in(argument, level)
        elif option and option[2] and _is_secret_text(value := argument[option.end() :], own):
            kept[index] = option[0] + stand_in(value, own)
        elif argument.endswith(placed):
            kept[index] = argument.removesuffix(next(filter(argument.endswith, placed))) + REDACTED
        # mmdetection's and detectron2's overrides are `KEY VALUE`, with no dashes.
        is_name = argument.startswith("-") or (own == Secrecy.SURE and re.search("[._]", argument))
        level = own if option and not option[2] and is_name else Secrecy.NONE
    return kept


def _is_secret_text(value: str, level: Secrecy) -> bool:
    is_plain = value.lower() in ("true", "false", "none", "null") or value.startswith("[redacted ")
    return not is_plain and is_secret(value, level)
