"""Gives a finished image gzip layers. Stored stages stay zstd, which is several times faster.

Each layer is converted once, here or by the team, so a new image costs only its new layers.

The format is in no key, since a change of it must not run an open stage again.
"""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path

from pinwheel.cache.records import GzipRecord, StageRecord
from pinwheel.dockerfile.stage import Ref
from pinwheel.engine import blob_reader
from pinwheel.engine.client import Image
from pinwheel.errors import BuildError
from pinwheel.execute import image_transfers, manifest_edits, private_images, stage_cache
from pinwheel.execute.actions import stage_result
from pinwheel.execute.results import Result
from pinwheel.execute.scheduler import Scheduler
from pinwheel.execute.session import Session
from pinwheel.graph.keys import digest
from pinwheel.oci import layers
from pinwheel.oci.layers import Layer
from pinwheel.oci.manifests import MANIFEST, Manifest
from pinwheel.workspace.project import Project


def compressed_result(scheduler: Scheduler, project: Project, node: str, local: bool) -> Result:
    """A `stage_result` with its layers as the run's `compression` wants them."""
    if scheduler.settings.compression == "zstd":
        return stage_result(scheduler, project, node, local)
    label = project.label(Ref("stage", node))
    for is_local in (local, True):
        image = stage_result(scheduler, project, node, is_local)
        with scheduler.job(f"Compressing {label}", is_shown=False) as session:
            if found := _as_gzip(session, image.identity, is_local):
                return stage_cache.located(replace(image, identity=found.id), found)
    raise BuildError(f"the layers of {label} cannot be read, to write them as gzip.", "run again.")


def _as_gzip(session: Session, image_id: str, local: bool) -> Image | None:
    # The classic store keeps no compressed layers, and pushes them as gzip.
    if not session.engine.has_containerd_store:
        return image_transfers.load(session, image_id)
    key = digest("gzip", image_id)
    with session.store.lock(key):
        record = session.load(StageRecord, key)
        new = record and _found(session, record.image, local)
        if not new:
            may_stay = session.settings.shared_store_write and not local
            old = _found(session, image_id, not may_stay)
            if not (new := old and _converted(session, old)):
                return None
            session.save(key, StageRecord(new.id, {}, False))
        private_images.inherit(session, image_id, new.id)
        image_transfers.share(session, "stage", key, is_new=False)
    return new


def _found(session: Session, image_id: str, local: bool) -> Image | None:
    return (
        image_transfers.load(session, image_id)
        if local
        else image_transfers.find(session, [image_id]).get(image_id)
    )


def _converted(session: Session, image: Image) -> Image | None:
    """The image with gzip layers, in the place where the image is."""
    if not (documents := manifest_edits.documents_of(session, image, keeps=False)):
        # Only the classic store writes a manifest of another kind, and never with zstd.
        return image if image.id != image.engine_id and not image.place else None
    manifest, config = documents
    every, new = [], []
    for layer, diff_id in zip(manifest.blobs[1:], json.loads(config)["rootfs"]["diff_ids"] or ()):
        if layers.is_zstd(layer):
            if not (record := _gzip_layer(session, image, layer["digest"], diff_id)):
                return None
            new.append(Layer(record.digest, record.size, diff_id, "gzip").descriptor)
        every.append(new[-1] if layers.is_zstd(layer) else layer)
    if not new:
        return image
    edited = Manifest.of(MANIFEST, **{**manifest.json, "layers": every})
    return manifest_edits.put_beside(session, image, edited, config, new)


def _gzip_layer(session: Session, image: Image, layer: str, diff_id: str) -> GzipRecord | None:
    """Writes a layer as gzip.

    It is then among the store's blobs, unless both it and the image are in the shared store.
    """
    blobs = session.store.blobs
    with session.store.lock(f"gzip {layer}"), session.store.scratch() as scratch:
        record = session.load(GzipRecord, layer)
        if record and (blobs.has(record.digest, record.size) or _is_shared(session, record, image)):
            return record
        source = blobs.path(layer) if blobs.is_sound(layer) else scratch / "zstd"
        if not (source.exists() or _download(session, image, layer, source)):
            return None
        written = layers.write_as_gzip(source, scratch / "gzip")
        if written.diff_id != diff_id:
            return None
        blobs.keep(scratch / "gzip", written.digest)
        session.save(layer, record := GzipRecord(written.digest, written.size))
        image_transfers.share(session, "gzip", layer)
    return record


def _is_shared(session: Session, record: GzipRecord, image: Image) -> bool:
    with session.sharing() as shared:
        if shared and image.place:
            return shared.repository.has_blob(record.digest, record.size)
    return False


def _download(session: Session, image: Image, layer: str, path: Path) -> bool:
    with path.open("wb") as file:
        if not image.place:
            return blob_reader.download(session.engine, layer, file)
        with session.sharing() as shared:
            return bool(shared and shared.repository.download(layer, file))
    return False
