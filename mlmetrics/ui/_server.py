"""Serves the page. It only reads, and no request names a file or a location."""

from __future__ import annotations

import hmac
import json
import logging
import re
import secrets
import socket
import threading
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING
from urllib.parse import quote

from waitress.server import create_server
from werkzeug import Request, Response
from werkzeug.utils import redirect, send_file

from mlmetrics._util.log import logger
from mlmetrics.readers import Reader
from mlmetrics.ui._answers import QUESTIONS, Answers
from mlmetrics.ui._catalog import Catalog
from mlmetrics.ui._curves import Curves
from mlmetrics.ui._extra import STATIC, plotly_script
from mlmetrics.ui._scope import Query

if TYPE_CHECKING:
    from _typeshed.wsgi import StartResponse, WSGIEnvironment

_LAUNCH_SECONDS = 60
# The seconds of reading after which the page gets the runs so far, and those that it then has
# to itself, unless it has its first curves sooner.
_PORTION, _FIRST_PAGE_SECONDS = 0.2, 3.0
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_HEADERS = {
    # Plotly styles its elements inline.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; connect-src 'self'; "
    "style-src 'self' 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Server:
    """Listens once it is made, and answers no request that lacks its token."""

    def __init__(self, reader: Reader, host: str, port: int, token: str | None = None) -> None:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
        self._token = token or secrets.token_urlsafe(24)
        self._launches: dict[str, float] = {}  # Single-use tokens, and when they expire.
        name = socket.gethostname() if host in ("0.0.0.0", "::", "") else host
        self._root = f"http://{f'[{name}]' if ':' in name else name}:{listener.getsockname()[1]}/"
        self.url = f"{self._root}?token={quote(self._token, safe='')}"
        self._catalog, self._answers = Catalog(reader, _PORTION), Answers(Curves())
        self._has_drawn = threading.Event()
        self._files = {f"/static/{p.name}": p for p in STATIC.iterdir() if p.suffix in _TYPES}
        self._files |= {"/": STATIC / "index.html", "/plotly.min.js": plotly_script()}
        # It would warn whenever a request has to wait for a thread.
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        self._server = create_server(
            self._application, sockets=[listener], threads=8, max_request_body_size=4096, ident=""
        )

    def launch_url(self) -> str:
        """A URL that works once, for a browser's command line, which other users can see."""
        token = secrets.token_urlsafe(24)
        self._launches[token] = time.monotonic() + _LAUNCH_SECONDS
        return f"{self._root}?token={token}"

    def run(self) -> None:
        """Serves until KeyboardInterrupt."""
        threading.Thread(target=self._warm_up, name="mlmetrics-ui", daemon=True).start()
        self._server.run()

    def _warm_up(self) -> None:
        """What the first page will need, while the browser starts. Then the other runs."""
        try:
            snapshot = self._catalog.refreshed()
            table = json.loads(self._answers.json(snapshot, "runs", Query()))
            if table.get("metrics"):
                first = Query.of({"name": table["metrics"][0], "run": table["suggested"]})
                self._answers.json(snapshot, "curves", first)
            self._has_drawn.wait(_FIRST_PAGE_SECONDS)
        finally:
            self._catalog.read_on()

    def _application(self, environ: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        request = Request(environ)
        try:
            response = self._refusal(request) or self._respond(request)
        except Exception:
            logger.exception("mlmetrics ui failed on %r. Please report this.", request.path)
            response = Response("The server failed. Its terminal says why.", 500)
        response.headers.update(_HEADERS)
        return response(environ, start)

    def _refusal(self, request: Request) -> Response | None:
        if request.method not in ("GET", "HEAD"):
            return Response("This server only reads.", 405, {"Allow": "GET, HEAD"})
        # A host's ports share cookies. Behind a tunnel, the browser's port is not the server's.
        cookie = f"mlmetrics-ui-{re.sub(r'[^0-9A-Za-z]', '-', request.host)}"
        offered = request.args.get("token")
        launched = self._launches.pop(offered or "", 0) > time.monotonic()
        if not (launched or self._is_token(offered) or self._is_token(request.cookies.get(cookie))):
            return Response("Open the URL that mlmetrics ui printed, with its token.", 403)
        if offered is not None and request.path == "/":
            # The token leaves the address bar, so that a link to a view can be shared.
            response = redirect("./")
            response.set_cookie(cookie, self._token, httponly=True, samesite="Lax")
            return response
        return None

    def _is_token(self, given: str | None) -> bool:
        return hmac.compare_digest((given or "").encode(errors="replace"), self._token.encode())

    def _respond(self, request: Request) -> Response:
        if file := self._files.get(request.path):
            return send_file(file, request.environ, _TYPES[file.suffix])
        if (name := request.path.removeprefix("/api/")) not in QUESTIONS:
            return Response("There is no such page.", 404)
        snapshot = self._catalog.refreshed() if name == "runs" else self._catalog.latest()
        answer = self._answers.json(snapshot, name, Query.of(request.args.to_dict(flat=False)))
        if name == "curves":
            self._has_drawn.set()
        return Response(answer, headers={"Cache-Control": "no-store"}, mimetype="application/json")
