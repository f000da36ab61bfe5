"""A finished image with its layers in the compression that the run asks for.

Most are built that way. One that was stored with other layers is converted.
"""

from __future__ import annotations

import json
from dataclasses import replace

from pinwheel.cache.records import StageRecord
from pinwheel.dockerfile.stage import Ref
from pinwheel.engine.client import Image
from pinwheel.errors import BuildError
from pinwheel.execute import (
    image_transfers,
    layer_compression,
    manifest_edits,
    private_images,
    stage_cache,
)
from pinwheel.execute.actions import stage_result
from pinwheel.execute.results import Result
from pinwheel.execute.scheduler import Scheduler
from pinwheel.execute.session import Session
from pinwheel.oci import layers
from pinwheel.oci.manifests import MANIFEST, Manifest
from pinwheel.workspace.project import Project


def compressed_result(scheduler: Scheduler, project: Project, node: str, local: bool) -> Result:
    """A `stage_result` in the run's `compression`. Whoever can pull zstd can pull gzip too."""
    settings = scheduler.settings
    if settings.compression == "zstd" and not settings.forces_compression:
        return stage_result(scheduler, project, node, local)
    label = project.label(Ref("stage", node))
    for is_local in (local, True):
        result = stage_result(scheduler, project, node, is_local)
        with scheduler.job(f"Compressing {label}", is_shown=False) as session:
            if _is_right(session, result):
                return result
            if found := _compressed(session, result.identity, is_local):
                return stage_cache.located(replace(result, identity=found.id), found)
    cause = f"the layers of {label} cannot be read, to write them as {settings.compression}."
    raise BuildError(cause, "run again.")


def _is_right(session: Session, result: Result) -> bool:
    """Whether an image is known to need no conversion. Asking pulls nothing."""
    wanted = layer_compression.wanted(session)
    record = session.store.load(StageRecord, layer_compression.key_of(result.identity, wanted))
    if record and record.image == result.identity:
        return True
    with session.sharing() as shared:
        if shared and result.place and (manifest := shared.image(result.identity)):
            return all(layers.compression_of(one) == wanted for one in manifest.blobs[1:])
    return False


def _compressed(session: Session, image_id: str, local: bool) -> Image | None:
    # The classic store keeps no compressed layers, and pushes them as gzip.
    if not session.engine.has_containerd_store:
        return image_transfers.load(session, image_id)
    key = layer_compression.key_of(image_id, layer_compression.wanted(session))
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
    """The new image is in the place where the old one is."""
    if not (documents := manifest_edits.documents_of(session, image, keeps=False)):
        # Only the classic store writes a manifest of another kind, and never with zstd.
        return image if image.id != image.engine_id and not image.place else None
    (manifest, config), wanted = documents, layer_compression.wanted(session)
    every, new = [], []
    for layer, diff_id in zip(manifest.blobs[1:], json.loads(config)["rootfs"]["diff_ids"] or ()):
        if layers.compression_of(layer) not in (wanted, None):
            if not (other := layer_compression.converted(session, image, layer, diff_id, wanted)):
                return None
            new.append(layer := other.descriptor)
        every.append(layer)
    if not new:
        return image
    edited = Manifest.of(MANIFEST, **{**manifest.json, "layers": every})
    return manifest_edits.put_beside(session, image, edited, config, new)
