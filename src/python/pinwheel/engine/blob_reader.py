"""Reads single blobs of an image out of the engine, byte for byte.

Docker's own API gives them only all together. BuildKit serves each over gRPC, and
`buildx dial-stdio` connects to it wherever the engine is.
"""

from __future__ import annotations

import hashlib
import io
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from pinwheel.engine.client import Engine
from pinwheel.oci.manifests import MANIFEST, Manifest, entry_for

_SERVICE = "/containerd.services.content.v1.Content"
_WINDOW_BYTES = 16 << 20  # How far the engine may send ahead.
_DATA_FIELD = 2  # Of the answer. Its field 1 is an offset.


def documents_of(engine: Engine, digest: str) -> tuple[Manifest, bytes] | None:
    """The manifest and the configuration. None unless the engine gives an OCI image's."""
    with _connected(engine) as client:
        manifest = Manifest(MANIFEST, client.read(digest) or b"{}")
        if manifest.json.get("mediaType") != MANIFEST:
            return None
        config = client.read(manifest.blobs[0]["digest"])
        return (manifest, config) if config else None


def missing_blobs(
    engine: Engine, digest: str, platform: str
) -> tuple[Manifest, list[dict[str, Any]]]:
    """An image's manifest, or that of an index for this platform, and the blobs that it lacks."""
    with _connected(engine) as client:
        manifest = Manifest(MANIFEST, client.read(digest) or b"{}")
        if entry := entry_for(manifest, platform):
            manifest = Manifest(MANIFEST, client.read(entry) or b"{}")
        missing = [blob for blob in manifest.blobs if not client.has(blob["digest"])]
    return Manifest(manifest.json.get("mediaType", MANIFEST), manifest.data), missing


def download(engine: Engine, digest: str, file: IO[bytes]) -> bool:
    """Says whether the file got the whole blob."""
    with _connected(engine) as client:
        return client.download(digest, file)


@contextmanager
def _connected(engine: Engine) -> Iterator[_Client]:
    argv, pipe = [*engine.buildx, "dial-stdio", f"--builder={engine.builder}"], subprocess.PIPE
    with subprocess.Popen(
        argv, env=engine.env, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, bufsize=0
    ) as process:
        assert process.stdin and process.stdout
        try:
            yield _Client(process.stdin, process.stdout)
        finally:
            process.kill()


class _Client:
    def __init__(self, sent: IO[bytes], received: IO[bytes]) -> None:
        import h2.connection  # Slow to import, and needed once for each base.

        self._sent, self._received = sent, received
        self._connection = h2.connection.H2Connection()
        self._connection.initiate_connection()
        self._connection.increment_flow_control_window(_WINDOW_BYTES)

    def read(self, digest: str) -> bytes | None:
        blob = io.BytesIO()
        return blob.getvalue() if self.download(digest, blob) else None

    def has(self, digest: str) -> bool:
        return bool(list(self._answers("Info", digest)))

    def download(self, digest: str, file: IO[bytes]) -> bool:
        hasher = hashlib.sha256()
        with suppress(IndexError):
            for message in self._answers("Read", digest):
                for data in _data_in(message):
                    hasher.update(data)
                    file.write(data)
        return f"sha256:{hasher.hexdigest()}" == digest

    def _answers(self, method: str, digest: str) -> Iterator[bytes]:
        """The messages that the engine sends about a blob. None come for one that it lacks."""
        import h2.exceptions

        request = b"\n" + bytes([len(digest)]) + digest.encode()  # Its one field, in protobuf.
        with suppress(BrokenPipeError, h2.exceptions.H2Error):
            body = b"\0" + len(request).to_bytes(4, "big") + request
            yield from _messages(self._call(f"{_SERVICE}/{method}", body))

    def _call(self, path: str, body: bytes) -> Iterator[bytes]:
        from h2 import events

        connection = self._connection
        stream = connection.get_next_available_stream_id()
        headers = {":method": "POST", ":scheme": "http", ":path": path, ":authority": "buildkit"}
        connection.send_headers(stream, [*headers.items(), ("content-type", "application/grpc")])
        connection.send_data(stream, body, end_stream=True)
        connection.increment_flow_control_window(_WINDOW_BYTES, stream)
        while True:
            self._sent.write(connection.data_to_send())
            if not (received := self._received.read(1 << 16)):
                return
            event: Any
            for event in connection.receive_data(received):
                if isinstance(event, events.DataReceived):
                    connection.acknowledge_received_data(event.flow_controlled_length, stream)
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
    number = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(data[:length]))
    return number, data[length:]
