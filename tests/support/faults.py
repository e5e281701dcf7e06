"""Faults that a real gateway cannot be made to show, and sinks that remember or misbehave."""

import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import requests


class Proxy(ThreadingHTTPServer):
    """Passes requests on to `upstream`, unless `fault` is "trickle" or (status, headers, body)."""

    daemon_threads = True
    delay = 0.0  # Seconds before each answer.

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.fault, self.seen = upstream, None, []
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answers = {}  # By path, for what `upstream` lacks.

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.fault = None
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_PUT(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = self.server.fault or self.server.answers.get(self.path)
        self.server.seen.append(Seen(self))
        time.sleep(self.server.delay)
        if fault == "trickle":
            return self._trickle()
        if fault is None:
            kind = {"Content-Type": self.headers.get("Content-Type", "text/plain")}
            url = self.server.upstream + self.path
            answer = requests.request(self.command, url, data=self.body, headers=kind, timeout=60)
            fault = answer.status_code, {}, answer.text
        status, headers, text = fault
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(text.encode())}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(text.encode())

    do_GET = do_POST = do_PUT

    def _trickle(self):
        self.close_connection = True
        with suppress(OSError):
            self.wfile.write(b"HTTP/1.1 200 OK\r\nX-Slow: ")
            for _ in range(2400):
                self.wfile.write(b"x")
                time.sleep(0.05)

    def log_message(self, *arguments):
        pass


class Seen:
    def __init__(self, handler):
        self.at, self.method, self.headers = time.monotonic(), handler.command, handler.headers
        self.client, self.body = handler.client_address, handler.body


class Memory:
    """A user's sink that keeps its batches. `before_send` may raise or block."""

    def __init__(self, before_send=lambda batch: None):
        self.batches, self.closed, self.before_send = [], 0, before_send

    def send(self, batch, timeout):
        self.before_send(batch)
        self.batches.append(batch)

    def close(self):
        self.closed += 1

    @property
    def points(self):
        return [(name, p.step, p.value) for batch in self.batches for name, p in batch.points]
