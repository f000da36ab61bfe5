"""Images whose manifests Pinwheel wrote itself, and moving them to the engine and the shared store.

A component stays among the store's blobs until something must read it in the engine.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from pinwheel.cache.blobs import Blobs
from pinwheel.engine import image_import
from pinwheel.engine.client import Image, image_at
from pinwheel.errors import DamagedBlobError
from pinwheel.execute.session import Session
from pinwheel.oci.layouts import Blob
from pinwheel.oci.manifests import MANIFEST, Manifest, descriptor

if TYPE_CHECKING:
    from pinwheel.cache.shared import SharedStore

# On the manifest of a component: its one layer holds all that a consumer can see.
COMPONENT = "pinwheel.component"

_CONFIG = "application/vnd.oci.image.config.v1+json"


def documents(
    config: Mapping[str, Any], layers: Sequence[Mapping[str, Any]], annotations: Mapping[str, str]
) -> tuple[Manifest, bytes]:
    """The manifest and the configuration of a new image."""
    data = json.dumps(config, sort_keys=True, separators=(",", ":")).encode()
    notes = {"annotations": dict(annotations)} if annotations else {}
    manifest = Manifest.of(MANIFEST, config=descriptor(_CONFIG, data), layers=[*layers], **notes)
    return manifest, data


def find(session: Session, image_id: str) -> Image | None:
    """The image, if all of it is among the store's blobs."""
    blobs = session.store.blobs
    manifest = blobs.image(image_id)
    config = manifest and blobs.read(manifest.blobs[0]["digest"])
    if not (manifest and config and session.engine.has_containerd_store):
        return None
    size = sum(blob["size"] for blob in manifest.blobs)
    return replace(image_at("", image_id, json.loads(config)), size=size, is_unloaded=True)


def load(session: Session, ids: Iterable[str]) -> dict[str, Image]:
    """Gives the engine those that are among the store's blobs, in one call."""
    blobs, engine = session.store.blobs, session.engine
    manifests = {one: manifest for one in ids if (manifest := blobs.image(one))}
    if not (manifests and engine.has_containerd_store):
        return {}
    with ExitStack() as stack:
        for image_id in sorted(manifests):
            stack.enter_context(session.store.lock(f"unpack {image_id}"))
        lacking = manifests.keys() - engine.stored(manifests).keys()
        # A damaged blob is deleted as it is found, and the others are then sent without its image.
        while whole := list(filter(None, map(blobs.image, lacking))):
            with suppress(DamagedBlobError):
                every = (blob for manifest in whole for blob in manifest.blobs)
                image_import.load(engine, whole, stored_blobs(blobs, every))
                break
    return engine.stored(manifests)


def stored_blobs(blobs: Blobs, descriptors: Iterable[Mapping[str, Any]]) -> list[Blob]:
    return [Blob(one["digest"], one["size"], blobs.chunks(one["digest"])) for one in descriptors]


def upload(session: Session, shared: SharedStore, image_id: str) -> Manifest | None:
    """Puts one that is among the store's blobs into the shared store, with no engine between."""
    manifest = session.store.blobs.image(image_id)
    if manifest and upload_blobs(session, shared, manifest.blobs):
        shared.repository.put_manifest(manifest, shared.image_tag(image_id))
        return manifest
    return None


def upload_blobs(
    session: Session, shared: SharedStore, descriptors: Iterable[Mapping[str, Any]]
) -> bool:
    """False if one is damaged here, or cut short there."""
    blobs = session.store.blobs
    for blob in descriptors:
        if shared.repository.has_blob(blob["digest"], blob["size"]):
            continue
        if not blobs.is_sound(blob["digest"]):
            return False
        with blobs.path(blob["digest"]).open("rb") as file:
            shared.repository.put_blob(blob, file)
        if not shared.repository.has_blob(blob["digest"], blob["size"]):
            return False
    return True


def download(session: Session, image_id: str) -> bool:
    """Brings a component from the shared store to the store's blobs, and says if it could."""
    blobs = session.store.blobs
    with session.sharing() as shared, session.store.scratch() as scratch:
        manifest = shared and shared.image(image_id)
        if not (shared and manifest and manifest.digest == image_id and is_component(manifest)):
            return False
        for blob in manifest.blobs:
            with (scratch / "blob").open("wb") as file:
                if not shared.repository.download(blob["digest"], file):
                    return False
            blobs.keep(scratch / "blob", blob["digest"])
        blobs.put(manifest.data)
        return True
    return False


def is_component(manifest: Manifest) -> bool:
    with suppress(KeyError, TypeError):
        return bool(manifest.json["annotations"][COMPONENT])
    return False
