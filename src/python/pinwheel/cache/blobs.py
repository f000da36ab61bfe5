"""The layers, configurations and manifests that Pinwheel has written, each under its digest."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pinwheel import disk
from pinwheel.errors import DamagedBlobError
from pinwheel.oci.manifests import MANIFEST, Manifest, digest_of


class Blobs:
    """Whatever is read from it is checked, and a damaged blob is deleted."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, digest: str) -> Path:
        return self.folder / digest.partition(":")[2]

    def has(self, digest: str, size: int) -> bool:
        """Whether the blob is here, whole. It also notes a use, for pruning by age."""
        try:
            os.utime(self.path(digest))
            return self.path(digest).stat().st_size == size
        except OSError:
            return False

    def keep(self, file: Path, digest: str) -> None:
        """Moves in a file that was made in the store's scratch folder."""
        self.folder.mkdir(parents=True, exist_ok=True)
        file.replace(self.path(digest))

    def put(self, data: bytes) -> None:
        disk.write_atomically(self.path(digest_of(data)), data)

    def read(self, digest: str) -> bytes | None:
        with suppress(DamagedBlobError):
            return b"".join(self.chunks(digest))
        return None

    def chunks(self, digest: str) -> Iterator[bytes]:
        """Raises a `DamagedBlobError` at its end if the bytes were others, or are gone."""
        hasher = hashlib.sha256()
        with suppress(FileNotFoundError), self.path(digest).open("rb") as file:
            while chunk := file.read(1 << 20):
                hasher.update(chunk)
                yield chunk
        if f"sha256:{hasher.hexdigest()}" != digest:
            self.path(digest).unlink(missing_ok=True)
            raise DamagedBlobError(f"the stored layer {digest} is damaged.", "run again.")

    def is_sound(self, digest: str) -> bool:
        with suppress(DamagedBlobError):
            return all(self.chunks(digest))
        return False

    def manifest(self, digest: str) -> Manifest | None:
        data = self.read(digest)
        return Manifest(MANIFEST, data) if data else None

    def image(self, image_id: str) -> Manifest | None:
        """The image's manifest, if all of its blobs are here."""
        manifest = self.manifest(image_id)
        if manifest and all(self.has(blob["digest"], blob["size"]) for blob in manifest.blobs):
            self.has(image_id, len(manifest.data))
            return manifest
        return None
