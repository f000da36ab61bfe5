"""Choosing the builder of a cache miss, and getting the dependencies to it."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from pinwheel.cache.records import FilesRecord
from pinwheel.dockerfile.platforms import normal_platform
from pinwheel.dockerfile.scope import host_platform
from pinwheel.dockerfile.stage import Ref
from pinwheel.engine import buildx, contents, discovery, pool
from pinwheel.engine.client import Engine, Image, stored_name
from pinwheel.engine.log import Log
from pinwheel.errors import BuildError, PinwheelError
from pinwheel.execute import buildkit_inputs, image_transfers, private_images
from pinwheel.execute.buildkit_call import Call
from pinwheel.execute.mount_refills import UnfilledMountError
from pinwheel.execute.run_settings import OWN_ENGINE
from pinwheel.execute.session import Session
from pinwheel.graph.stage_groups import base_of


class UnreadableDependency(Exception):
    """Holds a dependency that the engine could not get from its registry."""


def on_any_builder(call: Call, images: Mapping[Ref, Image]) -> Image:
    session = call.session
    if call.options.refilled_ids is not None:  # Only one builder has the mounts.
        if name := call.options.refilled_on:
            return _on_other(call, discovery.other(session.engine, name), images)
        return _on_own_engine(call, images)
    stays_here = call.options.local or call.options.is_small
    limits = {} if stays_here else _able(call, dict(session.settings.builders))
    while usable := _usable(call, limits):
        with pool.turn(session.settings.cache_dir / "turns", usable, call.options.priority) as name:
            if name == OWN_ENGINE:
                return _on_own_engine(call, images)
            engine = discovery.other(session.engine, name)
            why = ""
            try:
                if engine.can_build():
                    return _on_other(call, engine, images)
            except (UnfilledMountError, buildx.MissingSourceError):
                raise
            except BuildError as error:
                # A builder that dies in mid-step reports the step as failed.
                if isinstance(error, buildx.StepError) and engine.can_build():
                    raise
                why = " Its error: " + error.cause.partition("\n")[0]
        session.warnings.append(f"The builder {name} failed, so its work went to another.{why}")
        del limits[name]
    return _on_own_engine(call, images)


def run_steps(call: Call, images: Mapping[Ref, Image]) -> None:
    """Runs a group's steps on the builder whose cache mounts they are to fill. Makes no image."""
    session, name = call.session, call.options.refilled_on
    engine = discovery.other(session.engine, name) if name else session.engine
    if not name:
        images = in_own_engine(session, images)
    elif _may_pass_through_store(call):
        images = _in_shared_store(session, images) or images
    unseen = _only_here(images) if name else []

    def run(request: buildx.Request, scratch: Path, log: Log) -> None:
        request = buildx.with_images(request, session.engine, unseen, scratch)
        buildx.run(engine, request, "type=cacheonly", scratch, log)

    with call.with_cache_mounts(engine) as ready:
        ready.run(run, images, engine)


def _able(call: Call, limits: dict[str, int]) -> dict[str, int]:
    """The builders, less those that say that they cannot run the group's steps."""
    stages = (node.stage for node in call.group.nodes)
    runs = (stage for stage in stages if any(step.keyword == "RUN" for step in stage.steps))
    wanted = {normal_platform(stage.platform) for stage in runs}
    if not wanted or not limits or (len(limits) == 1 and wanted == {host_platform()}):
        return limits
    own, able = call.session.engine, {}
    for name, limit in limits.items():
        platforms: frozenset[str] = frozenset()
        with suppress(PinwheelError):  # One that is away is found out, and reported, in its turn.
            platforms = (own if name == OWN_ENGINE else discovery.other(own, name)).platforms
        if not platforms or wanted <= platforms:
            able[name] = limit
    return able or limits  # BuildKit can have an emulator of its own, which it does not list.


def _usable(call: Call, limits: Mapping[str, int]) -> dict[str, int]:
    """What a Docker host builds passes through the shared store."""
    can_pass = _may_pass_through_store(call)
    return {name: limit for name, limit in limits.items() if can_pass or "://" not in name}


def _may_pass_through_store(call: Call) -> bool:
    is_private = private_images.args_reaching(call.session, call.group, call.dependencies)
    return call.session.settings.shared_store_write and not is_private


def _on_other(call: Call, builder: Engine, images: Mapping[Ref, Image]) -> Image:
    with call.with_cache_mounts(builder) as ready:
        if _may_pass_through_store(call) and (image := _through_registry(ready, builder, images)):
            return image
        if not builder.builder_name:
            cause = f"images cannot pass to {builder.other_name} through the shared store."
            raise BuildError(cause, "check the shared store, and run again.")
        own = call.session.engine
        build = partial(buildx.build_through_files, builder, own, _only_here(images))
        image = ready.run(build, images, builder)
    return replace(image, tags=(stored_name(image.id),))


def _only_here(images: Mapping[Ref, Image]) -> list[str]:
    return sorted({image.name for image in images.values() if not image.place})


def _on_own_engine(call: Call, images: Mapping[Ref, Image]) -> Image:
    with call.with_cache_mounts(call.session.engine) as ready:
        return _by_own_builder(ready, images)


def _by_own_builder(call: Call, images: Mapping[Ref, Image]) -> Image:
    # Stacking layers on an image in the registry takes none of its bytes.
    base = images.get(base_of(call.group)[0])
    may_stay = (
        base
        and base.place
        and not call.options.local
        and not buildkit_inputs.count_runs(call.group)
    )
    if may_stay and _may_pass_through_store(call) and call.session.engine.has_containerd_store:
        with suppress(BuildError):
            if image := _through_registry(call, call.session.engine, images, ours=True):
                return image
    engine, here = call.session.engine, in_own_engine(call.session, images)
    if call.group.is_component and not call.options.is_uncached:  # Its consumers will want this.
        image, found = call.run(partial(contents.build_and_hash, engine), here, engine)
        if found:
            call.session.save(image.id, FilesRecord(found))
    else:
        image = call.run(partial(buildx.build, engine), here, engine)
    return replace(image, tags=(stored_name(image.id),))


def in_own_engine(session: Session, images: Mapping[Ref, Image]) -> dict[Ref, Image]:
    """Pulls images into this machine's engine.

    BuildKit would leave the layers that no step reads in the registry, and the image broken.
    """
    here = {}
    for ref, image in images.items():
        loaded = image_transfers.load(session, image.id) if image.place else image
        if loaded is None:
            raise UnreadableDependency(ref)
        here[ref] = loaded
    return here


def _in_shared_store(session: Session, images: Mapping[Ref, Image]) -> dict[Ref, Image] | None:
    """The images under names that any builder can read. None if one could not be shared."""
    reachable = {}
    for ref, image in images.items():
        found = image if image.place else image_transfers.share_image(session, image.id)
        if found is None:
            return None
        reachable[ref] = found
    return reachable


def _through_registry(
    call: Call, engine: Engine, images: Mapping[Ref, Image], ours: bool = False
) -> Image | None:
    session = call.session
    if (reachable := images if ours else _in_shared_store(session, images)) is None:
        return None
    with session.sharing(write=True) as shared:
        if shared:
            name = shared.named(tag := shared.new_tag())
            push = partial(buildx.build_and_push, engine, name, access=session.access)
            image_id = call.run(push, reachable, engine)
            if (manifest := shared.repository.manifest(tag)) and manifest.stands_for(image_id):
                shared.repository.put_manifest(manifest, shared.image_tag(image_id))
                return image_transfers.find_shared(session, image_id)
    return None
