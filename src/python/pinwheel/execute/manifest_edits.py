"""A new image from an existing one's manifest, put beside it: in the engine or the shared store."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from pinwheel.cache.records import LoadedLayerRecord
from pinwheel.engine import blob_reader, image_import
from pinwheel.engine.client import Image, stored_name
from pinwheel.errors import DamagedBlobError
from pinwheel.execute import image_transfers, own_images
from pinwheel.execute.session import Session
from pinwheel.oci.layouts import Blob
from pinwheel.oci.manifests import MANIFEST, Manifest


def documents_of(session: Session, image: Image, keeps: bool) -> tuple[Manifest, bytes] | None:
    """An image's manifest and configuration. With `keeps`, they are stored for the next time."""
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
) -> Image | None:
    """The new image has the layers of `old`, and these from the store's blobs. None on a mishap.

    Of those, the engine is not sent what an earlier image has given it.
    """
    if old.place:
        return _put_in_shared_store(session, manifest, config, layers)
    # Two loads of one new layer would each unpack it, after one has slept on containerd's lock.
    digests = {layer["digest"] for layer in layers}
    with ExitStack() as stack:
        for new in sorted(one for one in digests if not session.store.has("loaded", one)):
            stack.enter_context(session.store.lock(f"load {new}"))
        return _put_in_engine(session, old, manifest, config, layers)


def _put_in_engine(
    session: Session,
    old: Image,
    manifest: Manifest,
    config: bytes,
    layers: Sequence[Mapping[str, Any]],
) -> Image | None:
    engine, store = session.engine, session.store
    records = (store.load(LoadedLayerRecord, layer["digest"]) for layer in layers)
    holders = [record.holder if record else "" for record in records]
    # One that was pulled under another digest has other blobs.
    present = {one for one, its in engine.stored({*holders} - {""}).items() if its.engine_id == one}
    lacking = (layer for layer, holder in zip(layers, holders) if holder not in present)
    session.note_image(manifest.digest)
    try:
        blobs = [Blob.of(config), *own_images.stored_blobs(store.blobs, lacking)]
        image_import.load(engine, [manifest], blobs)
    except DamagedBlobError:
        return None
    # The blobs that were left out were there all the time if their images still are.
    found = engine.stored([manifest.digest, old.id, *present])
    if not {old.id, *present} <= found.keys():
        engine.untag(stored_name(manifest.digest))
        return None
    for layer in layers:
        session.save(layer["digest"], LoadedLayerRecord(manifest.digest))
    return found.get(manifest.digest)


def _put_in_shared_store(
    session: Session, manifest: Manifest, config: bytes, layers: Sequence[Mapping[str, Any]]
) -> Image | None:
    with session.sharing(write=True) as shared:
        if shared and own_images.upload_blobs(session, shared, layers):
            shared.repository.put_blob(manifest.blobs[0], config)
            shared.repository.put_manifest(manifest, shared.image_tag(manifest.digest))
            return image_transfers.find_shared(session, manifest.digest)
    return None
