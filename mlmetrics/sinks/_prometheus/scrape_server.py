"""The standard library's threading server, set up to stop at once and leave nothing behind.

prometheus_client's own takes up to half a second to stop, and every run's end would wait for it.
"""

from __future__ import annotations

import errno
import gzip
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from mlmetrics._formats.prometheus.exposition import CONTENT_TYPE

_MAX_CLIENTS = 32
# The seconds by which a scrape may be late.
_LATE = 1.0


class PortInUse(OSError):
    """Another process listens on the port."""


class ScrapeServer(ThreadingTCPServer):
    """Serves `page()` at /metrics, from its creation until `close()`."""

    def __init__(self, address: tuple[str, int], page: Callable[[], bytes]) -> None:
        super().__init__(address, _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket, self.page = _listen(*address), page
        self._clients: dict[socket.socket, threading.Thread] = {}
        # When Prometheus began its last two scrapes that were answered.
        self._scrapes: deque[float] = deque(maxlen=2)
        self._scraped = threading.Condition()
        self._thread = threading.Thread(
            target=self.serve_forever, args=(0.1,), name="mlmetrics-scrape", daemon=True
        )
        try:
            self._thread.start()
        except RuntimeError:
            self.server_close()
            raise

    def close(self) -> None:
        with suppress(OSError):  # On Linux this ends the loop's wait at once.
            self.socket.shutdown(socket.SHUT_RDWR)
        self.shutdown()
        self._thread.join()
        # A scrape under way gets a moment to finish.
        deadline = time.monotonic() + 0.1
        for connection, thread in self._clients.items():
            thread.join(max(deadline - time.monotonic(), 0))
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            thread.join(1)
        self.server_close()

    def note_scrape(self, began: float) -> None:
        with self._scraped:
            self._scrapes.append(began)
            self._scraped.notify_all()

    def await_scrape(self, timeout: float) -> None:
        """Wait for one more scrape, if the last two show that it is due within `timeout`."""
        now = time.monotonic()
        with self._scraped:
            if len(self._scrapes) < 2:
                return
            due_in = 2 * self._scrapes[1] - self._scrapes[0] - now
            if -_LATE < due_in < timeout:
                self._scraped.wait_for(lambda: self._scrapes[1] > now, min(due_in + _LATE, timeout))

    def get_request(self) -> tuple[socket.socket, Any]:
        try:
            return self.socket.accept()
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE):
                time.sleep(0.05)  # The loop would spin until a descriptor is free.
            raise

    def verify_request(self, request: Any, client_address: Any) -> bool:
        self._clients = {c: thread for c, thread in self._clients.items() if thread.is_alive()}
        return len(self._clients) < _MAX_CLIENTS

    def process_request(self, request: Any, client_address: Any) -> None:
        # The base class keeps no daemon threads, and `close` must end them.
        work, arguments = self.process_request_thread, (request, client_address)
        thread = threading.Thread(None, work, "mlmetrics-scraped", arguments, daemon=True)
        thread.start()
        self._clients[request] = thread

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that hangs up is not worth a traceback in the training's output."""


class _Handler(BaseHTTPRequestHandler):
    server: Any
    timeout = 10

    def do_GET(self) -> None:
        if self.path.partition("?")[0] not in ("/", "/metrics"):
            self.send_error(404, explain="The metrics are at /metrics")
            return
        began, body = time.monotonic(), self.server.page()
        self.send_response(200)
        self.send_header("Content-Type", CONTENT_TYPE)
        if "gzip" in self.headers.get("Accept-Encoding", ""):
            body = gzip.compress(body, 1)
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)
            # Scrapers send this header. A browser or a health probe does not.
            if "X-Prometheus-Scrape-Timeout-Seconds" in self.headers:
                self.server.note_scrape(began)

    do_HEAD = do_GET

    def version_string(self) -> str:
        return "mlmetrics"

    def log_message(self, format: str, *args: Any) -> None:
        pass


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise PortInUse(
                f"port {port} of {host} is in use, and each process needs its own. Choose another "
                "port, or serve them all with: mlmetrics export DIR --to scrape=:PORT --follow"
            ) from None
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise OSError(
            f"cannot listen on port {port} of {host}: {cause}. Give an address of this machine"
        ) from None
    listener.setblocking(False)
    return listener
