"""Calls of BuildKit's own gRPC API, for what buildx has no command for, or only a slow one."""

from __future__ import annotations

import socket
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from pinwheel.engine import api
from pinwheel.engine.client import Engine

_WINDOW_BYTES = 16 << 20  # How far the engine may send ahead.
_UPGRADE = b"POST /grpc HTTP/1.1\r\nHost: docker\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n"


@contextmanager
def connected(engine: Engine) -> Iterator[Connection]:
    """A connection on the engine's own socket, or else through buildx, which is slow to start."""
    if not engine.builder_name and (path := api.socket_of(engine.env)):
        with socket.socket(socket.AF_UNIX) as own, own.makefile("rwb", buffering=0) as stream:
            if _upgrades(own, path):
                yield Connection(stream, stream)
                return
    argv, pipe = [*engine.buildx, "dial-stdio", f"--builder={engine.builder}"], subprocess.PIPE
    with subprocess.Popen(
        argv, env=engine.env, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, bufsize=0
    ) as process:
        assert process.stdin and process.stdout
        try:
            yield Connection(process.stdin, process.stdout)
        finally:
            process.kill()


def _upgrades(own: socket.socket, path: str) -> bool:
    """Connects to an engine, and says whether that has handed the connection to BuildKit."""
    answer = b""
    with suppress(OSError):
        own.connect(path)
        own.sendall(_UPGRADE)
        # Byte by byte, since what follows the header is BuildKit's.
        while not answer.endswith(b"\r\n\r\n") and (byte := own.recv(1)):
            answer += byte
    return answer.startswith(b"HTTP/1.1 101 ")


class Connection:
    def __init__(self, sent: IO[bytes] | socket.SocketIO, received: IO[bytes] | socket.SocketIO):
        import h2.connection  # Slow to import, and a hit needs none.

        self._sent, self._received = sent, received
        self._http = h2.connection.H2Connection()
        self._http.initiate_connection()
        self._http.increment_flow_control_window(_WINDOW_BYTES)

    def answers(self, method: str, request: bytes) -> Iterator[bytes]:
        """The messages that BuildKit sends in reply. None come if the call fails."""
        import h2.exceptions

        with suppress(ConnectionError, h2.exceptions.H2Error):
            body = b"\0" + len(request).to_bytes(4, "big") + request
            yield from _messages(self._call(method, body))

    def _call(self, path: str, body: bytes) -> Iterator[bytes]:
        from h2 import events

        http = self._http
        stream = http.get_next_available_stream_id()
        headers = {":method": "POST", ":scheme": "http", ":path": path, ":authority": "buildkit"}
        http.send_headers(stream, [*headers.items(), ("content-type", "application/grpc")])
        http.send_data(stream, body, end_stream=True)
        http.increment_flow_control_window(_WINDOW_BYTES, stream)
        while True:
            self._sent.write(http.data_to_send())
            if not (received := self._received.read(1 << 16)):
                return
            event: Any
            for event in http.receive_data(received):
                if isinstance(event, events.DataReceived):
                    http.acknowledge_received_data(event.flow_controlled_length, stream)
                    yield event.data
                is_end = isinstance(event, (events.StreamEnded, events.StreamReset))
                if is_end and event.stream_id == stream:
                    return


def _messages(answer: Iterable[bytes]) -> Iterator[bytes]:
    """gRPC puts a flag and a length of four bytes before each."""
    pending = bytearray()
    for piece in answer:
        pending += piece
        while len(pending) >= (end := 5 + int.from_bytes(pending[1:5], "big")):
            yield bytes(pending[5:end])
            del pending[:end]
