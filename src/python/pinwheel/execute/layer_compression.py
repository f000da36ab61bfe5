"""Which compression a layer is written in, and converting one to the other.

The format is in no key, since a change of it must not run an open stage again.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pinwheel.cache.records import RecompressedRecord, StageRecord
from pinwheel.engine import blob_reader
from pinwheel.engine.client import Image
from pinwheel.execute import image_transfers
from pinwheel.execute.session import Session
from pinwheel.graph.keys import digest
from pinwheel.graph.stage_groups import StageGroup
from pinwheel.oci import layers
from pinwheel.oci.frames import Compression
from pinwheel.oci.layers import Layer


def wanted(session: Session) -> Compression:
    return "zstd" if session.settings.compression == "zstd" else "gzip"


def of_stored_image(session: Session, group: StageGroup) -> Compression:
    """zstd is several times faster, so it is for all whose layers will not leave Pinwheel."""
    return wanted(session) if group.is_final else "zstd"


def key_of(image_id: str, compression: Compression) -> str:
    """Of the record that names the same image with all its layers in that compression."""
    return digest(compression, image_id)


def note_gzip(session: Session, image_id: str) -> None:
    """Records that a new image has only gzip layers, which spares reading its manifest."""
    session.save(key_of(image_id, "gzip"), StageRecord(image_id, {}, False))


def converted(
    session: Session, image: Image, layer: Mapping[str, Any], diff_id: str, new: Compression
) -> Layer | None:
    """A layer of an image in another compression. Each is converted once, here or by the team.

    It is then among the store's blobs, unless both it and the image are in the shared store.
    None if it cannot be read.
    """
    blobs, old = session.store.blobs, layer["digest"]
    with session.store.lock(f"convert {old}"), session.store.scratch() as scratch:
        record = session.load(RecompressedRecord, old)
        if record and (blobs.has(record.digest, record.size) or _is_shared(session, record, image)):
            return Layer(record.digest, record.size, diff_id, new)
        source = blobs.path(old) if blobs.is_sound(old) else scratch / "old"
        if not (source.exists() or download(session, image, old, source)):
            return None
        written = layers.recompress(source, layers.compression_of(layer), scratch / "new", new)
        if written.diff_id != diff_id:
            return None
        blobs.keep(scratch / "new", written.digest)
        session.save(old, RecompressedRecord(written.digest, written.size))
        image_transfers.share(session, "gzip", old)
    return written


def _is_shared(session: Session, record: RecompressedRecord, image: Image) -> bool:
    with session.sharing() as shared:
        if shared and image.place:
            return shared.repository.has_blob(record.digest, record.size)
    return False


def download(session: Session, image: Image, blob: str, path: Path) -> bool:
    """Writes a blob of an image to a file, and says if it could."""
    with path.open("wb") as file:
        if not image.place:
            return blob_reader.download(session.engine, blob, file)
        with session.sharing() as shared:
            return bool(shared and shared.repository.download(blob, file))
    return False
