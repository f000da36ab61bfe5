"""Blobs of any size, in constant memory, over connections that may be cut."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, Callable, Protocol
from urllib.parse import urlencode, urljoin

from urllib3 import HTTPResponse

from pinwheel import http
from pinwheel.errors import DamagedBlobError, RegistryDeniedError, RegistryRefusedError
from pinwheel.oci.transport import TIMEOUT_SECONDS, Transport

BLOCK = 1 << 20
CHUNK = 128 << 20  # A larger blob goes up in parts of this size.

_MOST_STARTS = 10
# A registry may hash and move the whole blob before it answers the last request.
_COMMITTED_BYTES_A_SECOND = 5 << 20
_BYTES = {"Content-Type": "application/octet-stream"}


class Source(Protocol):
    def read(self, size: int, /) -> bytes: ...

    def seek(self, offset: int, /) -> object: ...


def damaged(transport: Transport, digest: str, how: str) -> DamagedBlobError:
    failure = transport.failure(f"it has {how} {digest}")
    fix = "run again." if how == "lost" else "delete that blob, and run its garbage collection."
    error = DamagedBlobError(failure.cause, fix)
    error.digest, error.registry = digest, transport.registry
    return error


def location(response: HTTPResponse) -> str:
    return urljoin(str(response.url), response.headers.get("Location", ""))


class Download:
    """A blob as a file. After a cut it goes on where it was."""

    def __init__(self, transport: Transport, path: str, size: int | None = None) -> None:
        self._transport, self._path, self._size = transport, path, size
        self._response: HTTPResponse | None = None
        self._position = 0

    def read(self, size: int) -> bytes:
        """The next bytes; empty at the end. Raises `DamagedBlobError` for a blob that is gone."""
        return self._transport.with_retries(partial(self._read, size))

    def seek(self, offset: int) -> None:
        self.close()
        self._position = offset

    def close(self) -> None:
        if self._response:
            self._response.close()
        self._response = None

    def _read(self, size: int) -> bytes:
        try:
            self._response = self._response or self._open()
            data = self._response.read(size)
        except http.LIBRARY_ERRORS as error:
            self.close()
            raise self._transport.lost_connection(error) from None
        self._position += len(data)
        if not data and self._position < (self._size or 0):
            raise self._lost()
        return data

    def _open(self) -> HTTPResponse:
        headers = {"Range": f"bytes={self._position}-"} if self._position else {}
        response = self._transport.send_once("GET", self._path, headers)
        if response is None:
            raise self._lost()
        unwanted = 0 if response.status == 206 else self._position  # A server may ignore Range.
        while unwanted and (data := response.read(min(unwanted, BLOCK))):
            unwanted -= len(data)
        return response

    def _lost(self) -> DamagedBlobError:
        return damaged(self._transport, self._path.rpartition("/")[2], "lost")


class Upload:
    def __init__(
        self,
        transport: Transport,
        blob: Mapping[str, Any],
        source: Source,
        start: Callable[[], str],
        is_there: Callable[[], bool],
    ) -> None:
        """Describes an upload. `start` opens an upload in the registry, and gives its URL."""
        self._transport, self._source = transport, source
        self._digest, self._size = blob["digest"], blob["size"]
        self._start, self._is_there = start, is_there
        self._in_parts = self._size > CHUNK
        self._place, self._sent, self._position, self._starts = "", 0, 0, 0
        self._was_cut = False

    def run(self, place: str = "") -> None:
        """Uploads the blob. Each part that arrives renews the retry timeout."""
        self._place = place
        while not self._transport.with_retries(self._step):
            if self._starts > _MOST_STARTS:
                raise self._transport.failure(f"it keeps dropping the upload of {self._digest}")

    def _step(self) -> bool:
        """Whether the blob is there now."""
        if self._was_cut:
            if self._is_there():  # Only the answer to the last request was lost.
                return True
            self._ask_progress()
        if not self._place:
            self._place, self._sent, self._starts = self._start(), 0, self._starts + 1
        self._was_cut = True
        if not self._in_parts or self._sent == self._size:
            return self._finish()
        self._send_part()
        self._was_cut = False
        return False

    def _ask_progress(self) -> None:
        """A registry that cannot say how much it has must be sent the blob anew."""
        place = self._place
        try:
            response = self._transport.send_once("GET", place) if place and self._in_parts else None
        except RegistryRefusedError:
            response = None
        self._place = ""
        if response:
            response.drain_conn()
            # `0-0` means no byte as well as one.
            if last := re.fullmatch(r"(?:bytes=)?0-([1-9]\d*)", response.headers.get("Range", "")):
                self._place, self._sent = location(response), min(int(last[1]) + 1, self._size)

    def _send_part(self) -> None:
        end = min(self._sent + CHUNK, self._size)
        headers = {**_BYTES, "Content-Range": f"{self._sent}-{end - 1}"}
        try:
            response = self._send("PATCH", self._place, headers, end)
        except RegistryDeniedError:
            raise
        except RegistryRefusedError:  # It takes no parts, or none of our size.
            self._in_parts, self._place = False, ""
            return
        self._place, self._sent = location(response), end

    def _finish(self) -> bool:
        url = f"{self._place}{'&' if '?' in self._place else '?'}"
        self._send("PUT", url + urlencode({"digest": self._digest}), _BYTES, self._size)
        return True

    def _send(self, method: str, url: str, headers: Mapping[str, str], end: int) -> HTTPResponse:
        size = end - self._sent
        body = http.Stream(partial(self._blocks, self._sent, end), size) if size else b""
        timeout = 2 * TIMEOUT_SECONDS + end / _COMMITTED_BYTES_A_SECOND
        response = self._transport.send_once(method, url, headers, body, timeout=timeout)
        if response is None:
            raise self._transport.unavailable(f"it dropped the upload of {self._digest}")
        response.drain_conn()
        return response

    def _blocks(self, start: int, end: int) -> Iterator[bytes]:
        if self._position != start:
            self._source.seek(start)
            self._position = start
        while self._position < end:
            if not (data := self._source.read(min(BLOCK, end - self._position))):
                raise self._transport.failure(f"the file for {self._digest} has shrunk")
            self._position += len(data)
            yield data
