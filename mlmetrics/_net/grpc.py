"""One unary gRPC call without TLS, over a connection of its own.

This is built on h2 and not on grpcio, whose fork handlers can hang a training process, and cut a
call short, when a data loader forks during the call.
"""

from __future__ import annotations

import socket
import struct
import time
from typing import Any
from urllib.parse import unquote

from mlmetrics._util.errors import ServerError
from mlmetrics._util.log import optional

# Sending again would not help: an invalid argument, no permission, no such method, no credentials.
_PERMANENT = (3, 7, 12, 16)


class GrpcError(ServerError):
    """The server answered, but not with success. `status` is None if it did not speak gRPC."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message, status)
        self.permanent = status in _PERMANENT


class Channel:
    """A gRPC client. It holds no connection between calls, so threads may share it."""

    def __init__(self, host: str, port: int, purpose: str) -> None:
        self._address = host.strip("[]"), port
        self._authority = f"{host}:{port}"
        self._connection = optional("h2.connection", "h2", purpose).H2Connection
        self._events = optional("h2.events", "h2", purpose)
        self._protocol_error = optional("h2.exceptions", "h2", purpose).H2Error

    def call(self, method: str, request: bytes, timeout: float) -> None:
        """Send one message, and discard the reply. Any failure is an OSError."""
        deadline = time.monotonic() + timeout
        peer = self._connection()
        peer.initiate_connection()
        headers = {
            ":method": "POST",
            ":scheme": "http",
            ":path": method,
            ":authority": self._authority,
            "content-type": "application/grpc",
            "te": "trailers",
            "grpc-timeout": f"{max(round(timeout * 1000), 1)}m",
            "user-agent": "mlmetrics",
        }
        peer.send_headers(1, list(headers.items()))
        try:
            with socket.create_connection(self._address, timeout) as link:
                link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                body = struct.pack(">BI", 0, len(request)) + request
                answer = self._exchange(peer, link, memoryview(body), deadline)
        except TimeoutError:
            raise TimeoutError(f"no whole answer within {timeout:.3g} s") from None
        except self._protocol_error:
            answer = {}
        status = answer.get(b"grpc-status", b"")
        if not status.isdigit():
            raise GrpcError("it does not answer in gRPC without TLS")
        if int(status):
            message = " ".join(unquote(answer.get(b"grpc-message", b"")).split())
            raise GrpcError(f"gRPC status {int(status)}: {message[:300]}", int(status))

    def _exchange(
        self, peer: Any, link: socket.socket, body: memoryview, deadline: float
    ) -> dict[bytes, bytes]:
        """The answer's headers and trailers."""
        events, answer = self._events, {}
        while True:
            while body and (window := peer.local_flow_control_window(1)) > 0:
                size = min(window, peer.max_outbound_frame_size)
                peer.send_data(1, bytes(body[:size]), end_stream=size >= len(body))
                body = body[size:]
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError
            link.settimeout(left)
            link.sendall(peer.data_to_send())
            if not (received := link.recv(65536)):
                raise GrpcError("it closed the connection without an answer in gRPC")
            for event in peer.receive_data(received):
                if isinstance(event, events.ResponseReceived | events.TrailersReceived):
                    answer.update(event.headers)
                elif isinstance(event, events.DataReceived):
                    peer.acknowledge_received_data(event.flow_controlled_length, 1)
                elif isinstance(event, events.StreamEnded):
                    return answer
                elif isinstance(event, events.StreamReset | events.ConnectionTerminated):
                    raise ConnectionResetError("the server broke the call off")
