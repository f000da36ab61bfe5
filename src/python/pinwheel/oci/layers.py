"""Writing a layer: a tar archive that is hashed and compressed as its entries come."""

from __future__ import annotations

import hashlib
import os
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_MEDIA_TYPE = "application/vnd.oci.image.layer.v1.tar+zstd"
_LEVEL = 3  # As BuildKit's default.
# With one thread or more, zstd gives the same bytes however many there are. Each takes memory.
_THREADS = min(os.cpu_count() or 1, 4)
_BYTES_AT_ONCE = 1 << 18
# The only extended attribute that BuildKit writes into a layer.
_CAPABILITIES = "SCHILY.xattr.security.capability"
_ATTRIBUTE = "SCHILY.xattr."


@dataclass(frozen=True)
class Layer:
    digest: str
    size: int
    diff_id: str  # The digest of the archive before it was compressed.

    @property
    def descriptor(self) -> dict[str, Any]:
        return {"mediaType": _MEDIA_TYPE, "digest": self.digest, "size": self.size}


class LayerWriter:
    """Writes one layer to `path`. The same entries always give the same bytes.

    Times after `epoch` are lowered to it. Without `all_attributes`, it keeps what Docker does.
    """

    def __init__(self, path: Path, epoch: int | None, all_attributes: bool) -> None:
        self.path, self.epoch, self._all_attributes = path, epoch, all_attributes
        self.has_attributes_that_docker_drops = False
        self._pending, self._size, self._archive_size = bytearray(), 0, 0
        self._diff_id, self._digest = hashlib.sha256(), hashlib.sha256()
        self._compressor: Any = None  # Made late, since a wave has many and fills one at a time.
        path.write_bytes(b"")

    def add(self, member: tarfile.TarInfo) -> None:
        """Starts an entry. The content of a file follows through `write`."""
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
        self._fill_block()
        self.write(entry.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape"))

    def write(self, data: bytes) -> None:
        self._pending += data
        self._archive_size += len(data)
        if len(self._pending) >= _BYTES_AT_ONCE:
            self._compress_pending()

    def close(self) -> Layer:
        self._fill_block()
        self.write(bytes(2 * tarfile.BLOCKSIZE))
        self._compress_pending()
        self._append(self._compressor.flush())
        self._compressor = None
        digest, diff_id = (f"sha256:{one.hexdigest()}" for one in (self._digest, self._diff_id))
        return Layer(digest, self._size, diff_id)

    def _fill_block(self) -> None:
        self.write(bytes(-self._archive_size % tarfile.BLOCKSIZE))

    def _compress_pending(self) -> None:
        if self._compressor is None:
            import zstandard  # Slow to import, and a cache hit needs none.

            self._compressor = zstandard.ZstdCompressor(_LEVEL, threads=_THREADS).compressobj()
        self._diff_id.update(self._pending)
        self._append(self._compressor.compress(self._pending))
        self._pending.clear()

    def _append(self, data: bytes) -> None:
        if data:
            self._digest.update(data)
            self._size += len(data)
            with self.path.open("ab") as file:
                file.write(data)


@contextmanager
def entries_of(layer: Path) -> Iterator[tarfile.TarFile]:
    """A stream of a layer that `LayerWriter` wrote."""
    import zstandard

    with (
        layer.open("rb") as file,
        zstandard.ZstdDecompressor().stream_reader(file) as archive,
        tarfile.open(fileobj=archive, mode="r|", bufsize=1 << 16, encoding="utf-8") as tar,
    ):
        yield tar
