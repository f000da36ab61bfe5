"""Layers that the shared store's registry holds damaged.

A registry keeps the first copy of a digest, and links every later push to it. So the way to heal
an image is to push its layers compressed another way.

A damaged image's tag is given to a marker, by which other machines know to build it, and which
layers their push must avoid.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from pinwheel.cache.records import DamageRecord
from pinwheel.engine import buildx
from pinwheel.engine.client import Image
from pinwheel.errors import RegistryError
from pinwheel.execute.session import Session

if TYPE_CHECKING:
    from pinwheel.cache.shared import SharedStore
    from pinwheel.oci.manifests import Manifest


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
    tag = shared.new_tag()
    # The classic store pushes only gzip, and the copy of an image would run its ONBUILD.
    if session.engine.has_containerd_store and not image.triggers:
        with session.store.scratch() as scratch:
            buildx.push_as_gzip(session.engine, image, shared.named(tag), scratch)
    pushed = shared.manifest(tag)
    is_sound = pushed and damaged.isdisjoint(blob["digest"] for blob in pushed.blobs)
    if not (pushed and is_sound and shared.repository.is_whole(pushed)):
        raise unhealed(shared, image.id)
    pushed = pushed.standing_for(image.id)
    shared.repository.put_manifest(pushed, shared.image_tag(image.id))
    return pushed


def unhealed(shared: SharedStore, image_id: str) -> RegistryError:
    cause = f"{shared.repository.name.registry} holds a damaged layer of the image {image_id}."
    fix = "run once with write access to the shared store, or delete the layer from the registry."
    return RegistryError(cause, fix)


def _noted_here(session: Session, image_id: str) -> Sequence[str]:
    record = session.store.load(DamageRecord, _key(session, image_id))
    return record.blobs if record else ()


def _key(session: Session, image_id: str) -> str:
    return f"{session.settings.shared_store} {image_id}"
