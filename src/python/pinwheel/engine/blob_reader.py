"""Reads single blobs of an image out of the engine, byte for byte.

Docker's own API gives them only all together. BuildKit serves each.
"""

from __future__ import annotations

import hashlib
import io
from typing import IO, Any

from pinwheel.engine import protobuf
from pinwheel.engine.buildkit_api import Connection, connected
from pinwheel.engine.client import Engine
from pinwheel.oci.manifests import MANIFEST, Manifest, entry_for

_SERVICE = "/containerd.services.content.v1.Content"
_DATA_FIELD = 2  # Of the answer. Its field 1 is an offset.


def documents_of(engine: Engine, digest: str) -> tuple[Manifest, bytes] | None:
    """The manifest and the configuration. None unless the engine gives an OCI image's."""
    with connected(engine) as buildkit:
        manifest = Manifest(MANIFEST, _read(buildkit, digest) or b"{}")
        if manifest.json.get("mediaType") != MANIFEST:
            return None
        config = _read(buildkit, manifest.blobs[0]["digest"])
        return (manifest, config) if config else None


def missing_blobs(
    engine: Engine, digest: str, platform: str
) -> tuple[Manifest, list[dict[str, Any]]]:
    """An image's manifest, or that of an index for this platform, and the blobs that it lacks."""
    with connected(engine) as buildkit:
        manifest = Manifest(MANIFEST, _read(buildkit, digest) or b"{}")
        if entry := entry_for(manifest, platform):
            manifest = Manifest(MANIFEST, _read(buildkit, entry) or b"{}")
        missing = [blob for blob in manifest.blobs if not _has(buildkit, blob["digest"])]
    return Manifest(manifest.json.get("mediaType", MANIFEST), manifest.data), missing


def download(engine: Engine, digest: str, file: IO[bytes]) -> bool:
    """Says whether the file got the whole blob."""
    with connected(engine) as buildkit:
        return _download(buildkit, digest, file)


def _has(buildkit: Connection, digest: str) -> bool:
    return bool(list(buildkit.answers(f"{_SERVICE}/Info", protobuf.of_text(digest))))


def _read(buildkit: Connection, digest: str) -> bytes | None:
    blob = io.BytesIO()
    return blob.getvalue() if _download(buildkit, digest, blob) else None


def _download(buildkit: Connection, digest: str, file: IO[bytes]) -> bool:
    hasher = hashlib.sha256()
    for message in buildkit.answers(f"{_SERVICE}/Read", protobuf.of_text(digest)):
        for data in protobuf.contents(message, _DATA_FIELD):
            hasher.update(data)
            file.write(data)
    return f"sha256:{hasher.hexdigest()}" == digest
