"""Writing a layer: a tar archive that is hashed and compressed as its entries come.

Where a frame ends depends only on the entries, and two layers that have the same large file share
the work on it.
"""

from __future__ import annotations

import gzip
import tarfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, cast

from pinwheel.oci.frames import FRAME_BYTES, Compression, EarlierLayer, FrameWriter, compressed

_MEDIA_TYPE = "application/vnd.oci.image.layer.v1.tar"
_LARGE_FILE_BYTES = 256 << 10
# The only extended attribute that BuildKit writes into a layer.
CAPABILITIES = "SCHILY.xattr.security.capability"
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


class LayerWriter:
    """Writes one zstd layer to `path`, through `add_entry`.

    Times after `epoch` are lowered to it. Without `all_attributes`, it keeps what Docker does.
    """

    def __init__(
        self,
        path: Path,
        epoch: int | None,
        all_attributes: bool,
        earlier: EarlierLayer | None = None,
    ) -> None:
        self.path, self.epoch, self._all_attributes = path, epoch, all_attributes
        self.has_attributes_that_docker_drops = False
        self.frames = FrameWriter(path, "zstd", earlier)

    def close(self) -> Layer:
        self.frames.append(bytes(2 * tarfile.BLOCKSIZE))
        return _closed(self.frames)

    def _header(self, member: tarfile.TarInfo) -> bytes:
        entry = tarfile.TarInfo(member.name)
        for name in ("type", "mode", "uid", "gid", "size", "linkname", "devmajor", "devminor"):
            setattr(entry, name, getattr(member, name))
        entry.mtime = int(member.mtime if self.epoch is None else min(member.mtime, self.epoch))
        entry.pax_headers = {
            name: value
            for name, value in sorted(member.pax_headers.items())
            if name == CAPABILITIES or (self._all_attributes and name.startswith(_ATTRIBUTE))
        }
        self.has_attributes_that_docker_drops |= bool(entry.pax_headers.keys() - {CAPABILITIES})
        return entry.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")


def add_entry(
    writers: Sequence[LayerWriter], member: tarfile.TarInfo, content: Iterable[bytes]
) -> None:
    """Adds it to each of the layers. `content` comes in pieces of `FRAME_BYTES`.

    A large piece is a frame of its own, which the last writer compresses for all.
    """
    outputs = [writer.frames for writer in writers]
    for writer in writers:
        writer.frames.append(writer._header(member))
    for piece in content:
        if len(piece) < _LARGE_FILE_BYTES:
            for output in outputs:
                output.append(piece)
            continue
        frame = outputs[-1].compress(piece)
        for output in outputs:
            output.end_frame()
            output.add_frame(piece, frame)
    for output in outputs:
        output.append(bytes(-member.size % tarfile.BLOCKSIZE))


def _closed(frames: FrameWriter) -> Layer:
    frames.close()
    digest, diff_id = (f"sha256:{one.hexdigest()}" for one in (frames.digest, frames.diff_id))
    return Layer(digest, frames.size, diff_id, frames.compression)


def is_zstd(descriptor: Mapping[str, Any]) -> bool:
    return bool(descriptor["mediaType"].endswith("zstd"))


def compression_of(descriptor: Mapping[str, Any]) -> Compression | None:
    """None for a layer that is not compressed."""
    if descriptor["mediaType"].endswith("gzip"):
        return "gzip"
    return "zstd" if is_zstd(descriptor) else None


def recompress(source: Path, old: Compression | None, path: Path, new: Compression) -> Layer:
    """Writes a layer with the same archive, and so the same `diff_id`."""
    output = FrameWriter(path, new)
    with _archive_in(source, old) as archive:
        while piece := archive.read(FRAME_BYTES):
            output.append(piece)
    return _closed(output)


def with_lower_times(source: Path, kind: Compression, path: Path, epoch: int) -> Layer | None:
    """Writes a layer again with no time after the epoch, and every other byte as it is.

    None if it has no such time.
    """
    with (
        _archive_in(source, kind) as archive,
        tarfile.open(fileobj=archive, mode="r:", encoding="utf-8") as tar,
    ):
        late = [one.offset_data - tarfile.BLOCKSIZE for one in tar if one.mtime > epoch]
    if not late:
        return None
    output = FrameWriter(path, kind)
    with _archive_in(source, kind) as archive:
        for start in late:
            while piece := archive.read(min(start - archive.tell(), FRAME_BYTES)):
                output.append(piece)
            output.append(_header_with_time(archive.read(tarfile.BLOCKSIZE), epoch))
        while piece := archive.read(FRAME_BYTES):
            output.append(piece)
    return _closed(output)


def _header_with_time(header: bytes, epoch: int) -> bytes:
    """The time lies at byte 136. The checksum follows, and counts its own bytes as blanks."""
    before, after = header[:136] + b"%011o\0" % epoch, header[156:]
    return before + b"%06o\0 " % sum(before + b" " * 8 + after) + after


def empty_frame(compression: Compression) -> bytes:
    """Added to a layer, it changes the digest and not the archive."""
    return compressed(b"", compression)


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
