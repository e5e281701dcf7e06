"""Finds out what kind of place a location is."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

from mlmetrics._formats.tensorboard.options import Options, patterns
from mlmetrics._net.endpoint import Http
from mlmetrics._util.env import default_root
from mlmetrics._util.log import short_repr, without_credentials
from mlmetrics.readers._base import Reader
from mlmetrics.readers._open import open_place, warn_of_unused


def read(
    location: str | os.PathLike[str] | None = None,
    *,
    http: Http | None = None,
    each: bool = False,
    canonical: bool = False,
    tags: str | Iterable[str] | None = None,
    ignore: str | Iterable[str] | None = None,
) -> Reader:
    """Open a directory of runs or of event files, or the URL of a Pushgateway or Prometheus.

    The default is MLMETRICS_DIR. A directory need not exist yet. Event files may also be given
    as a single file or an fsspec URL. For them, `each` makes every child directory a run,
    `canonical` gives tags the names that the adapters use, and `tags` and `ignore` choose among
    the metrics by glob patterns.
    """
    options = Options(
        each=each,
        canonical=canonical,
        tags=patterns(tags, "tags"),
        ignore=patterns(ignore, "ignore"),
    )
    if isinstance(location, str) and _is_url(location):
        warn_of_unused(options, without_credentials(location))
        return _server(location, http)
    if not (location is None or isinstance(location, str | os.PathLike)):
        raise TypeError(f"location must be a path or a URL, not {short_repr(location)}")
    return open_place(os.fsdecode(default_root() if location is None else location), options)


def _is_url(text: str) -> bool:
    if text.lower().startswith(("http://", "https://")):
        return True
    return bool(re.fullmatch(r"[^/\\]+:\d+(/.*)?", text)) and not os.path.exists(text)


def _server(url: str, http: Http | None) -> Reader:
    from mlmetrics.readers._server import ServerReader

    return ServerReader(url, http)
