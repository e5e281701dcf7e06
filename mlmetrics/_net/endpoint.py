"""Where to connect and with which credentials. Nothing here ever shows a secret."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from types import SimpleNamespace
from typing import Any
from urllib.parse import unquote, urlsplit, urlunsplit

from mlmetrics._util.env import env

_Path = str | os.PathLike[str]
SIGV4_REGION = "MLMETRICS_REMOTE_WRITE_SIGV4_REGION"


@dataclass(frozen=True, kw_only=True, repr=False)
class Http:
    """Credentials and TLS settings for a sink or a reader.

    `auth` is `(user, password)` or a requests auth object, and `token` a bearer token.
    `client_cert` is a PEM file with its key, or `(certificate, key)`.
    """

    auth: Any = None
    token: str | None = None
    headers: Mapping[str, str] | None = None
    ca_bundle: _Path | None = None
    client_cert: _Path | tuple[_Path, _Path] | None = None

    def __post_init__(self) -> None:
        _check(self, {field.name: field.name for field in fields(self)})

    def __repr__(self) -> str:
        given = (f"{f.name}=..." for f in fields(self) if getattr(self, f.name) is not None)
        return f"Http({', '.join(given)})"


Http.__module__ = "mlmetrics.sinks"  # A pickle names only public classes.


@dataclass(frozen=True, repr=False)
class Endpoint:
    """A server's address and credentials. `url` has no secret, query or final slash."""

    url: str
    query: str
    http: Http


def endpoint(url: object, http: Http | None, kind: str | None) -> Endpoint:
    """Parse a URL. `http` overrides its credentials, and they override `kind`'s variables."""
    if http is not None and not isinstance(http, Http):
        raise TypeError(f"http must be an mlmetrics.sinks.Http, not a {type(http).__name__}")
    text = url.strip() if isinstance(url, str) else ""
    try:
        parts = urlsplit(text if "://" in text else f"http://{text}")
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    # The text is not repeated: where it cannot be parsed, a password cannot be taken out.
    if not valid or re.search(r"\s", text) or "@" in parts.path + parts.query + parts.fragment:
        raise ValueError(
            "the URL must look like http://host:9091, https://host/prefix or host:9091, "
            "with any special characters of a password percent-encoded"
        )
    chosen = _from_variables(kind) if kind else Http()
    if parts.username is not None:
        chosen = merged(chosen, Http(auth=(unquote(parts.username), unquote(parts.password or ""))))
    address = parts.netloc.rpartition("@")[2]
    plain = urlunsplit((parts.scheme, address, parts.path.rstrip("/"), "", ""))
    return Endpoint(plain, parts.query, merged(chosen, http) if http else chosen)


def merged(base: Http, top: Http) -> Http:
    login = top if top.auth is not None or top.token is not None else base
    return replace(
        login,
        headers={**(base.headers or {}), **(top.headers or {})} or None,
        ca_bundle=top.ca_bundle or base.ca_bundle,
        client_cert=top.client_cert or base.client_cert,
    )


def prefix_of(kind: str) -> str:
    return f"MLMETRICS_{kind.upper().replace('-', '_')}"


def variables_of(kind: str) -> tuple[str, ...]:
    endings = "TOKEN", "USERNAME", "PASSWORD", "HEADERS", "CA_BUNDLE", "CLIENT_CERT"
    return tuple(f"{prefix_of(kind)}_{ending}" for ending in endings)


def _from_variables(kind: str) -> Http:
    prefix = prefix_of(kind) + "_"
    user, password = env(prefix + "USERNAME"), env(prefix + "PASSWORD")
    if password and not user:
        raise ValueError(f"{prefix}PASSWORD is set without {prefix}USERNAME")
    certificate = env(prefix + "CLIENT_CERT") or ""
    given: dict[str, Any] = {
        # A secret mounted from a file often ends in a newline.
        "auth": (user, (password or "").rstrip("\r\n")) if user else None,
        "token": env(prefix + "TOKEN"),
        "headers": parse_headers(prefix + "HEADERS"),
        "ca_bundle": env(prefix + "CA_BUNDLE"),
        "client_cert": tuple(certificate.split(",")) if "," in certificate else certificate or None,
    }
    if kind == "remote-write" and (region := env(SIGV4_REGION)):
        from mlmetrics._net.sigv4 import SigV4

        if given["auth"] or given["token"]:
            raise ValueError(f"{SIGV4_REGION} cannot be used with {prefix}TOKEN or _USERNAME")
        given["auth"] = SigV4(region, SIGV4_REGION)
    names = {k: prefix + ("USERNAME" if k == "auth" else k.upper()) for k in given}
    return checked_http(given, names)


def checked_http(given: Mapping[str, Any], names: Mapping[str, str]) -> Http:
    """`Http(**given)`, with errors that call each field by the variable in `names`."""
    _check(SimpleNamespace(**{**vars(Http()), **given}), names)
    return Http(**given)


def parse_headers(name: str) -> dict[str, str] | None:
    headers = {}
    for item in filter(str.strip, re.split(r"[,\n]", env(name) or "")):
        if not (match := re.fullmatch(r"([^=:]+)[=:](.*)", item, re.DOTALL)):
            raise ValueError(f"{name} must look like Name=value,Other=value")
        headers[match[1].strip()] = unquote(match[2].strip())
    return headers or None


def _check(http: Any, names: Mapping[str, str]) -> None:
    """`names` says what to call each field: its argument or its variable."""
    auth, token, headers = http.auth, http.token, http.headers
    is_pair = (
        isinstance(auth, tuple | list) and [isinstance(part, str) for part in auth] == [True] * 2
    )
    if not (auth is None or is_pair or callable(auth)):
        raise TypeError(f"{names['auth']} must be (user, password) or a requests auth object")
    if token is not None and not (isinstance(token, str) and re.fullmatch(r"\s*[!-~]+\s*", token)):
        raise ValueError(f"{names['token']} must be printable ASCII without spaces")
    if auth is not None and token is not None:
        raise ValueError(f"give {names['auth']} or {names['token']}, not both")
    if headers is not None and not (
        isinstance(headers, Mapping)
        and all(
            isinstance(k, str) and re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", k, re.A) for k in headers
        )
        and all(isinstance(v, str) and re.fullmatch(r"([!-~][ -~]*)?", v) for v in headers.values())
    ):
        raise ValueError(f"{names['headers']} must map header names to printable ASCII text")
    certificate = http.client_cert
    paths = list(certificate) if isinstance(certificate, tuple | list) else [certificate]
    for field, path in [("ca_bundle", http.ca_bundle), *(("client_cert", path) for path in paths)]:
        if path is not None and not (isinstance(path, str | os.PathLike) and os.path.exists(path)):
            # Someone may have given the key itself in place of its path.
            shown = "" if "\n" in str(path) or "-----" in str(path) else f": {path}"
            raise ValueError(f"{names[field]} must be the path of a file that exists{shown}")
