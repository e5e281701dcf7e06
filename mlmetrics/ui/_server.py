"""Serves the page. It only reads, and no request names a file or a location."""

from __future__ import annotations

import hmac
import json
import logging
import secrets
import socket
import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING
from urllib.parse import quote, urlsplit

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

LOCAL_NAMES = ("127.0.0.1", "localhost", "::1")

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
    """Listens once it is made. On any address but this machine's own, it asks for a token."""

    def __init__(self, reader: Reader, host: str, port: int, token: str | None = None) -> None:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
        self._port = listener.getsockname()[1]
        self._token = token or (None if host in LOCAL_NAMES else secrets.token_urlsafe(24))
        name = socket.gethostname() if host in ("0.0.0.0", "::", "") else host
        self.url = f"http://{f'[{name}]' if ':' in name else name}:{self._port}/"
        if self._token:
            self.url += f"?token={quote(self._token, safe='')}"
        self._catalog, self._answers = Catalog(reader), Answers(Curves())
        self._files = {f"/static/{p.name}": p for p in STATIC.iterdir() if p.suffix in _TYPES}
        self._files |= {"/": STATIC / "index.html", "/plotly.min.js": plotly_script()}
        # It would warn whenever a request has to wait for a thread.
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        self._server = create_server(
            self._application, sockets=[listener], threads=8, max_request_body_size=4096, ident=""
        )

    def run(self) -> None:
        """Serves until KeyboardInterrupt."""
        threading.Thread(target=self._warm_up, name="mlmetrics-ui", daemon=True).start()
        self._server.run()

    def _warm_up(self) -> None:
        """What the first page will need, while the browser starts."""
        snapshot = self._catalog.refreshed()
        table = json.loads(self._answers.json(snapshot, "runs", Query()))
        if table.get("metrics"):
            first = Query.of({"name": table["metrics"][0], "run": table["suggested"]})
            self._answers.json(snapshot, "curves", first)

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
        if self._token is None:
            # Another site's page can point its own name at this address, but not change its Host.
            with suppress(ValueError):
                if urlsplit(f"//{request.headers.get('Host', '')}").hostname in LOCAL_NAMES:
                    return None
            return Response("To reach this server by another name, set MLMETRICS_UI_TOKEN.", 403)
        # Cookies are shared among a host's ports.
        cookie = f"mlmetrics-ui-{self._port}"
        given = request.args.get("token") or request.cookies.get(cookie, "")
        if not hmac.compare_digest(given.encode(errors="replace"), self._token.encode()):
            return Response("Open the URL that mlmetrics ui printed, with its token.", 403)
        if "token" in request.args and request.path == "/":
            # The token leaves the address bar, so that a link to a view can be shared.
            response = redirect("./")
            response.set_cookie(cookie, given, httponly=True, samesite="Lax")
            return response
        return None

    def _respond(self, request: Request) -> Response:
        if file := self._files.get(request.path):
            return send_file(file, request.environ, _TYPES[file.suffix])
        if (name := request.path.removeprefix("/api/")) not in QUESTIONS:
            return Response("There is no such page.", 404)
        snapshot = self._catalog.refreshed() if name == "runs" else self._catalog.latest()
        answer = self._answers.json(snapshot, name, Query.of(request.args.to_dict(flat=False)))
        return Response(answer, headers={"Cache-Control": "no-store"}, mimetype="application/json")
