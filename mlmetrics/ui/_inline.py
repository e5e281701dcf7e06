"""The page's modules as data URLs, for a document that has no server."""

from __future__ import annotations

import base64
import hashlib
import json

from mlmetrics.ui._extra import STATIC


def scripts(main: str, *patterns: str) -> list[str]:
    """The tags of a policy that allows no request, of the modules that match, and of `main`."""
    # A module that is a data URL cannot import by a relative path, so each gets a bare name.
    modules = {
        f"ui/{path.name}": _data_url(path.read_text("utf-8").replace(' from "./', ' from "ui/'))
        for pattern in patterns
        for path in sorted(STATIC.glob(pattern))
    }
    imports = json.dumps({"imports": modules})
    allowed = as_base64(hashlib.sha256(imports.encode()).digest())
    policy = (
        f"default-src 'none'; script-src data: blob: 'sha256-{allowed}'; "
        "style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'"
    )
    start = _data_url(f'import "ui/{main}";')
    return [
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
        f'<script type="importmap">{imports}</script>',
        f'<script type="module" src="{start}"></script>',
    ]


def as_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _data_url(script: str) -> str:
    return f"data:text/javascript;base64,{as_base64(script.encode())}"
