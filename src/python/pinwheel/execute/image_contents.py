"""The manifest and the blobs of an image that this machine's engine has."""

from __future__ import annotations

from pathlib import Path

from pinwheel.engine import saved_images
from pinwheel.engine.client import Image
from pinwheel.errors import BuildError
from pinwheel.execute import layer_compression, manifest_edits
from pinwheel.execute.session import Session
from pinwheel.oci import layers, layouts
from pinwheel.oci.layouts import ImageFiles
from pinwheel.oci.manifests import MANIFEST, Manifest, digest_of


def exact(session: Session, image: Image, scratch: Path) -> ImageFiles | None:
    """The image byte for byte. None unless the engine has it under an OCI manifest."""
    has_manifests = session.engine.has_containerd_store
    if not (found := has_manifests and manifest_edits.documents_of(session, image, keeps=False)):
        return None
    (manifest, config), blobs = found, session.store.blobs
    (scratch / digest_of(config)).write_bytes(config)

    def file_of(digest: str) -> Path:
        if (path := scratch / digest).exists():
            return path
        if blobs.is_sound(digest):
            return blobs.path(digest)
        if not layer_compression.download(session, image, digest, path):
            raise BuildError(f"the engine cannot give the layer {digest}.", "run again.")
        return path

    return ImageFiles(manifest, file_of)


def for_export(session: Session, image: Image, scratch: Path) -> ImageFiles:
    """The image with OCI's media types. Layers that the engine keeps unpacked are compressed."""
    if found := exact(session, image, scratch):
        return found
    digest = saved_images.unpack(session.engine, image.name, folder := scratch / image.id)
    saved = layouts.image_in(folder, digest, image.exact_platform)
    config, *own = saved.manifest.with_media_types(of_docker=False).blobs
    for index, layer in enumerate(own):
        if not layers.compression_of(layer):
            source, wanted = saved.file_of(layer["digest"]), layer_compression.wanted(session)
            written = layers.recompress(source, None, folder / "layer", wanted)
            (folder / "layer").rename(folder / layouts.blob_path(written.digest))
            own[index] = written.descriptor
    return ImageFiles(Manifest.of(MANIFEST, config=config, layers=own), saved.file_of)
