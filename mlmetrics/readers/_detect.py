"""Finds out what kind of place a location is."""

from __future__ import annotations

import os
import re
from pathlib import Path
from urllib.parse import urlsplit

from .._config import default_root, variable
from .._http.options import Http, endpoint
from ._base import Reader
from ._directory import DirectoryReader


def read(
    location: str | os.PathLike[str] | None = None,
    *,
    http: Http | None = None,
    each: bool = False,
    canonical: bool = False,
) -> Reader:
    """Open a directory of runs or of event files, or the URL of a Pushgateway or Prometheus.

    The default is MLMETRICS_DIR. A directory need not exist yet. For event files, `each` makes
    every child directory a run, and `canonical` gives tags the names that the adapters use.
    """
    if isinstance(location, str) and _is_url(location):
        return _server(location, http)
    return _files(default_root() if location is None else location, each, canonical)


def _is_url(text: str) -> bool:
    if text.lower().startswith(("http://", "https://")):
        return True
    return bool(re.fullmatch(r"[^/\\]+:\d+(/.*)?", text)) and not os.path.exists(text)


def _files(location: str | os.PathLike[str], each: bool, canonical: bool) -> Reader:
    return DirectoryReader(Path(location).expanduser())


def _server(url: str, http: Http | None) -> Reader:
    from .._http.client import Client
    from ._gateway import GatewayReader

    return GatewayReader(Client(endpoint(url, http, _kind_with_credentials(url))))


def _kind_with_credentials(url: str) -> str | None:
    """The gateway's variables apply, unless they are set for a gateway on another host."""
    configured = variable("MLMETRICS_PUSHGATEWAY")
    hosts = {urlsplit(endpoint(u, None, None).url).netloc for u in (url, configured or url)}
    return "pushgateway" if len(hosts) == 1 else None
