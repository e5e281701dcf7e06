"""Stand-ins for stores that do not install here: their rules, in front of a real Prometheus.

The statuses and the forms of the errors are those in Mimir's, Cortex's and Thanos's source.
"""

import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

import requests

from mlmetrics._formats.prometheus import remote_write
from mlmetrics._util.protobuf import fields, read_varint, sized


class Endpoint(ThreadingHTTPServer):
    """`answer(request)` gives (status, body) or (status, body, headers)."""

    daemon_threads = True

    def __init__(self, answer=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.requests = f"http://127.0.0.1:{self.server_port}", []
        if answer:
            self.answer = answer

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.at = time.monotonic()
        self.server.requests.append(self)
        status, body, *headers = self.server.answer(self)
        body = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(*headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_PUT = do_POST

    def log_message(self, *arguments):
        pass


# For each store: its write path, its read path, a refusal's status, and its texts.
_MIMIR = "failed pushing to ingester: user=out-of-order: {} The affected sample is from series %s"
STORES = {
    "mimir": (
        *("/api/v1/push", "/prometheus", 400),
        _MIMIR.format("its timestamp is too old (err-mimir-sample-timestamp-too-old)."),
        _MIMIR.format("a more recent one has been ingested (err-mimir-sample-out-of-order)."),
    ),
    "amazon": (
        *("/workspaces/w/api/v1/remote_write", "/workspaces/w", 400),
        "user=1_w: err: out of bounds. timestamp=2026-01-01T00:00:00Z, series=%s",
        "user=1_w: err: out of order sample. timestamp=2026-01-01T00:00:00Z, series=%s",
    ),
    "thanos": (
        *("/api/v1/receive", "/elsewhere", 409),
        "forwarding request to endpoint {receive-0:10901 }: add 1 samples: out of bounds%.0s",
        "forwarding request to endpoint {receive-0:10901 }: add 1 samples: out of order sample%.0s",
    ),
}


class Store(Endpoint):
    """Keeps the valid samples of a request, and reports the first that is not."""

    most_samples = most_series = most_days = float("inf")
    refused_metric = None
    can_query = True

    def __init__(self, kind, prometheus):
        super().__init__()
        self.write_path, self.read_path, self.status, self.too_old, self.conflict = STORES[kind]
        self.write_url, self.read_url = self.url + self.write_path, self.url + self.read_path
        self.prometheus, self.newest, self.additions = prometheus, {}, {}

    def answer(self, request):
        if request.path == self.write_path:
            return self._write(list(_series(request.body)))
        if request.path == self.read_path + "/api/v1/query":
            return self._query(parse_qs(request.body.decode()))
        return 404, "404 page not found"

    def _query(self, form):
        if not self.can_query:
            return 401, "invalid scope requested"
        lengths = re.findall(r"\[(\d+)ms\]", form["query"][0])
        if any(int(length) > self.most_days * 86_400_000 for length in lengths):
            return 422, '{"status":"error","error":"the query time range exceeds the limit"}'
        answer = requests.post(f"{self.prometheus.url}/api/v1/query", form, timeout=60)
        return answer.status_code, json.dumps(answer.json() | self.additions)

    def _write(self, series):
        count = sum(len(samples) for _, _, samples in series)
        if len(series) > self.most_series or count > self.most_samples:
            return 413, "too many samples"
        errors, kept, oldest = [], [], (time.time() - 3600) * 1000
        for labels, identity, samples in series:
            quoted = "{" + ", ".join(f"{k}={json.dumps(v)}" for k, v in labels.items()) + "}"
            if max(len(value.encode()) for value in labels.values()) > 2048:
                errors.append(f"label value length exceeds the limit, series: '{quoted}'")
                continue
            if labels.get("metric", "") == self.refused_metric:
                errors.append(f"per-metric series limit exceeded. This is for series {quoted}")
                continue
            for at, sample in samples:
                newest = self.newest.get(identity, 0)
                if at < oldest or at < newest:
                    errors.append((self.too_old if at < oldest else self.conflict) % quoted)
                elif at > newest:
                    self.newest[identity] = at
                    kept.append(sized(10, identity, sized(18, sample)))
        body = remote_write.request(kept)
        requests.post(self.prometheus.write_url, body, timeout=60).raise_for_status()
        return (self.status, errors[0]) if errors else (200, "")


def _parts(data):
    return [(key >> 3, data[start:stop]) for key, start, stop in fields(data, 0, len(data))]


def _series(body):
    """The labels, their bytes, and each sample's time and bytes."""
    at, message = read_varint(body, 0, len(body))[1], b""
    while at < len(body):
        length = int.from_bytes(body[at + 1 : at + 3], "little") + 1
        message, at = message + body[at + 3 : at + 3 + length], at + 3 + length
    for _, series in _parts(message):
        labels = [part for number, part in _parts(series) if number == 1]
        samples = [part for number, part in _parts(series) if number == 2]
        yield (
            dict([text.decode() for _, text in _parts(label)] for label in labels),
            b"".join(sized(10, label) for label in labels),
            [(read_varint(sample, 10, len(sample))[0], sample) for sample in samples],
        )
