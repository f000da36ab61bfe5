"""Gives a locked toolchain's files the lock's date, and compresses its last RUN's layer once.

BuildKit's `rewrite-timestamp` would write every layer a second time. Here the last RUN lowers its
own times. It cannot reach the layers of other steps, and it may fail, so each layer is then read,
and only one that still has a later time is written again. A first export without compression
would spare nothing: BuildKit takes about three times as long to rewrite such a layer.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from pinwheel.dockerfile.stage import Ref
from pinwheel.engine import blob_reader, buildx, image_import
from pinwheel.engine.client import Image, stored_name
from pinwheel.engine.log import Log
from pinwheel.execute import layer_compression, own_images
from pinwheel.execute.buildkit_call import Call
from pinwheel.graph.stage_groups import base_of
from pinwheel.oci import layers
from pinwheel.oci.configurations import dated
from pinwheel.oci.layouts import Blob


def applies_to(call: Call) -> bool:
    """Whether the group gets its lock's date in this way."""
    # A base's unknown triggers could read SOURCE_DATE_EPOCH, which BuildKit is not told here.
    has_triggers = any(node.stage.reads_anything for node in call.group.nodes)
    return bool(call.locked_at) and not has_triggers


def build(call: Call, images: Mapping[Ref, Image]) -> Image | None:
    """Builds the toolchain. None if the engine gives no single layers, as before buildx 0.13."""
    engine, date, base = call.session.engine, call.locked_at, images.get(base_of(call.group)[0])

    def export(request: buildx.Request, scratch: Path, log: Log) -> Image:
        # With no time to clamp to, this only keeps Docker 26 from unpacking the layers in vain.
        return buildx.build(
            engine, replace(request.without_epoch(), clamps_times=True), scratch, log
        )

    # Some snapshotters keep a cache mount on the root's device, where the RUN would lower it too.
    options = replace(call.options, latest_time=0 if call.group.timed_caches else date)
    built = replace(call, options=options).run(export, images, engine)
    lowered = _lowered(call, built, len(base.layers) if base else 0, date)
    engine.untag(built.name)
    for name in call.noted:
        call.session.store.forget("image", name)
    return lowered


def _lowered(call: Call, built: Image, base_layers: int, date: int) -> Image | None:
    session, engine = call.session, call.session.engine
    if not (documents := blob_reader.documents_of(engine, built.engine_id)):
        return None
    every, config = documents[0].blobs[1:], json.loads(documents[1])
    diff_ids, files = config["rootfs"]["diff_ids"], dict[str, Path]()
    for number in range(base_layers, len(every)):
        session.programs.raise_if_stopped()
        old, path = call.scratch / "old-layer", call.scratch / f"layer-{number}"
        kind = layers.compression_of(every[number])
        if not (kind and layer_compression.download(session, built, every[number]["digest"], old)):
            return None
        if layer := layers.with_lower_times(old, kind, path, date):
            every[number], diff_ids[number] = layer.descriptor, layer.diff_id
            files[layer.digest] = path
        old.unlink()
    manifest, data = own_images.documents(dated(config, diff_ids, base_layers, date), every, {})
    new = (Blob.in_file(one, files.__getitem__) for one in every if one["digest"] in files)
    session.note_image(manifest.digest)
    image_import.load(engine, [manifest], [Blob.of(data), *new])
    # The blobs that were left out were there all the time if the first image still is.
    found = engine.stored([manifest.digest, built.id])
    if built.id not in found:
        engine.untag(stored_name(manifest.digest))
        return None
    return found.get(manifest.digest)
