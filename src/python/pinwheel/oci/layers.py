"""Writing a layer: a tar archive that is hashed and compressed as its entries come.

A layer is a row of zstd frames, or of gzip members. Threads compress them side by side, and two
layers that have the same large file share the work on it. Where a frame ends depends only on the
entries.
"""

from __future__ import annotations

import gzip
import hashlib
import os
import tarfile
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Literal, cast

# The most of the archive that one frame holds. zstd looks back half as far at this level.
FRAME_BYTES = 4 << 20

Compression = Literal["gzip", "zstd"]

_MEDIA_TYPE = "application/vnd.oci.image.layer.v1.tar"
_ZSTD_LEVEL, _GZIP_LEVEL = 3, 6  # As BuildKit's defaults.
_LARGE_FILE_BYTES = 256 << 10
_THREADS = min(os.cpu_count() or 1, 4)
# The only extended attribute that BuildKit writes into a layer.
_CAPABILITIES = "SCHILY.xattr.security.capability"
_ATTRIBUTE = "SCHILY.xattr."


@dataclass(frozen=True)
class Layer:
    digest: str
    size: int
    diff_id: str  # The digest of the archive before it was compressed.
    compression: Compression = "zstd"

    @property
    def descriptor(self) -> dict[str, Any]:
        kind = f"{_MEDIA_TYPE}+{self.compression}"
        return {"mediaType": kind, "digest": self.digest, "size": self.size}


class _FrameWriter:
    """Compresses an archive's bytes to `path`."""

    def __init__(self, path: Path, compression: Compression) -> None:
        self.path, self._compression = path, compression
        self._pending = bytearray()
        self._frames: deque[Future[bytes]] = deque()
        self._diff_id, self._digest, self._size = hashlib.sha256(), hashlib.sha256(), 0
        self._threads = ThreadPoolExecutor(_THREADS)
        path.write_bytes(b"")

    def close(self) -> Layer:
        self.end_frame()
        while self._frames:
            self._write_oldest_frame()
        self._threads.shutdown()
        digest, diff_id = (f"sha256:{one.hexdigest()}" for one in (self._digest, self._diff_id))
        return Layer(digest, self._size, diff_id, self._compression)

    def append(self, data: bytes) -> None:
        self._pending += data
        if len(self._pending) >= FRAME_BYTES:
            self.end_frame()

    def end_frame(self) -> None:
        if data := bytes(self._pending):
            self._pending.clear()
            self.add_frame(data, self.compress(data))

    def compress(self, data: bytes) -> Future[bytes]:
        return self._threads.submit(_as_zstd if self._compression == "zstd" else _as_gzip, data)

    def add_frame(self, data: bytes, compressed: Future[bytes]) -> None:
        self._diff_id.update(data)
        self._frames.append(compressed)
        while self._frames and (len(self._frames) > 2 * _THREADS or self._frames[0].done()):
            self._write_oldest_frame()

    def _write_oldest_frame(self) -> None:
        frame = self._frames.popleft().result()
        self._digest.update(frame)
        self._size += len(frame)
        with self.path.open("ab") as file:  # A wave can have more layers than files may be open.
            file.write(frame)


class LayerWriter:
    """Writes one zstd layer to `path`, through `add_entry`.

    Times after `epoch` are lowered to it. Without `all_attributes`, it keeps what Docker does.
    """

    def __init__(self, path: Path, epoch: int | None, all_attributes: bool) -> None:
        self.path, self.epoch, self._all_attributes = path, epoch, all_attributes
        self.has_attributes_that_docker_drops = False
        self._frames = _FrameWriter(path, "zstd")

    def close(self) -> Layer:
        self._frames.append(bytes(2 * tarfile.BLOCKSIZE))
        return self._frames.close()

    def _header(self, member: tarfile.TarInfo) -> bytes:
        entry = tarfile.TarInfo(member.name)
        for name in ("type", "mode", "uid", "gid", "size", "linkname", "devmajor", "devminor"):
            setattr(entry, name, getattr(member, name))
        entry.mtime = int(member.mtime if self.epoch is None else min(member.mtime, self.epoch))
        entry.pax_headers = {
            name: value
            for name, value in sorted(member.pax_headers.items())
            if name == _CAPABILITIES or (self._all_attributes and name.startswith(_ATTRIBUTE))
        }
        self.has_attributes_that_docker_drops |= bool(entry.pax_headers.keys() - {_CAPABILITIES})
        return entry.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")


def add_entry(
    writers: Sequence[LayerWriter], member: tarfile.TarInfo, content: Iterable[bytes]
) -> None:
    """Adds it to each of the layers. `content` comes in pieces of `FRAME_BYTES`."""
    outputs = [writer._frames for writer in writers]
    for writer in writers:
        writer._frames.append(writer._header(member))
    for piece in content:
        if len(piece) < _LARGE_FILE_BYTES:
            for output in outputs:
                output.append(piece)
            continue
        compressed = outputs[0].compress(piece)
        for output in outputs:
            output.end_frame()
            output.add_frame(piece, compressed)
    for output in outputs:
        output.append(bytes(-member.size % tarfile.BLOCKSIZE))


def is_zstd(descriptor: Mapping[str, Any]) -> bool:
    return bool(descriptor["mediaType"].endswith("zstd"))


def compression_of(descriptor: Mapping[str, Any]) -> Compression | None:
    """None for a layer that is not compressed."""
    if descriptor["mediaType"].endswith("gzip"):
        return "gzip"
    return "zstd" if is_zstd(descriptor) else None


def recompress(source: Path, old: Compression | None, path: Path, new: Compression) -> Layer:
    """Writes a layer with the same archive, and so the same `diff_id`."""
    output = _FrameWriter(path, new)
    with _archive_in(source, old) as archive:
        while piece := archive.read(FRAME_BYTES):
            output.append(piece)
    return output.close()


def empty_frame(compression: Compression) -> bytes:
    """Added to a layer, it changes the digest and not the archive."""
    return _as_zstd(b"") if compression == "zstd" else _as_gzip(b"")


def _as_zstd(data: bytes) -> bytes:
    import zstandard  # Slow to import, and a cache hit needs none.

    return zstandard.compress(data, _ZSTD_LEVEL)


def _as_gzip(data: bytes) -> bytes:
    compressor = zlib.compressobj(_GZIP_LEVEL, wbits=16 + zlib.MAX_WBITS)  # It writes no date.
    return compressor.compress(data) + compressor.flush()


@contextmanager
def opened(layer: Path, compression: Compression | None = "zstd") -> Iterator[tarfile.TarFile]:
    """A stream of a layer. By default, it is one that `LayerWriter` wrote."""
    with (
        _archive_in(layer, compression) as archive,
        tarfile.open(fileobj=archive, mode="r|", bufsize=1 << 16, encoding="utf-8") as tar,
    ):
        yield tar


def _archive_in(layer: Path, compression: Compression | None = "zstd") -> BinaryIO:
    if compression != "zstd":
        return cast(BinaryIO, gzip.open(layer) if compression else layer.open("rb"))
    import zstandard

    return zstandard.ZstdDecompressor().stream_reader(layer.open("rb"), read_across_frames=True)
