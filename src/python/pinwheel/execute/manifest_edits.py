"""A new image from an existing one's manifest, put beside it: in the engine or the shared store."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from pinwheel.engine import blob_reader, loading
from pinwheel.engine.client import Image, stored_name
from pinwheel.engine.loading import Blob
from pinwheel.errors import DamagedBlobError
from pinwheel.execute import own_images, sharing
from pinwheel.execute.session import Session
from pinwheel.oci.manifests import MANIFEST, Manifest


def documents_of(session: Session, image: Image, keeps: bool) -> tuple[Manifest, bytes] | None:
    """Its manifest and configuration. With `keeps`, they are stored for the next time."""
    if image.place:
        return _in_shared_store(session, image)
    blobs = session.store.blobs
    manifest = blobs.manifest(image.engine_id)
    if manifest and (config := blobs.read(manifest.blobs[0]["digest"])):
        return manifest, config
    found = blob_reader.documents_of(session.engine, image.engine_id)
    if found and keeps:
        blobs.put(found[1])
        blobs.put(found[0].data)
    return found


def _in_shared_store(session: Session, image: Image) -> tuple[Manifest, bytes] | None:
    with session.sharing(write=True) as shared:
        manifest = shared and shared.image(image.id)
        if shared and manifest and manifest.media_type == MANIFEST:
            config = shared.repository.read_blob(manifest.blobs[0]["digest"])
            return (manifest, config) if config else None
    return None


def put_beside(
    session: Session,
    old: Image,
    manifest: Manifest,
    config: bytes,
    layers: Sequence[Mapping[str, Any]] = (),
    name: str = "",
) -> Image | None:
    """The new image has the layers of `old`, and these from the store's blobs. None on a mishap.

    Of those, the engine is not sent what the last image of the same `name` has given it.
    """
    if old.place:
        return _put_in_shared_store(session, manifest, config, layers)
    engine, last = session.engine, session.store.get("assembled", name) if name else None
    has_last = last and engine.stored_image(last["holder"])
    there = last["layers"] if last and has_last else ()
    lacking = (layer for layer in layers if layer["digest"] not in there)
    blobs = [Blob.of(config), *own_images.stored_blobs(session.store.blobs, lacking)]
    session.note_image(manifest.digest)
    try:
        loading.load(engine, [manifest], blobs)
    except DamagedBlobError:
        return None
    # The blobs that were left out were there all the time if their images still are.
    holders = {old.id, *([last["holder"]] if last and has_last else [])}
    found = engine.stored([manifest.digest, *holders])
    if not holders <= found.keys():
        engine.untag(stored_name(manifest.digest))
        return None
    if name:
        digests = [layer["digest"] for layer in layers]
        session.store.put("assembled", name, {"holder": manifest.digest, "layers": digests})
    return found.get(manifest.digest)


def _put_in_shared_store(
    session: Session, manifest: Manifest, config: bytes, layers: Sequence[Mapping[str, Any]]
) -> Image | None:
    with session.sharing(write=True) as shared:
        if shared and own_images.upload_blobs(session, shared, layers):
            shared.repository.put_blob(manifest.blobs[0], config)
            shared.repository.put_manifest(manifest, shared.image_tag(manifest.digest))
            return sharing.find_shared(session, manifest.digest)
    return None
