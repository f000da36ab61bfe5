"""Gives a locked toolchain's files the lock's date, and compresses its last RUN's layer once.

BuildKit's `rewrite-timestamp` would write every layer a second time. Here the last RUN lowers its
own times. It cannot reach the layers of other steps, and it may fail, so each layer is then read,
and only one that still has a later time is written again. A first export without compression
would spare nothing: BuildKit takes about three times as long to rewrite such a layer.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pinwheel.dockerfile.stage import Ref
from pinwheel.engine import blob_reader, buildx, image_import
from pinwheel.engine.client import Image, stored_name
from pinwheel.engine.log import Log
from pinwheel.execute import layer_compression, own_images
from pinwheel.execute.buildkit_call import Call
from pinwheel.graph.stage_groups import base_of
from pinwheel.oci.configurations import dated
from pinwheel.oci.layers import compression_of, with_lower_times
from pinwheel.oci.layouts import Blob
from pinwheel.oci.manifests import Manifest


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
    engine = call.session.engine
    if not (documents := blob_reader.documents_of(engine, built.engine_id)):
        return None
    image = _Rewrite(
        call, built, base_layers, date, documents[0].blobs[1:], json.loads(documents[1])
    )
    own = range(base_layers, len(image.layers))
    last_run = -1 if call.group.timed_caches else _last_run(image.config)
    if not all(image.lower(number) for number in own if number != last_run):
        return None
    if last_run not in own:
        return image.load(*image.documents())
    # That layer is nearly always right, so it is read while the engine unpacks it.
    with ThreadPoolExecutor(1) as pool:
        hoped_for = image.documents()
        loading = pool.submit(image.load, *hoped_for)
        is_readable = image.lower(last_run)
        loaded = loading.result()
    if is_readable and image.documents() == hoped_for:
        return loaded
    loaded = image.load(*image.documents()) if is_readable else None
    engine.untag(stored_name(hoped_for[0].digest))
    return loaded


def _last_run(config: Mapping[str, Any]) -> int:
    """The number of the last layer that a RUN made, or -1."""
    steps = [step for step in config.get("history") or () if not step.get("empty_layer")]
    runs = (n for n, step in enumerate(steps) if step.get("created_by", "").startswith("RUN "))
    return max(runs, default=-1)


@dataclass
class _Rewrite:
    """An image of BuildKit's, whose layers are replaced one by one."""

    call: Call
    built: Image
    base_layers: int
    date: int
    layers: list[dict[str, Any]]
    config: dict[str, Any]
    files: dict[str, Path] = field(default_factory=dict)  # Of the new layers, by digest.

    def lower(self, number: int) -> bool:
        """Replaces a layer if it has a time after the date. False if it cannot be read."""
        session, scratch, layer = self.call.session, self.call.scratch, self.layers[number]
        session.programs.raise_if_stopped()
        old, path, kind = scratch / "old-layer", scratch / f"layer-{number}", compression_of(layer)
        if not (kind and layer_compression.download(session, self.built, layer["digest"], old)):
            return False
        if new := with_lower_times(old, kind, path, self.date):
            self.layers[number] = new.descriptor
            self.config["rootfs"]["diff_ids"][number] = new.diff_id
            self.files[new.digest] = path
        old.unlink()
        return True

    def documents(self) -> tuple[Manifest, bytes]:
        diff_ids = self.config["rootfs"]["diff_ids"]
        config = dated(self.config, diff_ids, self.base_layers, self.date)
        return own_images.documents(config, self.layers, {})

    def load(self, manifest: Manifest, config: bytes) -> Image | None:
        session, engine, files = self.call.session, self.call.session.engine, self.files
        new = (Blob.in_file(b, files.__getitem__) for b in manifest.blobs if b["digest"] in files)
        session.note_image(manifest.digest)
        image_import.load(engine, [manifest], [Blob.of(config), *new])
        # The blobs that were left out were there all the time if the first image still is.
        found = engine.stored([manifest.digest, self.built.id])
        if self.built.id not in found:
            engine.untag(stored_name(manifest.digest))
            return None
        return found.get(manifest.digest)
