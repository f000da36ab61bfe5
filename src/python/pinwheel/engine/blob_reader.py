"""Reads an image's manifest and configuration out of the engine, byte for byte.

Docker's own API gives them only with all the layers. BuildKit serves single blobs over gRPC, and
`buildx dial-stdio` connects to it wherever the engine is.
"""

from __future__ import annotations

import subprocess
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

from pinwheel.engine.client import Engine
from pinwheel.oci.manifests import MANIFEST, Manifest, digest_of

_READ = "/containerd.services.content.v1.Content/Read"
_DATA_FIELD = 2  # Of the answer. Its field 1 is an offset.


def documents_of(engine: Engine, digest: str) -> tuple[Manifest, bytes] | None:
    """The manifest and the configuration. None unless the engine gives an OCI image's."""
    argv, pipe = [*engine.buildx, "dial-stdio", f"--builder={engine.builder}"], subprocess.PIPE
    with subprocess.Popen(
        argv, env=engine.env, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, bufsize=0
    ) as process:
        assert process.stdin and process.stdout
        try:
            client = _Client(process.stdin, process.stdout)
            manifest = Manifest(MANIFEST, client.read(digest) or b"{}")
            if manifest.json.get("mediaType") != MANIFEST:
                return None
            config = client.read(manifest.blobs[0]["digest"])
            return (manifest, config) if config else None
        finally:
            process.kill()


class _Client:
    def __init__(self, sent: IO[bytes], received: IO[bytes]) -> None:
        import h2.connection  # Slow to import, and needed once for each base.

        self._sent, self._received = sent, received
        self._connection = h2.connection.H2Connection()
        self._connection.initiate_connection()

    def read(self, digest: str) -> bytes | None:
        import h2.exceptions

        request = b"\n" + bytes([len(digest)]) + digest.encode()  # Its one field, in protobuf.
        with suppress(OSError, IndexError, h2.exceptions.H2Error):
            answer = self._call(b"\0" + len(request).to_bytes(4, "big") + request)
            blob = b"".join(data for message in _messages(answer) for data in _data_in(message))
            return blob if digest_of(blob) == digest else None
        return None

    def _call(self, body: bytes) -> bytes:
        from h2 import events

        connection, answer = self._connection, b""
        stream = connection.get_next_available_stream_id()
        headers = {":method": "POST", ":scheme": "http", ":path": _READ, ":authority": "buildkit"}
        connection.send_headers(stream, [*headers.items(), ("content-type", "application/grpc")])
        connection.send_data(stream, body, end_stream=True)
        while True:
            self._sent.write(connection.data_to_send())
            if not (received := self._received.read(1 << 16)):
                return answer
            event: Any
            for event in connection.receive_data(received):
                if isinstance(event, events.DataReceived):
                    answer += event.data
                    connection.acknowledge_received_data(event.flow_controlled_length, stream)
                is_end = isinstance(event, (events.StreamEnded, events.StreamReset))
                if is_end and event.stream_id == stream:
                    return answer


def _messages(answer: bytes) -> Iterator[bytes]:
    """gRPC puts a flag and a length of four bytes before each."""
    while answer:
        end = 5 + int.from_bytes(answer[1:5], "big")
        yield answer[5:end]
        answer = answer[end:]


def _data_in(message: bytes) -> Iterator[bytes]:
    while message:
        field, (number, message) = message[0] >> 3, _varint(message[1:])
        if field == _DATA_FIELD:
            yield message[:number]
            message = message[number:]


def _varint(data: bytes) -> tuple[int, bytes]:
    """The number that starts the data, and the rest."""
    length = 1
    while data[length - 1] & 0x80:
        length += 1
    return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(data[:length])), data[
        length:
    ]
