"""Layers that the shared store's registry holds damaged.

A registry keeps the first copy of a digest, and links every later push to it. So the way to heal
an image is to push its layers with other bytes for the same files.

A damaged image's tag is given to a marker, by which other machines know to build it, and which
layers their push must avoid.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pinwheel.cache.records import DamageRecord
from pinwheel.engine import blob_reader
from pinwheel.engine.client import Image
from pinwheel.errors import RegistryError
from pinwheel.execute.session import Session
from pinwheel.oci import layers
from pinwheel.oci.manifests import Manifest
from pinwheel.sources.context.tree import file_sha256

if TYPE_CHECKING:
    from pinwheel.cache.shared import SharedStore
    from pinwheel.oci.repository import Repository


def look_for(session: Session, image_id: str, suspects: Sequence[str] = ()) -> bool:
    """Notes the damaged layers of the store's image, and says if there are any.

    It reads the `suspects`, or else all of them.
    """
    blobs: list[str] = []
    with session.sharing() as shared:
        if shared and (manifest := shared.image(image_id)):
            blobs = _damaged(shared, suspects or [blob["digest"] for blob in manifest.blobs])
    if blobs:
        session.warnings.append(f"The shared store's copy of {', '.join(blobs)} is damaged.")
        session.save(_key(session, image_id), DamageRecord(blobs))
        with session.sharing(write=True) as shared:
            if shared:
                shared.mark_damaged(image_id, blobs)
    return bool(blobs)


def known(session: Session, shared: SharedStore, image_id: str) -> set[str]:
    """The layers that anyone found damaged, and that have not been deleted or repaired since."""
    noted = _noted_here(session, image_id)
    blobs = _damaged(shared, {*noted, *shared.damaged_blobs(image_id)})
    if noted and not blobs:
        session.save(_key(session, image_id), DamageRecord([]))
    return set(blobs)


def _damaged(shared: SharedStore, digests: Iterable[str]) -> list[str]:
    """A blob that is merely gone is not damaged: the next push brings it back."""
    repository = shared.repository
    return [
        one for one in digests if not repository.has_sound_blob(one) and repository.has_blob(one)
    ]


def sound_manifest(session: Session, shared: SharedStore, image_id: str) -> Manifest | None:
    """The store's manifest of an image, unless this machine has found it damaged."""
    found, noted = shared.image(image_id), _noted_here(session, image_id)
    return None if found and any(blob["digest"] in noted for blob in found.blobs) else found


def push_other_bytes(
    session: Session, shared: SharedStore, image: Image, damaged: set[str]
) -> Manifest:
    """Pushes the same files, with another digest for each layer that the registry holds damaged."""
    engine, repository = session.engine, shared.repository
    # The classic store does not give out its layers.
    found = engine.has_containerd_store and blob_reader.documents_of(engine, image.engine_id)
    if not found or found[0].blobs[0]["digest"] in damaged:
        raise unhealed(shared, image.id)
    (manifest, config), every = found, []
    repository.put_blob(manifest.blobs[0], config)
    for layer in manifest.blobs[1:]:
        if layer["digest"] in damaged or not repository.has_blob(layer["digest"], layer["size"]):
            with session.store.scratch() as scratch, (scratch / "layer").open("w+b") as file:
                compression = layers.compression_of(layer)
                if not (compression and blob_reader.download(engine, layer["digest"], file)):
                    raise unhealed(shared, image.id)
                while layer["digest"] in damaged or _is_cut_short(repository, layer):
                    file.write(layers.empty_frame(compression))
                    file.flush()
                    digest = f"sha256:{file_sha256(scratch / 'layer')}"
                    layer = {**layer, "digest": digest, "size": file.tell()}
                file.seek(0)
                repository.put_blob(layer, file)
        every.append(layer)
    pushed = Manifest.of(manifest.media_type, **{**manifest.json, "layers": every})
    if not repository.is_whole(pushed):
        raise unhealed(shared, image.id)
    pushed = pushed.standing_for(image.id)
    repository.put_manifest(pushed, shared.image_tag(image.id))
    return pushed


def _is_cut_short(repository: Repository, blob: Mapping[str, Any]) -> bool:
    return repository.has_blob(blob["digest"]) and not repository.has_blob(
        blob["digest"], blob["size"]
    )


def unhealed(shared: SharedStore, image_id: str) -> RegistryError:
    cause = f"{shared.repository.name.registry} holds a damaged layer of the image {image_id}."
    fix = "run once with write access to the shared store, or delete the layer from the registry."
    return RegistryError(cause, fix)


def _noted_here(session: Session, image_id: str) -> Sequence[str]:
    record = session.store.load(DamageRecord, _key(session, image_id))
    return record.blobs if record else ()


def _key(session: Session, image_id: str) -> str:
    return f"{session.settings.shared_store} {image_id}"
