"""A server of one page that stops at once and leaves nothing behind.

prometheus_client's own takes up to half a second to stop, and every run's end would wait for it.
"""

from __future__ import annotations

import errno
import gzip
import selectors
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any

from mlmetrics._formats.prometheus.exposition import CONTENT_TYPE

_MOST_CLIENTS = 32


class Server:
    def __init__(self, address: tuple[str, int], page: Callable[[], bytes]) -> None:
        self.page = page
        family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        try:
            self._listener = socket.create_server(address, family=family)
        except OSError as error:
            raise OSError(_explain(error, *address)) from None
        self._listener.setblocking(False)
        self._alarm, self._wakeups = socket.socketpair()
        self._clients: dict[socket.socket, threading.Thread] = {}
        self._thread = threading.Thread(target=self._listen, name="mlmetrics-scrape", daemon=True)
        try:
            self._thread.start()
        except RuntimeError:
            self.detach_after_fork()
            raise

    def close(self) -> None:
        self._wakeups.send(b"\0")
        self._thread.join()
        # A scrape under way gets a moment to finish.
        deadline = time.monotonic() + 0.1
        for connection, thread in self._clients.copy().items():
            thread.join(max(deadline - time.monotonic(), 0))
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            thread.join(1)
        self.detach_after_fork()

    def detach_after_fork(self) -> None:
        for each in (self._listener, self._alarm, self._wakeups):
            each.close()

    def _listen(self) -> None:
        with selectors.DefaultSelector() as selector:
            for each in (self._listener, self._alarm):
                selector.register(each, selectors.EVENT_READ)
            while all(key.fileobj is self._listener for key, _ in selector.select()):
                try:
                    self._admit(self._listener.accept()[0])
                except OSError:
                    time.sleep(0.05)  # Out of descriptors, perhaps, which would spin this loop.

    def _admit(self, connection: socket.socket) -> None:
        self._clients = {c: thread for c, thread in self._clients.items() if thread.is_alive()}
        thread = threading.Thread(
            target=self._answer, args=(connection,), name="mlmetrics-scraped", daemon=True
        )
        with suppress(RuntimeError):  # No thread starts while Python shuts down.
            if len(self._clients) < _MOST_CLIENTS:
                thread.start()
                self._clients[connection] = thread
                return
        connection.close()

    def _answer(self, connection: socket.socket) -> None:
        with connection, suppress(OSError):
            _Handler(connection, ("", 0), self)  # type: ignore[arg-type]
            connection.shutdown(socket.SHUT_WR)  # A forked child may have a copy of it.


class _Handler(BaseHTTPRequestHandler):
    server: Any
    timeout = 10

    def do_GET(self) -> None:
        if self.path.partition("?")[0] not in ("/", "/metrics"):
            self.send_error(404, explain="The metrics are at /metrics")
            return
        body = self.server.page()
        self.send_response(200)
        self.send_header("Content-Type", CONTENT_TYPE)
        if "gzip" in self.headers.get("Accept-Encoding", ""):
            body = gzip.compress(body, 1)
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def version_string(self) -> str:
        return "mlmetrics"

    def log_message(self, format: str, *args: Any) -> None:
        pass


def _explain(error: OSError, host: str, port: int) -> str:
    if error.errno == errno.EADDRINUSE:
        return (
            f"port {port} of {host} is in use, and each process needs its own. Choose another "
            "port, or serve them all with: mlmetrics export DIR --to scrape=:PORT --follow"
        )
    cause = (error.strerror or str(error)).partition(" (while")[0]
    return f"cannot listen on port {port} of {host}: {cause}. Give an address of this machine"
