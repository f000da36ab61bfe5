"""Putting labels and annotations on a finished image. No step runs, and no layer changes."""

from __future__ import annotations

import json
from dataclasses import replace

from pinwheel.cache.records import StageRecord
from pinwheel.dockerfile.platforms import normal_platform, platform_fields
from pinwheel.dockerfile.stage import RUN_FLAG, Ref
from pinwheel.engine.client import Image
from pinwheel.errors import InputError
from pinwheel.execute import cache_miss, image_transfers, manifest_edits, own_images, stage_cache
from pinwheel.execute.actions import removed
from pinwheel.execute.compressed_images import compressed_result
from pinwheel.execute.results import Missing, Result, as_base
from pinwheel.execute.scheduler import Scheduler
from pinwheel.execute.session import Session
from pinwheel.graph.keys import digest
from pinwheel.graph.nodes import Node, bare_stage
from pinwheel.graph.stage_groups import StageGroup
from pinwheel.workspace.project import Project
from pinwheel.workspace.stamp import Stamp

_IMAGE = Ref("stage", "image")


def stamped(
    scheduler: Scheduler, project: Project, node: str, platform: str, stamp: Stamp, local: bool
) -> Result:
    """A stage's image with its labels and annotations.

    It also gives an image of $BUILDPLATFORM the `platform` that it was built for.
    """
    stamp = Stamp(stamp.labels, stamp.annotations_of("manifest", platform))
    flags = [f"--label={name}={value}" for name, value in sorted(stamp.labels.items())]
    flags += [f"--annotation={name}={value}" for name, value in sorted(stamp.annotations.items())]
    if not flags and normal_platform(project.plan.nodes[node].stage.platform) == platform:
        return compressed_result(scheduler, project, node, local)
    label = f"{project.label(Ref('stage', node))} stamped"
    stage = replace(
        bare_stage("stamped", 1, platform, (_IMAGE,)),
        settings={RUN_FLAG + flag: "yes" for flag in flags},
    )
    root = Node(label, stage, (_IMAGE,), {}, (), False, {})
    group = StageGroup(project.plan.dockerfile, (root,), {_IMAGE: False}, is_final=True)
    for is_local in (local, True):
        image = compressed_result(scheduler, project, node, is_local)
        with scheduler.session(f"Stamping {label}") as session:
            if result := _stamp(session, group, stamp, image, is_local):
                return replace(
                    result,
                    plan_key=image.plan_key,
                    build_key=image.build_key,
                    lacks_lock=image.lacks_lock,
                )
    raise removed(node)


def _stamp(
    session: Session, group: StageGroup, stamp: Stamp, image: Result, local: bool
) -> Result | None:
    """Stamps an image. None if it cannot be read."""
    stage = group.root.stage
    key = digest("stamp", image.identity, stage.platform, stage.settings)
    dependencies = {_IMAGE: as_base(image)}
    with session.store.lock(key):
        result = stage_cache.cached(session, group, dependencies, key, local, None)
        if result is None:
            new = _edited(session, image.identity, stage.platform, stamp, local)
            if not (new := new or _built(session, group, stamp, dependencies, key, local)):
                return None
            session.save(key, record := StageRecord(new.id, {}, False))
            result = stage_cache.located(
                stage_cache.result_from(session, group, dependencies, record, key), new
            )
        image_transfers.share(session, "stage", key, is_new=False)
    return result


def _edited(
    session: Session, image_id: str, platform: str, stamp: Stamp, local: bool
) -> Image | None:
    """Stamps an image by an edit of its manifest, where it has one of OCI's kind."""
    if not session.engine.has_containerd_store:
        return None
    image = image_transfers.find(session, [image_id]).get(image_id)
    if image and image.place and (local or not session.settings.shared_store_write):
        image = image_transfers.load(session, image_id)
    found = image and manifest_edits.documents_of(session, image, keeps=False)
    if not (image and found):
        return None
    config = json.loads(found[1])
    config.pop("variant", None)
    config.update(platform_fields(platform))
    if stamp.labels:
        settings = config.setdefault("config", {})
        settings["Labels"] = {**(settings.get("Labels") or {}), **stamp.labels}
    manifest, data = own_images.documents(config, found[0].blobs[1:], stamp.annotations)
    return manifest_edits.put_beside(session, image, manifest, data)


def _built(
    session: Session,
    group: StageGroup,
    stamp: Stamp,
    dependencies: cache_miss.Dependencies,
    key: str,
    local: bool,
) -> Image | None:
    if stamp.annotations and not session.engine.has_containerd_store:
        cause = "Docker's classic image store keeps no annotations."
        raise InputError(cause, "turn on its containerd image store, or use labels.")
    image_id = dependencies[_IMAGE].identity
    if any(one.triggers for one in image_transfers.find(session, [image_id]).values()):
        cause = "on Docker's classic image store, a label would set off this image's ONBUILD."
        raise InputError(cause, "write LABEL in the Dockerfile.", group.dockerfile)
    built = cache_miss.without_steps(session, group, dependencies, digest("built", key), local)
    return None if isinstance(built, Missing) else built[0]
